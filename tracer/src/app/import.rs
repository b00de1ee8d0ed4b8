//! Assembles an import: one thread reads the logs while another writes the store.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};

use crate::{
    capture::{
        self,
        audit::{Options, Reader, Report},
    },
    clickhouse::Endpoint,
    export::clickhouse::{self, Exporter, Sent},
    metrics::Metrics,
    pipeline::imported::Portion,
    record::Time,
    store::{self, Added, Importer},
};

pub struct Config<'a> {
    pub paths: &'a [PathBuf],
    pub options: Options,
    pub folder: &'a Path,
    /// As in [`store::Limits`].
    pub min_free_bytes: Option<u64>,
}

pub struct Outcome {
    pub report: Report,
    pub written: Written,
}

#[derive(Default)]
pub struct Written {
    pub added: Added,
    /// The first and the last time that the logs cover.
    pub period: Option<(Time, Time)>,
    /// The clusters that the store has now. `None` stands for records that name none.
    pub clusters: BTreeSet<Option<Arc<str>>>,
}

/// The store is opened only when there is something for it, so a wrong file leaves none behind.
fn write(config: &Config, portions: mpsc::Receiver<Portion>) -> Result<Written> {
    let mut portions =
        portions.into_iter().filter(|portion| portion.records.len() + portion.coverage.len() > 0).peekable();
    if portions.peek().is_none() {
        return Ok(Written::default());
    }
    let failed = || format!("cannot import into {}", config.folder.display());
    let mut importer = Importer::open(config.folder, config.min_free_bytes).with_context(failed)?;
    let mut period = None;
    for portion in portions {
        let covered = portion.coverage.iter().map(|stretch| (stretch.from, stretch.to));
        period =
            covered.chain(period).reduce(|(from, to), (other_from, other_to)| (from.min(other_from), to.max(other_to)));
        importer.add(portion).with_context(failed)?;
    }
    let clusters = importer.stretches().iter().map(|stretch| stretch.origin.cluster.clone()).collect();
    Ok(Written { added: importer.added, period, clusters })
}

/// The reader waits for the writer, so nothing is dropped however slow that is.
pub fn run(config: &Config, progress: &mut dyn FnMut(&Report)) -> Result<Outcome> {
    capture::forbid_core_dumps()?;
    let (sender, portions) = mpsc::sync_channel(1);
    thread::scope(|scope| {
        let writer = thread::Builder::new().name("store".into()).spawn_scoped(scope, || write(config, portions))?;
        let report = {
            let mut hand_over = move |portion| sender.send(portion).map_err(|_| anyhow!("the store has failed"));
            let mut reader = Reader::new(config.options.clone(), &mut hand_over, progress);
            // Closing a second descriptor of the store's file would drop SQLite's locks.
            let read = config.paths.iter().try_for_each(|path| reader.path(path, |file| !store::is_own_file(file)));
            read.and_then(|()| reader.finish())
        };
        let written = writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok(Outcome { report: report?, written })
    })
}

/// Sends the store in `folder` to ClickHouse, as far as that has not been done.
pub fn send(endpoint: Endpoint, folder: &Path) -> Result<Sent> {
    let config = clickhouse::Config { endpoint, interval: Duration::ZERO };
    let mut exporter = Exporter::new(&config, folder, &"import".into(), &Metrics::default())?;
    exporter.catch_up()?;
    Ok(exporter.sent)
}

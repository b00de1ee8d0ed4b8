//! Reads audit logs in the shapes that providers give them, and whodid's own JSON. docs/import.md lists those.
//!
//! `input` makes text of a file, and `json`, `table` or `yaml` split that into entries. `unwrap` opens their
//! envelopes, `event` and `gke` map what is inside, and `collect` hands it on in portions.

mod bodies;
mod collect;
mod entry;
mod envelope;
mod event;
mod gke;
mod input;
mod json;
mod looks;
mod native;
mod report;
mod spans;
mod table;
mod times;
mod unwrap;
mod yaml;

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result};

use self::{
    collect::{Collector, Fatal},
    unwrap::Unwrapper,
};
pub use self::{
    report::{Report, Skip, Skipped},
    times::DateOrder,
};
use crate::pipeline::{imported::Portion, policy::Policy};

#[derive(Clone, Default)]
pub struct Options {
    pub policy: Policy,
    /// The name for the cluster, in place of any that the logs have.
    pub cluster: Option<Arc<str>>,
    pub date_order: Option<DateOrder>,
}

/// Reads any number of logs. What is wrong with one of them goes into the report, and an error ends the whole import.
pub struct Reader<'o> {
    unwrapper: Unwrapper<'o>,
    date_order: Option<DateOrder>,
}

impl<'o> Reader<'o> {
    pub fn new(
        options: Options,
        hand_over: &'o mut dyn FnMut(Portion) -> Result<()>,
        progress: &'o mut dyn FnMut(&Report),
    ) -> Self {
        let collector = Collector::new(options.policy, options.cluster, hand_over);
        Self { unwrapper: Unwrapper::new(collector, progress), date_order: options.date_order }
    }

    /// A file, a folder, or `-` for standard input. In a folder, only the files that are `is_wanted` are opened.
    pub fn path(&mut self, path: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<()> {
        if path == "-" {
            return self.log("standard input", Ok(io::stdin().lock()));
        } else if !path.is_dir() {
            return self.log(&path.display().to_string(), File::open(path));
        }
        let found = self.unwrapper.report.found();
        let mut first_idle = None;
        for file in input::files_in(path).filter(|file| file.as_deref().map_or(true, &is_wanted)) {
            let outcome = file.and_then(|file| self.file(&file.display().to_string(), File::open(&file)));
            if let Some(idle) = self.settle(outcome)? {
                self.unwrapper.report.idle_files += 1;
                first_idle.get_or_insert(idle);
            }
        }
        let report = &mut self.unwrapper.report;
        if report.found() == found {
            let example =
                first_idle.map_or("it has no files that could be read".into(), |idle| format!("for example, {idle}"));
            report.fail(format!("the folder {} has no audit events; {example}", path.display()));
        } else {
            report.first_idle_file = report.first_idle_file.take().or(first_idle);
        }
        Ok(())
    }

    /// One log, which must have events.
    pub fn log(&mut self, name: &str, opened: io::Result<impl Read>) -> Result<()> {
        let outcome = self.file(name, opened);
        if let Some(idle) = self.settle(outcome)? {
            self.unwrapper.report.fail(idle);
        }
        Ok(())
    }

    /// Puts an error that concerns only one file into the report.
    fn settle(&mut self, outcome: Result<Option<String>>) -> Result<Option<String>> {
        outcome.or_else(|error| {
            if error.is::<Fatal>() {
                return Err(error.downcast::<Fatal>()?.into());
            }
            self.unwrapper.report.fail(format!("{error:#}"));
            Ok(None)
        })
    }

    /// If the file has no events, gives a sentence about it.
    fn file(&mut self, name: &str, opened: io::Result<impl Read>) -> Result<Option<String>> {
        let file = opened.with_context(|| format!("cannot open {name}"))?;
        let text = input::text(file).context(name.to_owned())?;
        let head = String::from_utf8_lossy(&text.head).into_owned();
        let unwrapper = &mut self.unwrapper;
        let found = unwrapper.report.found();
        unwrapper.begin_file(name, self.date_order);
        let outcome = if let Some(layout) = yaml::layout(&head) {
            yaml::read(text.into_reader(), layout, unwrapper)
        } else if let Some(layout) = table::layout(&head) {
            table::read(text.into_reader(), &layout, unwrapper)
        } else {
            json::read(text.into_reader(), unwrapper)
        };
        unwrapper.end_file();
        outcome.context(name.to_owned())?;
        Ok((unwrapper.report.found() == found)
            .then(|| format!("{name} has no audit events: it {}", looks::describe(&head))))
    }

    pub fn finish(self) -> Result<Report> {
        self.unwrapper.collector.finish()?;
        Ok(self.unwrapper.report)
    }
}

//! Prints records, one a line.

use std::io::{self, BufWriter, ErrorKind, Write};

use crate::{
    pipeline::{Batch, Sink},
    record::Record,
    render::Format,
    shutdown::Shutdown,
};

#[derive(Clone, Copy)]
pub struct Printing {
    pub format: Format,
    /// Scripts know only three kinds of record, so coverage records are printed only when asked for.
    pub with_coverage: bool,
}

pub struct Stdout {
    printing: Printing,
    /// It is requested when the reader has gone, as `head` does.
    shutdown: Shutdown,
}

impl Stdout {
    pub fn new(printing: Printing, shutdown: Shutdown) -> Self {
        Self { printing, shutdown }
    }
}

impl Sink for Stdout {
    fn name(&self) -> &'static str {
        "stdout"
    }

    fn write(&mut self, batch: &Batch) -> anyhow::Result<()> {
        let Printing { format, with_coverage } = self.printing;
        let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
        let mut records =
            batch.records.iter().filter(|record| with_coverage || !matches!(***record, Record::Coverage(_)));
        match records.try_for_each(|record| format.write(&mut out, record)).and_then(|()| out.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => self.shutdown.request(),
            other => other?,
        }
        Ok(())
    }
}

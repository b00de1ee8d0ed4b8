use std::io::{self, BufWriter, ErrorKind, Write};

use super::{Batch, Sink};
use crate::render::Format;

pub struct Stdout {
    format: Format,
    on_close: Box<dyn Fn() + Send>,
}

impl Stdout {
    /// `on_close` is called when the reader has gone, as `head` does.
    pub fn new(format: Format, on_close: impl Fn() + Send + 'static) -> Self {
        Self { format, on_close: Box::new(on_close) }
    }
}

impl Sink for Stdout {
    fn name(&self) -> &'static str {
        "stdout"
    }

    fn write(&mut self, batch: &Batch) -> anyhow::Result<()> {
        let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
        match batch.records.iter().try_for_each(|record| self.format.write(&mut out, record)).and_then(|()| out.flush())
        {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => (self.on_close)(),
            other => other?,
        }
        Ok(())
    }
}

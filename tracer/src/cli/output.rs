//! The forms in which answers are printed.

use std::io::{self, BufWriter, Write};

use anstream::AutoStream;
use anyhow::Result;
use clap::{ValueEnum, builder::PossibleValue};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::render::{answers::Screen, timeline::Detail};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum AnswerFormat {
    Text,
    /// Text with every column and every change, however narrow the terminal
    Wide,
    Json,
    Yaml,
}

/// The forms of `history` and `changes`.
#[derive(Clone, Copy, PartialEq)]
pub enum ShownFormat {
    Printed(AnswerFormat),
    Html,
}

impl ValueEnum for ShownFormat {
    fn value_variants<'a>() -> &'a [Self] {
        use AnswerFormat::{Json, Text, Wide, Yaml};
        &[Self::Printed(Text), Self::Printed(Wide), Self::Printed(Json), Self::Printed(Yaml), Self::Html]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Printed(format) => format.to_possible_value(),
            Self::Html => Some(PossibleValue::new("html").help("One file to share, which works offline")),
        }
    }
}

#[derive(clap::Args)]
pub struct Printed {
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub output: AnswerFormat,
}

#[derive(clap::Args)]
pub struct Tail {
    /// Only the latest N; -1 for all
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    tail: Option<i64>,
}

impl Tail {
    pub fn count(&self) -> Option<usize> {
        self.tail.map(|count| usize::try_from(count).unwrap_or(usize::MAX))
    }
}

pub fn screen<S: anstream::stream::RawStream + anstream::stream::AsLockedWrite>(stream: S) -> Screen<AutoStream<S>> {
    let columns = || std::env::var("COLUMNS").ok()?.parse().ok().filter(|columns| *columns > 0);
    let width = columns().or_else(|| terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0));
    Screen { out: AutoStream::auto(stream), width, detail: Detail::default() }
}

pub fn buffered_stdout() -> impl Write {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

/// Fails as a write would if the reader of a pipe has gone, which a quiet stream would never find out.
pub fn check_reader() -> io::Result<()> {
    let stdout = io::stdout();
    let mut waits = [PollFd::new(&stdout, PollFlags::empty())];
    let is_gone = poll(&mut waits, Some(&Timespec::default())).is_ok()
        && waits[0].revents().intersects(PollFlags::ERR | PollFlags::HUP);
    if is_gone { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
}

/// Writes JSON's value as a YAML document.
pub fn write_yaml(out: &mut impl Write, json: &[u8]) -> Result<()> {
    let yaml = serde_saphyr::to_string(&serde_json::from_slice::<serde_json::Value>(json)?)?;
    Ok(out.write_all(yaml.as_bytes())?)
}

impl Printed {
    pub fn is_text(&self) -> bool {
        matches!(self.output, AnswerFormat::Text | AnswerFormat::Wide)
    }

    pub fn screen(&self, all: bool, tail: Option<usize>) -> Screen<AutoStream<io::Stdout>> {
        Screen { detail: Detail { all, wide: self.output == AnswerFormat::Wide, tail }, ..screen(io::stdout()) }
    }

    /// Prints what `write` gives, which is JSON, in the form that was asked for.
    pub fn data(&self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let mut out = buffered_stdout();
        if self.output == AnswerFormat::Yaml {
            let mut json = vec![];
            write(&mut json)?;
            write_yaml(&mut out, &json)?;
        } else {
            write(&mut out)?;
        }
        Ok(out.flush()?)
    }
}

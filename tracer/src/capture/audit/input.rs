//! From a path to text: folders, gzip and byte-order marks, within the limits.

use std::{
    cell::Cell,
    io::{self, BufReader, Cursor, Read},
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context, Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use walkdir::WalkDir;

/// The most that one line, JSON value or row may have.
pub const LONGEST_ENTRY: usize = 16 << 20;
/// Firehose may compress what CloudWatch has compressed, and a user may then compress the file.
const MOST_LAYERS: usize = 3;
/// Audit logs shrink about twentyfold. Past the first [`FREE_BYTES`], a file may grow this many times.
const MOST_EXPANSION: u64 = 500;
const FREE_BYTES: u64 = 64 << 20;
/// This much of a text's beginning decides which syntax it is read in.
const HEAD_BYTES: u64 = 64 << 10;

/// A stream whose beginning can be looked at before it is read.
pub struct Peeked<'a> {
    pub head: Vec<u8>,
    rest: Box<dyn Read + 'a>,
}

/// Gives an error that came while the head was read, once the head has been used.
struct Failed(Option<io::Error>);

impl Read for Failed {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

impl<'a> Peeked<'a> {
    fn new(mut input: impl Read + 'a, length: u64) -> Self {
        let mut head = vec![];
        match input.by_ref().take(length).read_to_end(&mut head) {
            Ok(_) => Self { head, rest: Box::new(input) },
            Err(error) => Self { head, rest: Box::new(Failed(Some(error))) },
        }
    }

    pub fn into_reader(self) -> impl Read + 'a {
        Cursor::new(self.head).chain(self.rest)
    }
}

/// Counts the bytes that pass.
struct Counted<R> {
    input: R,
    count: Rc<Cell<u64>>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|length| self.count.set(self.count.get() + *length as u64))
    }
}

/// Fails once it has given too much for the size of the file.
struct Expansion<R> {
    input: R,
    given: u64,
    file_bytes: Rc<Cell<u64>>,
}

impl<R: Read> Read for Expansion<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.given > FREE_BYTES.max(self.file_bytes.get().saturating_mul(MOST_EXPANSION)) {
            return Err(io::Error::other(format!(
                "it expands past the limit of {MOST_EXPANSION} times its size; if it really is a log, pipe it through zcat"
            )));
        }
        let length = self.input.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => {
                io::Error::other(format!("its gzip data is damaged or cut off ({error}); fetch it again"))
            }
            _ => error,
        })?;
        self.given += length as u64;
        Ok(length)
    }
}

/// The file's content as UTF-8.
pub fn text<'a>(file: impl Read + 'a) -> Result<Peeked<'a>> {
    const GZIP: [u8; 2] = [0x1f, 0x8b];
    let file_bytes = Rc::new(Cell::new(0));
    let mut bytes = Peeked::new(Counted { input: file, count: file_bytes.clone() }, 2);
    for _ in 0..MOST_LAYERS {
        if bytes.head == GZIP {
            let input = MultiGzDecoder::new(BufReader::new(bytes.into_reader()));
            bytes = Peeked::new(Expansion { input, given: 0, file_bytes: file_bytes.clone() }, 2);
        }
    }
    if bytes.head == GZIP {
        bail!("it is compressed more than {MOST_LAYERS} times over, which is the limit; pipe it through zcat");
    }
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.encoding(Some(encoding_rs::UTF_8)).bom_override(true);
    Ok(Peeked::new(decoder.build_with_buffer(bytes.into_reader(), vec![0; 64 << 10])?, HEAD_BYTES))
}

/// Every file below a folder, by name.
pub fn files_in(folder: &Path) -> impl Iterator<Item = Result<PathBuf>> {
    WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_map(|found| match found {
        Ok(entry) => entry.file_type().is_file().then(|| Ok(entry.into_path())),
        Err(error) if error.loop_ancestor().is_some() => None,
        Err(error) => Some(Err(error).context("cannot list a folder")),
    })
}

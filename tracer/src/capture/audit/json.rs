//! Splits a stream into JSON values and lines, in bounded memory. A value that breaks off costs only its own line.

use std::io::{self, Read};

use anyhow::{Result, bail};
use bytesize::ByteSize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{
    entry::{Entry, Field},
    envelope::Envelope,
    input::LONGEST_ENTRY,
    native,
    unwrap::{MOST_DEPTH, Unwrapper},
};

/// The least that is read at a time.
const CHUNK: usize = 256 << 10;
/// How far ahead it looks to tell what a bracket opens.
const LOOK_AHEAD: usize = 4 << 10;
/// The end of a line that is too long is looked for only so far.
const LONGEST_SKIPPED: usize = 256 << 20;

/// The part of the stream that is in memory.
struct Window<R> {
    input: R,
    text: String,
    /// What has been read and is not in `text` yet: the start of a character.
    pending: Vec<u8>,
    start: usize,
    /// The number of the line that `start` is in.
    line: u64,
    /// It is set at the stream's end. What came before an error is still used.
    ending: Option<io::Result<()>>,
}

impl<R: Read> Window<R> {
    fn rest(&self) -> &str {
        &self.text[self.start..]
    }

    fn advance(&mut self, length: usize) {
        self.line += memchr::memchr_iter(b'\n', &self.rest().as_bytes()[..length]).count() as u64;
        self.start += length;
    }

    /// Reads more, and says whether there was any. There is none past the limit.
    fn grow(&mut self) -> bool {
        let had = self.rest().len();
        let wanted = had.max(CHUNK).min(LONGEST_ENTRY.saturating_sub(had));
        if self.ending.is_some() || wanted == 0 {
            return false;
        }
        self.text.drain(..std::mem::take(&mut self.start));
        match self.input.by_ref().take(wanted as u64).read_to_end(&mut self.pending) {
            Ok(length) if length == wanted => {}
            ending => self.ending = Some(ending.map(drop)),
        }
        let whole = str::from_utf8(&self.pending)
            .unwrap_or_else(|_| self.pending.utf8_chunks().next().map_or("", |chunk| chunk.valid()));
        self.text.reserve_exact(whole.len());
        self.text += whole;
        self.pending.drain(..self.text.len() - had);
        self.text.len() > had || self.ending.is_none()
    }

    /// Moves to the next byte that matters, and gives it.
    fn skip_space(&mut self, is_in_list: bool) -> Option<u8> {
        loop {
            let is_space = |byte: &u8| byte.is_ascii_whitespace() || (is_in_list && *byte == b',');
            self.advance(self.rest().bytes().take_while(is_space).count());
            if self.rest().len() < LOOK_AHEAD && self.grow() {
                continue;
            }
            // Files that were joined each bring their byte-order mark.
            match self.rest().strip_prefix('\u{feff}') {
                Some(_) => self.advance(3),
                None => return self.rest().bytes().next(),
            }
        }
    }

    /// The length of the rest of the line, or `None` if that is past the limit.
    fn line_length(&mut self) -> Option<usize> {
        loop {
            match memchr::memchr(b'\n', self.rest().as_bytes()) {
                None if self.grow() => {}
                None => return Some(self.rest().len()).filter(|_| self.ending.is_some()),
                found => return found,
            }
        }
    }

    /// Says whether it found the line's end.
    fn skip_long_line(&mut self) -> bool {
        let mut skipped = 0;
        while skipped < LONGEST_SKIPPED {
            let length = self.line_length();
            skipped += self.rest().len();
            self.advance(length.unwrap_or(self.rest().len()));
            if length.is_some() {
                return true;
            }
        }
        false
    }
}

/// A list whose items are being read one by one.
struct OpenList {
    envelope: Envelope,
    /// It is a member of an object, whose other members follow it.
    is_member: bool,
}

struct Splitter<'u, 'o, R> {
    window: Window<R>,
    unwrapper: &'u mut Unwrapper<'o>,
    lists: Vec<OpenList>,
    /// The lines before this one are inside a value that broke off, so no value there is taken to span lines.
    damaged_until: u64,
}

pub fn read(input: impl Read, unwrapper: &mut Unwrapper) -> Result<()> {
    let window = Window { input, text: String::new(), pending: vec![], start: 0, line: 1, ending: None };
    let mut splitter = Splitter { window, unwrapper, lists: vec![], damaged_until: 0 };
    while let Some(byte) = splitter.window.skip_space(!splitter.lists.is_empty()) {
        splitter.unwrapper.move_to(splitter.window.line)?;
        match byte {
            _ if splitter.window.line < splitter.damaged_until => splitter.line()?,
            b'{' => splitter.object()?,
            b'[' => splitter.bracket()?,
            b']' if !splitter.lists.is_empty() => splitter.close_list(),
            b'"' if !splitter.lists.is_empty() => splitter.item()?,
            _ => splitter.line()?,
        }
    }
    splitter.window.ending.transpose()?;
    if !splitter.lists.is_empty() {
        bail!("it ends in the middle of a JSON list, so the export is cut off; fetch it again");
    }
    Ok(())
}

/// The head of an object up to its list of entries, and the length of that head.
fn head_of_wrapper(json: &str, outer: &Envelope) -> Option<(Envelope, usize)> {
    memchr::memchr_iter(b'[', &json.as_bytes()[..json.len().min(LOOK_AHEAD)]).take(8).find_map(|at| {
        let closed = [&json[..=at], "]}"].concat();
        let (head, length) = Entry::first_in(&closed).ok()?;
        let is_wrapper = length == closed.len() && head.has(Field::List) && !head.has(Field::Verb);
        is_wrapper.then(|| (outer.around(&head), at + 1))
    })
}

impl<R: Read> Splitter<'_, '_, R> {
    fn envelope(&self) -> Envelope {
        self.lists.last().map(|list| list.envelope.clone()).unwrap_or_default()
    }

    fn object(&mut self) -> Result<()> {
        // A longer line is no plain read, and may hold any number of objects.
        let near = &self.window.rest().as_bytes()[..self.window.rest().len().min(LOOK_AHEAD)];
        if let Some(length) = memchr::memchr(b'\n', near).filter(|_| self.lists.is_empty())
            && self.unwrapper.leaves_out(&self.window.rest()[..length])?
        {
            self.window.start += length;
            return Ok(());
        }
        let envelope = self.envelope();
        let error = loop {
            let error = match Entry::first_in(self.window.rest()) {
                Ok((entry, length)) => {
                    self.unwrapper.entry(&entry, &self.window.rest()[..length], &envelope)?;
                    self.window.advance(length);
                    return Ok(());
                }
                Err(error) => error,
            };
            if !(error.is_eof() && self.window.grow()) {
                break error;
            }
        };
        // An object that is too large or breaks off may still have a list of whole entries.
        if let Some((envelope, length)) = head_of_wrapper(self.window.rest(), &envelope)
            && self.lists.len() < MOST_DEPTH
        {
            self.lists.push(OpenList { envelope, is_member: true });
            self.window.advance(length);
            return Ok(());
        }
        self.broken(&error)
    }

    fn broken(&mut self, error: &serde_json::Error) -> Result<()> {
        self.damaged_until = self.window.line + (error.line() as u64).saturating_sub(1);
        self.line()
    }

    fn bracket(&mut self) -> Result<()> {
        let after = self.window.rest().as_bytes()[1..].trim_ascii_start();
        let first_key = after.strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
        if first_key.is_some_and(|key| key.starts_with(b"\"field\"") || key.starts_with(b"\"value\"")) {
            return self.item();
        }
        let item = after.strip_prefix(b"[").unwrap_or(after).trim_ascii_start();
        let is_list = matches!(item.first(), Some(b'{' | b']')) || item.starts_with(b"\"{");
        if !is_list || self.lists.len() >= MOST_DEPTH {
            return self.line();
        }
        self.lists.push(OpenList { envelope: self.envelope(), is_member: false });
        self.window.advance(1);
        Ok(())
    }

    /// A string, or a row of Logs Insights.
    fn item(&mut self) -> Result<()> {
        let envelope = self.envelope();
        loop {
            let mut values = serde_json::Deserializer::from_str(self.window.rest()).into_iter::<&RawValue>();
            let error = match values.next().transpose() {
                Ok(value) => {
                    let length = values.byte_offset();
                    value.map(|value| self.unwrapper.value(value, &envelope)).transpose()?;
                    self.window.advance(length);
                    return Ok(());
                }
                Err(error) => error,
            };
            if !(error.is_eof() && self.window.grow()) {
                return self.broken(&error);
            }
        }
    }

    fn close_list(&mut self) {
        self.window.advance(1);
        if self.lists.pop().is_some_and(|list| list.is_member) {
            const OPENING: &[u8] = br#"{"":[]"#;
            if self.window.rest().len() < CHUNK {
                self.window.grow();
            }
            let mut values = serde_json::Deserializer::from_reader(OPENING.chain(self.window.rest().as_bytes()))
                .into_iter::<IgnoredAny>();
            if let Some(Ok(_)) = values.next() {
                let length = values.byte_offset() - OPENING.len();
                self.window.advance(length);
            }
        }
    }

    fn line(&mut self) -> Result<()> {
        let envelope = self.envelope();
        if let Some(length) = self.window.line_length() {
            let line = &self.window.rest()[..length];
            let (first, glued) = line.split_at(native::glued_event(line).unwrap_or(length));
            [first, glued].into_iter().try_for_each(|text| self.unwrapper.line(text, &envelope))?;
            self.window.advance(length);
            return Ok(());
        }
        let limit = ByteSize(LONGEST_ENTRY as u64);
        let line = self.window.line;
        // An event has its caller before its bodies, so one that is too long is read like one that was cut.
        let skipped = self.unwrapper.report.skipped_count();
        self.unwrapper.line(self.window.rest(), &envelope)?;
        if !self.window.skip_long_line() {
            let searched = ByteSize(LONGEST_SKIPPED as u64);
            bail!("line {line} is past the limit of {limit}, and has no end within {searched}; the rest was not read");
        }
        if self.unwrapper.report.skipped_count() > skipped {
            self.unwrapper.refuse(&format!("line {line} is past the limit of {limit}, and was refused"));
        }
        Ok(())
    }
}

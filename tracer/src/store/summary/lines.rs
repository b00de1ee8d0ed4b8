//! A stored summary, read as lines.

use anyhow::{Context, Result, bail, ensure};
use prost::Message;

use crate::{
    record::Time,
    store::{
        codec::Callers,
        disk,
        rows::Position,
        wire::{take_varint, unzigzag},
    },
};

pub struct Summary {
    pub lines: Vec<Line>,
    /// `None` for the lines of which only their rows can tell.
    pub callers: Vec<Option<Callers>>,
    pub shapes: Texts,
    pub namespaces: Texts,
    /// If they were not asked for, every line has the same empty one.
    pub names: Texts,
}

/// One request or internal change.
pub struct Line {
    pub position: Position,
    /// It may have ended more than a few seconds after it began.
    pub is_long: bool,
    /// Places in the summary's lists.
    pub callers: u16,
    pub shape: u16,
    pub namespace: u16,
    pub name: u16,
}

/// The different values of one column.
pub struct Texts {
    bytes: Vec<u8>,
    /// Where each begins, and where the last one ends.
    bounds: Vec<usize>,
}

impl Texts {
    /// Also gives each line's place among them.
    fn of(column: Option<disk::Column>) -> Result<(Self, Vec<u16>)> {
        let disk::Column { numbers, lengths, texts } = column.context("a column is missing")?;
        let (mut lengths, mut bounds, mut end) = (&lengths[..], vec![0], 0_usize);
        while let Some(length) = take_varint(&mut lengths) {
            end = end.saturating_add(length as usize);
            bounds.push(end);
        }
        let numbers: Vec<_> = numbers.as_chunks().0.iter().map(|bytes| u16::from_le_bytes(*bytes)).collect();
        let highest = numbers.iter().copied().fold(0, u16::max);
        ensure!(end == texts.len() && usize::from(highest) + 2 == bounds.len(), "a column is malformed");
        Ok((Self { bytes: texts, bounds }, numbers))
    }

    pub fn count(&self) -> usize {
        self.bounds.len() - 1
    }

    /// `place` is from one of the summary's lines.
    pub fn get(&self, place: u16) -> &[u8] {
        &self.bytes[self.bounds[place as usize]..self.bounds[place as usize + 1]]
    }
}

fn read_callers(mut text: &[u8]) -> Option<Callers> {
    let sender = take_varint(&mut text)?.cast_signed();
    Some(Callers { sender, identity: take_varint(&mut text).map(u64::cast_signed) })
}

impl Summary {
    pub(in crate::store) fn decode(body: &[u8], names: Option<&[u8]>) -> Result<Self> {
        let disk::Summary { positions, long_lines, callers, shapes, namespaces } = Message::decode(body)?;
        let (callers, of_callers) = Texts::of(callers)?;
        let (shapes, of_shapes) = Texts::of(shapes)?;
        let (namespaces, of_namespaces) = Texts::of(namespaces)?;
        let count = of_callers.len();
        let no_names = || Ok(disk::Column { numbers: vec![0; 2 * count], lengths: vec![0], texts: vec![] });
        let (names, of_names) = Texts::of(Some(names.map_or_else(no_names, Message::decode)?))?;
        ensure!([&of_shapes, &of_namespaces, &of_names].iter().all(|column| column.len() == count), "a column is cut");

        let (mut positions, mut position) = (&positions[..], Position { time: Time(0), seq: 0 });
        let mut lines = Vec::with_capacity(count);
        for (at, callers) in of_callers.into_iter().enumerate() {
            let (Some(seq), Some(time)) = (take_varint(&mut positions), take_varint(&mut positions)) else {
                bail!("a position is missing")
            };
            position.seq = position.seq.wrapping_add_unsigned(seq);
            position.time.0 = position.time.0.wrapping_add(unzigzag(time));
            let (shape, namespace, name) = (of_shapes[at], of_namespaces[at], of_names[at]);
            lines.push(Line { position, is_long: false, callers, shape, namespace, name });
        }
        for at in long_lines {
            lines.get_mut(at as usize).context("a line is missing")?.is_long = true;
        }
        let callers = (0..callers.count()).map(|place| read_callers(callers.get(place as u16))).collect();
        Ok(Self { lines, callers, shapes, namespaces, names })
    }
}

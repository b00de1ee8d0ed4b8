//! Writes protobuf fields straight from borrowed values. Building disk.rs's types first would copy every text.

use super::packed;

/// Appends to a buffer. The tags are those of disk.rs, whose types read what it writes.
pub struct Wire<'a>(pub &'a mut Vec<u8>);

const VARINT: u32 = 0;
const DELIMITED: u32 = 2;

/// A `sint64` as the varint that stands for it.
pub fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63).cast_unsigned()
}

pub fn unzigzag(value: u64) -> i64 {
    (value >> 1).cast_signed() ^ -(value & 1).cast_signed()
}

/// Takes a varint off the front. `None` if there is no whole one.
#[inline]
pub fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

impl Wire<'_> {
    #[inline]
    pub fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    #[inline]
    pub fn number(&mut self, tag: u32, value: impl Into<u64>) {
        self.varint((tag << 3 | VARINT).into());
        self.varint(value.into());
    }

    /// A `sint64`.
    pub fn signed(&mut self, tag: u32, value: i64) {
        self.number(tag, zigzag(value));
    }

    #[inline]
    pub fn optional_number(&mut self, tag: u32, value: Option<impl Into<u64>>) {
        if let Some(value) = value {
            self.number(tag, value);
        }
    }

    /// A number or a flag that is left out if it is zero.
    #[inline]
    pub fn nonzero(&mut self, tag: u32, value: impl Into<u64>) {
        self.optional_number(tag, Some(value.into()).filter(|value| *value != 0));
    }

    #[inline]
    pub fn bytes(&mut self, tag: u32, value: impl AsRef<[u8]>) {
        self.varint((tag << 3 | DELIMITED).into());
        self.varint(value.as_ref().len() as u64);
        self.0.extend_from_slice(value.as_ref());
    }

    /// It is left out if it is empty.
    #[inline]
    pub fn text(&mut self, tag: u32, value: &str) {
        if !value.is_empty() {
            self.bytes(tag, value);
        }
    }

    /// A text that is usually a UUID.
    pub fn packed(&mut self, tag: u32, value: &str) {
        match packed::pack(value) {
            Some(id) => self.bytes(tag, id),
            None => self.text(tag, value),
        }
    }

    pub fn message(&mut self, tag: u32, fields: impl FnOnce(&mut Self)) {
        self.bytes(tag, []);
        let start = self.0.len();
        fields(self);
        let (end, length) = (self.0.len(), self.0.len() - start);
        if length < 0x80 {
            self.0[start - 1] = length as u8;
        } else {
            // One byte was kept for the length, and it needs more.
            self.varint(length as u64);
            let more = self.0.len() - end;
            self.0[start..].rotate_right(more);
            self.0.remove(start - 1);
        }
    }
}

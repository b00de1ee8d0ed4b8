//! ClickHouse's format RowBinary.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, ensure};
use uuid::Uuid;

use crate::record::Time;

/// Appends values to a buffer.
pub(super) struct Writer<'a>(pub &'a mut Vec<u8>);

/// The rows of an answer, which are read value by value.
pub struct Rows(pub(super) Box<dyn BufRead + Send>);

impl Writer<'_> {
    /// The length of a text or of an array.
    pub fn length(&mut self, length: usize) {
        prost::encoding::encode_varint(length as u64, self.0);
    }

    /// A number, as `to_le_bytes` gives it.
    pub fn fixed<const N: usize>(&mut self, bytes: [u8; N]) {
        self.0.extend_from_slice(&bytes);
    }

    pub fn nullable<const N: usize>(&mut self, bytes: Option<[u8; N]>) {
        self.flag(bytes.is_none());
        bytes.into_iter().for_each(|bytes| self.fixed(bytes));
    }

    pub fn flag(&mut self, flag: bool) {
        self.0.push(flag.into());
    }

    pub fn text(&mut self, text: impl AsRef<[u8]>) {
        self.length(text.as_ref().len());
        self.0.extend_from_slice(text.as_ref());
    }

    pub fn time(&mut self, time: Time) {
        self.fixed(time.0.to_le_bytes());
    }

    pub fn uuid(&mut self, id: Uuid) {
        let (high, low) = id.as_u64_pair();
        self.fixed(high.to_le_bytes());
        self.fixed(low.to_le_bytes());
    }
}

impl Rows {
    pub fn has_more(&mut self) -> Result<bool> {
        Ok(!self.0.fill_buf()?.is_empty())
    }

    /// Reads each row with `read`.
    pub fn all<T>(mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut all = vec![];
        while self.has_more()? {
            all.push(read(&mut self)?);
        }
        Ok(all)
    }

    /// A number, for `from_le_bytes`.
    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).context("its answer ends in the middle of a row")?;
        Ok(bytes)
    }

    pub fn nullable<const N: usize>(&mut self) -> Result<Option<[u8; N]>> {
        (!self.flag()?).then(|| self.fixed()).transpose()
    }

    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.fixed()? != [0])
    }

    pub fn int64(&mut self) -> Result<i64> {
        self.fixed().map(i64::from_le_bytes)
    }

    pub fn time(&mut self) -> Result<Time> {
        self.int64().map(Time)
    }

    pub fn uuid(&mut self) -> Result<Uuid> {
        Ok(Uuid::from_u64_pair(u64::from_le_bytes(self.fixed()?), u64::from_le_bytes(self.fixed()?)))
    }

    fn length(&mut self) -> Result<u64> {
        let mut length = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.fixed()?;
            length |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        Ok(length)
    }

    pub fn bytes(&mut self) -> Result<Vec<u8>> {
        let length = self.length()?;
        let mut bytes = Vec::with_capacity(length.min(4096) as usize);
        self.0.by_ref().take(length).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 == length, "its answer ends in the middle of a row");
        Ok(bytes)
    }

    pub fn text(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into_owned())
    }

    pub fn array<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.length()?).map(|_| read(self)).collect()
    }
}

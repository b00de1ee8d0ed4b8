//! Counts over a period that is divided into many equal slices, most of them empty.

use serde::{Deserialize, Serialize};

/// The slices that have any requests, each as its number and its count. One may be listed several times.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Slices(Vec<(u16, u32)>);

impl Slices {
    pub fn add(&mut self, slice: u16, count: u64) {
        let count = u32::try_from(count).unwrap_or(u32::MAX);
        match self.0.last_mut() {
            Some((last, sum)) if *last == slice => *sum = sum.saturating_add(count),
            _ => self.0.push((slice, count)),
        }
    }

    /// Adds the counts of `other`. Each slice is then listed once, and in order.
    pub fn merge(&mut self, other: &Self) {
        let mut all = std::mem::take(&mut self.0);
        all.extend_from_slice(&other.0);
        all.sort_by_key(|(slice, _)| *slice);
        all.into_iter().for_each(|(slice, count)| self.add(slice, count.into()));
    }

    /// Joins each run of `factor` slices into one.
    pub fn coarser(&self, factor: u16) -> Self {
        let mut joined = Self::default();
        self.iter().for_each(|(slice, count)| joined.add(slice / factor, count));
        joined
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (u16, u64)> + ExactSizeIterator {
        self.0.iter().map(|(slice, count)| (*slice, u64::from(*count)))
    }

    pub fn total(&self) -> u64 {
        self.iter().map(|(_, count)| count).sum()
    }
}

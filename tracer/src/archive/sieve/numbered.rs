//! Gives each different value a small number.

use std::{borrow::Borrow, hash::Hash};

use ahash::HashMap;

#[derive(Default)]
pub struct Numbered<T> {
    numbers: HashMap<T, u32>,
    values: Vec<T>,
    /// Roughly how much memory it holds.
    pub weight: usize,
}

impl<T: Clone + Eq + Hash> Numbered<T> {
    /// `bytes` is what the value holds beside itself.
    pub fn number<V: Eq + Hash + ToOwned<Owned = T> + ?Sized>(&mut self, value: &V, bytes: usize) -> u32
    where
        T: Borrow<V>,
    {
        if let Some(known) = self.numbers.get(value) {
            return *known;
        }
        let number = self.values.len() as u32;
        self.numbers.insert(value.to_owned(), number);
        self.values.push(value.to_owned());
        self.weight += 2 * (64 + bytes);
        number
    }

    /// `number` is one that it gave.
    pub fn get(&self, number: u32) -> &T {
        &self.values[number as usize]
    }
}

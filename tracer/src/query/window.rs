//! The latest events of a run that may be very long, in bounded memory.

use std::collections::VecDeque;

use super::event::Event;

/// The most events that are held, by number and by the weight of their records.
const MOST_EVENTS: usize = 10_000;
const MOST_WEIGHT: usize = 12 << 20;

#[derive(Default)]
pub struct Window {
    /// Each event with its share of its record's weight.
    events: VecDeque<(Event, usize)>,
    pub weight: usize,
    /// How many events came before those that are held.
    pub earlier: u64,
}

impl Window {
    /// `events` are all of one record.
    pub fn extend(&mut self, events: impl IntoIterator<Item = Event, IntoIter: ExactSizeIterator>) {
        let mut events = events.into_iter().peekable();
        let count = events.len();
        let share = events.peek().map_or(0, |event| event.record.weight() / count);
        for event in events {
            self.weight += share;
            self.events.push_back((event, share));
        }
        while self.events.len() > MOST_EVENTS || (self.weight > MOST_WEIGHT && self.events.len() > 1) {
            self.weight -= self.events.pop_front().map_or(0, |(_, weight)| weight);
            self.earlier += 1;
        }
    }

    /// Oldest first.
    pub fn into_events(self) -> Vec<Event> {
        self.events.into_iter().map(|(event, _)| event).collect()
    }
}

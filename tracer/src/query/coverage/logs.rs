//! What imported logs add to an answer's coverage. They speak only for the time before any capture began, so
//! that adding a log never makes an answer less sure.

use super::{Assessment, Limit, Note, holes};
use crate::record::{Gap, Stretch, Time};

impl Assessment<'_> {
    /// `logs` are one archive's, oldest first. Nothing of them from before `kept_since` is sure to be there.
    pub(super) fn add_logs(&mut self, logs: &[Stretch], kept_since: Time, now: Time) {
        let Some(first) = logs.first() else { return };
        self.add_server(first);
        let begins = first.from.max(kept_since);
        let from = self.coverage.from;
        let captured_since = self.captured_since.unwrap_or(Time::MAX);
        if captured_since <= from.max(begins) {
            self.coverage.notes.extend(Some(Note::UnknownPolicy).filter(|note| !self.coverage.notes.contains(note)));
            return;
        }
        self.limit(Limit::UnknownPolicy);
        if from < begins {
            self.limit(Limit::BeginsLate { node: first.origin.node.clone(), begins });
        }
        let to = self.scope.filter.until.unwrap_or(Time::MAX).min(captured_since);
        let silences = holes::of_node(logs, now).into_iter().filter(|gap| gap.to > from.max(begins) && gap.from < to);
        self.coverage.gaps.extend(silences.map(|gap| Gap {
            to: gap.to.min(captured_since),
            ongoing: gap.ongoing && self.captured_since.is_none(),
            ..gap
        }));
        logs.iter().filter(|log| log.from <= to && log.to >= from).for_each(|log| self.add_stretch(log));
    }
}

//! Joins imported coverage records with those that a store has, so that importing again adds none.

use std::time::Duration;

use ring::digest::{SHA256, digest};
use uuid::Uuid;

use crate::{
    pipeline::{imported::LONGEST_SILENCE, policy::Policy},
    record::Stretch,
};

pub struct Stretches(Vec<Stretch>);

/// What is to be done to the store: first the removals.
#[derive(Default)]
pub struct Changed {
    pub removed: Vec<Uuid>,
    pub new: Vec<Stretch>,
}

fn have_one_source(a: &Stretch, b: &Stretch) -> bool {
    a.origin == b.origin && a.is_of_log() == b.is_of_log() && a.guarantees == b.guarantees && a.reach == b.reach
}

/// Whether the two are parts of one stretch.
fn are_one(a: &Stretch, b: &Stretch) -> bool {
    let silence = if a.is_of_log() { LONGEST_SILENCE } else { Duration::ZERO };
    a.from.max(b.from).since(a.to.min(b.to)) <= silence
        && have_one_source(a, b)
        && a.policy == b.policy
        && (a.is_of_log() || a.id == b.id || a.from.max(b.from) < a.to.min(b.to))
}

/// Whether `wide` vouches for all that `narrow` does.
fn includes(wide: &Stretch, narrow: &Stretch) -> bool {
    let keeps_as_much = || match (Policy::of(wide), Policy::of(narrow)) {
        (Some(wide), Some(narrow @ Policy::Unknown(_))) => {
            let wide = wide.after_unknown();
            wide == narrow || wide == Policy::All.after_unknown()
        }
        _ => wide.policy == narrow.policy,
    };
    wide.from <= narrow.from && narrow.to <= wide.to && have_one_source(wide, narrow) && keeps_as_much()
}

/// It is the same in every import that comes to this stretch.
fn made_id(stretch: &Stretch) -> Uuid {
    let facts = serde_json::json!([stretch.origin, stretch.policy, stretch.from]).to_string();
    Uuid::new_v8(digest(&SHA256, facts.as_bytes()).as_ref().first_chunk().copied().unwrap_or_default())
}

impl Stretches {
    pub fn new(stored: Vec<Stretch>) -> Self {
        Self(stored)
    }

    pub fn all(&self) -> &[Stretch] {
        &self.0
    }

    pub fn add(&mut self, imported: Vec<Stretch>) -> Changed {
        let mut changed = Changed::default();
        for mut stretch in imported {
            if self.0.iter().any(|known| includes(known, &stretch)) {
                continue;
            }
            while let Some(place) =
                self.0.iter().position(|known| are_one(known, &stretch) || includes(&stretch, known))
            {
                let known = self.0.swap_remove(place);
                stretch.from = stretch.from.min(known.from);
                if known.to > stretch.to {
                    stretch.to = known.to;
                    stretch.end = known.end;
                }
                changed.new.retain(|new| new.id != known.id);
                changed.removed.push(known.id);
            }
            if stretch.is_of_log() || self.0.iter().any(|known| known.id == stretch.id) {
                stretch.id = made_id(&stretch);
            }
            changed.new.push(stretch.clone());
            self.0.push(stretch);
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{End, Origin, Time};

    const MINUTE: i64 = 60_000_000;

    /// Each of `text` is `FROM-TO` in minutes, with a `+` if it has all requests.
    fn joined(text: &str) -> String {
        let mut stretches = Stretches::new(vec![]);
        for part in text.split(' ') {
            let (from, to) = part.trim_end_matches('+').split_once('-').unwrap();
            let [from, to] = [from, to].map(|minutes| Time(minutes.parse::<i64>().unwrap() * MINUTE));
            let policy = if part.ends_with('+') { r#"{"unknown":"all"}"# } else { r#"{"unknown":"writes"}"# };
            stretches.add(vec![Stretch::of_first_release(Origin::default(), policy, from, to, Some(End::EndOfLog))]);
        }
        stretches.0.sort_by_key(|stretch| stretch.from);
        let words = stretches.0.iter().map(|stretch| format!("{}-{}", stretch.from.0 / MINUTE, stretch.to.0 / MINUTE));
        words.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn logs_join_unless_a_long_silence_parts_them() {
        for (imports, expected) in [
            ("0-10 0-10", "0-10"),
            ("20-30 0-10", "0-30"),
            ("0-10 200-210", "0-10 200-210"),
            ("0-10 100-110 50-55", "0-110"),
            ("0-10 0-10+ 0-10", "0-10"),
            ("0-30 10-20+", "0-30 10-20"),
        ] {
            assert_eq!(joined(imports), expected, "{imports}");
        }
    }
}

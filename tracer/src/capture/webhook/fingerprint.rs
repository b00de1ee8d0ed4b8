//! Tells whether two encodings hold the same object, without keeping either.
//!
//! The order of keys does not count. Neither do nulls and empty maps and lists, which storage drops or
//! changes into each other. The key is new in each run, and no fingerprint is ever written anywhere.

use std::{fmt, hash::Hash, sync::LazyLock};

use ahash::RandomState;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Fingerprint(u64);

impl Fingerprint {
    const EMPTY: Self = Self(0);

    pub fn of(value: impl Hash) -> Self {
        Self(HASHER.hash_one(value))
    }

    /// That of a map with these entries. `None` if one is nested too deeply to be read.
    pub fn of_fields<'a>(fields: impl IntoIterator<Item = (&'a str, &'a RawValue)>) -> Option<Self> {
        let add = |map: Self, (key, raw): (&str, &RawValue)| {
            Some(map.with(Self::of(key), serde_json::from_str(raw.get()).ok()?))
        };
        fields.into_iter().try_fold(Self::EMPTY, add)
    }

    /// That of this map with one more entry.
    fn with(self, key: Self, value: Self) -> Self {
        if value == Self::EMPTY { self } else { Self(self.0.wrapping_add(Self::of((key, value)).0)) }
    }
}

struct Walk;

impl<'de> Visitor<'de> for Walk {
    type Value = Fingerprint;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Fingerprint, E> {
        Ok(Fingerprint::EMPTY)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Fingerprint, E> {
        Ok(Fingerprint::of(('b', value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Fingerprint, E> {
        Ok(Fingerprint::of(('-', value)))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Fingerprint, E> {
        Ok(Fingerprint::of(('+', value)))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Fingerprint, E> {
        Ok(Fingerprint::of(('.', value.to_bits())))
    }

    fn visit_str<E>(self, value: &str) -> Result<Fingerprint, E> {
        Ok(Fingerprint::of(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Fingerprint, A::Error> {
        let mut list = Fingerprint::EMPTY;
        while let Some(item) = items.next_element::<Fingerprint>()? {
            list = Fingerprint::of((list, item));
        }
        Ok(list)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Fingerprint, A::Error> {
        let mut map = Fingerprint::EMPTY;
        while let Some((key, value)) = entries.next_entry()? {
            map = map.with(key, value);
        }
        Ok(map)
    }
}

impl<'de> Deserialize<'de> for Fingerprint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Walk)
    }
}

#[cfg(test)]
mod tests {
    use super::Fingerprint;

    #[test]
    fn only_what_storage_keeps_counts() {
        let print = |json: &str| serde_json::from_str::<Fingerprint>(json).unwrap();
        for (a, b, are_same) in [
            (r#"{"a":1,"b":"<"}"#, r#"{"b":"\u003c","a":1}"#, true),
            (r#"{"a":1,"rules":null}"#, r#"{"a":1,"rules":[],"status":{"x":{}}}"#, true),
            (r#"{"a":1,"b":2}"#, r#"{"a":2,"b":1}"#, false),
            (r#"{"a":[1,2]}"#, r#"{"a":[2,1]}"#, false),
            (r#"{"a":[{}]}"#, r#"{"a":[]}"#, false),
            (r#"{"a":""}"#, "{}", false),
            (r#"{"a":1}"#, r#"{"a":"1"}"#, false),
            (r#"{"a":{"b":1}}"#, r#"{"b":{"a":1}}"#, false),
        ] {
            assert_eq!(print(a) == print(b), are_same, "{a} {b}");
        }
    }
}

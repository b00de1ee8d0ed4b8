//! The index by object, by uid and by user.
//!
//! A posting is one integer: the record's segment, a key's hash, and its place in the segment. With
//! the segment first, inserts touch only a few pages however large the store is, and old postings
//! go as one range. A lookup seeks once in each segment, and may get records that do not match.

use std::ops::RangeInclusive;

use crate::{
    k8s,
    record::{Effect, Record, User},
};

const PLACE_BITS: u32 = 14;
const HASH_BITS: u32 = 23;

pub fn segment(seq: i64) -> i64 {
    seq >> PLACE_BITS
}

pub fn first_posting(segment: i64) -> i64 {
    segment << (HASH_BITS + PLACE_BITS)
}

pub fn seq_of(posting: i64) -> i64 {
    (posting >> (HASH_BITS + PLACE_BITS) << PLACE_BITS) | (posting & ((1 << PLACE_BITS) - 1))
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Key(i64);

impl Key {
    /// The hash is FNV-1a, folded. It is part of the format.
    fn of(parts: &[&str]) -> Self {
        let bytes = parts.iter().flat_map(|part| part.bytes().chain([0]));
        let hash =
            bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
        Self(((hash ^ hash >> 32) & ((1 << HASH_BITS) - 1)).cast_signed())
    }

    /// The key of an object in any group and namespace. All revisions of a Helm release share one key.
    pub fn object(resource: &str, name: &str) -> Self {
        Self::of(&["object", resource, k8s::split_revision(name).map_or(name, |(stem, _)| stem)])
    }

    /// The key of the writes that named no object.
    pub fn nameless(resource: &str, namespace: &str) -> Self {
        Self::of(&["nameless", resource, namespace])
    }

    /// The key of the writes to an object, and to those that it owns.
    pub fn family(uid: &str) -> Self {
        Self::of(&["family", uid])
    }

    pub fn user(name: &str) -> Self {
        Self::of(&["user", name])
    }

    pub fn gaps() -> Self {
        Self::of(&["gap"])
    }

    pub(super) fn all_of(record: &Record, keys: &mut Vec<Self>) {
        keys.clear();
        keys.extend(record.all_effects().map(|effect| Self::object(&effect.object.resource, &effect.object.name)));
        keys.extend(record.all_effects().flat_map(Effect::family).map(Self::family));
        match record {
            Record::Request(request) => {
                keys.extend(request.users().flat_map(User::names).map(Self::user));
                keys.extend(request.object.as_ref().and_then(|object| match object.name.as_str() {
                    "" => request.verb.is_write().then(|| Self::nameless(&object.resource, &object.namespace)),
                    name => Some(Self::object(&object.resource, name)),
                }));
            }
            Record::Internal(_) | Record::Coverage(_) => {}
            Record::Gap(_) => keys.push(Self::gaps()),
        }
        keys.sort_unstable();
        keys.dedup();
    }

    pub(super) fn posting(self, seq: i64) -> i64 {
        self.postings(segment(seq)).start() | (seq & ((1 << PLACE_BITS) - 1))
    }

    pub(super) fn postings(self, segment: i64) -> RangeInclusive<i64> {
        let first = first_posting(segment) | self.0 << PLACE_BITS;
        first..=first | ((1 << PLACE_BITS) - 1)
    }
}

/// The keys of a summary's records, as a Bloom filter. Its size and its bits are part of the format.
pub struct KeySet(Box<[u8; Self::BYTES]>);

impl Default for KeySet {
    fn default() -> Self {
        Self(Box::new([0; Self::BYTES]))
    }
}

impl KeySet {
    const BYTES: usize = 8192;

    /// Four bits, which are in one run of 64 bytes so that one read from memory has them all.
    fn bits(Key(hash): Key) -> [(usize, u8); 4] {
        let mixed = hash.cast_unsigned().wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let run = hash as usize % (Self::BYTES / 64) * 64;
        let bit = |shift: u32| (run + (mixed >> shift >> 3) as usize % 64, 1 << (mixed >> shift & 7));
        [bit(28), bit(37), bit(46), bit(55)]
    }

    pub fn insert(&mut self, key: Key) {
        Self::bits(key).into_iter().for_each(|(at, bit)| self.0[at] |= bit);
    }

    pub fn may_have(&self, key: Key) -> bool {
        Self::bits(key).iter().fold(true, |all, (at, bit)| all & (self.0[*at] & bit != 0))
    }

    pub fn bytes(&self) -> &[u8] {
        &*self.0
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Box::<[u8]>::from(bytes).try_into().ok().map(Self)
    }
}

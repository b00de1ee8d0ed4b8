//! What one probe leaves for a later one on the same goroutine.

use aya_ebpf::{macros::map, maps::LruHashMap};

#[derive(Clone, Copy)]
#[repr(u64)]
pub enum Topic {
    /// The address and length of an object that is about to be encrypted.
    PlainObject,
    /// A webhook has just altered the object.
    Mutation,
    /// The `error` that authentication gave.
    CredentialError,
}

#[map]
static NOTES: LruHashMap<[u64; 2], [u64; 2]> = LruHashMap::with_max_entries(4096, 0);

#[inline(always)]
pub fn leave(goroutine: u64, topic: Topic, words: [u64; 2]) {
    if NOTES.insert([goroutine, topic as u64], words, 0).is_err() {
        // An earlier note must not pass for this one.
        take(goroutine, topic);
    }
}

#[inline(always)]
pub fn take(goroutine: u64, topic: Topic) -> Option<[u64; 2]> {
    let key = [goroutine, topic as u64];
    // SAFETY: the map is preallocated, so the memory stays valid.
    let words = unsafe { *NOTES.get_ptr(key)? };
    // If the entry was evicted meanwhile, the words may be another's.
    NOTES.remove(key).ok().map(|()| words)
}

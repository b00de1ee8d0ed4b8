//! Keeps the probes' copies of objects until their transactions come.

use ahash::HashMap;
use whodid_ebpf::contents::{MAX_OBJECT, Piece, side};

/// The most bytes that are kept. It is room for both versions of two of the largest objects.
const KEPT_BYTES: usize = 4 * MAX_OBJECT as usize;
/// A write that has not reached etcd by now never will. The server's own limit is 60 s.
const KEPT_NANOS: u64 = 65_000_000_000;

struct ObjectCopy {
    first: Piece,
    bytes: Vec<u8>,
}

/// A goroutine does one write at a time, so only its latest copy of each side is kept.
#[derive(Default)]
pub struct Copies {
    /// The key is a goroutine and a side.
    latest: HashMap<(u64, u64), ObjectCopy>,
    bytes: usize,
}

/// Splits what the probes sent into its piece's description and its bytes.
pub fn split(sent: &[u8]) -> Option<(Piece, &[u8])> {
    sent.split_at_checked(size_of::<Piece>()).map(|(piece, bytes)| (bytemuck::pod_read_unaligned(piece), bytes))
}

impl ObjectCopy {
    fn is_whole(&self) -> bool {
        self.bytes.len() as u64 == self.first.total
    }
}

impl Copies {
    pub fn add(&mut self, piece: Piece, bytes: &[u8]) {
        let key = (piece.goroutine, piece.side);
        if piece.offset == 0 && piece.total <= MAX_OBJECT {
            self.remove(key);
            self.make_room(piece.total as usize);
            self.bytes += piece.total as usize;
            self.latest.insert(key, ObjectCopy { first: piece, bytes: Vec::with_capacity(piece.total as usize) });
        }
        let Some(copy) = self.latest.get_mut(&key) else { return };
        let is_next = (copy.bytes.len() as u64, copy.first.total, copy.first.revision)
            == (piece.offset, piece.total, piece.revision);
        if is_next && (copy.bytes.len() + bytes.len()) as u64 <= piece.total {
            copy.bytes.extend_from_slice(bytes);
        } else {
            self.remove(key);
        }
    }

    /// The largest go first, so that a burst of large objects costs the small ones nothing.
    fn make_room(&mut self, wanted: usize) {
        while self.bytes + wanted > KEPT_BYTES {
            let rank = |copy: &ObjectCopy| (copy.first.total.checked_ilog2(), std::cmp::Reverse(copy.first.time));
            let Some((&key, _)) = self.latest.iter().max_by_key(|(_, copy)| rank(copy)) else { return };
            self.remove(key);
        }
    }

    fn remove(&mut self, key: (u64, u64)) -> Option<ObjectCopy> {
        self.latest.remove(&key).inspect(|copy| self.bytes -= copy.first.total as usize)
    }

    /// The version that the goroutine has read, if that is the one with this revision.
    pub fn take_previous(&mut self, goroutine: u64, revision: u64) -> Option<Vec<u8>> {
        let copy = self.remove((goroutine, side::PREVIOUS))?;
        (copy.is_whole() && copy.first.revision == revision).then_some(copy.bytes)
    }

    /// What the goroutine last put.
    pub fn take_next(&mut self, goroutine: u64) -> Option<Vec<u8>> {
        self.remove((goroutine, side::NEXT)).filter(ObjectCopy::is_whole).map(|copy| copy.bytes)
    }

    /// Forgets the copies of writes that were refused or changed nothing.
    pub fn expire(&mut self, now: u64) {
        for (_, copy) in self.latest.extract_if(|_, copy| now.saturating_sub(copy.first.time) > KEPT_NANOS) {
            self.bytes -= copy.first.total as usize;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn piece(goroutine: u64, revision: u64, offset: u64, total: u64) -> Piece {
        Piece { goroutine, revision, offset, total, ..Piece::default() }
    }

    #[test]
    fn only_a_whole_copy_of_the_right_revision_is_given() {
        let mut copies = Copies::default();
        let mut take = |pieces: &[Piece]| {
            pieces.iter().for_each(|piece| copies.add(*piece, b"ab"));
            copies.take_previous(1, 7)
        };
        assert_eq!(take(&[piece(1, 7, 0, 4), piece(2, 7, 0, 2), piece(1, 7, 2, 4)]), Some(b"abab".into()));
        assert_eq!(take(&[piece(1, 7, 0, 4)]), None);
        assert_eq!(take(&[piece(1, 6, 0, 2)]), None);
        assert_eq!(take(&[piece(1, 7, 0, 4), piece(1, 8, 2, 4)]), None);
        assert_eq!(take(&[piece(1, 7, 0, 6), piece(1, 7, 4, 6), piece(1, 7, 2, 6)]), None);
    }

    #[test]
    fn large_copies_give_way_to_each_other_and_not_to_small_ones() {
        let mut copies = Copies::default();
        copies.add(piece(1, 7, 0, 2), b"ab");
        (2..20).for_each(|goroutine| copies.add(piece(goroutine, 7, 0, MAX_OBJECT), b"ab"));
        assert!(copies.bytes <= KEPT_BYTES && copies.take_previous(1, 7).is_some());
        copies.expire(KEPT_NANOS + 1);
        assert_eq!(copies.bytes, 0);
    }
}

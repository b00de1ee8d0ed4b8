//! Reads the ring buffer of objects' copies in step with the events.

use std::{
    thread,
    time::{Duration, Instant},
};

use aya::maps::{MapData, RingBuf};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use whodid_ebpf::contents::Piece;

use super::copies::{self, Copies};

/// The size of the ring buffer. It has room for both versions of the largest object.
pub const RING_BYTES: u32 = 4 << 20;
/// How long a probe that was preempted while it wrote a piece is waited for.
const PATIENCE: Duration = Duration::from_millis(50);
const PAUSE: Duration = Duration::from_millis(1);

pub struct ContentsRing {
    ring: RingBuf<MapData>,
    /// A piece that has been read, and is later than the events so far.
    ahead: Option<(Piece, Vec<u8>)>,
}

impl ContentsRing {
    pub fn new(ring: RingBuf<MapData>) -> Self {
        Self { ring, ahead: None }
    }

    /// Hands over the pieces that can be read and are from before `nanos`. A later one would take the
    /// place of a copy whose transaction's event is still unread. It says whether it met a later one.
    pub fn read_until(&mut self, nanos: u64, copies: &mut Copies) -> bool {
        if let Some((piece, bytes)) = self.ahead.take_if(|(piece, _)| piece.time <= nanos) {
            copies.add(piece, &bytes);
        }
        while self.ahead.is_none()
            && let Some(sent) = self.ring.next()
        {
            match copies::split(&sent) {
                Some((piece, bytes)) if piece.time <= nanos => copies.add(piece, bytes),
                other => self.ahead = other.map(|(piece, bytes)| (piece, bytes.into())),
            }
        }
        self.ahead.is_some()
    }

    /// As [`Self::read_until`], and also those that a piece which is still being written hides.
    pub fn read_all_until(&mut self, nanos: u64, copies: &mut Copies) {
        let mut blocked_since = None;
        while !self.read_until(nanos, copies) && self.wait(Duration::ZERO) {
            match blocked_since {
                None => blocked_since = Some(Instant::now()),
                Some(since) if since.elapsed() < PATIENCE => thread::sleep(PAUSE),
                Some(_) => return,
            }
        }
    }

    /// Whether the buffer holds anything by the end of `limit`, readable or not.
    fn wait(&self, limit: Duration) -> bool {
        let limit = Timespec::try_from(limit).unwrap_or_default();
        poll(&mut [PollFd::new(&self.ring, PollFlags::IN)], Some(&limit)).is_ok_and(|ready| ready > 0)
    }

    /// Sleeps for `length`, or until the probes say that the buffer is filling.
    pub fn nap(&self, length: Duration) {
        // What came since the last read would end the wait at once, so there is a short sleep in any case.
        if self.wait(length) {
            thread::sleep(PAUSE);
        }
    }
}

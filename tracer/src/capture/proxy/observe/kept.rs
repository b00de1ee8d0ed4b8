use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Above the server's own limit of 3 MiB for a request.
const EACH: usize = 4 << 20;
const TOGETHER: usize = 64 << 20;

static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// A copy of a body that is passing through. Past a limit the copy is given up, and the body goes on.
#[derive(Default)]
pub struct Kept {
    bytes: Vec<u8>,
    given_up: bool,
}

impl Kept {
    pub fn add(&mut self, data: &[u8]) {
        let len = self.bytes.len() + data.len();
        // Small bodies are always kept, so that large ones cannot crowd them out.
        if self.given_up || len > EACH || (len > 4096 && IN_USE.load(Relaxed) > TOGETHER) {
            *self = Self { bytes: vec![], given_up: true };
        } else {
            IN_USE.fetch_add(data.len(), Relaxed);
            self.bytes.extend_from_slice(data);
        }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        (!self.given_up).then_some(&self.bytes)
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        IN_USE.fetch_sub(self.bytes.len(), Relaxed);
    }
}

//! A request body that streams through, and can be sent again after a GOAWAY.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tower::BoxError;

use super::super::observe::Kept;

struct Shared {
    /// `None` once it has ended.
    source: Option<Incoming>,
    kept: Kept,
    attempt: u32,
}

pub struct Replay {
    /// `None` for an empty body.
    shared: Option<Arc<Mutex<Shared>>>,
    attempt: u32,
    started: bool,
    /// The bytes still to come, if the caller has said.
    remaining: Option<u64>,
}

/// Looks at a [`Replay`] without reading it.
#[derive(Clone)]
pub struct Handle {
    shared: Option<Arc<Mutex<Shared>>>,
    length: Option<u64>,
}

impl Replay {
    pub fn new(source: Incoming) -> Self {
        let remaining = source.size_hint().exact();
        let shared = (!source.is_end_stream())
            .then(|| Arc::new(Mutex::new(Shared { source: Some(source), kept: Kept::default(), attempt: 0 })));
        Self { shared, attempt: 0, started: false, remaining }
    }

    pub fn fixed(bytes: &[u8]) -> Self {
        let mut kept = Kept::default();
        kept.add(bytes);
        Self {
            shared: Some(Arc::new(Mutex::new(Shared { source: None, kept, attempt: 0 }))),
            attempt: 0,
            started: false,
            remaining: Some(bytes.len() as u64),
        }
    }

    /// Valid only before the first read.
    pub fn handle(&self) -> Handle {
        Handle { shared: self.shared.clone(), length: self.remaining }
    }
}

impl Handle {
    /// The body from its start, which ends any earlier attempt. `None` if it was too big to keep.
    pub fn again(&self) -> Option<Replay> {
        let mut attempt = 0;
        if let Some(shared) = &self.shared {
            let mut shared = shared.lock();
            shared.kept.bytes()?;
            shared.attempt += 1;
            attempt = shared.attempt;
        }
        Some(Replay { shared: self.shared.clone(), attempt, started: false, remaining: self.length })
    }

    /// Calls `look` with the whole body, if that has passed and was kept.
    pub fn look<T>(&self, look: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let Some(shared) = &self.shared else { return look(&[]) };
        let shared = shared.lock();
        look(shared.kept.bytes().filter(|bytes| shared.source.is_none() || self.length == Some(bytes.len() as u64))?)
    }
}

impl Body for Replay {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let Some(shared) = &this.shared else { return Poll::Ready(None) };
        let shared = &mut *shared.lock();
        let earlier = if this.started { Some(&[][..]) } else { shared.kept.bytes() };
        let Some(earlier) = earlier.filter(|_| shared.attempt == this.attempt) else {
            return Poll::Ready(Some(Err("the request was sent again".into())));
        };
        this.started = true;
        let data = if earlier.is_empty() {
            let Some(source) = &mut shared.source else { return Poll::Ready(None) };
            // Trailers are dropped: the API has no use for them, and they could pose as headers.
            let Some(Ok(data)) = ready!(Pin::new(source).poll_frame(context)).transpose()?.map(Frame::into_data) else {
                shared.source = None;
                return Poll::Ready(None);
            };
            shared.kept.add(&data);
            data
        } else {
            Bytes::copy_from_slice(earlier)
        };
        this.remaining = this.remaining.map(|remaining| remaining.saturating_sub(data.len() as u64));
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.shared.is_none() || self.remaining == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

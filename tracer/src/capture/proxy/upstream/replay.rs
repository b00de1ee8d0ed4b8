//! A request body that streams through, and can be sent again after a GOAWAY.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tower::BoxError;

use super::super::body_copy::{BodyCopy, CopyBudget};

/// All attempts to send one body share this.
struct Shared<B> {
    /// The source is `None` once it has ended.
    source: Option<B>,
    copy: BodyCopy,
    /// Only the attempt with this number may read.
    attempt: u32,
}

/// One attempt to send a body. It gives what earlier attempts have read, and then the rest of the source.
pub struct Replay<B> {
    /// An empty body shares nothing.
    shared: Option<Arc<Mutex<Shared<B>>>>,
    attempt: u32,
    started: bool,
    /// This many bytes are still to come, if the caller has given a length.
    remaining: Option<u64>,
}

/// A handle outlives the attempts of a [`Replay`]. It starts another, or shows what was sent.
pub struct ReplayHandle<B> {
    shared: Option<Arc<Mutex<Shared<B>>>>,
    length: Option<u64>,
}

impl<B: Body> Replay<B> {
    /// A body that outgrows `budget` still passes whole, but only once.
    pub fn new(source: B, budget: &Arc<CopyBudget>) -> Self {
        let remaining = source.size_hint().exact();
        let shared = (!source.is_end_stream()).then(|| {
            Arc::new(Mutex::new(Shared { source: Some(source), copy: BodyCopy::new(budget.clone()), attempt: 0 }))
        });
        Self { shared, attempt: 0, started: false, remaining }
    }

    /// Makes the body of one of the proxy's own requests.
    pub fn fixed(bytes: &[u8]) -> Self {
        Self {
            shared: Some(Arc::new(Mutex::new(Shared { source: None, copy: BodyCopy::of(bytes), attempt: 0 }))),
            attempt: 0,
            started: false,
            remaining: Some(bytes.len() as u64),
        }
    }

    /// The handle must be taken before the first read, while the whole length is still to come.
    pub fn handle(&self) -> ReplayHandle<B> {
        ReplayHandle { shared: self.shared.clone(), length: self.remaining }
    }
}

impl<B> ReplayHandle<B> {
    /// Gives the body from its start, which ends any earlier attempt, or `None` if it was too big to copy.
    pub fn again(&self) -> Option<Replay<B>> {
        let mut attempt = 0;
        if let Some(shared) = &self.shared {
            let mut shared = shared.lock();
            shared.copy.bytes()?;
            shared.attempt += 1;
            attempt = shared.attempt;
        }
        Some(Replay { shared: self.shared.clone(), attempt, started: false, remaining: self.length })
    }

    /// Calls `look` with the whole body, if all of it has passed and was copied.
    pub fn look<T>(&self, look: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let Some(shared) = &self.shared else { return look(&[]) };
        let shared = shared.lock();
        look(shared.copy.bytes().filter(|bytes| shared.source.is_none() || self.length == Some(bytes.len() as u64))?)
    }
}

impl<B> Body for Replay<B>
where
    B: Body<Data = Bytes> + Unpin,
    B::Error: Into<BoxError>,
{
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let Some(shared) = &this.shared else { return Poll::Ready(None) };
        let shared = &mut *shared.lock();
        let earlier = if this.started { Some(&[][..]) } else { shared.copy.bytes() };
        let Some(earlier) = earlier.filter(|_| shared.attempt == this.attempt) else {
            return Poll::Ready(Some(Err("the request was sent again".into())));
        };
        this.started = true;
        let data = if earlier.is_empty() {
            let Some(source) = &mut shared.source else { return Poll::Ready(None) };
            let frame = ready!(Pin::new(source).poll_frame(context)).transpose().map_err(Into::<BoxError>::into)?;
            // Trailers are dropped: the API has no use for them, and they could pose as headers.
            let Some(Ok(data)) = frame.map(Frame::into_data) else {
                shared.source = None;
                return Poll::Ready(None);
            };
            shared.copy.add(&data);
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

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use http::HeaderMap;
    use http_body_util::{BodyExt, Empty, Full};

    use super::{super::super::body_copy::CopyLimits, *};

    type Item = Result<Frame<Bytes>, BoxError>;

    /// This body gives its frames one by one, and does not know its length.
    struct Frames(VecDeque<Item>);

    impl Body for Frames {
        type Data = Bytes;
        type Error = BoxError;

        fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Item>> {
            Poll::Ready(self.0.pop_front())
        }
    }

    fn budget(each: usize) -> Arc<CopyBudget> {
        CopyBudget::new(CopyLimits { each, together: usize::MAX, small: 0 })
    }

    fn data(text: &'static str) -> Item {
        Ok(Frame::data(text.into()))
    }

    fn replay<const N: usize>(frames: [Item; N], limit: usize) -> Replay<Frames> {
        Replay::new(Frames(frames.into()), &budget(limit))
    }

    fn copied<B>(handle: &ReplayHandle<B>) -> Option<String> {
        handle.look(|bytes| String::from_utf8(bytes.to_vec()).ok())
    }

    #[tokio::test]
    async fn a_second_attempt_gives_the_whole_body_and_ends_the_first() {
        let mut first = replay([data("ab"), data("cd"), data("ef")], 6);
        let handle = first.handle();
        first.frame().await.unwrap().unwrap();
        assert_eq!(copied(&handle), None, "a part passed for the whole");
        let second = handle.again().unwrap();
        assert_eq!(first.frame().await.unwrap().unwrap_err().to_string(), "the request was sent again");
        assert_eq!(second.collect().await.unwrap().to_bytes(), "abcdef");
        assert_eq!(copied(&handle).unwrap(), "abcdef");
    }

    #[tokio::test]
    async fn a_body_over_the_limit_passes_whole_but_only_once() {
        let body = replay([data("ab"), data("cd"), data("ef")], 5);
        let handle = body.handle();
        assert_eq!(body.collect().await.unwrap().to_bytes(), "abcdef");
        assert!(handle.again().is_none());
        assert_eq!(copied(&handle), None);
    }

    #[tokio::test]
    async fn a_known_length_ends_the_body_and_is_announced_by_each_attempt() {
        let mut body = Replay::new(Full::new(Bytes::from("abc")), &budget(3));
        let handle = body.handle();
        body.frame().await.unwrap().unwrap();
        assert!(body.is_end_stream());
        assert_eq!(copied(&handle).unwrap(), "abc");
        assert_eq!(handle.again().unwrap().size_hint().exact(), Some(3));
    }

    #[tokio::test]
    async fn empty_and_fixed_bodies_need_no_budget() {
        let empty = Replay::new(Empty::<Bytes>::new(), &budget(0)).handle();
        assert!(empty.again().unwrap().is_end_stream());
        assert_eq!(copied(&empty).unwrap(), "");
        let fixed = Replay::<Frames>::fixed(b"own").handle();
        assert_eq!(fixed.again().unwrap().collect().await.unwrap().to_bytes(), "own");
    }

    #[tokio::test]
    async fn trailers_are_dropped() {
        let sent = replay([data("ab"), Ok(Frame::trailers(HeaderMap::new()))], 9).collect().await.unwrap();
        assert_eq!(sent.trailers(), None);
        assert_eq!(sent.to_bytes(), "ab");
    }

    #[tokio::test]
    async fn a_source_that_fails_is_not_taken_for_whole() {
        let body = replay([data("ab"), Err("hung up".into())], 9);
        let handle = body.handle();
        assert_eq!(body.collect().await.unwrap_err().to_string(), "hung up");
        assert_eq!(copied(&handle), None);
    }
}

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tower::BoxError;

use super::{super::upstream::Stream, Exchange};

/// A response's body. Each frame goes on as it arrives.
pub struct Observed {
    body: Either<Incoming, Full<Bytes>>,
    /// If the record waits for this body.
    exchange: Option<Box<Exchange>>,
    _stream: Stream,
}

impl Observed {
    pub fn own(bytes: Bytes) -> Self {
        Self { body: Either::Right(bytes.into()), exchange: None, _stream: Stream::default() }
    }

    pub fn passing(body: Incoming, stream: Stream, exchange: Option<Box<Exchange>>) -> Self {
        Self { body: Either::Left(body), exchange, _stream: stream }
    }
}

impl Body for Observed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let (Some(exchange), Some(Ok(frame))) = (&mut self.exchange, &frame) {
            exchange.keep(frame.data_ref().map_or(&[], |data| data));
        }
        if frame.is_none() || self.body.is_end_stream() {
            self.exchange = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Observed {
    fn drop(&mut self) {
        // A part of a protobuf list would pass for a shorter list.
        if let Some(exchange) = &mut self.exchange {
            exchange.response = None;
        }
    }
}

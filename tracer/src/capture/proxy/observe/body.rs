//! The response's body, which ends its exchange when it has passed.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::Response;
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tower::BoxError;

use super::{
    super::{
        error::ProxyError,
        upstream::{Answer, Stream},
    },
    exchange::Exchange,
};

/// Each frame goes on to the caller as it arrives.
pub struct ResponseBody {
    body: Either<Incoming, Full<Bytes>>,
    /// The exchange is held here for as long as its record waits for this body.
    exchange: Option<Box<Exchange>>,
    _stream: Stream,
}

impl ResponseBody {
    /// Answers for the proxy itself, and records the exchange.
    pub fn of_error(error: &ProxyError, exchange: Exchange) -> Response<Self> {
        let mut response = error.response();
        exchange.fail(&mut response, error.delivery);
        response.map(|bytes| Self { body: Either::Right(bytes.into()), exchange: None, _stream: Stream::default() })
    }

    /// Passes the server's answer on, and records the exchange now or at the body's end.
    pub fn of_answer(Answer { response, stream }: Answer, exchange: Exchange) -> Response<Self> {
        let exchange = exchange.answer(&response);
        response.map(|body| Self { body: Either::Left(body), exchange, _stream: stream })
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let (Some(exchange), Some(Ok(frame))) = (&mut self.exchange, &frame) {
            exchange.copy_response(frame.data_ref().map_or(&[], |data| data));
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

impl Drop for ResponseBody {
    fn drop(&mut self) {
        // A part of a protobuf list would pass for a shorter list.
        if let Some(exchange) = &mut self.exchange {
            exchange.discard_response();
        }
    }
}

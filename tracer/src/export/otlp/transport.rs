//! One export call, over HTTP or gRPC, and what the OTLP specification makes of its answer.

use std::{
    io::{Read, Write},
    time::Duration,
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use bytes::Bytes;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use http::{HeaderMap, HeaderValue, Request, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use rustls::sign::SingleCertAndKey;
use tokio::runtime::Runtime;

use super::config::{Config, Protocol};
use crate::tls;

const MAX_ANSWER: usize = 1 << 20;

/// A collector's own words may repeat our headers, so only its codes are kept.
#[derive(Debug, PartialEq)]
pub enum Receipt {
    /// All but `rejected`, which must not be sent again.
    Taken {
        rejected: u64,
    },
    TryLater {
        cause: String,
        after: Option<Duration>,
    },
    TooLarge,
    Refused(String),
}

pub struct Transport {
    config: Config,
    /// Made anew after a failure, which also picks up renewed certificates.
    client: Option<Client<HttpsConnector<HttpConnector>, Full<Bytes>>>,
    runtime: Runtime,
}

fn connect(config: &Config) -> Result<Client<HttpsConnector<HttpConnector>, Full<Bytes>>> {
    let builder = tls::client_builder(&config.url, config.ca.as_deref(), "OTEL_EXPORTER_OTLP_CERTIFICATE")?;
    let tls = match &config.client {
        Some(files) => {
            builder.with_client_cert_resolver(std::sync::Arc::new(SingleCertAndKey::from(files.read()?.parse()?)))
        }
        None => builder.with_no_client_auth(),
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let (connector, is_grpc) =
        (HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http(), config.protocol == Protocol::Grpc);
    let connector = if is_grpc {
        connector.enable_http2().wrap_connector(tcp)
    } else {
        connector.enable_http1().wrap_connector(tcp)
    };
    Ok(Client::builder(TokioExecutor::new()).timer(TokioTimer::new()).http2_only(is_grpc).build(connector))
}

impl Transport {
    /// Fails on a bad certificate file. It does not connect yet.
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            client: Some(connect(config)?),
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        })
    }

    pub fn send(&mut self, message: &[u8]) -> Receipt {
        let was_open = self.client.is_some();
        match self.call(message) {
            Ok(outcome) => outcome,
            // Nothing watches a connection between calls, so the collector may have closed it long ago.
            Err(error) if was_open && !error.is::<tokio::time::error::Elapsed>() => self.send(message),
            Err(error) => Receipt::TryLater { cause: format!("{error:#}"), after: None },
        }
    }

    fn call(&mut self, message: &[u8]) -> Result<Receipt> {
        let client = self.client.take().map_or_else(|| connect(&self.config), Ok)?;
        let request = self.request(message)?;
        let exchange = async {
            let (head, body) = client.request(request).await?.into_parts();
            match Limited::new(body, MAX_ANSWER).collect().await {
                Err(error) if error.is::<LengthLimitError>() => Ok(None),
                body => Ok::<_, anyhow::Error>(Some((head, body.map_err(anyhow::Error::from_boxed)?))),
            }
        };
        let answer = self
            .runtime
            .block_on(async { tokio::time::timeout(self.config.timeout, exchange).await })
            .context("it did not answer in time")??;
        let Some((head, body)) = answer else {
            return Ok(Receipt::Refused("its answer is too large; check the endpoint".into()));
        };
        self.client = Some(client);
        Ok(match self.config.protocol {
            Protocol::Grpc if head.status == StatusCode::OK => {
                // An error may come with no body, and its status among the headers.
                let trailers = body.trailers().cloned().unwrap_or(head.headers);
                grpc_outcome(&trailers, &grpc_message(&body.to_bytes()))
            }
            _ => http_outcome(head.status, &head.headers, &body.to_bytes()),
        })
    }

    fn request(&self, message: &[u8]) -> Result<Request<Full<Bytes>>> {
        let Config { protocol, gzip, .. } = self.config;
        let mut body = if protocol == Protocol::Grpc { vec![gzip.into(), 0, 0, 0, 0] } else { vec![] };
        if gzip {
            let mut encoder = GzEncoder::new(body, Compression::fast());
            encoder.write_all(message)?;
            body = encoder.finish()?;
        } else {
            body.extend(message);
        }
        let mut headers = self.config.headers.clone();
        let mut set = |name: &'static str, value| _ = headers.insert(name, HeaderValue::from_static(value));
        set("user-agent", concat!("whodid/", env!("CARGO_PKG_VERSION")));
        if protocol == Protocol::Grpc {
            let len = u32::try_from(body.len() - 5)?;
            body[1..5].copy_from_slice(&len.to_be_bytes());
            set("content-type", "application/grpc");
            set("te", "trailers");
        } else {
            set("content-type", "application/x-protobuf");
        }
        if gzip {
            set(if protocol == Protocol::Grpc { "grpc-encoding" } else { "content-encoding" }, "gzip");
        }
        let mut request = Request::post(&self.config.url).body(body.into())?;
        *request.headers_mut() = headers;
        Ok(request)
    }
}

/// The answers for traces and for logs have the same fields.
fn taken(answer: &[u8]) -> Receipt {
    let partial = ExportTraceServiceResponse::decode(answer).ok().and_then(|answer| answer.partial_success);
    Receipt::Taken { rejected: partial.map_or(0, |partial| partial.rejected_spans.max(0).cast_unsigned()) }
}

fn http_outcome(status: StatusCode, headers: &HeaderMap, answer: &[u8]) -> Receipt {
    let after = || {
        let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
        let until_date = || {
            Some(
                jiff::Timestamp::now()
                    .duration_until(jiff::fmt::rfc2822::parse(text).ok()?.timestamp())
                    .try_into()
                    .unwrap_or_default(),
            )
        };
        text.parse().ok().map(Duration::from_secs).or_else(until_date)
    };
    match status.as_u16() {
        200..300 => taken(answer),
        413 => Receipt::TooLarge,
        429 | 502..=504 => Receipt::TryLater { cause: format!("it answered {status}"), after: after() },
        _ => Receipt::Refused(format!("it answered {status}")),
    }
}

/// `google.rpc.Status`, with its details as `google.protobuf.Any`.
#[derive(Message)]
struct RpcStatus {
    #[prost(message, repeated, tag = "3")]
    details: Vec<Detail>,
}

#[derive(Message)]
struct Detail {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, tag = "1")]
    delay: Option<Delay>,
}

#[derive(Message)]
struct Delay {
    #[prost(uint64, tag = "1")]
    seconds: u64,
    #[prost(uint32, tag = "2")]
    nanos: u32,
}

/// A server compresses its answer as the request was compressed.
fn grpc_message(frame: &[u8]) -> Vec<u8> {
    let mut message = vec![];
    match frame.split_first_chunk::<5>() {
        Some(([1, ..], packed)) => _ = GzDecoder::new(packed).take(MAX_ANSWER as u64).read_to_end(&mut message),
        Some((_, plain)) => message.extend(plain),
        None => {}
    }
    message
}

fn grpc_outcome(trailers: &HeaderMap, answer: &[u8]) -> Receipt {
    const RESOURCE_EXHAUSTED: u8 = 8;
    let text = |name| trailers.get(name).and_then(|value| value.to_str().ok());
    let after = || {
        let status = RpcStatus::decode(
            BASE64_STANDARD_NO_PAD.decode(text("grpc-status-details-bin")?.trim_end_matches('=')).ok()?.as_slice(),
        )
        .ok()?;
        let detail = status.details.iter().find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"))?;
        let delay = RetryInfo::decode(detail.value.as_slice()).ok()?.delay.unwrap_or_default();
        Some(Duration::from_secs(delay.seconds).saturating_add(Duration::from_nanos(delay.nanos.into())))
    };
    let Some(code) = text("grpc-status").and_then(|code| code.parse::<u8>().ok()) else {
        return Receipt::Refused("it does not speak gRPC; check --otlp-protocol".into());
    };
    let cause = format!("it answered with gRPC status {code}");
    match (code, after()) {
        (0, _) => taken(answer),
        // gRPC's libraries refuse a large message with this code and these words. A quota has others.
        (RESOURCE_EXHAUSTED, None) if text("grpc-message").is_some_and(|text| text.contains("large")) => {
            Receipt::TooLarge
        }
        (RESOURCE_EXHAUSTED, None) => Receipt::Refused(cause),
        // Cancelled, deadline exceeded, aborted, out of range, unavailable and data loss.
        (1 | 4 | RESOURCE_EXHAUSTED | 10 | 11 | 14 | 15, after) => Receipt::TryLater { cause, after },
        _ => Receipt::Refused(cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delay(outcome: Receipt) -> Option<u64> {
        let Receipt::TryLater { after, .. } = outcome else { panic!("{outcome:?}") };
        after.map(|after| after.as_secs())
    }

    #[test]
    fn a_compressed_answer_still_tells_what_was_rejected() {
        let mut frame = GzEncoder::new(vec![1, 0, 0, 0, 0], Compression::fast());
        frame.write_all(b"\x0a\x02\x08\x03").unwrap();
        assert_eq!(taken(&grpc_message(&frame.finish().unwrap())), Receipt::Taken { rejected: 3 });
    }

    #[test]
    fn the_collectors_delay_is_understood_in_each_form() {
        let header =
            |name: &'static str, value: &str| HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
        let http = |value| delay(http_outcome(StatusCode::TOO_MANY_REQUESTS, &header("retry-after", value), &[]));
        assert_eq!([http("7"), http("Sun, 06 Nov 1994 08:49:37 GMT"), http("soon")], [Some(7), Some(0), None]);
        assert!(http("Fri, 01 Jan 2100 00:00:00 GMT") > Some(1_000_000));

        let mut trailers = header("grpc-status", "8");
        assert!(matches!(grpc_outcome(&trailers, &[]), Receipt::Refused(_)));
        trailers.extend(header("grpc-message", "grpc: received message larger than max"));
        assert_eq!(grpc_outcome(&trailers, &[]), Receipt::TooLarge);
        let details =
            [b"\x08\x08\x1a\x30\x0a\x28type.googleapis.com/google.rpc.RetryInfo\x12\x04\x0a\x02\x08\x09".as_slice()]
                .concat();
        trailers.extend(header("grpc-status-details-bin", &BASE64_STANDARD_NO_PAD.encode(details)));
        assert_eq!(delay(grpc_outcome(&trailers, &[])), Some(9));
    }
}

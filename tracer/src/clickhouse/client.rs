//! Statements over ClickHouse's HTTP interface.

use std::{
    io::{BufReader, Read, Seek, Write},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use http::{HeaderMap, HeaderName, HeaderValue, Request, header};
use http_body_util::{BodyExt, Full};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use tempfile::SpooledTempFile;
use tokio::runtime::Runtime;
use uuid::Uuid;

use super::{
    Endpoint, Parameters, Refusal, Rows,
    endpoint::{CA_FILE, Database},
};
use crate::tls;

/// A longer answer waits in a temporary file, so that a slow reader holds nothing up on the server.
const ANSWER_IN_MEMORY: usize = 16 << 20;
/// Longer parameters go into the body, since proxies limit a URL.
const PARAMETERS_IN_URL: usize = 4000;
/// For a shorter insert, setting gzip up costs more than all else.
const WORTH_PACKING: usize = 4096;
const MOST_ERROR_BYTES: u64 = 4096;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// An insert is answered once it is stored, on every shard. The server joins the small inserts of many agents.
const INSERT_SETTINGS: [(&str, &str); 3] =
    [("async_insert", "1"), ("wait_for_async_insert", "1"), ("distributed_foreground_insert", "1")];

type Connections = legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

pub struct Client {
    pub endpoint: Endpoint,
    /// How long one statement may take.
    pub timeout: Duration,
    /// Made anew after a failure, which also picks up a renewed CA.
    connections: Option<Connections>,
    runtime: Runtime,
}

struct Call {
    /// Those of the URL, encoded.
    arguments: String,
    header: Option<(HeaderName, HeaderValue)>,
    body: Bytes,
}

fn connect(endpoint: &Endpoint) -> Result<Connections> {
    let tls = tls::client_builder(&endpoint.base, endpoint.ca_file.as_deref(), CA_FILE)?.with_no_client_auth();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
    Ok(legacy::Client::builder(TokioExecutor::new()).timer(TokioTimer::new()).build(connector))
}

fn encode<'a>(database: Option<&Database>, arguments: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let mut encoder = form_urlencoded::Serializer::new(String::new());
    encoder.extend_pairs(database.map(|name| ("database", name.to_string()))).extend_pairs(arguments);
    // An error after the first rows would otherwise come with the status 200.
    encoder.append_pair("wait_end_of_query", "1").finish()
}

fn form<'a>(fields: impl Iterator<Item = (&'a str, &'a str)>) -> Result<(HeaderValue, String)> {
    let boundary = Uuid::new_v4().simple();
    let part =
        |(name, value)| format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n");
    let body = fields.map(part).collect::<String>() + &format!("--{boundary}--\r\n");
    Ok((format!("multipart/form-data; boundary={boundary}").try_into()?, body))
}

fn unpack(headers: &HeaderMap, body: SpooledTempFile) -> Rows {
    Rows(match headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding == "gzip") {
        true => Box::new(BufReader::new(GzDecoder::new(body))),
        false => Box::new(BufReader::new(body)),
    })
}

/// Says what to do about a connection that failed.
fn explain(error: legacy::Error) -> anyhow::Error {
    let error = anyhow::Error::from(error);
    let cause = error.root_cause().to_string();
    let advice = match cause.to_lowercase() {
        text if text.contains("certificate") => format!("check the host's name, or name its CA in {CA_FILE}"),
        _ => "check the URL, which is usually http with port 8123 or https with 8443".into(),
    };
    anyhow::anyhow!("it cannot be reached ({cause}); {advice}")
}

impl Client {
    /// Fails on a bad CA or password file. It does not connect yet.
    pub fn new(endpoint: &Endpoint, timeout: Duration) -> Result<Self> {
        endpoint.authorization()?;
        Ok(Self {
            endpoint: endpoint.clone(),
            timeout,
            connections: Some(connect(endpoint)?),
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        })
    }

    /// It changes no setting, so that a user with `readonly = 1` may ask.
    pub fn select(&mut self, sql: &str, parameters: &Parameters) -> Result<Rows> {
        self.select_in(Some(&self.endpoint.database.clone()), sql, parameters)
    }

    /// With no database, it works before ours exists.
    pub(super) fn select_in(
        &mut self,
        database: Option<&Database>,
        sql: &str,
        parameters: &Parameters,
    ) -> Result<Rows> {
        let sql = format!("{sql} FORMAT RowBinary");
        let pairs = || parameters.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let arguments = encode(database, pairs());
        if arguments.len() <= PARAMETERS_IN_URL {
            return self.send(&Call { arguments, header: None, body: sql.into() });
        }
        let (ty, body) = form([("query", sql.as_str())].into_iter().chain(pairs()))?;
        self.send(&Call {
            arguments: encode(database, []),
            header: Some((header::CONTENT_TYPE, ty)),
            body: body.into(),
        })
    }

    /// For a statement that names its database, and has no answer.
    pub(super) fn execute(&mut self, sql: &str) -> Result<()> {
        self.command(&Call { arguments: encode(None, []), header: None, body: sql.to_owned().into() })
    }

    /// `rows` are RowBinary.
    pub fn insert(&mut self, table: &str, columns: &str, rows: &[u8]) -> Result<()> {
        let sql = format!("INSERT INTO {table} ({columns}) FORMAT RowBinary");
        let arguments = [("query", sql.as_str())].into_iter().chain(INSERT_SETTINGS);
        let arguments = encode(Some(&self.endpoint.database), arguments);
        if rows.len() < WORTH_PACKING {
            return self.command(&Call { arguments, header: None, body: Bytes::copy_from_slice(rows) });
        }
        let mut packed = GzEncoder::new(vec![], Compression::fast());
        packed.write_all(rows)?;
        let call = Call {
            arguments,
            header: Some((header::CONTENT_ENCODING, HeaderValue::from_static("gzip"))),
            body: packed.finish()?.into(),
        };
        self.command(&call)
    }

    /// A proxy's own page may come with the status 200, and must not count as the database's word.
    fn command(&mut self, call: &Call) -> Result<()> {
        ensure!(
            !self.send(call)?.has_more()?,
            "something other than ClickHouse has answered; check any proxy before it"
        );
        Ok(())
    }

    fn send(&mut self, call: &Call) -> Result<Rows> {
        let was_open = self.connections.is_some();
        let connections = self.connections.take().map_or_else(|| connect(&self.endpoint), Ok)?;
        let exchange = async { tokio::time::timeout(self.timeout, self.exchange(&connections, call)).await };
        let outcome = self.runtime.block_on(exchange).ok();
        match outcome.with_context(|| format!("it did not answer within {} s", self.timeout.as_secs_f32()))? {
            Ok(rows) => {
                self.connections = Some(connections);
                Ok(rows)
            }
            // Nothing watches a connection between calls, so the server may have closed it long ago.
            Err(error) if was_open && !error.is::<Refusal>() => self.send(call),
            Err(error) => Err(error),
        }
    }

    async fn exchange(&self, connections: &Connections, call: &Call) -> Result<Rows> {
        let mut request = Request::post(format!("{}?{}", self.endpoint.base, call.arguments))
            .header(header::USER_AGENT, concat!("whodid/", env!("CARGO_PKG_VERSION")))
            .header(header::ACCEPT_ENCODING, "gzip")
            .body(Full::new(call.body.clone()))?;
        request.headers_mut().extend(call.header.clone());
        request.headers_mut().extend(self.endpoint.authorization()?.map(|value| (header::AUTHORIZATION, value)));
        let (head, mut body) = connections.request(request).await.map_err(explain)?.into_parts();
        let mut answer = SpooledTempFile::new(ANSWER_IN_MEMORY);
        while let Some(frame) = body.frame().await {
            let data = frame.context("its answer broke off")?.into_data().unwrap_or_default();
            answer
                .write_all(&data)
                .context("cannot keep a long answer in a temporary file; set TMPDIR to a folder with room")?;
        }
        answer.rewind()?;
        let rows = unpack(&head.headers, answer);
        let code = head.headers.get("x-clickhouse-exception-code").and_then(|code| code.to_str().ok()?.parse().ok());
        let is_page = head.headers.get(header::CONTENT_TYPE).is_some_and(|ty| ty.as_bytes().starts_with(b"text/html"));
        if head.status.is_success() && code.is_none() && !is_page {
            return Ok(rows);
        }
        let mut text = vec![];
        _ = rows.0.take(MOST_ERROR_BYTES).read_to_end(&mut text);
        Err(Refusal::new(&self.endpoint, head.status, code, &String::from_utf8_lossy(&text)).into())
    }
}

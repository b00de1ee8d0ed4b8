//! An API client that shows the status and headers of every answer.

use std::{
    fs,
    io::{self, Cursor, Read},
    path::Path,
    time::Duration,
};

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
pub use reqwest::Version;
use reqwest::{
    Certificate, Identity,
    blocking::{self, RequestBuilder, Response},
    header::HeaderMap,
};
use serde_json::{Value, json};

use crate::pki::Pair;

/// An API server, or a proxy in front of one.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub port: u16,
    /// As PEM.
    pub ca: String,
}

#[derive(Clone, Debug, Default)]
pub struct Credential {
    pub cert: Option<Pair>,
    pub token: Option<String>,
}

impl Credential {
    pub fn cert(pair: Pair) -> Self {
        Self { cert: Some(pair), token: None }
    }

    pub fn token(token: impl Into<String>) -> Self {
        Self { cert: None, token: Some(token.into()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Http {
    One,
    Two,
}

#[derive(Clone)]
pub struct Client {
    http: blocking::Client,
    url: String,
    headers: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// The protocol in which the answer came.
    pub version: Version,
    pub headers: HeaderMap,
    /// Null unless the body is JSON.
    pub body: Value,
}

impl Endpoint {
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn client(&self, credential: &Credential) -> Result<Client> {
        self.client_over(Http::Two, credential)
    }

    pub fn client_over(&self, version: Http, credential: &Credential) -> Result<Client> {
        crate::pki::provider();
        let mut builder =
            (blocking::Client::builder().no_proxy().timeout(Duration::from_secs(100)).retry(reqwest::retry::never()))
                .redirect(reqwest::redirect::Policy::none())
                .user_agent("lab/1.0")
                .no_gzip()
                .tls_certs_only([Certificate::from_pem(self.ca.as_bytes())?]);
        if let Some(pair) = &credential.cert {
            builder = builder.identity(Identity::from_pem(format!("{}{}", pair.cert, pair.key).as_bytes())?);
        }
        builder = if version == Http::One { builder.http1_only() } else { builder.http2_prior_knowledge() };
        let headers =
            credential.token.iter().map(|token| ("authorization".into(), format!("Bearer {token}"))).collect();
        Ok(Client { http: builder.build()?, url: self.url(), headers })
    }

    pub fn write_kubeconfig(&self, path: &Path, credential: &Credential) -> Result<()> {
        let data = |pem: &String| BASE64_STANDARD.encode(pem);
        let mut user = json!({});
        if let Some(pair) = &credential.cert {
            user = json!({"client-certificate-data": data(&pair.cert), "client-key-data": data(&pair.key)});
        }
        if let Some(token) = &credential.token {
            user["token"] = json!(token);
        }
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": self.url(), "certificate-authority-data": data(&self.ca)}}],
            "users": [{"name": "lab", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        });
        Ok(fs::write(path, serde_json::to_vec_pretty(&config)?)?)
    }
}

impl Client {
    /// The same connection, with one more header on every request.
    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((name.into(), value.into()));
        client
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let request = self.http.request(method.parse().expect("a method"), format!("{}{path}", self.url));
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value.as_bytes()))
    }

    pub fn send(&self, method: &str, path: &str, content_type: &str, body: impl Into<Vec<u8>>) -> Result<Reply> {
        Reply::of(self.request(method, path).header("content-type", content_type).body(body.into()))
    }

    pub fn json(&self, method: &str, path: &str, body: &Value) -> Result<Reply> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        self.send(method, path, content_type, body.to_string())
    }

    pub fn get(&self, path: &str) -> Result<Reply> {
        Reply::of(self.request("GET", path))
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Reply> {
        self.json("POST", path, body)
    }

    /// Sends all but the last byte of the body, and that once `pause` has returned.
    pub fn post_in_two_parts(
        &self,
        path: &str,
        mut body: Vec<u8>,
        pause: impl FnMut() + Send + 'static,
    ) -> Result<Reply> {
        struct Pause<F>(F);
        impl<F: FnMut()> Read for Pause<F> {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                self.0();
                Ok(0)
            }
        }
        let (length, last) = (body.len(), body.split_off(body.len() - 1));
        let parts = Cursor::new(body).chain(Pause(pause)).chain(Cursor::new(last));
        Reply::of(self.request("POST", path).body(blocking::Body::sized(parts, length as u64)))
    }

    pub fn put(&self, path: &str, body: &Value) -> Result<Reply> {
        self.json("PUT", path, body)
    }

    pub fn patch(&self, path: &str, body: &Value) -> Result<Reply> {
        self.json("PATCH", path, body)
    }

    pub fn delete(&self, path: &str) -> Result<Reply> {
        Reply::of(self.request("DELETE", path))
    }
}

impl Reply {
    pub fn of(request: RequestBuilder) -> Result<Self> {
        let response = request.send()?;
        let head = Self::head(&response);
        Ok(Self { body: serde_json::from_slice(&response.bytes()?).unwrap_or_default(), ..head })
    }

    /// All but the body.
    pub fn head(response: &Response) -> Self {
        let (status, version) = (response.status().as_u16(), response.version());
        Self { status, version, headers: response.headers().clone(), body: Value::Null }
    }

    /// Fails unless the status is 2xx.
    pub fn ok(self) -> Result<Self> {
        ensure!(self.status / 100 == 2, "the server answered {}: {}", self.status, self.body);
        Ok(self)
    }

    pub fn audit_id(&self) -> &str {
        self.headers.get("audit-id").and_then(|id| id.to_str().ok()).unwrap_or_default()
    }

    /// One string of the object's metadata.
    pub fn meta(&self, key: &str) -> &str {
        self.body["metadata"][key].as_str().unwrap_or_default()
    }
}

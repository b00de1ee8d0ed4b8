//! HTTP/1.1 byte by byte, for requests that no client library would send.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::client::{Credential, Endpoint};

pub struct Connection {
    pub stream: StreamOwned<ClientConnection, TcpStream>,
    token: Option<String>,
}

/// A response's status line and headers.
pub struct Head(pub String);

impl Connection {
    pub fn open(endpoint: &Endpoint, credential: &Credential) -> Result<Self> {
        Self::with_protocol(endpoint, credential, "http/1.1")
    }

    pub fn with_protocol(endpoint: &Endpoint, credential: &Credential, protocol: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(endpoint.ca.as_bytes())?)?;
        let builder = ClientConfig::builder_with_provider(crate::pki::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let mut config = match &credential.cert {
            Some(pair) => builder.with_client_auth_cert(
                CertificateDer::pem_slice_iter(pair.cert.as_bytes()).collect::<Result<_, _>>()?,
                PrivateKeyDer::from_pem_slice(pair.key.as_bytes())?,
            )?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![protocol.into()];
        let socket = TcpStream::connect(("127.0.0.1", endpoint.port))?;
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        let stream = StreamOwned::new(ClientConnection::new(Arc::new(config), "127.0.0.1".try_into()?)?, socket);
        Ok(Self { stream, token: credential.token.clone() })
    }

    /// `line` is the method and the target. Each of `headers` ends in CRLF.
    pub fn write(&mut self, line: impl AsRef<[u8]>, headers: impl AsRef<[u8]>, body: &str) -> Result<()> {
        let mut own = String::from(" HTTP/1.1\r\nHost: localhost\r\n");
        if !body.is_empty() {
            own += &format!("Content-Type: application/json\r\nContent-Length: {}\r\n", body.len());
        }
        own.extend(self.token.iter().map(|token| format!("Authorization: Bearer {token}\r\n")));
        self.stream.write_all(&[line.as_ref(), own.as_bytes(), headers.as_ref(), b"\r\n", body.as_bytes()].concat())?;
        Ok(self.stream.flush()?)
    }

    pub fn send(&mut self, line: impl AsRef<[u8]>, headers: impl AsRef<[u8]>, body: &str) -> Result<Head> {
        self.write(line, headers, body)?;
        Head::read(&mut self.stream)
    }
}

impl Head {
    /// Reads a request's or a response's head, and no byte more.
    pub fn read(stream: &mut impl Read) -> Result<Self> {
        let mut head = vec![];
        while !head.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            stream.read_exact(&mut byte).context("the connection ended before the headers did")?;
            head.extend(byte);
        }
        Ok(Self(String::from_utf8_lossy(&head).into()))
    }

    pub fn status(&self) -> u16 {
        self.0.split(' ').nth(1).and_then(|status| status.parse().ok()).unwrap_or(0)
    }

    pub fn header(&self, name: &str) -> &str {
        let mut headers = self.0.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    }
}

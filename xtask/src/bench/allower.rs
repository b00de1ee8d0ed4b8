//! The least that a webhook can do: read a review, and allow it.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result};
use lab::pki::Authority;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// Serves on loopback until the program ends, and gives the URL.
pub fn start(authority: &Authority) -> Result<String> {
    let config = authority.server(&["127.0.0.1"])?.serving()?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("https://{}", listener.local_addr()?);
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let config = config.clone();
            thread::spawn(move || serve(socket, config));
        }
    });
    Ok(url)
}

fn serve(socket: TcpStream, config: Arc<ServerConfig>) -> Result<()> {
    socket.set_nodelay(true)?;
    let mut stream = BufReader::with_capacity(64 << 10, StreamOwned::new(ServerConnection::new(config)?, socket));
    loop {
        let head = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let lengths = head.filter_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
        let mut review = vec![0; lengths.last().context("the connection is over")?];
        stream.read_exact(&mut review)?;
        let start = String::from_utf8_lossy(&review[..review.len().min(200)]);
        let uid = start.split_once(r#""uid":""#).and_then(|(_, rest)| rest.split('"').next()).context("no uid")?;
        let body = format!(
            r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{{"uid":"{uid}","allowed":true}}}}"#
        );
        let head = format!("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
        stream.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    }
}

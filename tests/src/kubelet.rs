//! Port-forwarding as a kubelet does it, for tests that need several nodes. A real kubelet runs
//! only in a VM, and `cargo xtask vm-test` has one.

use std::{
    io::{ErrorKind, Read, Write},
    net::TcpStream,
    time::Duration,
};

use anyhow::{Context, Result};
use rustls::{ServerConnection, StreamOwned};
use tungstenite::{Error, Message, WebSocket, handshake::derive_accept_key, protocol::Role};

use crate::raw::Head;

const TURN: Option<Duration> = Some(Duration::from_millis(2));

/// Joins the WebSocket to the port that it asks for, on this machine's loopback. Channel 0 is for
/// data and 1 for errors, as in k8s.io/kubelet/pkg/cri/streaming/portforward/websocket.go.
pub fn forward_port(mut stream: StreamOwned<ServerConnection, TcpStream>, head: &Head) -> Result<()> {
    let port: u16 =
        head.0.split_once("port=").and_then(|(_, rest)| rest.split(' ').next()).context("no port")?.parse()?;
    let accept = derive_accept_key(head.header("sec-websocket-key").as_bytes());
    write!(stream, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n")?;
    write!(stream, "Sec-WebSocket-Protocol: v4.channel.k8s.io\r\nSec-WebSocket-Accept: {accept}\r\n\r\n")?;
    stream.sock.set_read_timeout(TURN)?;
    let mut socket = WebSocket::from_raw_socket(stream, Role::Server, None);
    let frame = |channel: u8, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    socket.send(frame(0, &port.to_le_bytes()))?;
    socket.send(frame(1, &port.to_le_bytes()))?;
    let mut pod = match TcpStream::connect(("127.0.0.1", port)) {
        Ok(pod) => pod,
        Err(error) => return Ok(socket.send(frame(1, error.to_string().as_bytes()))?),
    };
    pod.set_read_timeout(TURN)?;
    let mut buffer = vec![0; 1 << 20];
    loop {
        match socket.read() {
            Ok(message) => pod.write_all(message.into_data().get(1..).unwrap_or_default())?,
            Err(Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
        match pod.read(&mut buffer) {
            Ok(0) => return Ok(socket.close(None)?),
            Ok(count) => socket.send(frame(0, &buffer[..count]))?,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
    }
}

//! Clients that misbehave meet a limit, and others go on.

use std::{
    fs,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use anyhow::{Context, Result};
use lab::{
    client::{Credential, Http},
    cluster::Cluster,
    objects::*,
    process::Signal,
    proxy::Proxy,
    raw::Connection,
    wait_until,
};

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

#[test]
fn each_limit_holds_while_others_are_served() -> Result<()> {
    let mut cluster = Cluster::start()?;
    let mut proxy = Proxy::start(&cluster, "--max-connections 8")?;
    let (endpoint, admin) = (&proxy.endpoint, &cluster.base.admin);
    let steady = endpoint.client(admin)?;
    steady.get(SECRETS)?.ok()?;

    // Silent connections give way to a new client, and the last of them runs into the handshake's limit.
    let mut silent =
        (0..30).map(|_| TcpStream::connect(("127.0.0.1", endpoint.port))).collect::<Result<Vec<_>, _>>()?;
    endpoint.client(admin)?.get(SECRETS)?.ok()?;
    for socket in &mut silent {
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        assert_eq!(socket.read(&mut [0])?, 0);
    }

    // The header is only just too long, so the client has sent all of it before the proxy hangs up.
    let padding = "x".repeat(128 << 10);
    let answer = Connection::open(endpoint, admin)?.send("GET /version", format!("X-Pad: {padding}\r\n"), "")?;
    assert_eq!(answer.status(), 431);
    assert_eq!(endpoint.client_over(Http::Two, admin)?.with("x-pad", &padding).get("/version")?.status, 431);
    let many: String = (0..200).map(|n| format!("X-Pad-{n}: {}\r\n", "x".repeat(300))).collect();
    assert_eq!(Connection::open(endpoint, admin)?.send("GET /version", many, "")?.status(), 200);

    // Each stream is reset a little after it opens, when the proxy has begun to work on it.
    // The server is frozen, so that it answers none first. The proxy refuses the bystander by itself.
    let bystander = endpoint.client(&Credential::cert(cluster.base.ca.expired_client("former", &[])?))?;
    cluster.server.process.signal(Signal::STOP)?;
    let mut flood = Connection::with_protocol(endpoint, &Credential::default(), "h2")?;
    flood.stream.write_all(&[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), frame(4, 0, 0, &[])].concat())?;
    let get_root = [0x82, 0x87, 0x84, 0x01, 0x01, b'x'];
    let ended = (0..2000u32).find(|batch| {
        let streams = || (0..50).map(|n| (batch * 50 + n) * 2 + 1);
        let opened = flood.stream.write_all(&streams().flat_map(|id| frame(1, 5, id, &get_root)).collect::<Vec<_>>());
        assert_eq!(bystander.get("/version").unwrap().status, 401);
        opened
            .and_then(|()| {
                flood
                    .stream
                    .write_all(&streams().flat_map(|id| frame(3, 0, id, &8u32.to_be_bytes())).collect::<Vec<_>>())
            })
            .is_err()
    });
    cluster.server.process.signal(Signal::CONT)?;
    assert!(ended.is_some(), "the flood was never stopped");
    drop(bystander);
    steady.get("/version")?.ok()?;

    // Connections that are in use keep their seats.
    let mut busy = vec![];
    wait_until("a refused connection", || {
        let client = endpoint.client_over(Http::Two, admin)?;
        let is_served = client.get("/version").is_ok();
        busy.extend(is_served.then_some(client));
        Ok(!is_served)
    })?;
    assert!(busy.len() < 8);
    steady.post(SECRETS, &secret("still-served"))?.ok()?;
    proxy.capture.process.wait_for_log("raise --max-connections")?;
    proxy.capture.terminate()
}

#[test]
fn a_thousand_clients_can_connect_before_any_is_accepted() -> Result<()> {
    const CLIENTS: usize = 1000;
    if fs::read_to_string("/proc/sys/net/core/somaxconn")?.trim().parse::<usize>()? < CLIENTS {
        return lab::skip("net.core.somaxconn is below 1,000");
    }
    let cluster = Cluster::start()?;
    let mut proxy = Proxy::start(&cluster, "")?;
    let address = SocketAddr::from(([127, 0, 0, 1], proxy.endpoint.port));

    // A frozen proxy accepts nothing, so a client that finds no room in the kernel's queue never connects.
    // A connection keeps its place after its client has closed it, so the test holds no sockets open.
    proxy.capture.process.signal(Signal::STOP)?;
    for client in 1..=CLIENTS {
        TcpStream::connect_timeout(&address, Duration::from_secs(20))
            .with_context(|| format!("client {client} found no room"))?;
    }
    proxy.capture.process.signal(Signal::CONT)?;
    assert_eq!(proxy.endpoint.client(&cluster.base.admin)?.get(SECRETS)?.status, 200);
    Ok(())
}

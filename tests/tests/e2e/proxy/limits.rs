//! Clients that misbehave meet a limit, and others go on.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use anyhow::Result;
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

    let huge = format!("X-Pad: {}\r\n", "x".repeat(200_000));
    let answer = Connection::open(endpoint, admin)?.send("GET /version", huge, "").map(|head| head.status());
    assert!(answer.as_ref().map_or(true, |status| *status == 431), "{answer:?}");
    let reply = endpoint.client(admin)?.with("x-pad", &"x".repeat(140_000)).get("/version");
    assert!(reply.as_ref().map_or(true, |reply| reply.status == 431), "{reply:?}");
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

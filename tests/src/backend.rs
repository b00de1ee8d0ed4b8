//! Stands in for a kubelet or an aggregated server, which the lab cannot run outside a VM.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use anyhow::{Result, ensure};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;

use crate::{
    client::Client,
    objects::{PODS, named, pod},
    pki::Authority,
    raw::{Connection, Head},
    wait_until,
};

pub const SPDY: &str = "Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: v4.channel.k8s.io\r\n";
pub const WEBSOCKET: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: bGFiLWxhYi1sYWItbGFiIQ==\r\n";

/// Accepts any upgrade and then echoes, but really forwards the ports of agents' pods.
/// Other requests get 200, or 403 if the path says `forbidden`. If it says `hinted`, a 103 comes first.
pub struct EchoServer {
    port: u16,
}

impl EchoServer {
    pub fn start(ca: &Authority) -> Result<Self> {
        let config = ca.server(&["127.0.0.1", "localhost"])?.serving()?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let port = listener.local_addr()?.port();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let config = config.clone();
                thread::spawn(move || serve(socket, config));
            }
        });
        Ok(Self { port })
    }

    /// Makes this the kubelet of a new node, with one pod.
    pub fn serve_node(&self, admin: &Client, node: &str, pod_name: &str) -> Result<()> {
        let mut object = named(node);
        object["status"] = json!({"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": self.port}}});
        admin.post("/api/v1/nodes", &object)?.ok()?;
        let mut object = pod(pod_name);
        object["spec"]["nodeName"] = json!(node);
        admin.post(PODS, &object)?.ok().map(drop)
    }

    /// Makes this the server of `group/v1`.
    pub fn serve_api(&self, admin: &Client, group: &str) -> Result<()> {
        let service =
            json!({"metadata": {"name": "far"}, "spec": {"type": "ExternalName", "externalName": "localhost"}});
        admin.post("/api/v1/namespaces/default/services", &service)?.ok()?;
        let api = json!({"metadata": {"name": format!("v1.{group}")}, "spec": {
            "group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1, "insecureSkipTLSVerify": true,
            "service": {"namespace": "default", "name": "far", "port": self.port},
        }});
        admin.post("/apis/apiregistration.k8s.io/v1/apiservices", &api)?.ok()?;
        wait_until("the aggregated API", || Ok(admin.get(&format!("/apis/{group}/v1/things"))?.status == 200))
    }
}

fn serve(socket: TcpStream, config: Arc<ServerConfig>) -> Result<()> {
    let mut stream = StreamOwned::new(ServerConnection::new(config)?, socket);
    loop {
        let head = Head::read(&mut stream)?;
        io::copy(&mut Read::take(&mut stream, head.header("content-length").parse().unwrap_or(0)), &mut io::sink())?;
        if head.header("upgrade").is_empty() {
            if head.0.contains("hinted") {
                write!(stream, "HTTP/1.1 103 Early Hints\r\n\r\n")?;
            }
            let status = if head.0.contains("forbidden") { "403 Forbidden" } else { "200 OK" };
            write!(stream, "HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{{}}")?;
            continue;
        }
        if head.0.contains("/portForward/whodid") {
            return crate::kubelet::forward_port(stream, &head);
        }
        write!(
            stream,
            "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: {}\r\n\r\n",
            head.header("upgrade")
        )?;
        let mut buffer = [0; 4096];
        while let count @ 1.. = stream.read(&mut buffer)? {
            stream.write_all(&buffer[..count])?;
        }
        return Ok(());
    }
}

/// Bytes go both ways on an upgraded connection.
pub fn check_echo(connection: &mut Connection) -> Result<()> {
    for message in [&b"\x00\xffping"[..], &[7; 50_000]] {
        connection.stream.write_all(message)?;
        let mut echo = vec![0; message.len()];
        connection.stream.read_exact(&mut echo)?;
        ensure!(echo == message, "the echo differs");
    }
    Ok(())
}

//! Export from the store, to a receiver that only answers.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use whodid::{
    export::otlp::{
        Exporter,
        config::{Overrides, Signal},
    },
    metrics::Metrics,
    pipeline::{Batch, Sink},
    store::{Feed, Limits, Store},
};

use super::{records::Generator, thread_cpu};

const RECORDS: usize = 200_000;

/// Reads one request, and answers 200.
fn answer(socket: &mut BufReader<TcpStream>) -> Result<()> {
    let head: Vec<String> = socket.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let len =
        head.iter().find_map(|line| line.strip_prefix("content-length: ")).context("the connection ended")?.parse()?;
    io::copy(&mut socket.by_ref().take(len), &mut io::sink())?;
    Ok(socket.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")?)
}

/// Starts a receiver, and gives its URL.
pub fn receiver() -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let endpoint = format!("http://{}", listener.local_addr()?);
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten().map(BufReader::new) {
            thread::spawn(move || while answer(&mut socket).is_ok() {});
        }
    });
    Ok(endpoint)
}

pub fn run() -> Result<()> {
    let endpoint = receiver()?;
    let folder = tempfile::tempdir()?;
    let metrics = Metrics::default();
    let node = Arc::from("bench");
    let mut store = Store::open(folder.path(), Limits::NONE, &metrics)?;
    let cases = [(Signal::Traces, "none"), (Signal::Traces, "gzip"), (Signal::Logs, "none"), (Signal::Logs, "gzip")];
    let feeds =
        cases.map(|(signal, compression)| Feed::new(folder.path(), &format!("{}-{compression}", signal.name()), &node));
    let mut generator = Generator::default();
    for _ in 0..RECORDS / 5000 {
        store.write(&Batch { records: generator.by_ref().take(5000).collect(), coverage: vec![] })?;
    }

    println!("\nExport of {RECORDS} stored records over http/protobuf, on one thread");
    println!("{:<8}{:<14}{:>18}{:>22}", "signal", "compression", "records a second", "a second of its CPU");
    for ((signal, compression), mut feed) in cases.into_iter().zip(feeds) {
        let flags = Overrides { endpoint: Some(endpoint.clone()), signals: vec![signal], protocol: None };
        let configs = flags.resolve(|name| (name == "OTEL_EXPORTER_OTLP_COMPRESSION").then(|| compression.into()))?;
        let mut exporter = Exporter::new(&configs[0], &node, &metrics)?;
        let (start, cpu) = (Instant::now(), thread_cpu());
        while exporter.export_from(&mut feed) {}
        let (wall, cpu) = (start.elapsed().as_secs_f64(), thread_cpu() - cpu);
        ensure!(feed.position() == RECORDS as i64 && !exporter.owes_gap(), "not every record was exported");
        println!("{:<8}{compression:<14}{:>18.0}{:>22.0}", signal.name(), RECORDS as f64 / wall, RECORDS as f64 / cpu);
    }
    Ok(())
}

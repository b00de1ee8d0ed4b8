//! Load from h2load, with a static token: the cheapest way in, so overheads show at their largest.

use std::{
    io::Write,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use lab::{
    cluster::TOKEN,
    objects::{CONFIG_MAPS, generated},
};

fn start(port: u16, path: &str, count: usize, flags: &[&str]) -> Result<Child> {
    let mut command = Command::new("h2load");
    command.args(["-n", &count.to_string(), "-H", &format!("authorization: Bearer {TOKEN}")]).args(flags);
    command.arg(format!("https://127.0.0.1:{port}{path}")).stdout(Stdio::piped());
    command.spawn().context("cannot run h2load; on Debian, install nghttp2-client")
}

fn finish(child: Child, count: usize) -> Result<String> {
    let report = String::from_utf8(child.wait_with_output()?.stdout)?;
    ensure!(report.contains(&format!("status codes: {count} 2xx")), "not every request succeeded: {report}");
    Ok(report)
}

/// Loads all the ports at the same time, so that they meet the same noise. The GETs are for the
/// ConfigMap `read`.
pub fn together(ports: &[u16], creates: usize, gets: usize) -> Result<()> {
    let mut body = tempfile::NamedTempFile::new()?;
    write!(body, "{}", generated("made-"))?;
    let (path, mut children) = (body.path().to_string_lossy(), vec![]);
    for port in ports {
        if creates > 0 {
            children.push((
                start(
                    *port,
                    CONFIG_MAPS,
                    creates,
                    &["-c2", "-m8", "-H", "content-type: application/json", "-d", &path],
                )?,
                creates,
            ));
        }
        if gets > 0 {
            children.push((start(*port, &format!("{CONFIG_MAPS}/read"), gets, &["-c2", "-m8"])?, gets));
        }
    }
    children.into_iter().try_for_each(|(child, count)| finish(child, count).map(drop))
}

/// The median microseconds of GETs sent one at a time.
pub fn latency(port: u16, count: usize) -> Result<f64> {
    let log = tempfile::NamedTempFile::new()?;
    finish(start(port, &format!("{CONFIG_MAPS}/read"), count, &["--log-file", &log.path().to_string_lossy()])?, count)?;
    Ok(super::median(
        std::fs::read_to_string(log.path())?.lines().filter_map(|line| line.split('\t').nth(2)?.parse().ok()),
    ))
}

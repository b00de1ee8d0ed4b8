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
use tempfile::NamedTempFile;

struct Run {
    child: Child,
    count: usize,
    log: NamedTempFile,
}

impl Run {
    fn start(port: u16, path: &str, count: usize, flags: &[&str]) -> Result<Self> {
        let (mut command, log) = (Command::new("h2load"), NamedTempFile::new()?);
        command.args(["-n", &count.to_string(), "-H", &format!("authorization: Bearer {TOKEN}")]).args(flags);
        command.arg("--log-file").arg(log.path()).arg(format!("https://127.0.0.1:{port}{path}"));
        let child = command.stdout(Stdio::piped()).spawn();
        Ok(Self { child: child.context("cannot run h2load; on Debian, install nghttp2-client")?, count, log })
    }

    fn finish(self) -> Result<Vec<f64>> {
        let report = String::from_utf8(self.child.wait_with_output()?.stdout)?;
        ensure!(report.contains(&format!("status codes: {} 2xx", self.count)), "not every request succeeded: {report}");
        Ok(std::fs::read_to_string(&self.log)?
            .lines()
            .filter_map(|line| line.split('\t').nth(2)?.parse().ok())
            .collect())
    }
}

/// Creates and GETs for each port. The GETs are for the ConfigMap `read`.
#[derive(Clone, Copy)]
pub struct Mix {
    pub creates: usize,
    pub gets: usize,
    /// To spread them over. `None` sends them as fast as they are answered.
    pub seconds: Option<f64>,
}

impl Mix {
    /// `creates` of every three requests are creates.
    pub fn of(requests: usize, creates: usize) -> Self {
        Self { creates: requests * creates / 3, gets: requests * (3 - creates) / 3, seconds: None }
    }

    /// Loads all the ports at the same time, so that they meet the same noise. Gives each port's
    /// response times in microseconds.
    pub fn together(self, ports: &[u16]) -> Result<Vec<Vec<f64>>> {
        let mut body = NamedTempFile::new()?;
        write!(body, "{}", generated("made-"))?;
        let (body, read) = (body.path().to_string_lossy(), format!("{CONFIG_MAPS}/read"));
        let post = ["-H", "content-type: application/json", "-d", &body];
        let kinds = [(CONFIG_MAPS, self.creates, &post[..]), (&read, self.gets, &[])];
        let mut runs = vec![];
        for (index, port) in ports.iter().enumerate() {
            for (path, count, flags) in kinds.into_iter().filter(|(_, count, _)| *count > 0) {
                let pace = self.seconds.map(|seconds| format!("--rps={:.2}", count as f64 / seconds / 2.0));
                let flags = [&["-c2", "-m8"], flags, pace.as_deref().as_slice()].concat();
                runs.push((index, Run::start(*port, path, count, &flags)?));
            }
        }
        let mut times = vec![vec![]; ports.len()];
        for (index, run) in runs {
            times[index].extend(run.finish()?);
        }
        Ok(times)
    }
}

/// The median microseconds of GETs sent one at a time.
pub fn latency(port: u16, count: usize) -> Result<f64> {
    Ok(super::median(Run::start(port, &format!("{CONFIG_MAPS}/read"), count, &[])?.finish()?))
}

//! When to try again after a failure, and when to say so.

use std::time::{Duration, Instant};

use crate::{clickhouse::Refusal, record::Time, render::words::escape};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A failure that goes on is logged again after this long.
const REMIND_EVERY: Duration = Duration::from_secs(900);

/// Why the last attempts failed.
#[derive(Clone)]
pub struct Failure {
    /// The server's code, or else the whole message. The server's words may differ each time.
    cause: String,
    logged: Instant,
    pause: Duration,
}

impl Failure {
    /// Logs the error, unless that was done lately.
    pub fn after(earlier: Option<Self>, error: &anyhow::Error) -> Self {
        let code = error.downcast_ref::<Refusal>().and_then(|refusal| refusal.code);
        let cause = code.map_or_else(|| format!("{error:#}"), |code| code.to_string());
        let pause = earlier.as_ref().map_or(FIRST_PAUSE, |earlier| (earlier.pause * 2).min(LONGEST_PAUSE));
        let known = earlier.filter(|earlier| earlier.cause == cause && earlier.logged.elapsed() < REMIND_EVERY);
        if known.is_none() {
            let message = format!("{error:#}");
            tracing::error!("{}. The store keeps the records meanwhile", escape(message.trim_end_matches('.')));
        }
        Self { cause, logged: known.map_or_else(Instant::now, |known| known.logged), pause }
    }

    /// The jitter keeps a fleet from coming back at one instant.
    pub fn pause(&self) -> Duration {
        self.pause.mul_f64(0.5 + (Time::now().0 % 1000) as f64 / 2000.0)
    }
}

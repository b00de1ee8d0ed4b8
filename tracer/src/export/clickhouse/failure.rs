//! When to try again after a failure, and when to say so.

use std::time::{Duration, Instant};

use crate::{
    clickhouse::Refusal,
    export::retry::{FIRST_PAUSE, jittered, next_pause},
    render::words::escape,
};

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
        let pause = earlier.as_ref().map_or(FIRST_PAUSE, |earlier| next_pause(earlier.pause));
        let known = earlier.filter(|earlier| earlier.cause == cause && earlier.logged.elapsed() < REMIND_EVERY);
        if known.is_none() {
            let message = format!("{error:#}");
            tracing::error!("{}. The store keeps the records meanwhile", escape(message.trim_end_matches('.')));
        }
        Self { cause, logged: known.map_or_else(Instant::now, |known| known.logged), pause }
    }

    pub fn pause(&self) -> Duration {
        jittered(self.pause)
    }
}

//! How long an export waits before it tries again.

use std::time::Duration;

use crate::record::Time;

pub const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub fn next_pause(pause: Duration) -> Duration {
    (pause * 2).min(LONGEST_PAUSE)
}

/// The jitter keeps a fleet from coming back at one instant.
pub fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + (Time::now().0 % 1000) as f64 / 2000.0)
}

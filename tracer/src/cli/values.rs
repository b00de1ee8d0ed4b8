//! Flag values, as people type them.

use std::{net::SocketAddr, time::Duration};

use bytesize::ByteSize;
use jiff::{Span, SpanRelativeTo, Timestamp, civil::DateTime, tz::TimeZone};

use crate::record::Time;

/// As in Go programs: `HOST:PORT`, `[HOST]:PORT` for either kind of address, or `:PORT` for every interface.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let text = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.replace("localhost", "127.0.0.1") };
    let address = text.parse().or_else(|_| text.replace(['[', ']'], "").parse());
    address.map_err(|_| "expected an IP address and a port, such as 127.0.0.1:8443".into())
}

pub fn loopback(text: &str) -> Result<SocketAddr, String> {
    let address = Some(address(text)?).filter(|address| address.ip().is_loopback());
    address.ok_or_else(|| "it has no authentication, so it must be on loopback, such as 127.0.0.1:9465".into())
}

pub fn size(text: &str) -> Result<u64, String> {
    text.trim().parse::<ByteSize>().map(|size| size.as_u64()).map_err(|_| "expected a size such as 500MiB or 2G".into())
}

pub fn store_size(text: &str) -> Result<u64, String> {
    Some(size(text)?).filter(|size| *size >= 4 << 20).ok_or_else(|| "it must be at least 4MiB".into())
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let span = text.trim().to_lowercase().parse::<Span>().ok().filter(|_| !text.contains(':'));
    let duration = span
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
        .filter(|duration| !duration.is_zero());
    duration.map(|duration| duration.unsigned_abs()).ok_or_else(|| "expected a duration such as 90m, 12h or 2d".into())
}

/// A time with no zone is in UTC, as all that whodid prints.
pub fn time(text: &str) -> Result<Time, String> {
    let iso = text.trim().trim_end_matches(" UTC").replace('/', "-");
    let civil = || {
        iso.parse::<DateTime>()
            .ok()
            .filter(|_| !iso.starts_with('-'))?
            .to_zoned(TimeZone::UTC)
            .ok()
            .map(|time| time.timestamp())
    };
    let absolute = iso.parse::<Timestamp>().ok().or_else(civil).map(Time::from);
    let relative = || {
        if iso.eq_ignore_ascii_case("now") { Some(Time::now()) } else { Some(Time::now().minus(duration(text).ok()?)) }
    };
    absolute.or_else(relative).ok_or_else(|| {
        "expected an age such as 90m or 2d, a date with the year first such as 2026-01-31, or an RFC 3339 time".into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_as_people_type_them() {
        for text in [
            "2026-01-05",
            "2026/01/05",
            "2026-01-05 00:00",
            " 2026-01-05t00:00:00z",
            "2026-01-05T02:00:00+02:00",
            "2026-01-05 00:00:00 UTC",
        ] {
            assert_eq!(time(text).map(|time| time.to_string()), Ok("2026-01-05T00:00:00.000000Z".into()), "{text}");
        }
        for text in ["01/02/2026", "04:18", "90", "", "2026-13-01", "1 month"] {
            assert!(time(text).is_err(), "{text}");
        }
        for (text, minutes) in [("90m", 90), ("1h30m", 90), ("2D", 2880), ("1w", 10080), ("2 hours ago", 120)] {
            assert_eq!(duration(text), Ok(Duration::from_secs(minutes * 60)), "{text}");
        }
    }
}

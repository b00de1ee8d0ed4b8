//! The zone in which text shows times. Like a locale, it is the same for the whole process. JSON is always in UTC.

use std::sync::OnceLock;

use jiff::{Zoned, tz::TimeZone};

use crate::record::Time;

static CHOSEN: OnceLock<TimeZone> = OnceLock::new();

/// Only the first call counts. Without one, times are in UTC.
pub fn choose(zone: TimeZone) {
    _ = CHOSEN.set(zone);
}

pub fn local(time: Time) -> Zoned {
    time.timestamp().to_zoned(CHOSEN.get().cloned().unwrap_or(TimeZone::UTC))
}

/// Such as `UTC` or `CET`, at that time.
pub fn abbreviation(time: Time) -> String {
    local(time).strftime("%Z").to_string()
}

/// As RFC 3339, with this many decimals.
pub fn stamp(time: Time, decimals: usize) -> String {
    match local(time).offset() {
        offset if offset.is_zero() => format!("{:.decimals$}", time.timestamp()),
        offset => format!("{:.decimals$}", time.timestamp().display_with_offset(offset)),
    }
}

//! The zone in which text shows times. Like a locale, it is not passed around. JSON is always in UTC.

use std::{cell::RefCell, sync::OnceLock};

use jiff::{Zoned, tz::TimeZone};

use crate::record::Time;

static CHOSEN: OnceLock<TimeZone> = OnceLock::new();

thread_local! {
    /// The zone of the browser that this thread is answering.
    static OF_THREAD: RefCell<Option<TimeZone>> = const { RefCell::new(None) };
}

/// Has `render` show times in `zone`, whichever is chosen for the process.
pub fn within<T>(zone: TimeZone, render: impl FnOnce() -> T) -> T {
    let before = OF_THREAD.replace(Some(zone));
    let rendered = render();
    OF_THREAD.set(before);
    rendered
}

pub fn current() -> TimeZone {
    OF_THREAD.with_borrow(Clone::clone).or_else(|| CHOSEN.get().cloned()).unwrap_or(TimeZone::UTC)
}

/// As `--tz` and a browser take it, such as `Europe/Berlin` or `+02:00`.
pub fn name() -> String {
    current().iana_name().map_or_else(|| local(Time::now()).strftime("%:z").to_string(), Into::into)
}

/// Only the first call counts. Without one, times are in UTC.
pub fn choose(zone: TimeZone) {
    _ = CHOSEN.set(zone);
}

pub fn local(time: Time) -> Zoned {
    time.timestamp().to_zoned(current())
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

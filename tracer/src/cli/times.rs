//! Times and zones, as people type them.

use jiff::{
    Timestamp, Zoned,
    civil::{self, Date, DateTime},
    fmt::{strtime, temporal::DateTimeParser},
    tz::TimeZone,
};

use super::values::duration;
use crate::{
    query::question::{Moment, Spelling},
    record::Time,
};

pub fn zone(text: &str) -> Result<TimeZone, String> {
    let text = text.trim();
    let offset = text.strip_prefix("UTC").or(text.strip_prefix("GMT")).unwrap_or(text);
    // `+2` is short for `+02`.
    let offset = match offset.split_at_checked(1) {
        Some((sign @ ("+" | "-"), rest)) if rest.split(':').next().is_some_and(|hours| hours.len() == 1) => {
            format!("{sign}0{rest}")
        }
        _ => offset.into(),
    };
    match text.to_lowercase().as_str() {
        "" | "utc" | "z" | "gmt" => Ok(TimeZone::UTC),
        "local" => Ok(TimeZone::system()),
        _ => (TimeZone::get(text).or_else(|_| DateTimeParser::new().parse_time_zone(&offset)))
            .map_err(|_| "expected `local`, `UTC`, a name such as Europe/Berlin, or an offset such as +02:00".into()),
    }
}

/// Checks a time before its zone is known.
pub fn check(text: &str) -> Result<String, String> {
    Reader::new(None).since(text).map(|_| text.into())
}

/// Reads times in the asker's zone, or else in UTC.
pub struct Reader {
    now: Zoned,
    has_zone: bool,
}

fn time_of_day(text: &str) -> Option<civil::Time> {
    let read = |format| strtime::parse(format, text).and_then(|parts| parts.to_time()).ok();
    ["%H:%M:%S%.f", "%H:%M", "%I:%M%p", "%I:%M %p", "%I%p"].into_iter().find_map(read)
}

impl Reader {
    pub fn new(zone: Option<TimeZone>) -> Self {
        Self { has_zone: zone.is_some(), now: Timestamp::now().to_zoned(zone.unwrap_or(TimeZone::UTC)) }
    }

    fn moment(&self, time: DateTime, spelling: Spelling) -> Option<Moment> {
        let time = time.to_zoned(self.now.time_zone().clone()).ok()?.timestamp().into();
        Some(Moment { time, has_no_zone: !self.has_zone, spelling })
    }

    /// Reads `today`, `yesterday`, or a day as tables show it, and gives what follows too.
    fn day<'t>(&self, text: &'t str) -> Option<(Date, &'t str)> {
        let today = self.now.date();
        let (first, rest) = text.split_once(' ').unwrap_or((text, ""));
        match first.to_lowercase().as_str() {
            "today" => Some((today, rest)),
            "yesterday" => Some((today.yesterday().ok()?, rest)),
            _ => {
                let (day, rest) = rest.trim_start().split_once(' ').unwrap_or((rest.trim_start(), ""));
                let in_year = |year: i16| Date::strptime("%Y %b %d", format!("{year} {first} {day}")).ok();
                let (year, clock) = rest.split_once(' ').unwrap_or((rest, ""));
                if let Some(year) = year.parse().ok().filter(|year| *year >= 1000) {
                    return Some((in_year(year)?, clock));
                }
                // A table gives no year for recent times, and shows only the past.
                Some((in_year(today.year()).filter(|day| *day <= today).or_else(|| in_year(today.year() - 1))?, rest))
            }
        }
    }

    /// Any spelling but a time of day alone.
    fn dated(&self, text: &str) -> Option<Moment> {
        let plain = |time: Time| Moment { time, has_no_zone: false, spelling: Spelling::Plain };
        if let Some(in_utc) = text.strip_suffix(" UTC") {
            return Self::new(Some(TimeZone::UTC)).since(in_utc).ok();
        }
        let iso = text.replace('/', "-");
        if let Ok(time) = iso.parse::<Timestamp>() {
            return Some(plain(time.into()));
        }
        if let Some(time) = iso.parse::<DateTime>().ok().filter(|_| !iso.starts_with('-')) {
            return self
                .moment(time, if iso.contains(['T', 't', ' ']) { Spelling::Plain } else { Spelling::DateAlone });
        }
        match self.day(text) {
            Some((day, "")) => self.moment(day.into(), Spelling::DateAlone),
            Some((day, rest)) => {
                self.moment(day.to_datetime(time_of_day(rest.trim().trim_start_matches("at "))?), Spelling::Plain)
            }
            None if text.eq_ignore_ascii_case("now") => Some(plain(self.now.timestamp().into())),
            None => {
                let is_capital_m = text.strip_suffix('M').is_some_and(|number| number.trim().parse::<u32>().is_ok());
                let spelling = if is_capital_m { Spelling::CapitalM } else { Spelling::Plain };
                Some(Moment { spelling, ..plain(Time::from(self.now.timestamp()).minus(duration(text).ok()?)) })
            }
        }
    }

    fn read(&self, text: &str, on_day: impl FnOnce(civil::Time) -> Option<Moment>) -> Result<Moment, String> {
        let text = text.trim();
        time_of_day(text).map_or_else(|| self.dated(text), on_day).ok_or_else(|| {
            "expected an age such as 90m or 2d, today, yesterday, 08:40, a date with the year first such as 2026-01-31, or an RFC 3339 time".into()
        })
    }

    /// A time of day alone is the last such time.
    pub fn since(&self, text: &str) -> Result<Moment, String> {
        self.read(text, |time| match time <= self.now.time() {
            true => self.moment(self.now.date().to_datetime(time), Spelling::Plain),
            false => self.moment(self.now.date().yesterday().ok()?.to_datetime(time), Spelling::ClockOfYesterday),
        })
    }

    /// A time of day alone is today's, or else on the day on which the period begins if that is yesterday.
    pub fn until(&self, text: &str, since: Option<Moment>) -> Result<Moment, String> {
        self.read(text, |time| {
            let on = |day: Date| self.moment(day.to_datetime(time), Spelling::Plain);
            let yesterdays = on(self.now.date().yesterday().ok()?)?;
            let began_yesterday =
                |since: Moment| since.time < yesterdays.time && yesterdays.time.since(since.time).as_secs() < 86_400;
            if since.is_some_and(began_yesterday) { Some(yesterdays) } else { on(self.now.date()) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reader(zone_name: &str) -> Reader {
        let now: Timestamp = "2026-01-06T10:00:00Z".parse().unwrap();
        Reader { now: now.to_zoned(zone(zone_name).unwrap()), has_zone: true }
    }

    #[test]
    fn times_as_people_type_them() {
        let read = |zone: &str, text: &str| reader(zone).since(text).map(|moment| moment.time.timestamp().to_string());
        for text in [
            "2026-01-05",
            "2026/01/05",
            "2026-01-05 00:00",
            " 2026-01-05t00:00:00z",
            "2026-01-05T02:00:00+02:00",
            "2026-01-05 00:00:00 UTC",
            "Yesterday",
            "yesterday 0:00",
            "Jan 05 00:00:00",
            "jan  5",
            "34h",
        ] {
            assert_eq!(read("utc", text).as_deref(), Ok("2026-01-05T00:00:00Z"), "{text}");
        }
        for (zone, text, time) in [
            ("UTC", "08:40", "2026-01-06T08:40:00Z"),
            ("UTC", "11:00", "2026-01-05T11:00:00Z"),
            ("UTC", "9am", "2026-01-06T09:00:00Z"),
            ("+2", "11:00", "2026-01-06T09:00:00Z"),
            ("UTC-05:00", "today", "2026-01-06T05:00:00Z"),
            ("+02:00", "2026-01-05 00:00 UTC", "2026-01-05T00:00:00Z"),
            ("UTC", "Dec 31 23:59:59", "2025-12-31T23:59:59Z"),
        ] {
            assert_eq!(read(zone, text).as_deref(), Ok(time), "{zone} {text}");
        }
        for text in ["01/02/2026", "25:00", "90", "", "2026-13-01", "1 month", "today noon", "Feb 30"] {
            assert!(read("UTC", text).is_err(), "{text}");
        }
        assert!(zone("Mars/Olympus").is_err());
    }

    #[test]
    fn two_times_of_day_make_one_period() {
        let reader = reader("UTC");
        let hours = |since, until| {
            let since = reader.since(since).unwrap();
            reader.until(until, Some(since)).unwrap().time.since(since.time).as_secs() / 3600
        };
        assert_eq!([hours("08:00", "11:00"), hours("22:00", "23:00"), hours("22:00", "02:00")], [3, 1, 4]);
    }
}

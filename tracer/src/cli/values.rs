//! Flag values, as people type them.

use std::{net::SocketAddr, time::Duration};

use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::{Span, SpanRelativeTo, Timestamp, civil::DateTime, tz::TimeZone};
use strum::VariantArray;

use crate::{
    query::question::{Moment, Spelling},
    record::{Action, Time},
};

/// One of an enum's variants, by its name in any letter case if the flag has `ignore_case`.
pub fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + Copy + Send + Sync + Into<&'static str>,
{
    let name = |variant: &T| -> &'static str { (*variant).into() };
    PossibleValuesParser::new(T::VARIANTS.iter().map(name)).try_map(move |text| {
        T::VARIANTS
            .iter()
            .find(|variant| name(variant).eq_ignore_ascii_case(&text))
            .copied()
            .ok_or("it is not a known value")
    })
}

/// An action's word, with a space or a hyphen.
pub fn action(text: &str) -> Result<Action, String> {
    let word = text.trim().to_lowercase().replace(['-', '_'], " ");
    Action::VARIANTS.iter().copied().find(|action| action.word() == word).ok_or_else(|| {
        let words: Vec<_> = Action::VARIANTS.iter().map(|action| action.word().replace(' ', "-")).collect();
        format!("expected one of {}", words.join(", "))
    })
}

pub fn statuses(text: &str) -> Result<(u16, u16), String> {
    let digits = text.to_lowercase();
    // A class is a range, so an `x` can stand only at the end.
    let is_range = !digits.trim_end_matches('x').contains('x');
    let bound =
        |digit: &str| digits.replace('x', digit).parse().ok().filter(|status| is_range && (100..600).contains(status));
    bound("0").zip(bound("9")).ok_or_else(|| "expected an HTTP status such as 403, or a class such as 4xx".into())
}

pub fn cluster_name(text: &str) -> Result<String, String> {
    let is_usable = (1..=253).contains(&text.len()) && !text.contains(|c: char| c.is_control() || c == '*' || c == ',');
    is_usable
        .then(|| text.into())
        .ok_or_else(|| "it must have 1 to 253 bytes, and no `*`, `,` or control character".into())
}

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
pub fn time(text: &str) -> Result<Moment, String> {
    let iso = text.trim().trim_end_matches(" UTC").replace('/', "-");
    let civil = || {
        iso.parse::<DateTime>()
            .ok()
            .filter(|_| !iso.starts_with('-'))?
            .to_zoned(TimeZone::UTC)
            .ok()
            .map(|time| time.timestamp())
    };
    let spelling = match iso.strip_suffix('M').map(|number| number.trim().parse::<u32>()) {
        Some(Ok(_)) => Spelling::CapitalM,
        _ if civil().is_some() && !iso.contains(['T', 't', ' ']) => Spelling::DateAlone,
        _ => Spelling::Plain,
    };
    let with_zone =
        iso.parse::<Timestamp>().ok().map(|time| Moment { time: time.into(), has_no_zone: false, spelling });
    let absolute = with_zone
        .or_else(|| Some(Moment { time: civil()?.into(), has_no_zone: !text.trim().ends_with(" UTC"), spelling }));
    let relative = || {
        if iso.eq_ignore_ascii_case("now") { Some(Time::now()) } else { Some(Time::now().minus(duration(text).ok()?)) }
    };
    absolute.or_else(|| Some(Moment { time: relative()?, has_no_zone: false, spelling })).ok_or_else(|| {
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
            assert_eq!(
                time(text).map(|moment| moment.time.to_string()),
                Ok("2026-01-05T00:00:00.000000Z".into()),
                "{text}"
            );
        }
        for text in ["01/02/2026", "04:18", "90", "", "2026-13-01", "1 month"] {
            assert!(time(text).is_err(), "{text}");
        }
        for (text, minutes) in [("90m", 90), ("1h30m", 90), ("2D", 2880), ("1w", 10080), ("2 hours ago", 120)] {
            assert_eq!(duration(text), Ok(Duration::from_secs(minutes * 60)), "{text}");
        }
    }
}

//! Flag values, as people type them.

use std::{net::SocketAddr, time::Duration};

use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::{SignedDuration, Span, SpanRelativeTo};
use strum::VariantArray;

use crate::{archive::FieldPattern, record::Action};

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

pub fn field(text: &str) -> Result<FieldPattern, &'static str> {
    text.to_owned().try_into()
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
    address.ok_or_else(|| "it is only for this machine, so it must be on loopback, such as 127.0.0.1:9465".into())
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
    duration
        .map(|duration| duration.unsigned_abs())
        .ok_or_else(|| "expected a duration above zero, such as 90m, 12h or 2d".into())
}

/// As kubectl takes it: a bare number is seconds, and zero is no limit.
pub fn timeout(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().map(Duration::from_secs);
    let limit = seconds.or_else(|| text.parse::<SignedDuration>().ok()?.try_into().ok());
    let limit = limit.ok_or("expected a duration such as 30s or 2m, or 0 for no limit")?;
    Ok(if limit.is_zero() { Duration::MAX } else { limit })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_as_kubectl_takes_them() {
        for (text, millis) in [("5", 5000), ("1m30s", 90_000), ("1.5s", 1500), ("250ms", 250)] {
            assert_eq!(timeout(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        assert_eq!([timeout("0"), timeout("0s")], [Ok(Duration::MAX), Ok(Duration::MAX)]);
        assert!(timeout("soon").is_err() && timeout("-1s").is_err());
    }

    #[test]
    fn durations_as_people_type_them() {
        for (text, minutes) in [("90m", 90), ("1h30m", 90), ("2D", 2880), ("1w", 10080), ("2 hours ago", 120)] {
            assert_eq!(duration(text), Ok(Duration::from_secs(minutes * 60)), "{text}");
        }
    }
}

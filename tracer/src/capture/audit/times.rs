//! Times, as providers write them and spreadsheets save them again.

use jiff::{Timestamp, civil, tz::TimeZone};

use crate::record::Time;

/// How a date such as 05/06/2026 is to be read.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum DateOrder {
    Dmy,
    Mdy,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the date in `{0}` can have its day or its month first; say which with --date-order dmy or mdy")]
pub struct Ambiguous(String);

const CLOCKS: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];
const PLAIN_DATES: [&str; 9] =
    ["%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%d.%m.%Y", "%b %d %Y", "%B %d %Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y"];

/// Reads the times of one file.
pub struct Clock {
    order: Option<DateOrder>,
    /// A date has been read as Azure's portal writes it, with nothing else to go by.
    has_assumed_portal: bool,
    has_seen_day_first: bool,
}

fn in_utc(time: civil::DateTime) -> Option<Time> {
    TimeZone::UTC.to_timestamp(time).ok().map(Time::from)
}

/// Seconds, milliseconds, microseconds or nanoseconds since 1970, whichever gives a time after 2001.
fn from_number(number: f64) -> Option<Time> {
    let micros =
        [1e6, 1e3, 1.0, 1e-3].into_iter().map(|unit| number * unit).find(|micros| (1e15..1e16).contains(micros));
    micros.map(|micros| Time(micros.round() as i64))
}

fn with_date_as(format: &str, text: &str) -> Option<Time> {
    let time = CLOCKS.iter().find_map(|clock| civil::DateTime::strptime(format!("{format} {clock}"), text).ok())?;
    // A year of two digits reads as one of the first century.
    match time.year() {
        1000.. => in_utc(time),
        _ if format.starts_with("%Y") => None,
        year => in_utc(time.with().year(2000 + year).build().ok()?),
    }
}

/// Whether a time was saved with no part of a second, as spreadsheets do. Old servers wrote such times with a zone.
pub fn is_rounded(text: &str) -> bool {
    !text.ends_with('Z')
        && text.rsplit_once(':').is_some_and(|(_, last)| !last.contains('.'))
        && text.parse::<Timestamp>().is_err()
}

impl Clock {
    pub fn new(order: Option<DateOrder>) -> Self {
        Self { order, has_assumed_portal: false, has_seen_day_first: false }
    }

    /// A time with no zone is in UTC. `None` if the text is no time of day.
    pub fn read(&mut self, text: &str) -> Result<Option<Time>, Ambiguous> {
        if let Ok(time) = text.parse::<Timestamp>() {
            return Ok(Some(time.into()));
        }
        let text = text.trim().trim_end_matches("UTC").replace([',', '\u{202f}', '\u{a0}'], " ");
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if !text.contains(':') {
            return Ok(text.parse().ok().and_then(from_number));
        }
        let plain = text.parse::<Timestamp>().ok().map(Time::from).or_else(|| in_utc(text.parse().ok()?));
        if let Some(time) = plain.or_else(|| PLAIN_DATES.iter().find_map(|format| with_date_as(format, &text))) {
            return Ok(Some(time));
        }
        let slashed = text.replace('-', "/");
        let day_first = with_date_as("%d/%m/%Y", &slashed);
        let month_first = with_date_as("%m/%d/%Y", &slashed);
        match (self.order, day_first, month_first) {
            (Some(DateOrder::Dmy), ..) => return Ok(day_first),
            (Some(DateOrder::Mdy), ..) => return Ok(month_first),
            (None, Some(_), None) => self.has_seen_day_first = true,
            (None, Some(a), Some(b)) if a != b && text.ends_with('M') => self.has_assumed_portal = true,
            (None, Some(a), Some(b)) if a != b => return Err(Ambiguous(text)),
            (None, ..) => {}
        }
        match self.has_assumed_portal && self.has_seen_day_first {
            true => Err(Ambiguous(text)),
            false => Ok(month_first.or(day_first)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_the_same_time() {
        let expected = "2025-05-30T18:50:55.347Z".parse::<Timestamp>().unwrap().into();
        for text in [
            "2025-05-30T18:50:55.3470000Z",
            "2025-05-30T20:50:55.347+02:00",
            "2025-05-30 18:50:55.347",
            "2025-05-30 18:50:55.347 UTC",
            "2025/05/30 18:50:55.347",
            "5/30/2025, 6:50:55.347 PM",
            "5/30/2025, 6:50:55.347\u{202f}PM",
            "5/30/25 18:50:55.347",
            "30/05/2025, 18:50:55.347",
            "30.05.2025 18:50:55.347",
            "30-05-2025 18:50:55.347",
            "May 30, 2025 6:50:55.347 PM",
            "30-May-25 18:50:55.347",
            "1748631055347",
            "1748631055.347",
        ] {
            assert_eq!(Clock::new(None).read(text), Ok(Some(expected)), "{text}");
        }
        for text in ["", "soon", "2025-05-30", "50:55.3", "45807.78"] {
            assert_eq!(Clock::new(None).read(text), Ok(None), "{text}");
        }
    }

    #[test]
    fn a_date_that_can_be_read_two_ways_is_not_guessed() {
        let day = |clock: &mut Clock, text| clock.read(text).map(|time| time.unwrap().to_string()[..10].to_owned());
        assert!(day(&mut Clock::new(None), "05/06/2025 18:50").is_err());
        assert_eq!(day(&mut Clock::new(Some(DateOrder::Dmy)), "05/06/2025 18:50").unwrap(), "2025-06-05");
        let mut portal = Clock::new(None);
        assert_eq!(day(&mut portal, "5/6/2025, 6:50:55.347 PM").unwrap(), "2025-05-06");
        assert!(day(&mut portal, "30/5/2025, 6:50:55.347 PM").is_err());
    }
}

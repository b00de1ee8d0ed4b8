//! The time that one archive's coverage records leave out. Each server is followed on its own, so
//! that one which is recorded does not cover for one which is not.

use crate::record::{End, Gap, GapCause, Stretch, Time};

fn hole(after: &Stretch, from: Time, to: Time, server: Option<&str>) -> Gap {
    let reason = match server {
        Some(server) => format!("whodid was not recording the API server at {server}"),
        None if after.is_of_log() => "the log has no event".into(),
        None => "whodid was not recording".into(),
    };
    Gap {
        cluster: after.origin.cluster.clone(),
        ..Gap::new(&after.origin.node, from, to, GapCause::NotRecording, reason)
    }
}

/// One that goes on covers all later time here. How far it has vouched is a limit of its own.
fn end_of(stretch: &Stretch) -> Time {
    if stretch.end.is_some() { stretch.to } else { Time::MAX }
}

fn is_same_server(a: &Stretch, b: &Stretch) -> bool {
    let is_same_place = match (&a.origin.server, &b.origin.server) {
        (Some(a), Some(b)) => a == b,
        _ => a.origin.pid == b.origin.pid,
    };
    is_same_place && a.aggregated == b.aggregated
}

/// The times when nothing at all was recorded.
pub fn of_node(stretches: &[Stretch], now: Time) -> Vec<Gap> {
    let Some(mut furthest) = stretches.first() else { return vec![] };
    let mut holes = vec![];
    for stretch in stretches {
        if end_of(furthest) < stretch.from {
            holes.push(hole(furthest, furthest.to, stretch.from, None));
        }
        if end_of(furthest) <= end_of(stretch) {
            furthest = stretch;
        }
    }
    if end_of(furthest) < now {
        holes.push(Gap { ongoing: true, ..hole(furthest, furthest.to, now, None) });
    }
    holes
}

/// The times when one server was not recorded, whatever the others were.
fn of_servers(stretches: &[Stretch], now: Time) -> Vec<Gap> {
    let hole_after = |last: &Stretch, to| hole(last, last.to, to, last.origin.server.as_deref());
    let mut holes = vec![];
    // This holds the latest stretch of each server that may still be running.
    let mut latest: Vec<&Stretch> = vec![];
    for (index, stretch) in stretches.iter().enumerate() {
        let comes_back = |last: &Stretch| stretches[index..].iter().any(|later| is_same_server(last, later));
        let is_over = |last: &Stretch| end_of(last) <= stretch.from;
        // A server under a new address or process number takes the place of one that never comes back.
        let same = latest.iter().position(|last| is_same_server(last, stretch) && is_over(last));
        let is_replaced = |last: &&Stretch| {
            is_over(last) && last.from < last.to && last.aggregated == stretch.aggregated && !comes_back(last)
        };
        let place = same.or_else(|| latest.iter().position(is_replaced));
        holes.extend(place.map(|place| hole_after(latest.swap_remove(place), stretch.from)));
        // A capture that looks for every server, and began later, shows that the rest are gone.
        let is_gone = |last: &mut &Stretch| {
            stretch.searching_since.is_some_and(|since| end_of(last) < since) && !comes_back(last)
        };
        holes.extend(latest.extract_if(.., is_gone).map(|last| hole_after(last, stretch.from)));
        // Such a capture also reports the time until an exited server's successor as a gap of its own.
        if stretch.end != Some(End::ServerExited) || stretch.searching_since.is_none() {
            latest.push(stretch);
        }
    }
    let unrecorded = latest.into_iter().filter(|last| end_of(last) < now);
    holes.extend(unrecorded.map(|last| Gap { ongoing: true, ..hole_after(last, now) }));
    holes
}

/// `recorded`, and the holes in `stretches` that those gaps do not explain. `stretches` are oldest first.
pub fn all_gaps(stretches: &[Stretch], recorded: &[Gap], now: Time) -> Vec<Gap> {
    let mut gaps = recorded.to_vec();
    for hole in of_node(stretches, now).into_iter().chain(of_servers(stretches, now)) {
        if hole.from < hole.to && !gaps.iter().any(|gap| gap.from <= hole.from && hole.to <= gap.to) {
            gaps.push(hole);
        }
    }
    gaps
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Origin;

    /// Each of `text` is `SERVER:FROM-TO`. An `x` after it is an exit, and `@T` a search since then.
    fn holes(text: &str) -> String {
        let stretch = |text: &str| {
            let (text, searching) = text.split_once('@').unwrap_or((text, ""));
            let (server, times) = text.split_once(':').unwrap();
            let (from, to) = times.trim_end_matches('x').split_once('-').unwrap();
            let time = |text: &str| text.parse().ok().map(Time);
            let end = time(to).map(|_| if times.ends_with('x') { End::ServerExited } else { End::Stopped });
            let origin = Origin { server: Some(server.into()), ..Origin::default() };
            let plain = Stretch::of_first_release(origin, "", time(from).unwrap(), time(to).unwrap_or(Time(99)), end);
            Stretch { searching_since: time(searching), ..plain }
        };
        let stretches: Vec<_> = text.split(' ').map(stretch).collect();
        let gaps = all_gaps(&stretches, &[], Time(100));
        let words = gaps.iter().map(|gap| format!("{}-{}{}", gap.from.0, gap.to.0, if gap.ongoing { "+" } else { "" }));
        words.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_server_has_its_own_holes() {
        for (stretches, expected) in [
            ("a:10-", ""),
            ("a:10-30 a:40-90", "30-40 90-100+"),
            // The server moved to another address.
            ("a:10-30x b:40-", "30-40"),
            // Two were named, and one of them exited or was left out later.
            ("a:10-30x b:10-", "30-100+"),
            ("a:10-30 b:10-30 b:40-", "30-40 30-100+"),
            ("a:10-30 b:10-30 b:40- a:50-", "30-40 30-50"),
            // An agent that searches knows when a server is gone for good.
            ("a:10-30x@5 b:10-@5", ""),
            ("a:10-30@5 b:10-30@5 b:40-@35", "30-40"),
            // It found one that it cannot trace.
            ("a:10-@5 b:20-20@5", "20-100+"),
            ("b:20-20@5 a:25-@5", "20-25 20-100+"),
            ("a:10-@5 b:20-20@5 b:60-60x@5", "20-60"),
        ] {
            assert_eq!(holes(stretches), expected, "{stretches}");
        }
    }
}

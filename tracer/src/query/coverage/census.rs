//! Whether each API server has an agent.

use std::time::Duration;

use super::Limit;
use crate::{archive::Census, record::Time};

/// A server whose Lease was last renewed this long before the period was gone by then.
const GONE: Duration = Duration::from_secs(300);

/// `tracing` has an entry for each server that is traced now, with its agent's node.
pub fn shortfall(census: &Census, from: Time, tracing: &[&str]) -> Option<Limit> {
    let was_there = |renewed: Option<Time>| renewed.is_none_or(|time| time.plus(GONE) >= from);
    let servers: Vec<_> = census.servers.iter().filter(|server| was_there(server.renewed)).collect();
    let traced_on = |node: &String| tracing.iter().filter(|other| *other == node).count().max(1);
    let missing = servers.len().checked_sub(census.agents.iter().map(traced_on).sum()).filter(|count| *count > 0)?;
    // A host's name need not be its node's, so the count decides and the names only help.
    let unmatched = servers.iter().filter(|server| !census.agents.iter().any(|node| server.is_on(node)));
    let among = unmatched.map(|server| server.host.clone()).collect();
    Some(Limit::ServersWithoutAgent { missing, servers: servers.len(), among })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::archive::ApiServer;

    #[test]
    fn the_count_decides() {
        let hour = Time(3_600_000_000);
        let owned = |names: &[&str]| names.iter().map(|name| name.to_string()).collect::<Vec<_>>();
        let lacking = |hosts: &[(&str, Time)], agents: &[&str], tracing: &[&str]| {
            let servers = hosts.iter().map(|(host, time)| ApiServer { host: host.to_string(), renewed: Some(*time) });
            shortfall(&Census { servers: servers.collect(), agents: owned(agents) }, hour, tracing)
        };
        let one_of_two = |among| Some(Limit::ServersWithoutAgent { missing: 1, servers: 2, among: owned(among) });
        let two = [("A.example", hour), ("b", hour)];
        assert_eq!(lacking(&two, &["a"], &["a"]), one_of_two(&["b"]));
        assert_eq!(lacking(&two, &["x"], &[]), one_of_two(&["A.example", "b"]));
        assert_eq!(lacking(&two, &["x", "y"], &[]), None);
        assert_eq!(lacking(&two, &["a"], &["a", "a"]), None);
        assert_eq!(lacking(&[("a", hour), ("retired", Time(0))], &["a"], &["a"]), None);
    }
}

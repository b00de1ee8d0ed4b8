//! Whether each API server has an agent.

use std::time::Duration;

use crate::{cluster::ApiServer, record::Time};

/// A server whose Lease was last renewed this long before the period was gone by then.
const GONE: Duration = Duration::from_secs(300);

pub struct Census {
    pub servers: Vec<ApiServer>,
    /// The nodes with an agent, whether it answers or not.
    pub agents: Vec<String>,
}

fn short(host: &str) -> String {
    host.split('.').next().unwrap_or_default().to_lowercase()
}

impl Census {
    /// `tracing` has an entry for each server that is traced now, with its agent's node.
    pub fn shortfall(&self, from: Time, tracing: &[&str]) -> Option<String> {
        let servers = self.servers.iter().filter(|server| server.renewed.is_none_or(|time| time.plus(GONE) >= from));
        let hosts: Vec<_> = servers.map(|server| server.host.clone()).collect();
        let traced_on = |node: &String| tracing.iter().filter(|other| *other == node).count().max(1);
        let missing = hosts.len().checked_sub(self.agents.iter().map(traced_on).sum()).filter(|count| *count > 0)?;
        // A host's name need not be its node's, so the count decides and the names only help.
        let is_unmatched = |host: &&String| !self.agents.iter().any(|node| short(node) == short(host));
        let unmatched: Vec<_> = hosts.iter().filter(is_unmatched).cloned().collect();
        let verb = if missing == 1 { "has" } else { "have" };
        let which = match unmatched.len() {
            0 => String::new(),
            count if count == missing => format!(": {}", unmatched.join(", ")),
            _ => format!(", among {}", unmatched.join(", ")),
        };
        Some(format!("{missing} of {} API servers {verb} no agent{which}", hosts.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_decides() {
        let hour = Time(3_600_000_000);
        let shortfall = |hosts: &[(&str, Time)], agents: &[&str], tracing: &[&str]| {
            let servers = hosts.iter().map(|(host, time)| ApiServer { host: host.to_string(), renewed: Some(*time) });
            Census { servers: servers.collect(), agents: agents.iter().map(|node| node.to_string()).collect() }
                .shortfall(hour, tracing)
        };
        let two = [("A.example", hour), ("b", hour)];
        assert_eq!(shortfall(&two, &["a"], &["a"]).unwrap(), "1 of 2 API servers has no agent: b");
        assert_eq!(shortfall(&two, &["x"], &[]).unwrap(), "1 of 2 API servers has no agent, among A.example, b");
        assert_eq!(shortfall(&two, &["x", "y"], &[]), None);
        assert_eq!(shortfall(&two, &["a"], &["a", "a"]), None);
        assert_eq!(shortfall(&[("a", hour), ("retired", Time(0))], &["a"], &["a"]), None);
    }
}

//! The node's clock steps, which no test can do to a machine that it shares.

use std::time::Duration;

use anyhow::Result;
use lab::{capture::json_lines, ledger::Ledger};

use super::{install::ask, node::Node};

pub fn steps(node: &mut Node) -> Result<()> {
    let ledger = Ledger::default();
    let load = ledger.load(node.base, &node.endpoint, Duration::from_secs(1))?;
    for seconds in [1200, -2400, 1200] {
        load.pass(10)?;
        node.shell(&format!("date -s @$(($(date +%s) + {seconds}))"))?;
    }
    load.pass(10)?;
    drop(load);
    // Some may have failed, since gRPC's keepalive to etcd goes by the wall clock. With no gaps
    // given, every one that was stored has to be recorded.
    node.wait("every write", |node| {
        ledger.check(&node.admin, &json_lines(&ask(node, "log --resource configmaps -o json")?)?).map(|_| true)
    })
}

//! The CPU of traced, untraced and audited servers, side by side.

use std::thread;

use anyhow::Result;
use lab::{capture::Capture, cluster::Cluster, packages::LATEST};

use super::{
    interval::Interval,
    subject::{Load, REQUESTS, SETTLE, Subject, bear_together},
};

const LOADS: [Load; 3] = [Load::Shaped, Load::Gets, Load::Creates];

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Untraced,
    /// It is untraced too, and shows the noise.
    Twin,
    Audited,
    Traced,
}

const ROLES: [Role; 4] = [Role::Untraced, Role::Twin, Role::Audited, Role::Traced];

/// Seconds of CPU under one load.
struct Costs {
    /// In the order of [`ROLES`].
    servers: [f64; ROLES.len()],
    agent: f64,
}

type Figure<'a> = &'a dyn Fn(&Costs) -> f64;

impl Costs {
    /// A role's CPU, and `more`, over the mean of the two untraced servers'.
    fn percent_added(&self, role: Role, more: f64) -> f64 {
        let untraced = self.servers[Role::Untraced as usize].midpoint(self.servers[Role::Twin as usize]);
        ((self.servers[role as usize] + more) / untraced - 1.0) * 100.0
    }
}

/// Two servers differ by more than the probes cost, and one cannot turn its audit log on. So each round has new
/// servers, and each role is started and loaded first in turn.
fn round(turn: usize) -> Result<Vec<Costs>> {
    let mut roles = ROLES;
    roles.rotate_left(turn % ROLES.len());
    let start = |role: Role| match role {
        Role::Audited => Subject::new(Cluster::audited(LATEST, &[]).map(|(cluster, _)| cluster)),
        _ => Subject::new(Cluster::start()),
    };
    let mut subjects = thread::scope(|scope| {
        let starts = roles.map(|role| scope.spawn(move || start(role)));
        starts.into_iter().map(|start| start.join().expect("no start panics")).collect::<Result<Vec<_>>>()
    })?;
    let place = |role: Role| (role as usize + ROLES.len() - turn % ROLES.len()) % ROLES.len();
    bear_together(&mut subjects, Load::Gets)?;

    let measure = |load: Load| {
        let traced = &subjects[place(Role::Traced)].cluster;
        let mut agent = Capture::agent(&traced.base, &traced.server, "")?;
        let cpu = |subjects: &[Subject]| {
            let servers = ROLES.iter().map(|role| &subjects[place(*role)].cluster.server.process);
            servers.chain([&agent.process]).map(|process| Ok(process.cpu()?.as_secs_f64())).collect::<Result<Vec<_>>>()
        };
        let before = cpu(&subjects)?;
        bear_together(&mut subjects, load)?;
        thread::sleep(SETTLE);
        let after = cpu(&subjects)?;
        load.check(&mut agent, 1)?;
        let used = |at: usize| after[at] - before[at];
        Ok(Costs { servers: std::array::from_fn(used), agent: used(ROLES.len()) })
    };
    LOADS.into_iter().map(measure).collect()
}

pub fn run(rounds: usize) -> Result<()> {
    let rounds = rounds.next_multiple_of(ROLES.len());
    let all = (0..rounds).map(round).collect::<Result<Vec<_>>>()?;
    println!("\nCPU added to an untraced kube-apiserver {LATEST}, in % ({rounds} rounds of {REQUESTS}, 95% intervals)");
    let columns: [(&str, Figure); 4] = [
        ("twin (noise)", &|costs| 2.0 * costs.percent_added(Role::Twin, 0.0)),
        ("audit log", &|costs| costs.percent_added(Role::Audited, 0.0)),
        ("whodid: server", &|costs| costs.percent_added(Role::Traced, 0.0)),
        ("with its agent", &|costs| costs.percent_added(Role::Traced, costs.agent)),
    ];
    println!("{:<16}{:>12}{}", "", "untraced", columns.map(|(title, _)| format!("{title:>16}")).concat());
    for (at, load) in LOADS.into_iter().enumerate() {
        let over_rounds = |figure: Figure| Interval::of(all.iter().map(|round| figure(&round[at])));
        let micros = over_rounds(&|costs| costs.servers[Role::Untraced as usize]).mean * 1e6 / REQUESTS as f64;
        let added = columns.map(|(_, figure)| format!("{:16.1}", over_rounds(figure))).concat();
        println!("{:<16}{micros:>9.0} µs{added}", load.name());
    }
    Ok(())
}

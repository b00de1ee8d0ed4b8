//! Steady writes by several callers, and the check that each stored one is accounted for.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    audit::text,
    client::{Client, Credential, Endpoint, Http, Reply},
    cluster::Base,
    objects::{CONFIG_MAPS, named},
    wait_until,
};

/// Each is in `system:masters`, and the last acts as another.
const WRITERS: [(&str, Http); 4] =
    [("admin", Http::Two), ("build", Http::One), ("cron", Http::Two), ("dev", Http::Two)];
const ACTS_AS: &str = "deployer";

/// One create. The object's name starts with its caller's.
pub struct Write {
    pub name: String,
    pub sent: Timestamp,
    pub ended: Timestamp,
    /// `None` if no answer came.
    pub status: Option<u16>,
}

#[derive(Clone, Default)]
pub struct Ledger {
    writes: Arc<Mutex<Vec<Write>>>,
    next: Arc<AtomicUsize>,
}

/// What became of the writes that the server stored.
#[derive(Debug, Default)]
pub struct Account {
    pub recorded: usize,
    pub in_gaps: usize,
}

/// Writes until it is dropped.
pub struct Load {
    ledger: Ledger,
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Ledger {
    /// `query` is added to the path, and `patience` is when the caller hangs up.
    pub fn create(&self, caller: &str, client: &Client, query: &str, patience: Duration) {
        let (name, sent) = (format!("{caller}.{}", self.next.fetch_add(1, Relaxed)), Timestamp::now());
        let request = client.request("POST", &format!("{CONFIG_MAPS}{query}")).timeout(patience);
        let reply = Reply::of(request.header("content-type", "application/json").body(named(&name).to_string()));
        let write = Write { name, sent, ended: Timestamp::now(), status: reply.ok().map(|reply| reply.status) };
        self.writes.lock().unwrap().push(write);
    }

    /// Two threads for each writer, which rest for `pause` after each write.
    pub fn load(&self, base: &Base, endpoint: &Endpoint, pause: Duration) -> Result<Load> {
        let mut load = Load { ledger: self.clone(), stop: Arc::default(), threads: vec![] };
        for (name, http) in WRITERS {
            let mut client =
                endpoint.client_over(http, &Credential::cert(base.ca.client(name, &["system:masters"])?))?;
            if name == "dev" {
                client = client.with("impersonate-user", ACTS_AS).with("impersonate-group", "system:masters");
            }
            for _ in 0..2 {
                let (ledger, stop, client) = (self.clone(), load.stop.clone(), client.clone());
                load.threads.push(thread::spawn(move || {
                    while !stop.load(Relaxed) {
                        ledger.create(name, &client, "", Duration::from_secs(90));
                        thread::sleep(pause);
                    }
                }));
            }
        }
        Ok(load)
    }

    pub fn count(&self, select: impl Fn(&Write) -> bool) -> usize {
        self.writes.lock().unwrap().iter().filter(|write| select(write)).count()
    }

    pub fn failed(&self) -> usize {
        self.count(|write| write.status != Some(201))
    }

    /// Fails unless each stored write is recorded with its caller or lies in a gap, and no record
    /// of a write names another caller. `records` has the gaps too.
    pub fn check(&self, admin: &Client, records: &[Value]) -> Result<Account> {
        let mut with_caller = HashMap::<&str, usize>::new();
        for record in records {
            let effects = ["effects", "possibleEffects"].into_iter().flat_map(|key| record[key].as_array()).flatten();
            for (is_effect, object) in effects.map(|effect| (true, effect)).chain([(false, &record["object"])]) {
                let name = text(&object["name"]);
                let Some((caller, _)) = name.split_once('.').filter(|(_, n)| n.parse::<usize>().is_ok()) else {
                    continue;
                };
                let (user, acts_as) = (record["user"]["name"].as_str(), record["impersonated"]["name"].as_str());
                let is_right = user.is_none_or(|user| user == caller)
                    && acts_as.is_none_or(|name| name == ACTS_AS && caller == "dev")
                    && record["clientCert"]["subject"]
                        .as_str()
                        .is_none_or(|name| name.starts_with(&format!("CN={caller}")));
                ensure!(is_right && record["kind"] == "request", "{name} is given to the wrong caller: {record}");
                *with_caller.entry(name).or_default() += usize::from(is_effect && user.is_some());
            }
        }
        let time = |value: &Value| text(value).parse::<Timestamp>().context("a gap has no time");
        let gaps = records.iter().filter(|record| record["kind"] == "gap");
        let gaps = gaps.map(|gap| Ok((time(&gap["from"])?, time(&gap["to"])?))).collect::<Result<Vec<_>>>()?;

        let list = admin.with("accept", "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io");
        let list = list.get(CONFIG_MAPS)?.ok()?.body;
        let stored: HashSet<_> =
            list["items"].as_array().into_iter().flatten().map(|item| text(&item["metadata"]["name"])).collect();
        let mut account = Account::default();
        for Write { name, sent, ended, .. } in
            self.writes.lock().unwrap().iter().filter(|write| stored.contains(&*write.name))
        {
            match with_caller.get(&**name) {
                Some(1) => account.recorded += 1,
                Some(2..) => anyhow::bail!("{name} is recorded twice"),
                _ if gaps.iter().any(|(from, to)| from <= ended && sent <= to) => account.in_gaps += 1,
                _ => anyhow::bail!("{name}, sent at {sent}, is neither recorded nor in one of {gaps:?}"),
            }
        }
        ensure!(account.recorded > 0, "nothing was recorded");
        Ok(account)
    }
}

impl Load {
    /// Waits until this many more have been stored.
    pub fn pass(&self, count: usize) -> Result<()> {
        let stored = || self.ledger.count(|write| write.status == Some(201));
        let goal = stored() + count;
        wait_until("more writes", || Ok(stored() >= goal))
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

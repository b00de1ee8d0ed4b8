//! Callers that send far more than the store can hold.

use std::thread;

use anyhow::Result;
use lab::{
    client::{Client, Credential, Http, Reply},
    needs_root,
    objects::*,
    scene::{Mode, Scene},
};

use super::{MIB, answer_when_caught_up, items, peak_bytes, wait_until_stored};

const SENDERS: usize = 4;
/// A store keeps these in each record.
const PER_REQUEST: [&str; 3] = ["audit-id", "kubectl-session", "traceparent"];
/// A store expects these to repeat, and keeps each value once.
const PER_CLIENT: [&str; 2] = ["user-agent", "kubectl-command"];

/// An agent with a small store, in which the creation of the Secret `earlier` is.
struct Target {
    scene: Scene,
    limit: u64,
}

impl Target {
    fn start(limit: u64) -> Result<Self> {
        // With a large ring buffer, an agent that gets little of a busy machine still sees every request.
        let flags = format!("-o none --ring-buffer-size 64MiB --max-store-size {}MiB", limit / MIB);
        let scene = Scene::start(Mode::Agent, &flags)?;
        scene.admin.post(SECRETS, &secret("earlier"))?.ok()?;
        wait_until_stored(&scene.capture.data_dir, "earlier")?;
        Ok(Self { scene, limit })
    }

    /// Calls `send` with each number below `count`, and gives the store's largest size until it has them all.
    fn flood(&self, count: usize, send: impl Fn(usize) -> Result<()> + Sync) -> Result<u64> {
        let (folder, send) = (&self.scene.capture.data_dir, &send);
        peak_bytes(folder, || {
            thread::scope(|scope| {
                let share = |first| scope.spawn(move || (first..count).step_by(SENDERS).try_for_each(send));
                let senders: Vec<_> = (0..SENDERS).map(share).collect();
                senders.into_iter().try_for_each(|sender| sender.join().expect("a sender panicked"))
            })?;
            answer_when_caught_up(folder, "secret/earlier").map(drop)
        })
    }

    /// Each request is for another object, and has another long value in each of `headers`.
    fn flood_with_refusals(&self, caller: &Credential, status: u16, count: usize, headers: &[&str]) -> Result<()> {
        // The server closes an HTTP/2 connection after each request that has no credential.
        let client = self.scene.endpoint.client_over(Http::One, caller)?;
        let peak = self.flood(count, |number| {
            let reply = with_unique(&client, headers, number).delete(&format!("{SECRETS}/guess-{number}"))?;
            assert_eq!(reply.status, status);
            Ok(())
        })?;
        let history = answer_when_caught_up(&self.scene.capture.data_dir, "secret/earlier")?;
        let (is_kept, limit) = (history["records"][0]["effects"][0]["op"] == "created", self.limit);
        assert!(
            is_kept && peak <= limit,
            "the earlier write is kept: {is_kept}; the store took {peak} of {limit} bytes"
        );
        Ok(())
    }

    fn survives_and_counts_bad_tokens(&self, count: usize, headers: &[&str]) -> Result<()> {
        self.flood_with_refusals(&Credential::token("wrong"), 401, count, headers)?;
        for (question, list) in [("top --status 401", "rows"), ("log --status 401", "records")] {
            let answer = answer_when_caught_up(&self.scene.capture.data_dir, question)?;
            // A record without a count stands for one request.
            let counted: u64 = items(&answer[list]).iter().map(|item| item["count"].as_u64().unwrap_or(1)).sum();
            assert_eq!(counted, count as u64, "{question}: {}", answer["coverage"]);
        }
        Ok(())
    }
}

fn with_unique(client: &Client, headers: &[&str], number: usize) -> Client {
    headers.iter().fold(client.clone(), |client, header| client.with(header, &format!("{number:x<1000}")))
}

#[test]
fn callers_without_a_credential_cannot_push_history_out() -> Result<()> {
    needs_root!();
    let target = Target::start(4 * MIB)?;
    target.survives_and_counts_bad_tokens(2000, &PER_REQUEST)?;
    // With no token at all, the caller is `system:anonymous` and gets 403.
    target.flood_with_refusals(&Credential::default(), 403, 2000, &PER_REQUEST)
}

#[test]
fn the_size_limit_holds_when_every_request_has_another_user_agent() -> Result<()> {
    needs_root!();
    let target = Target::start(4 * MIB)?;
    target.survives_and_counts_bad_tokens(2500, &PER_CLIENT)?;

    // Real changes are never folded, so their user agents have to go when they do.
    let admin = &target.scene.admin;
    let create = |name: &str, number| with_unique(admin, &PER_CLIENT, number).post(CONFIG_MAPS, &named(name));
    let peak = target.flood(2000, |number| create(&format!("pile-{number}"), number).and_then(Reply::ok).map(drop))?;
    assert!(peak <= target.limit, "real changes grew the store to {peak} bytes");
    create("last", 2000)?.ok()?;
    let kept = answer_when_caught_up(&target.scene.capture.data_dir, "log --resource configmaps")?;
    let kept = items(&kept["records"]);
    assert!(kept.len() > 100, "a full store has only {} records", kept.len());
    assert_eq!(kept[kept.len() - 1]["object"]["name"], "last");
    Ok(())
}

#[test]
#[ignore = "sends 100,000 requests, which takes minutes"]
fn history_and_the_size_limit_survive_100_000_bad_tokens() -> Result<()> {
    needs_root!();
    Target::start(16 * MIB)?.survives_and_counts_bad_tokens(100_000, &[&PER_REQUEST[..], &PER_CLIENT].concat())
}

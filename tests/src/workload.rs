//! Many callers at once, each sending many kinds of request.

use std::thread;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    audit::text,
    client::{Client, Credential, Endpoint, Http, Reply},
    cluster::{Cluster, MANY_GROUPS_TOKEN, TOKEN},
    objects::*,
};

/// How many requests one caller sends in one round.
const ROUND: usize = 20;

pub struct Caller {
    pub client: Client,
    /// Who the server should take it for, and whom it asks to act as. Empty for nobody.
    pub user: &'static str,
    pub acts_as: &'static str,
    pub credential: Credential,
}

/// One request that was answered.
pub struct Sent {
    pub caller: usize,
    pub audit_id: String,
    pub status: u16,
}

/// Prepares the cluster, and gives callers of every kind that connect to `endpoint`.
pub fn callers(cluster: &Cluster, endpoint: &Endpoint) -> Result<Vec<Caller>> {
    let (server, ca) = (&cluster.server, &cluster.base.ca);
    server.install_widgets()?;
    server.grant("cluster-admin", "deployer")?;
    let admin = &cluster.base.admin;
    let account = server.service_account("ops", "sync", "sync-7d9c")?;
    let cert = |name, groups: &[&str]| ca.client(name, groups).map(Credential::cert);
    let as_deployer = [
        ("impersonate-user", "deployer"),
        ("impersonate-group", "release"),
        ("impersonate-uid", "u-7"),
        ("impersonate-extra-ticket", "T-1"),
    ];
    type Row<'a> = (&'static str, &'static str, Credential, Http, &'a [(&'a str, &'a str)]);
    let rows: [Row; 13] = [
        ("kubernetes-admin", "", admin.clone(), Http::Two, &[]),
        (
            "builder",
            "",
            cert("builder", &["system:masters", "ci"])?,
            Http::One,
            &[("x-forwarded-for", "192.0.2.1, junk, 192.0.2.2")],
        ),
        ("intern", "", cert("intern", &["dev"])?, Http::Two, &[]),
        ("token-user", "", Credential::token(TOKEN), Http::One, &[("x-real-ip", "192.0.2.9")]),
        ("many-groups", "", Credential::token(MANY_GROUPS_TOKEN), Http::Two, &[]),
        ("system:serviceaccount:ops:sync", "", account.clone(), Http::Two, &[]),
        ("system:anonymous", "", Credential::default(), Http::One, &[]),
        ("kubernetes-admin", "deployer", admin.clone(), Http::Two, &as_deployer),
        (
            "kubernetes-admin",
            "system:serviceaccount:ops:sync",
            admin.clone(),
            Http::One,
            &[("impersonate-user", "system:serviceaccount:ops:sync")],
        ),
        ("system:serviceaccount:ops:sync", "deployer", account, Http::Two, &as_deployer[..1]),
        // The server refuses this one's impersonation, and does not accept the last two.
        ("intern", "", cert("intern", &["dev"])?, Http::Two, &as_deployer),
        ("", "", Credential::token("not-a-token-91c2"), Http::One, &[]),
        ("", "", Credential::cert(ca.expired_client("former", &["system:masters"])?), Http::One, &[]),
    ];
    (0..)
        .zip(rows)
        .map(|(index, (user, acts_as, credential, http, headers))| {
            let client = endpoint.client_over(http, &credential)?.with("user-agent", &format!("caller/{index}"));
            let client = headers.iter().fold(client, |client, (name, value)| client.with(name, value));
            Ok(Caller { client, user, acts_as, credential })
        })
        .collect()
}

/// Each caller sends `rounds` rounds from two threads. `run` keeps the names of calls apart.
pub fn send(callers: &[Caller], run: usize, rounds: usize) -> Result<Vec<Sent>> {
    thread::scope(|scope| {
        let threads: Vec<_> = (0..callers.len() * 2)
            .map(|thread| {
                scope.spawn(move || {
                    let (caller, mut sent) = (thread / 2, vec![]);
                    for round in (thread % 2..rounds).step_by(2) {
                        let replies = one_round(&callers[caller].client, &format!("r{run}-c{caller}-{round}"))?;
                        sent.extend(replies.iter().map(|reply| Sent {
                            caller,
                            audit_id: reply.audit_id().into(),
                            status: reply.status,
                        }));
                    }
                    Ok(sent)
                })
            })
            .collect();
        let sent = threads
            .into_iter()
            .map(|thread| thread.join().expect("a caller panicked"))
            .collect::<Result<Vec<Vec<Sent>>>>()?;
        Ok(sent.into_iter().flatten().collect())
    })
}

/// Whether the default policy wants a record of a request, which is at `position` among those that [`send`] gave.
pub fn is_write_or_refusal(position: usize, sent: &Sent) -> bool {
    let is_read_or_review = matches!(position % ROUND, 3 | 4 | 8 | 12 | 17..);
    !is_read_or_review || matches!(sent.status, 401 | 403)
}

/// The record names the caller that the workload knows to have sent the request.
#[track_caller]
pub fn attributed(record: &Value, sent: &Sent, callers: &[Caller]) {
    let caller = &callers[sent.caller];
    let found = (text(&record["user"]["name"]), text(&record["impersonated"]["name"]), &record["status"]);
    assert_eq!(found, (caller.user, caller.acts_as, &sent.status.into()), "{record}");
    assert_eq!(
        record["clientCert"]["sha256"].as_str(),
        caller.credential.cert.as_ref().map(|cert| cert.sha256.as_str()),
        "{record}"
    );
    assert_eq!(record["truncated"], Value::Null, "{record}");
}

/// Starts a watch, and hangs up.
pub fn brief_watch(client: &Client, collection: &str, name: &str) -> Result<Reply> {
    let path = format!("{collection}?watch=true&resourceVersion=0&fieldSelector=metadata.name%3D{name}");
    let response = client.request("GET", &path).send()?;
    let reply = Reply::head(&response);
    // A proxy learns why a request was refused only if the caller stays to hear it.
    if reply.status != 200 {
        response.bytes()?;
    }
    Ok(reply)
}

fn one_round(client: &Client, name: &str) -> Result<[Reply; ROUND]> {
    let (secret_path, widget_path) = (format!("{SECRETS}/{name}"), format!("{WIDGETS}/{name}"));
    let labels = json!({"round": name});
    let binary = protobuf("ConfigMap", &field(1, field(1, name)));
    // As JSON, like kubectl's. At Request level the server's log drops an apply that is not.
    let applied = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}});
    let applied = applied.to_string();
    let review = json!({"spec": {"resourceAttributes": {"verb": "get", "resource": "pods"}}});
    Ok([
        client.post(&format!("{SECRETS}?fieldManager=lab"), &secret(name))?,
        client.post(SECRETS, &secret(name))?,
        client.post(&format!("{SECRETS}?dryRun=All"), &secret(&format!("{name}-dry")))?,
        client.get(&secret_path)?,
        brief_watch(client, SECRETS, name)?,
        client.put(&secret_path, &json!({"metadata": {"name": name, "labels": labels}}))?,
        client.patch(&secret_path, &json!({"stringData": {"password": SECRET_VALUE}}))?,
        client.delete(&secret_path)?,
        client.get(&secret_path)?,
        client.with("accept", PROTOBUF).send("POST", CONFIG_MAPS, PROTOBUF, binary)?,
        client.send(
            "PATCH",
            &format!("{CONFIG_MAPS}/{name}?fieldManager=lab"),
            "application/apply-patch+yaml",
            applied,
        )?,
        client.post(CONFIG_MAPS, &json!({"metadata": {"generateName": "made-", "labels": labels}}))?,
        client.get(&format!("{CONFIG_MAPS}?limit=5"))?,
        client.delete(&format!("{CONFIG_MAPS}?labelSelector=round%3D{name}"))?,
        client.post(WIDGETS, &widget(json!({"name": name})))?,
        client.post(WIDGETS, &widget(json!({"name": format!("Invalid_{name}")})))?,
        client.delete(&widget_path)?,
        client.get("/api/v1/namespaces/default/status")?,
        client.post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review)?,
        client.get("/version")?,
    ])
}

//! Random writes by several people to a few objects.

use std::{io::Write, ops::Range, sync::Mutex, thread, time::Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use lab::{
    client::{Client, Credential},
    cluster::Cluster,
    dice::Dice,
    objects::named,
    raw::{Connection, Head},
};
use serde_json::{Value, json};

use super::etcd::Etcd;

/// No name is a part of another. All but the last may do anything, and the last nothing.
pub const USERS: [&str; 5] = ["dev-alice", "dev-bob", "ops-carol", "ops-dave", "temp-eve"];
pub const NAMESPACES: [&str; 3] = ["team-a", "team-b", "shop"];
const NAMES: [&str; 3] = ["web-1", "web-2", "db-1"];
const RESOURCES: [&str; 6] = ["configmaps", "configmaps", "secrets", "secrets", "leases", "events"];

/// A request that was answered, as its sender saw it.
#[derive(Clone, Debug)]
pub struct Request {
    pub user: &'static str,
    pub verb: &'static str,
    pub resource: &'static str,
    pub namespace: &'static str,
    /// `None` for a delete of the whole collection.
    pub name: Option<&'static str>,
    pub status: u16,
    pub audit_id: String,
    pub began: Timestamp,
    /// Nothing was stored before this, since the server did not have the body.
    pub body_sent: Timestamp,
    pub acknowledged: Timestamp,
    /// Whatever etcd stored in the namespace with these revisions is this request's doing.
    pub revisions: Range<u64>,
}

struct Person {
    name: &'static str,
    credential: Credential,
    client: Client,
}

/// The only writer to one namespace. It lets one request at a time store anything, and reads etcd's
/// revision after each, so that every change has one author whatever the responses say.
pub struct Lane<'a> {
    cluster: &'a Cluster,
    etcd: &'a Etcd,
    namespace: &'static str,
    people: Vec<Person>,
    dice: Dice,
    next_revision: u64,
    requests: &'a Mutex<Vec<Request>>,
}

#[derive(Clone, Copy)]
struct Object {
    resource: &'static str,
    name: &'static str,
}

impl<'a> Lane<'a> {
    pub fn new(
        cluster: &'a Cluster,
        etcd: &'a Etcd,
        namespace: &'static str,
        dice: Dice,
        requests: &'a Mutex<Vec<Request>>,
    ) -> Result<Self> {
        cluster.server.admin.post("/api/v1/namespaces", &named(namespace))?.ok()?;
        let person = |name: &'static str| -> Result<Person> {
            let group = if name == USERS[USERS.len() - 1] { "visitors" } else { "system:masters" };
            let credential = Credential::cert(cluster.base.ca.client(name, &[group])?);
            Ok(Person { name, client: cluster.server.endpoint.client(&credential)?, credential })
        };
        let people = USERS.into_iter().map(person).collect::<Result<_>>()?;
        Ok(Self { cluster, etcd, namespace, people, dice, next_revision: etcd.revision()? + 1, requests })
    }

    pub fn run_until(mut self, end: Instant) -> Result<()> {
        while Instant::now() < end {
            let object = Object { resource: self.dice.pick(&RESOURCES), name: self.dice.pick(&NAMES) };
            if self.dice.percent(3) {
                self.patch_slowly(object)?;
            } else {
                self.write(object)?;
            }
            thread::sleep(self.dice.millis(0..60));
        }
        Ok(())
    }

    fn collection(&self, resource: &str) -> String {
        let api = if resource == "leases" { "apis/coordination.k8s.io" } else { "api" };
        format!("/{api}/v1/namespaces/{}/{resource}", self.namespace)
    }

    fn new_labels(&mut self) -> Value {
        json!({"turn": self.dice.below(1_000_000_000).to_string()})
    }

    /// Does something that suits the object's state, or now and then something that is bound to fail.
    fn write(&mut self, object: Object) -> Result<()> {
        let collection = self.collection(object.resource);
        let path = format!("{collection}/{}", object.name);
        let mut current = self.cluster.server.admin.get(&path)?;
        let is_new = (current.status == 404) != self.dice.percent(8);
        let is_held = !current.meta("deletionTimestamp").is_empty();
        let (verb, method, path, body) = match self.dice.below(100) {
            roll if is_new => {
                let finalizers = if roll < 40 { json!(["example.com/hold"]) } else { json!([]) };
                let mut body = json!({"metadata": {"name": object.name, "finalizers": finalizers}});
                if object.resource == "events" {
                    body["involvedObject"] = json!({"namespace": self.namespace});
                }
                ("create", "POST", collection, body)
            }
            ..60 if is_held => ("patch", "PATCH", path, json!({"metadata": {"finalizers": null}})),
            roll @ ..45 if current.status == 200 && (roll < 10 || object.resource == "leases") => {
                current.body["metadata"]["labels"] = self.new_labels();
                ("update", "PUT", path, current.body)
            }
            ..55 => ("patch", "PATCH", path, json!({"metadata": {"labels": self.new_labels()}})),
            55..65 => ("patch", "PATCH", path, json!({})),
            65..92 => ("delete", "DELETE", path, json!({})),
            _ => ("deletecollection", "DELETE", collection, json!({})),
        };
        let (path, body) = match (self.dice.percent(10), method) {
            (false, _) => (path, body),
            // The server reads a delete's options from its body, if it has one.
            (true, "DELETE") => (format!("{path}?dryRun=All"), json!({"dryRun": ["All"]})),
            (true, _) => (format!("{path}?dryRun=All"), body),
        };

        // The one who may do nothing gets fewer turns.
        let candidates = if self.dice.percent(30) { USERS.len() } else { USERS.len() - 1 };
        let person = &self.people[self.dice.below(candidates)];
        let request = self.begin(person, verb, object);
        let reply = person.client.json(method, &path, &body)?;
        self.finish(request, reply.status, reply.audit_id())
    }

    /// Sends a patch's headers, lets others write to the same object, and only then sends the body.
    fn patch_slowly(&mut self, object: Object) -> Result<()> {
        let body = json!({"metadata": {"labels": self.new_labels()}}).to_string();
        let person = &self.people[self.dice.below(USERS.len() - 1)];
        let mut request = self.begin(person, "patch", object);
        let mut connection = Connection::open(&self.cluster.server.endpoint, &person.credential)?;
        let headers = format!("Content-Type: application/merge-patch+json\r\nContent-Length: {}\r\n", body.len());
        connection.write(format!("PATCH {}/{}", self.collection(object.resource), object.name), headers, "")?;
        for _ in 0..2 {
            thread::sleep(self.dice.millis(100..900));
            self.write(object)?;
        }
        request.body_sent = Timestamp::now();
        connection.stream.write_all(body.as_bytes())?;
        connection.stream.flush()?;
        let head = Head::read(&mut connection.stream)?;
        self.finish(request, head.status(), head.header("audit-id"))
    }

    fn begin(&self, person: &Person, verb: &'static str, object: Object) -> Request {
        let now = Timestamp::now();
        Request {
            user: person.name,
            verb,
            resource: object.resource,
            namespace: self.namespace,
            name: (verb != "deletecollection").then_some(object.name),
            status: 0,
            audit_id: String::new(),
            began: now,
            body_sent: now,
            acknowledged: now,
            revisions: 0..0,
        }
    }

    fn finish(&mut self, request: Request, status: u16, audit_id: &str) -> Result<()> {
        let acknowledged = Timestamp::now();
        // After a timeout the write could still come, and would be taken for the next request's.
        ensure!(matches!(status, 200..300 | 403 | 404 | 409), "the server answered {status} to {request:?}");
        let revisions = self.next_revision..self.etcd.revision()? + 1;
        self.next_revision = revisions.end;
        let request = Request { status, audit_id: audit_id.into(), acknowledged, revisions, ..request };
        self.requests.lock().unwrap().push(request);
        Ok(())
    }
}

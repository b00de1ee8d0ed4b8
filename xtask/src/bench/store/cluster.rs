//! A week of a busy cluster, with all the kinds of records that `top` and `changes` must tell apart.

mod few_objects;

use std::{collections::HashMap, sync::Arc};

use uuid::Uuid;
use whodid::record::{
    Change, ChangeOp, Client, Effect, ObjectRef, Op, Owner, Record, Refusal, Request, Time, User, Verb,
};

pub use self::few_objects::FEW_OBJECTS;
use crate::bench::records::Generator;

/// Ten million records span a week, and an hour has 60,000.
pub const MICROS_APART: i64 = 60_000;
const RECORDS_AN_HOUR: u64 = 3_600_000_000 / MICROS_APART as u64;
const NODES: u64 = 200;
const OPERATORS: u64 = 500;
const PEOPLE: u64 = 100;
const NAMESPACES: u64 = 300;
const DEPLOYMENTS: u64 = 3000;
const CUSTOM_TYPES: u64 = 30;
const REPLICAS: u64 = 3;

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Caller {
    Node(u64),
    Operator(u64),
    Person(u64),
    Controller(&'static str),
    Stranger,
}

/// Gives records in order of time.
pub struct Cluster {
    start: Time,
    count: u64,
    random: u64,
    /// A pod gets a new token each hour, and with it a new identity.
    users: HashMap<Caller, Arc<User>>,
    /// How often each Deployment has been rolled out.
    revisions: Vec<u64>,
    /// The rest of a rollout, last first.
    waiting: Vec<Request>,
    has_few_objects: bool,
}

/// `ty` is a group, a resource and perhaps a subresource, with spaces between.
fn object(ty: &str, namespace: &str, name: String) -> ObjectRef {
    let mut words = ty.split(' ').map(String::from);
    let [group, resource, subresource] = [(); 3].map(|()| words.next().unwrap_or_default());
    ObjectRef {
        group,
        version: "v1".into(),
        resource,
        subresource,
        namespace: namespace.into(),
        name,
        ..Default::default()
    }
}

fn namespace(number: u64) -> String {
    format!("team-{}", number % NAMESPACES)
}

fn uid(name: &str) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, name.as_bytes());
    Uuid::from_bytes(std::array::from_fn(|at| hash.as_ref()[at])).to_string()
}

/// Five characters such as the server adds to a name.
fn suffix(number: u64) -> String {
    let mixed = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20;
    (0..5).map(|at| char::from(b"bcdfghjklmnpqrstvwxz2456789"[(mixed / 27_u64.pow(at) % 27) as usize])).collect()
}

fn replica_set(deployment: u64, revision: u64) -> String {
    format!("app-{deployment}-{}", suffix(revision))
}

fn pod(deployment: u64, revision: u64, replica: u64) -> String {
    format!("{}-{}", replica_set(deployment, revision), suffix(revision * REPLICAS + replica + deployment))
}

fn owned(mut request: Request, kind: &str, name: String) -> Request {
    let owner = Owner { api_version: "apps/v1".into(), kind: kind.into(), uid: uid(&name), name, controller: true };
    request.effects.iter_mut().flatten().for_each(|effect| effect.owners = vec![owner.clone()]);
    request
}

impl Cluster {
    /// The last of `records` is a minute old.
    pub fn new(records: usize) -> Self {
        let start = Time::now().plus_micros(-(records as i64) * MICROS_APART - 60_000_000);
        let revisions = vec![0; DEPLOYMENTS as usize];
        Self {
            start,
            count: 0,
            random: 0x9e37_79b9,
            users: HashMap::new(),
            revisions,
            waiting: vec![],
            has_few_objects: false,
        }
    }

    /// As [`Self::new`], but every write is to one of [`FEW_OBJECTS`] objects, so each has a long history.
    pub fn of_few_objects(records: usize) -> Self {
        Self { has_few_objects: true, ..Self::new(records) }
    }

    /// When the record with this number, from zero, arrives.
    pub fn time_of(&self, number: usize) -> Time {
        self.start.plus_micros(number as i64 * MICROS_APART)
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        (self.random >> 8) % limit
    }

    fn user(caller: Caller) -> Option<User> {
        let (name, pod) = match caller {
            Caller::Node(n) => (format!("system:node:worker-{n}"), None),
            Caller::Person(n) => (format!("person-{n}@corp.example"), None),
            Caller::Operator(n) => (format!("system:serviceaccount:{}:operator-{n}", namespace(n)), Some(n)),
            Caller::Controller(name) => (format!("system:serviceaccount:kube-system:{name}"), None),
            Caller::Stranger => return None,
        };
        let extras = pod.into_iter().flat_map(|n| {
            let pod = format!("operator-{n}-{}", suffix(n));
            [("pod-uid", uid(&pod)), ("pod-name", pod), ("credential-id", format!("JTI={}", Uuid::new_v4()))]
        });
        let extra = extras.map(|(key, value)| (format!("authentication.kubernetes.io/{key}"), vec![value])).collect();
        Some(User { uid: uid(&name), name, groups: vec!["system:authenticated".into()], extra })
    }

    /// A request that stored nothing.
    fn ask(&mut self, caller: Caller, verb: Verb, object: ObjectRef, status: u16) -> Request {
        let (program, network, host) = match caller {
            Caller::Node(n) => ("kubelet", 1, n),
            Caller::Operator(n) => ("operator", 2, n),
            Caller::Person(n) => ("kubectl", 3, n),
            Caller::Controller(_) => ("kube-controller-manager", 4, 1),
            Caller::Stranger => ("scanner", 5, self.below(50)),
        };
        let user = self.users.get(&caller).cloned().or_else(|| Self::user(caller).map(Arc::new));
        self.users.extend(user.clone().map(|user| (caller, user)));
        let ObjectRef { group, resource, subresource, namespace, name, .. } = &object;
        let root = if group.is_empty() { "api" } else { "apis" };
        let name = if verb == Verb::Create && subresource.is_empty() { "" } else { name };
        let steps = [root, group, "v1", "namespaces", namespace, resource, name, subresource];
        let method = match verb {
            Verb::Create => "POST",
            Verb::Update => "PUT",
            Verb::Patch => "PATCH",
            Verb::Delete => "DELETE",
            _ => "GET",
        };
        Request {
            duration_micros: Some(1000 + self.below(9000)),
            origin: Generator::origin(),
            audit_id: Uuid::new_v4().to_string(),
            method: method.into(),
            path: steps.iter().filter(|step| !step.is_empty()).flat_map(|step| ["/", step]).collect(),
            client: Client {
                address: Some([10, network, (host / 250) as u8, (host % 250) as u8].into()),
                port: Some(32768 + self.below(28000) as u16),
                user_agent: format!("{program}/v1.34.3 (linux/amd64) kubernetes/df11db1"),
                field_manager: if verb.is_write() && verb != Verb::Delete { program.into() } else { String::new() },
                ..Client::default()
            },
            refusal: (status == 403).then(|| Refusal { by: Refusal::AUTHORIZATION.into(), ..Refusal::default() }),
            verb,
            status: Some(status),
            user,
            object: Some(object),
            effects: Some(vec![]),
            ..Request::default()
        }
    }

    /// A stored write. An update changes the field at `path`.
    fn write(&mut self, caller: Caller, verb: Verb, object: ObjectRef, path: &str) -> Request {
        let (op, status) = match verb {
            Verb::Create => (Op::Created, 201),
            Verb::Delete => (Op::Deleted, 200),
            _ => (Op::Updated, 200),
        };
        let change = Change { path: path.into(), op: ChangeOp::Changed, from: None, to: None };
        let changes = (op == Op::Updated).then(|| vec![change]);
        let new_generation = path.starts_with("spec.");
        let effect = Effect { uid: uid(&object.name), changes, new_generation, ..Effect::new(op, object.key()) };
        Request { effects: Some(vec![effect]), ..self.ask(caller, verb, object, status) }
    }

    /// Somebody changes a Deployment's image, and the controllers replace its pods.
    fn roll_out(&mut self) -> Vec<Request> {
        let (number, person) = (self.below(DEPLOYMENTS), Caller::Person(self.below(PEOPLE)));
        let (home, name, old) = (namespace(number), format!("app-{number}"), self.revisions[number as usize]);
        self.revisions[number as usize] += 1;
        let [of_sets, of_pods] = ["deployment-controller", "replicaset-controller"].map(Caller::Controller);
        let deployment = object("apps deployments", &home, name.clone());
        let mut all =
            vec![self.write(person, Verb::Patch, deployment, "spec.template.spec.containers[name=app].image")];
        for (revision, set_verb, pod_verb) in [(old + 1, Verb::Create, Verb::Create), (old, Verb::Update, Verb::Delete)]
        {
            let set = replica_set(number, revision);
            let write = self.write(of_sets, set_verb, object("apps replicasets", &home, set.clone()), "spec.replicas");
            all.push(owned(write, "Deployment", name.clone()));
            for replica in 0..REPLICAS {
                let pod = object(" pods", &home, pod(number, revision, replica));
                all.push(owned(self.write(of_pods, pod_verb.clone(), pod, ""), "ReplicaSet", set.clone()));
            }
        }
        let status = object("apps deployments status", &home, name);
        all.push(self.write(of_sets, Verb::Update, status, "status.updatedReplicas"));
        all
    }

    fn request(&mut self) -> Request {
        if let Some(next) = self.waiting.pop() {
            return next;
        }
        if self.has_few_objects {
            self.waiting = self.among_few_objects().into_iter().rev().collect();
            return self.request();
        }
        let (node, operator, any) = (self.below(NODES), self.below(OPERATORS), self.below(200_000));
        let (kubelet, caller, home) = (Caller::Node(node), Caller::Operator(operator), namespace(operator));
        let custom = |end| format!("operators.example.com kind{}s {end}", operator % CUSTOM_TYPES);
        let own_name = format!("instance-{operator}-{}", any % 20);
        match self.below(1000) {
            0..8 => {
                self.waiting = self.roll_out().into_iter().rev().collect();
                self.request()
            }
            8..200 => {
                let lease = object("coordination.k8s.io leases", "kube-node-lease", format!("worker-{node}"));
                self.write(kubelet, Verb::Update, lease, "spec.renewTime")
            }
            200..400 => {
                let (number, replica) = (any % DEPLOYMENTS, node % REPLICAS);
                let revision = self.revisions[number as usize];
                let pod = object(" pods status", &namespace(number), pod(number, revision, replica));
                let kubelet = Caller::Node((number + revision + replica) % NODES);
                owned(
                    self.write(kubelet, Verb::Patch, pod, "status.conditions"),
                    "ReplicaSet",
                    replica_set(number, revision),
                )
            }
            400..520 => {
                let event = object(" events", &namespace(any), format!("app-{}.{:x}", any % DEPLOYMENTS, self.count));
                self.write(kubelet, Verb::Create, event, "")
            }
            520..670 => self.write(caller, Verb::Update, object(&custom("status"), &home, own_name), "status.phase"),
            670..690 => self.write(caller, Verb::Patch, object(&custom(""), &home, own_name), "spec.size"),
            690..800 => {
                let (namespace, name) = Generator::object(any);
                self.write(
                    Caller::Operator(any % NAMESPACES),
                    Verb::Patch,
                    object(" secrets", &namespace, name),
                    "data.password",
                )
            }
            800..840 => self.write(caller, Verb::Update, object(" configmaps", &home, own_name), "data.config"),
            840..900 => self.ask(caller, Verb::Get, object(" configmaps", &home, own_name), 200),
            900..950 => self.ask(caller, Verb::List, object(&custom(""), &home, String::new()), 200),
            950..970 => self.ask(caller, Verb::Update, object(&custom(""), &home, own_name), 409),
            970..990 => {
                self.ask(Caller::Person(any % PEOPLE), Verb::List, object(" secrets", &home, String::new()), 403)
            }
            _ => self.ask(Caller::Stranger, Verb::List, object(" pods", &home, String::new()), 401),
        }
    }
}

impl Iterator for Cluster {
    type Item = Arc<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.count.is_multiple_of(RECORDS_AN_HOUR) {
            self.users.clear();
        }
        let mut request = Request { id: Uuid::now_v7(), time: self.time_of(self.count as usize), ..self.request() };
        self.count += 1;
        for effect in request.effects.iter_mut().flatten() {
            effect.resource_version = (80_000_000 + self.count).to_string();
            effect.time = Some(request.time.plus_micros(900));
        }
        Some(Arc::new(Record::Request(request)))
    }
}

//! Seeded records and questions, for the tests that compare a quick way to answer with the plain one.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use serde_json::Value;
use strum::VariantArray;
use uuid::Uuid;

use super::{Cursor, Filter, GroupKey, Name, Page, Pattern, Row, Type};
use crate::{
    record::{
        Action, Certificate, Client, Effect, Folded, Gap, Internal, ObjectKey, ObjectRef, Op, Origin, Record, Refusal,
        Request, Review, Time, User,
    },
    store::shape::STAND_IN,
};

pub const SECOND: i64 = 1_000_000;
const USERS: [&str; 5] =
    ["alice", "bob", "system:node:n1", "system:anonymous", "system:serviceaccount:kube-system:job-controller"];
const VERBS: [&str; 8] = ["create", "create", "update", "patch", "delete", "delete", "deletecollection", "get"];
const TYPES: [(&str, &str); 6] = [
    ("", "pods"),
    ("", "pods"),
    ("", "namespaces"),
    ("", "events"),
    ("events.k8s.io", "events"),
    ("apps", "deployments"),
];
const NAMESPACES: [&str; 4] = ["", "shop", "ci", "nothing"];
const NAMES: [&str; 7] = ["", "web-x7k2p", "web-b4c5d", "123", "db.v2", "nothing", STAND_IN];

/// A seeded xorshift.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 8) as usize % limit
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub fn pick<T: Clone>(&mut self, values: &[T]) -> T {
        values[self.below(values.len())].clone()
    }

    /// Mostly none.
    pub fn few<T>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.pick(&[0, 0, 0, 0, 0, 0, 0, 1, 1, 2])).map(|_| make(self)).collect()
    }

    pub fn user(&mut self) -> Arc<User> {
        let key = self.pick(&["authentication.kubernetes.io/pod-name", "sessionName", "other"]);
        let extra = [(key.into(), vec![self.pick(&["bob", "carol"]).into()])].into();
        Arc::new(User { name: self.pick(&USERS).into(), extra, ..User::default() })
    }

    fn object(&mut self) -> ObjectRef {
        let (group, resource) = self.pick(&TYPES);
        ObjectRef {
            group: group.into(),
            version: self.pick(&["v1", "v2"]).into(),
            resource: resource.into(),
            subresource: self.pick(&["", "", "", "", "status", "scale", "eviction", "exec"]).into(),
            namespace: self.pick(&NAMESPACES).into(),
            name: self.pick(&NAMES).into(),
            generate_name: self.pick(&["", "", "", "web-", STAND_IN]).into(),
        }
    }

    fn effects(&mut self, own: &ObjectKey, counts: &[usize], time: Time) -> Vec<Effect> {
        let count = self.pick(counts);
        let effect = |_| {
            let (other, own) = (self.object().key(), own.clone());
            let object = match self.below(10) {
                0 => other,
                1 => ObjectKey { name: other.name, ..own },
                2 => ObjectKey { group: other.group, resource: other.resource, ..own },
                _ => own,
            };
            Effect {
                uid: self.pick(&["", "u1", "u2"]).into(),
                time: self.pick(&[None, Some(time), Some(time.plus_micros(3 * SECOND))]),
                was_terminating: self.one_in(4),
                ..Effect::new(self.pick(&[Op::Created, Op::Updated, Op::Deleted]), object)
            }
        };
        (0..count).map(effect).collect()
    }

    pub fn record(&mut self, id: Uuid, time: Time, replaces: Option<Uuid>) -> Record {
        let object = self.object();
        let origin = Origin { cluster: self.pick(&[None, Some("east".into())]), ..Origin::default() };
        let effects = self.effects(&object.key(), &[0, 0, 1, 1, 1, 1, 2, 2, 6], time);
        let possible_effects = self.effects(&object.key(), &[0, 0, 0, 1], time);
        match self.below(30) {
            0 => return Record::Gap(Gap { from: time, to: time, ..Gap::default() }),
            1 | 2 => {
                return Record::Internal(Internal {
                    id,
                    time,
                    origin,
                    effects,
                    possible_effects,
                    ..Internal::default()
                });
            }
            _ => {}
        }
        Record::Request(Request {
            id,
            time,
            origin,
            replaces,
            possible_effects,
            effects: (!self.one_in(4)).then_some(effects),
            object: (!self.one_in(12)).then_some(object),
            duration_micros: self.pick(&[None, Some(900), Some(900), Some(5_000_000), Some(90_000_000)]),
            folded: self.one_in(40).then_some(Folded { count: 7, until: time.plus_micros(40 * SECOND) }),
            query: self.pick(&["", "fieldManager=helm"]).into(),
            verb: self.pick(&VERBS).into(),
            dry_run: self.one_in(10),
            status: self.pick(&[None, Some(200), Some(200), Some(201), Some(401), Some(403), Some(504)]),
            review: self.pick(&[None, None, None, Some(Review::Admitted), Some(Review::NoOp)]),
            user: (!self.one_in(8)).then(|| self.user()),
            impersonated: self.one_in(8).then(|| self.user()),
            client_cert: self.one_in(4).then(|| Arc::new(Certificate { sha256: "ab".into(), ..Default::default() })),
            client: Client {
                address: self.pick(&[None, Some([10, 0, 0, 1].into())]),
                user_agent: self.pick(&["", "Helm/3", "kubectl/1"]).into(),
                field_manager: self.pick(&["", "", "argo"]).into(),
                ..Client::default()
            },
            refusal: self.one_in(6).then(|| Refusal { by: Refusal::AUTHORIZATION.into(), ..Refusal::default() }),
            truncated: self.few(|dice| dice.pick(&["effects", "query"]).into()),
            ..Request::default()
        })
    }

    /// Its edges are at records' very times.
    pub fn filter(&mut self, times: &[Time]) -> Filter {
        let user = |dice: &mut Self| Pattern::parse(dice.pick(&["alice", "bob", "carol", "system:*"]));
        Filter {
            since: self
                .one_in(2)
                .then(|| self.pick(&times[..times.len() / 2]).plus_micros(self.pick(&[0, 1, 5 * SECOND]))),
            until: self.one_in(3).then(|| self.pick(&times[times.len() / 2..]).plus_micros(self.pick(&[0, -1]))),
            users: self.few(user),
            excluded_users: self.few(user),
            humans: self.one_in(10),
            without_routine: self.one_in(4),
            lacking_changes: self.one_in(8),
            verbs: self.few(|dice| dice.pick(&VERBS).into()),
            types: self.few(|dice| {
                let ObjectRef { group, version, resource, subresource, .. } = dice.object();
                let (subresource, version) = (dice.one_in(4).then_some(subresource), dice.one_in(4).then_some(version));
                Type { group, resource, subresource, version }
            }),
            namespaces: self.few(|dice| Pattern::parse(dice.pick(&["", "shop", "c*", "*", "nothing"]))),
            names: self.few(|dice| {
                let pattern = Pattern::parse(dice.pick(&["", "web-*", "*", "123", "nothing"]));
                dice.pick(&[pattern.clone().into(), pattern.into(), Name::Missing, Name::RevisionOf("db".into())])
            }),
            statuses: if self.one_in(8) { vec![self.pick(&[(200, 299), (400, 599)])] } else { vec![] },
            user_agents: if self.one_in(10) { vec!["helm".into()] } else { vec![] },
            source_ips: if self.one_in(10) { vec![[10, 0, 0, 1].into()] } else { vec![] },
            clusters: if self.one_in(10) { vec![self.pick(&["", "east"]).into()] } else { vec![] },
            actions: if self.one_in(4) { (0..4).map(|_| self.pick(Action::VARIANTS)).collect() } else { vec![] },
            families: if self.one_in(20) { vec!["u1".into()] } else { vec![] },
            ..Filter::default()
        }
    }
}

pub fn all_pages<T>(mut page: impl FnMut(Option<Cursor>) -> Result<Page<T>>) -> Result<Vec<T>> {
    let (mut items, mut after) = (vec![], None);
    loop {
        let Page { items: more, next, unreadable } = page(after)?;
        assert_eq!(unreadable, 0);
        items.extend(more);
        after = next;
        if after.is_none() {
            return Ok(items);
        }
    }
}

pub fn sums(rows: Vec<Row>) -> Result<BTreeMap<GroupKey, Value>> {
    let mut sums = BTreeMap::<GroupKey, Row>::new();
    rows.iter().for_each(|row| sums.entry(row.key.clone()).or_default().add(row));
    sums.into_iter().map(|(key, row)| Ok((key, serde_json::to_value(row)?))).collect()
}

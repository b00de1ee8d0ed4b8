//! Records like a busy cluster's, more of them than a real server could give.

use std::sync::Arc;

use uuid::Uuid;
use whodid::record::{Change, ChangeOp, Client, Effect, ObjectRef, Op, Origin, Record, Request, Time, User};

const OBJECTS: u64 = 200_000;
const IDENTITIES: u64 = 500;
/// A million records span about a day.
const MICROS_APART: i64 = 100_000;

/// Writes by 500 pods, spread at random over 200,000 objects in 300 namespaces.
pub struct Generator {
    count: u64,
    start: Time,
    users: Vec<Arc<User>>,
}

impl Default for Generator {
    fn default() -> Self {
        let user = |n| {
            let extra = ["pod-name", "pod-uid", "node-name", "credential-id"]
                .map(|key| (format!("authentication.kubernetes.io/{key}"), vec![Uuid::new_v4().to_string()]));
            Arc::new(User {
                name: format!("system:serviceaccount:team-{n}:operator"),
                uid: Uuid::new_v4().to_string(),
                groups: vec![
                    "system:serviceaccounts".into(),
                    format!("system:serviceaccounts:team-{n}"),
                    "system:authenticated".into(),
                ],
                extra: extra.into(),
            })
        };
        Self {
            count: 0,
            start: Time::now().plus_micros(-10_000_000 * MICROS_APART),
            users: (0..IDENTITIES).map(user).collect(),
        }
    }
}

impl Generator {
    pub fn origin() -> Origin {
        Origin {
            cluster: Some("ca-1f0c93ab".into()),
            node: "control-plane-1".into(),
            server: Some("10.0.0.11:6443".into()),
            pid: Some(4242),
            ..Origin::default()
        }
    }

    /// A namespace and a name.
    pub fn object(number: u64) -> (String, String) {
        (format!("team-{}", number % 300), format!("payments-api-credentials-{number:06}"))
    }
}

impl Iterator for Generator {
    type Item = Arc<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        self.count += 1;
        let random = self.count.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20;
        let ((namespace, name), caller) = (Self::object(random % OBJECTS), random / OBJECTS % IDENTITIES);
        let object =
            ObjectRef { version: "v1".into(), resource: "secrets".into(), namespace, name, ..ObjectRef::default() };
        let time = self.start.plus_micros(self.count.cast_signed() * MICROS_APART);
        Some(Arc::new(Record::Request(Request {
            id: Uuid::now_v7(),
            time,
            duration_micros: Some(1000 + random % 9000),
            origin: Self::origin(),
            audit_id: Uuid::new_v4().to_string(),
            method: "PATCH".into(),
            path: format!("/api/v1/namespaces/{}/secrets/{}", object.namespace, object.name),
            query: "fieldManager=operator".into(),
            verb: "patch".into(),
            status: Some(200),
            user: Some(self.users[caller as usize].clone()),
            client: Client {
                address: Some([10, 42, (caller / 250) as u8, (caller % 250) as u8].into()),
                port: Some(32768 + (random % 28000) as u16),
                user_agent: "operator/v1.8.2 (linux/amd64) kubernetes/$Format".into(),
                field_manager: "operator".into(),
                ..Client::default()
            },
            effects: Some(vec![Effect {
                resource_version: (80_000_000 + self.count).to_string(),
                time: Some(time.plus_micros(900)),
                uid: Uuid::from_u64_pair(1, random % OBJECTS).to_string(),
                changes: Some(vec![Change {
                    path: "data.password".into(),
                    op: ChangeOp::Changed,
                    from: None,
                    to: None,
                }]),
                ..Effect::new(Op::Updated, object.key())
            }]),
            object: Some(object),
            ..Request::default()
        })))
    }
}

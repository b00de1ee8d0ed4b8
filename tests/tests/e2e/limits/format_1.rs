//! Writes stores of format 1 with far more records than a test has time to send. That format is
//! frozen and every release reads it, so this is written from its definition and shares no code with whodid.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use rusqlite::{Connection, params};
use serde_json::json;

/// Who makes every patch.
pub const USER: &str = "patcher";
/// Rows of the table `shared`.
const IDENTITY: u64 = 1;
const SENDER: u64 = 2;

/// A stored patch of a ConfigMap in the namespace `default`.
pub struct Patch {
    pub time: Timestamp,
    pub name: String,
    /// How many bytes of query make the record larger.
    pub padding: usize,
}

/// The folder of the store that the first release wrote.
pub fn fixture() -> PathBuf {
    lab::workspace().join("tests/fixtures/stores/1")
}

/// One patch for each name, evenly spread over `span`. The last was five minutes ago.
pub fn spread(span: SignedDuration, names: impl IntoIterator<Item = String>) -> Vec<Patch> {
    let names: Vec<_> = names.into_iter().collect();
    let (start, step) = (Timestamp::now() - SignedDuration::from_mins(5) - span, span / names.len() as i32);
    names.into_iter().zip(1..).map(|(name, place)| Patch { time: start + step * place, name, padding: 0 }).collect()
}

/// Makes the store of an agent that saw `patches`, oldest first, and stopped just now.
pub fn write(folder: &Path, patches: &[Patch]) -> Result<()> {
    fs::create_dir_all(folder)?;
    fs::copy(fixture().join("whodid.db"), folder.join("whodid.db"))?;
    let mut db = Connection::open(folder.join("whodid.db"))?;
    let db = db.transaction()?;
    for table in ["records", "postings", "shared", "watches", "resources", "marks"] {
        db.execute(&format!("DELETE FROM {table}"), [])?;
    }

    let mut postings = vec![];
    let (mut insert, user_key) = (db.prepare("INSERT INTO records VALUES (?, ?, ?)")?, key(&["user", USER]));
    for (patch, seq) in patches.iter().zip(1_i64..) {
        insert.execute(params![seq, patch.time.as_microsecond(), row(patch, seq.cast_unsigned())])?;
        postings.extend([user_key, key(&["object", "configmaps", &patch.name])].map(|key| posting(key, seq)));
    }
    drop(insert);
    db.execute("INSERT INTO postings SELECT value FROM json_each(?) ORDER BY 1", [serde_json::to_string(&postings)?])?;

    let (next_seq, since) = (patches.len() as i64 + 1, patches[0].time.as_microsecond() - 1);
    let origin = json!({"source": "ebpf", "node": "cp-1", "pid": 4242});
    let identity = json!({"Identity": {"user": {"name": USER}, "impersonated": null, "certificate": null}});
    let sender = json!({"Sender": {
        "origin": origin, "address": "127.0.0.1", "user_agent": "lab/1.0", "forwarded_for": [], "kubectl_command": "",
    }});
    for (id, body) in [(IDENTITY, identity.to_string()), (SENDER, sender.to_string())] {
        let digest = ring::digest::digest(&ring::digest::SHA256, body.as_bytes());
        let values = params![id.cast_signed(), digest.as_ref(), segment(next_seq), body];
        db.execute("INSERT INTO shared VALUES (?, ?, ?, ?)", values)?;
    }
    let watch = params![since, origin.to_string(), Timestamp::now().as_microsecond()];
    db.execute(r#"INSERT INTO watches VALUES (?, ?, '"writes"', ?, NULL)"#, watch)?;
    db.execute("INSERT INTO resources VALUES ('', 'configmaps', 1)", [])?;
    db.execute("INSERT INTO marks VALUES ('kept_since', ?), ('next_seq', ?)", [since, next_seq])?;
    Ok(db.commit()?)
}

fn segment(seq: i64) -> i64 {
    seq >> 14
}

/// FNV-1a of the parts, folded to 23 bits.
fn key(parts: &[&str]) -> i64 {
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for byte in parts.iter().flat_map(|part| part.bytes().chain([0])) {
        hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    }
    ((hash ^ hash >> 32) & 0x7f_ffff).cast_signed()
}

fn posting(key: i64, seq: i64) -> i64 {
    segment(seq) << 37 | key << 14 | (seq & 0x3fff)
}

fn row(patch: &Patch, seq: u64) -> Vec<u8> {
    const UPDATED: u64 = 1;
    let mut effect = Message::default();
    effect.number(1, UPDATED);
    effect.bytes(3, seq.to_string()); // The resourceVersion.

    let mut row = Message::default();
    row.bytes(1, u128::from(seq).to_be_bytes()); // The record's id.
    row.number(2, IDENTITY);
    row.number(3, SENDER);
    row.number(4, 900); // The duration in microseconds.
    row.bytes(6, "PATCH");
    row.bytes(8, "x".repeat(patch.padding));
    row.bytes(9, "patch");
    row.number(10, 200);
    for part in ["", "v1", "configmaps", "", "default", &patch.name, ""] {
        row.bytes(11, part);
    }
    row.number(13, 1); // Its effects are known.
    row.bytes(14, effect.encoded);
    row.encoded
}

/// As much of protobuf as a row needs.
#[derive(Default)]
struct Message {
    encoded: Vec<u8>,
}

impl Message {
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.encoded.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.encoded.push(value as u8);
    }

    fn number(&mut self, tag: u64, value: u64) {
        self.varint(tag << 3);
        self.varint(value);
    }

    fn bytes(&mut self, tag: u64, value: impl AsRef<[u8]>) {
        self.varint(tag << 3 | 2);
        self.varint(value.as_ref().len() as u64);
        self.encoded.extend_from_slice(value.as_ref());
    }
}

//! Orders of events that a real server shows only by chance.

use whodid_ebpf::event::Header;

use super::{super::event::encode, *};

const SECOND: u64 = 1_000_000_000;

struct Script {
    assembler: Assembler,
    header: Header,
}

impl Script {
    fn new() -> Self {
        let assembler = Assembler::new(Origin::default(), "/registry", None);
        Self { assembler, header: Header { depth: 2, goroutine: 7, revision: 42, ..Header::default() } }
    }

    fn send(&mut self, kind: Kind, code: u16, fields: &[(Tag, &str)]) -> &mut Self {
        let fields: Vec<_> = fields.iter().map(|(tag, text)| (*tag as u16, text.as_bytes())).collect();
        let request = if kind == Kind::TxnEnd { RequestId::default() } else { self.header.request };
        let bytes = encode(Header { kind: kind as u16, code, request, ..self.header }, &fields);
        self.assembler.add(&ProbeEvent::decode(&bytes, None).unwrap());
        self
    }

    /// Every request has the same address, as Go may well arrange.
    fn next_request(&mut self) -> &mut Self {
        self.header.request = RequestId { context: 0xc000, started: self.header.request.started + 1000 };
        self.header.flags = 0;
        self
    }

    fn caller(&mut self, name: &str) -> &mut Self {
        self.send(Kind::Caller, 0, &[(Tag::Verb, "create"), (Tag::Resource, "secrets"), (Tag::UserName, name)])
    }

    fn txn(&mut self, name: &str) -> &mut Self {
        self.txn_at(&format!("/registry/secrets/ns/{name}"))
    }

    fn txn_at(&mut self, key: &str) -> &mut Self {
        self.send(Kind::TxnStart, TxnOp::Create as u16, &[(Tag::Key, key)]);
        self.header.flags |= flag::WROTE;
        self
    }

    fn commit(&mut self) -> &mut Self {
        self.send(Kind::TxnEnd, TxnOutcome::Committed as u16, &[])
    }

    fn respond(&mut self, status: u16) -> &mut Self {
        self.header.flags |= flag::ANSWERED;
        self.send(Kind::Response, status, &[(Tag::Method, "POST"), (Tag::Uri, "/api/v1/namespaces/ns/secrets")])
    }

    /// The status that a handler is about to write.
    fn expect(&mut self, status: u16) -> &mut Self {
        self.header.flags |= flag::PROVISIONAL;
        self.respond(status).header.flags &= !flag::PROVISIONAL;
        self
    }

    fn lose(&mut self) -> &mut Self {
        self.header.losses += 1;
        self
    }

    /// The records so far, each as "user status effects possible-effects truncated".
    fn after(&mut self, seconds: u64) -> Vec<String> {
        self.header.time += seconds * SECOND;
        self.assembler.expire(self.header.time);
        let names =
            |effects: &[Effect]| effects.iter().map(|effect| effect.object.name.clone()).collect::<Vec<_>>().join("+");
        (self.assembler.records.drain(..))
            .map(|record| {
                let Record::Request(r) = record else { panic!("not a request: {record:?}") };
                let user = r.user.as_ref().map_or("?", |user| &user.name);
                let effects = r.effects.as_deref().map_or("?".into(), names);
                format!(
                    "{user} {} [{effects}] [{}] {}",
                    r.status.unwrap_or(0),
                    names(&r.possible_effects),
                    r.truncated.join(",")
                )
            })
            .collect()
    }
}

#[test]
fn a_commit_after_the_timeout_joins_its_request() {
    let mut script = Script::new();
    assert!(script.next_request().caller("a").txn("s").respond(504).after(10).is_empty());
    assert_eq!(script.commit().after(1), ["a 504 [s] [] "]);
}

#[test]
fn a_commit_after_the_record_keeps_its_caller() {
    let mut script = Script::new();
    assert_eq!(script.next_request().caller("a").respond(504).after(3), ["a 504 [?] [] "]);
    assert_eq!(script.caller("a").txn("s").commit().after(3), ["a 0 [s] [] status,client"]);
}

#[test]
fn a_status_that_is_not_written_yet_can_be_corrected_once_only() {
    let mut script = Script::new();
    assert!(script.next_request().caller("a").txn("s").commit().expect(201).after(0).is_empty());
    assert_eq!(script.expect(406).after(1), ["a 406 [s] [] "]);
    // Once the record is out, a later answer must not make a second one that says nothing was stored.
    script.header.flags = 0;
    assert!(script.caller("a").respond(504).after(3).is_empty());
}

#[test]
fn a_timeout_overrules_the_handler_in_either_order() {
    let mut script = Script::new();
    assert_eq!(script.next_request().caller("a").expect(409).respond(504).after(3), ["a 504 [?] [] "]);
    assert_eq!(script.next_request().caller("a").respond(504).expect(409).after(3), ["a 504 [?] [] "]);
}

#[test]
fn a_timeout_hides_no_refusal_in_either_order() {
    let refuse = |script: &mut Script| {
        script.header.revision = 403;
        script.caller("a").send(Kind::Refusal, 0, &[(Tag::Reason, "Forbidden")]);
    };
    let mut script = Script::new();
    refuse(script.next_request());
    assert_eq!(script.expect(403).respond(504).after(3), ["a 403 [] [] "]);
    script.next_request().header.depth = 0;
    script.respond(504).header.depth = 2;
    refuse(&mut script);
    assert_eq!(script.after(3), ["a 403 [] [] "]);
}

#[test]
fn a_renewal_gets_a_record_only_if_it_turns_out_to_be_more() {
    let renew = |script: &mut Script| {
        script.next_request().header.depth = 0;
        script.header.flags = flag::RENEWAL;
        script.txn_at("/unannounced/leases/ns/l").commit().expect(200);
    };
    let mut script = Script::new();
    renew(&mut script);
    assert!(script.after(70).is_empty() && script.assembler.oldest_open().is_none());
    assert!(script.assembler.blind_spots.is_empty(), "a renewal's key shows the prefix");
    renew(&mut script);
    (script.header.depth, script.header.flags) = (2, 0);
    assert_eq!(script.caller("a").expect(400).after(1), ["a 400 [l] [] "]);
}

#[test]
fn a_request_that_is_older_than_a_loss_is_no_proof_of_nothing() {
    let mut script = Script::new();
    script.lose().next_request().header.flags = flag::UNSURE;
    assert_eq!(script.caller("a").expect(200).after(1), ["a 200 [?] [] "]);
}

#[test]
fn a_request_that_is_older_than_the_probes_gets_a_record_only_for_what_they_saw_it_store() {
    let mut script = Script::new();
    script.assembler.armed_nanos = 2500;
    assert!(script.next_request().caller("a").expect(201).after(1).is_empty());
    assert_eq!(script.next_request().caller("b").txn("s").commit().expect(201).after(1), ["b 201 [s] [] "]);
    assert_eq!(script.next_request().caller("c").expect(409).after(1), ["c 409 [] [] "]);
}

#[test]
fn an_answer_with_no_caller_says_so_unless_it_is_another_server_s() {
    let mut script = Script::new();
    script.header.depth = 0;
    script.next_request().header.flags = flag::UNNAMED;
    assert!(script.respond(401).after(3).is_empty());
    script.next_request().header.flags = flag::UNNAMED | flag::ANSWERED;
    assert_eq!(script.send(Kind::Response, 500, &[(Tag::AuditId, "id")]).after(3), ["? 500 [] [] user"]);
    script.next_request().header.flags = flag::UNNAMED | flag::ANSWERED;
    assert_eq!(script.send(Kind::Response, 429, &[(Tag::AuditId, "id")]).after(3), ["? 429 [] [] "]);
}

#[test]
fn a_caller_that_could_not_be_read_is_marked() {
    let mut script = Script::new();
    script.header.depth = 0;
    script.lose().next_request().header.flags = flag::UNSURE;
    assert_eq!(script.respond(200).after(3), ["? 200 [?] [] user"]);
    script.next_request().header.flags = flag::UNSURE;
    assert_eq!(script.respond(401).after(3), ["? 401 [?] [] "]);
}

#[test]
fn an_abandoned_request_becomes_a_record() {
    let mut script = Script::new();
    assert!(script.next_request().caller("a").txn("s").after(60).is_empty());
    assert_eq!(script.after(6), ["a 0 [?] [s] status,client"]);
}

#[test]
fn lost_events_never_move_a_write_to_another_caller() {
    let mut script = Script::new();
    // The end of a's transaction, its response, and all of b up to its commit are lost.
    script.next_request().caller("a").txn("of-a").lose().next_request().commit().respond(201);
    assert_eq!(script.after(66), ["? 201 [?] [] user", "a 0 [?] [of-a] status,client"]);
}

#[test]
fn a_loss_during_a_request_is_no_proof_of_nothing() {
    let mut script = Script::new();
    assert_eq!(script.next_request().caller("a").respond(200).after(0), ["a 200 [] [] "]);
    assert_eq!(script.next_request().caller("a").lose().respond(200).after(0), ["a 200 [?] [] "]);
}

#[test]
fn a_transaction_that_cannot_be_read_is_no_proof_of_nothing() {
    for fields in [&[(Tag::Key, "/registry/secrets/ns/s")][..], &[]] {
        let mut script = Script::new();
        script.next_request().caller("a").send(Kind::TxnStart, TxnOp::Other as u16, fields).commit().respond(201);
        assert_eq!(script.after(0), ["a 201 [?] [] effects"]);
        assert!(script.assembler.blind_spots.contains_key(&BlindSpot::Transaction));
    }
}

#[test]
fn transactions_that_store_no_object_are_no_blind_spot() {
    for key in ["compact_rev_key", "/an-embedder/lock"] {
        let mut script = Script::new();
        script.send(Kind::TxnStart, TxnOp::Other as u16, &[(Tag::Key, key)]).commit();
        assert!(script.after(0).is_empty() && script.assembler.blind_spots.is_empty(), "{key}");
    }
}

#[test]
fn identities_that_differ_only_in_where_a_field_ends_are_not_shared() {
    let mut script = Script::new();
    let identities: [&[_]; 3] = [
        &[(Tag::UserName, "ops"), (Tag::UserGroup, "a"), (Tag::UserGroup, "b")],
        &[(Tag::UserName, "ops"), (Tag::UserGroup, "ab")],
        &[(Tag::UserName, "ops"), (Tag::UserUid, "ab")],
    ];
    for fields in identities.iter().cycle().take(4) {
        script.next_request().send(Kind::Caller, 0, fields).respond(201);
    }
    let users = script.assembler.records.iter().map(|record| record.request().unwrap().user.clone().unwrap());
    assert_eq!(users.map(|user| user.groups.join("+")).collect::<Vec<_>>(), ["a+b", "ab", "", "a+b"]);
}

#[test]
fn only_a_commit_whose_start_was_not_seen_is_unpaired() {
    let mut script = Script::new();
    script.next_request().caller("a").txn("s").commit();
    script.send(Kind::TxnStart, TxnOp::Update as u16, &[(Tag::Key, "compact_rev_key")]).commit();
    assert_eq!(script.assembler.unpaired_commit, None);
    assert!(script.commit().assembler.unpaired_commit.is_some());
}

//! ClickHouse's real engine must give what the store's rows give, on any records and for any question.

use std::{path::Path, sync::Arc, time::Duration};

use lab::{clickhouse::ClickHouse, needs_python};
use serde_json::json;
use strum::VariantArray;
use uuid::Uuid;

use super::*;
use crate::{
    archive::{
        By, FieldPattern, Pattern,
        dice::{Dice, SECOND, all_pages, sums},
        local::Local,
    },
    clickhouse::{Endpoint, schema},
    export::clickhouse::{Config, Exporter},
    metrics::Metrics,
    pipeline::{Batch, Sink},
    record::{Change, ChangeOp, Effect, Owner, Request, TEXT_BYTES, User},
    store::{Limits, Store},
};

const RECORDS: i64 = 1500;
/// They span several days, and so several stretches of the table's order.
const APART: i64 = 200 * SECOND;
const ODD: [&str; 8] = ["it's", r"a\b", r"a\", "50%", "a_b", "tab\there\n", "{p0:String}", "Ünï\0\"x"];
const UIDS: [&str; 5] = [
    "",
    "u1",
    "6ba7b810-9dad-11d1-80b4-00c04fd430c8",
    "6BA7B810-9DAD-11D1-80B4-00C04FD430C8",
    "7ba7b810-9dad-11d1-80b4-00c04fd430c8",
];
const FIELDS: [&str; 4] = ["spec.replicas", "status.phase", r#"data["a.b"]"#, r#"data["a\"b"]"#];

fn long_name(bytes: usize) -> String {
    "long".repeat(bytes / 4)
}

fn enrich_effect(dice: &mut Dice, effect: &mut Effect) {
    let change = |dice: &mut Dice| {
        let to = dice.pick(&[None, Some(json!(0.1)), Some(json!({"a": [1, null]})), Some(json!("status"))]);
        Change { path: dice.pick(&FIELDS).into(), op: ChangeOp::Changed, from: None, to }
    };
    effect.changes = dice.pick(&[None, Some(0), Some(2)]).map(|count| (0..count).map(|_| change(dice)).collect());
    effect.changes_cut = dice.one_in(6);
    effect.owners = dice.few(|dice| Owner { uid: dice.pick(&UIDS).into(), ..Owner::default() });
    effect.uid = dice.pick(&UIDS).into();
    effect.resource_version = dice.pick(&["", "17", "x"]).into();
    (effect.generation, effect.new_generation) = (dice.pick(&[None, Some(2)]), dice.one_in(5));
    effect.release_status = dice.pick(&["", "", "deployed"]).into();
}

/// Adds what summaries have no use for, and texts that SQL could take amiss.
fn enrich(dice: &mut Dice, request: &mut Request) {
    request.effects.iter_mut().flatten().for_each(|effect| enrich_effect(dice, effect));
    let id = Uuid::from_u128(request.time.0 as u128 * 0xabcdef).to_string();
    request.audit_id = dice.pick(&[String::new(), id.to_uppercase(), id, Uuid::nil().to_string()]);
    let usual = request
        .object
        .as_ref()
        .map(|own| format!("/api/{}/namespaces/{}/{}/{}", own.version, own.namespace, own.resource, own.name));
    let odd = dice.pick(&ODD).into();
    (request.method, request.path) =
        ("PUT".into(), dice.pick(&[usual.clone(), usual, Some(odd), None]).unwrap_or_default());
    (request.origin.pid, request.origin.server) = (dice.pick(&[None, Some(7)]), dice.pick(&[None, Some("s".into())]));
    request.client.port = dice.pick(&[None, Some(0), Some(443)]);
    if dice.one_in(5) {
        let name = if dice.one_in(9) { long_name(TEXT_BYTES) } else { dice.pick(&ODD).into() };
        request.user = Some(Arc::new(User { name, ..User::default() }));
        request.client.user_agent = dice.pick(&ODD).into();
        request.client.forwarded_for = vec![[0xfd00, 0, 0, 0, 0, 0, 0, 1].into()];
        (request.client.kubectl_command, request.client.kubectl_session) = ("get".into(), "1".into());
        request.client.traceparent = "00".into();
        (request.candidates, request.mutated_by) = (vec![dice.user()], vec!["hook".into()]);
    }
}

/// Sends after each batch, so that a record and the one that replaces it are often in different inserts.
fn fill(folder: &Path, exporter: &mut Exporter, dice: &mut Dice) -> Result<()> {
    let start = Time::now().plus_micros(-RECORDS * APART);
    let mut store = Store::open(folder, Limits::NONE, &Metrics::default())?;
    let (mut batch, mut current) = (Batch::default(), Vec::<(Uuid, Time)>::new());
    for number in 0..RECORDS {
        let replaced = (number > 9 && dice.one_in(20)).then(|| current.swap_remove(dice.below(current.len())));
        let own_time = start.plus_micros((number - dice.below(3) as i64) * APART);
        let (id, time) = (Uuid::from_u128(number as u128), replaced.map_or(own_time, |(_, time)| time));
        let mut record = dice.record(id, time, replaced.map(|(id, _)| id));
        let cluster = Some(dice.pick(&["east", "it's"]).into());
        match &mut record {
            Record::Request(request) => {
                request.origin.cluster = cluster;
                enrich(dice, request);
            }
            Record::Internal(internal) => internal.origin.cluster = cluster,
            Record::Gap(_) | Record::Coverage(_) => {}
        }
        batch.records.push(record.into());
        current.push((id, time));
        if dice.one_in(150) || number + 1 == RECORDS {
            store.write(&std::mem::take(&mut batch))?;
            exporter.catch_up()?;
        }
    }
    Ok(())
}

fn question(dice: &mut Dice, times: &[Time]) -> Filter {
    let mut filter = dice.filter(times);
    filter.clusters = dice.few(|dice| dice.pick(&["east", "it's"]).into());
    let odd = dice.pick(&ODD);
    match dice.below(12) {
        0 => filter.users = vec![Pattern::parse(odd), Pattern::parse(&long_name(2 * TEXT_BYTES))],
        1 => filter.users = vec![Pattern::parse(&format!("*{odd}"))],
        2 => filter.user_agents = vec![odd.to_lowercase()],
        // They are too long for a URL.
        3 => {
            filter.excluded_users =
                (0..900).map(|n| Pattern::parse(&format!("{odd}{}", n.to_string().repeat(n % 2)))).collect()
        }
        4 => filter.fields = FieldPattern::try_from(dice.pick(&FIELDS).to_owned()).into_iter().collect(),
        5 => {
            filter.fields =
                FieldPattern::try_from(dice.pick(&["data.a.b", "*", "status"]).to_owned()).into_iter().collect()
        }
        6 => filter.families = vec![dice.pick(&UIDS[1..]).into()],
        _ => {}
    }
    filter
}

fn compare(server: &ClickHouse, dice: &mut Dice, questions: usize) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let config = Config { endpoint: Endpoint::new(&server.url("whodid"), |_| None)?, interval: Duration::ZERO };
    let exporter = || Exporter::new(&config, folder.path(), &"n".into(), &Metrics::default());
    // Repeats and replaced records then stay in the table, for queries to deal with.
    server.sql("SYSTEM STOP MERGES")?;
    fill(folder.path(), &mut exporter()?, dice)?;
    server.sql("INSERT INTO whodid.records SELECT * FROM whodid.records WHERE seq % 3 = 0")?;

    let mut local = Local::open(folder.path())?;
    let mut fleet =
        Fleet::new(Client::new(&config.endpoint, Duration::from_secs(60))?, Retention::default(), BTreeMap::new());
    let by_time = |after| Order::Time { after, last_seq: i64::MAX };
    let all = all_pages(|after| local.records(&Filter::default(), by_time(after)))?;
    assert_eq!(server.number("SELECT count() FROM whodid.requests")?, all.len() as u64);
    assert!(server.number("SELECT count() FROM whodid.records")? > all.len() as u64 * 5 / 4);
    let with_usual_paths =
        "SELECT count() FROM whodid.requests WHERE unusual_path = '' AND NOT match(rest, 'noPath|noObject')";
    assert!(server.number(with_usual_paths)? > 50);
    let times: Vec<_> = all.iter().map(Record::time).collect();
    let mut with_matches = 0;
    for number in 0..questions {
        let filter = if number == 0 { Filter::default() } else { question(dice, &times) };
        let matches: Vec<_> = all.iter().filter(|record| filter.matches(record)).collect();
        with_matches += usize::from(!matches.is_empty());
        let found = all_pages(|after| fleet.records(&filter, by_time(after)))?;
        assert_eq!(found.len(), matches.len(), "{filter:?}");
        found.iter().zip(&matches).for_each(|(found, expected)| assert_eq!(found, *expected));

        let by = (0..dice.below(4)).map(|_| dice.pick(By::VARIANTS)).collect();
        let (from, to) =
            dice.pick(&[(times[9], times[900]), (times[0], times[times.len() - 1]), (times[50], times[50])]);
        let grouping = Grouping { from, to, slices: dice.pick(&[0, 7, 500]), ..Grouping::untimed(by) };
        let mut plain = Tally::default();
        matches.iter().for_each(|record| plain.count(record, &filter, &grouping));
        let grouped = all_pages(|after| fleet.tally(&filter, &grouping, by_time(after)))?;
        assert_eq!(sums(grouped)?, sums(plain.into_rows())?, "{filter:?} by {:?}", grouping.by);
    }
    assert!(with_matches > questions / 2, "only {with_matches} questions had an answer");
    Ok(())
}

#[test]
fn the_database_answers_as_the_rows_do() -> Result<()> {
    needs_python!();
    compare(&ClickHouse::start()?, &mut Dice(0x9e37_79b9), 120)
}

#[test]
fn distributed_tables_answer_as_the_rows_do() -> Result<()> {
    needs_python!();
    let server = ClickHouse::start()?;
    let options = schema::Options { database: "whodid".parse()?, ttl_days: 30, on_cluster: Some("lab".parse()?) };
    for statement in options.statements() {
        server.sql(&format!("EXPLAIN AST {statement}"))?;
        // With no Keeper, there are no statements on a cluster and no replicas.
        let mut plain = statement.replace(" ON CLUSTER `lab`", "");
        if let Some((start, end)) = plain.find("Replicated").zip(plain.find("'{replica}', ")) {
            plain.replace_range(start..end + "'{replica}', ".len(), "ReplacingMergeTree(");
        }
        server.sql(&plain)?;
    }
    let mut client = Client::new(&Endpoint::new(&server.url("whodid"), |_| None)?, Duration::from_secs(60))?;
    assert_eq!(schema::check(&mut client)?.ttl, Some(Duration::from_secs(30 * 86_400)));
    compare(&server, &mut Dice(0x7f4a_7c15), 30)
}

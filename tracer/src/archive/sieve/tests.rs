//! Summaries must give what the rows give, on any records and for any question.

use std::{path::Path, time::Duration};

use anyhow::Result;
use strum::VariantArray;
use uuid::Uuid;

use super::*;
use crate::{
    archive::{
        Archive, By, Order,
        dice::{Dice, SECOND, all_pages, sums},
        local::Local,
    },
    metrics::Metrics,
    pipeline::{Batch, Sink},
    record::Record,
    store::{Limits, Store},
};

const RECORDS: i64 = 2000;

/// One record a second up to now, a little out of order, from several writers in turn.
fn write(folder: &Path, dice: &mut Dice) -> Result<()> {
    let start = Time::now().plus_micros(-RECORDS * SECOND);
    let mut written: Vec<(Uuid, Time)> = vec![];
    for run in 0..5 {
        let mut store = Store::open(folder, Limits::NONE, &Metrics::default())?;
        let mut batch = Batch::default();
        for number in run * RECORDS / 5..(run + 1) * RECORDS / 5 {
            // A replacement has the replaced record's time, and takes its summary with it when it expires.
            let recent = &written[written.len().saturating_sub(200)..];
            let replaced = (number > 0 && dice.one_in(20)).then(|| dice.pick(recent));
            let own_time = start.plus_micros(number * SECOND - dice.below(20_000_000) as i64);
            let (id, time) = (Uuid::from_u128(number as u128), replaced.map_or(own_time, |(_, time)| time));
            batch.records.push(dice.record(id, time, replaced.map(|(id, _)| id)).into());
            written.push((id, time));
            if dice.one_in(50) {
                store.write(&std::mem::take(&mut batch))?;
            }
        }
        store.write(&batch)?;
    }
    Ok(())
}

/// Compares with the judgement of each whole record, as of `last_seq`.
fn compare(folder: &Path, dice: &mut Dice, last_seq: i64, questions: usize) -> Result<()> {
    let (mut local, mut reader) = (Local::open(folder)?, Reader::open(folder)?);
    assert!(reader.is_worth_sweeping(Time::MIN, Time::MAX)?, "the store has no summaries");
    let all = all_pages(|after| local.records(&Filter::default(), Order::Time { after, last_seq }))?;
    let times: Vec<_> = all.iter().map(Record::time).collect();
    let mut with_matches = 0;
    for _ in 0..questions {
        let filter = dice.filter(&times);
        let by = (0..dice.below(4)).map(|_| dice.pick(By::VARIANTS)).collect();
        let (from, to) = (dice.pick(&times[..50]), dice.pick(&times));
        let grouping = Grouping { from, to, slices: dice.pick(&[0, 7, 500]), ..Grouping::untimed(by) };
        let matches: Vec<_> = all.iter().filter(|record| filter.matches(record)).collect();
        with_matches += usize::from(!matches.is_empty());
        let mut plain = Tally::default();
        matches.iter().for_each(|record| plain.count(record, &filter, &grouping));
        let plain = sums(plain.into_rows())?;

        let chosen = all_pages(|after| local.tally(&filter, &grouping, Order::Time { after, last_seq }))?;
        assert_eq!(sums(chosen)?, plain, "{filter:?}");
        if Sieve::new(&filter, Time::MIN, last_seq).is_some() {
            // A deadline that has passed ends each page after one piece.
            let swept = all_pages(|after| {
                let (sieve, place) = (Sieve::new(&filter, Time::MIN, last_seq), after.and_then(Cursor::place));
                sieve.unwrap().tally(&mut reader, &grouping, place.unwrap_or_default(), usize::MAX, Instant::now())
            })?;
            assert_eq!(sums(swept)?, plain, "{filter:?}");
        }
        let found = all_pages(|after| local.records(&filter, Order::Time { after, last_seq }))?;
        assert!(found.iter().eq(matches), "{filter:?}");
    }
    assert!(with_matches > questions / 2, "only {with_matches} questions had an answer");
    Ok(())
}

#[test]
fn summaries_answer_as_the_rows_do() -> Result<()> {
    let (folder, dice) = (tempfile::tempdir()?, &mut Dice(0x9e37_79b9));
    write(folder.path(), dice)?;
    compare(folder.path(), dice, RECORDS, 80)?;
    compare(folder.path(), dice, RECORDS * 2 / 3, 20)
}

#[test]
fn summaries_go_with_their_records_and_damaged_ones_are_passed_over() -> Result<()> {
    let (folder, dice) = (tempfile::tempdir()?, &mut Dice(0x7f4a_7c15));
    write(folder.path(), dice)?;
    let limits = Limits { retention: Duration::from_secs(RECORDS as u64 / 2), ..Limits::NONE };
    let mut store = Store::open(folder.path(), limits, &Metrics::default())?;
    while store.has_chores() {
        store.write(&Batch::default())?;
    }
    let db = rusqlite::Connection::open(folder.path().join("whodid.db"))?;
    let number = |sql| db.query_row(sql, [], |row| row.get::<_, i64>(0));
    let oldest = number("SELECT min(first_seq) FROM summaries")?;
    assert!(oldest > RECORDS / 3, "{oldest}");
    compare(folder.path(), dice, RECORDS, 20)?;

    let damage = "UPDATE summaries SET body = substr(body, 1, 99), keys = x'00' WHERE rowid % 2 = 0";
    let (damaged, all) = (db.execute(damage, [])?, number("SELECT count(*) FROM summaries")?);
    assert!(0 < damaged && (damaged as i64) < all, "{damaged} of {all}");
    compare(folder.path(), dice, RECORDS, 20)
}

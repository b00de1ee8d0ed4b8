//! Matching records as a stream: those that are stored, and then those that come.

use std::{
    sync::mpsc::{self, SyncSender},
    thread,
    time::Duration,
};

use anyhow::Result;

use super::{
    archive::{Archive, Archives, Member, Order},
    filter::Filter,
    order,
};
use crate::record::Record;

/// How many records a change can be moved by, at least, to get into etcd's order.
const WINDOW: usize = 5_000;
const POLL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);

/// Visits every stored match, oldest first.
pub fn stored(archives: &mut Archives, filter: &Filter, mut visit: impl FnMut(&Record) -> Result<()>) -> Result<()> {
    let mut window = vec![];
    archives.scan(filter, |record| {
        window.push(record);
        if window.len() < 2 * WINDOW {
            return Ok(());
        }
        order::by_version_of_each(&mut window, filter);
        window.drain(..WINDOW).try_for_each(|record| visit(&record))
    })?;
    order::by_version_of_each(&mut window, filter);
    window.iter().try_for_each(visit)
}

enum News {
    Records(Vec<Record>),
    Note(String),
}

/// Visits new matches and gaps, and notes on archives that fall silent or come back, until `visit` fails.
pub fn follow(
    archives: Archives,
    filter: &Filter,
    mut visit: impl FnMut(&[Record], &[String]) -> Result<()>,
) -> Result<()> {
    let (sender, inbox) = mpsc::sync_channel(64);
    // A thread each, so that a silent one holds up no other.
    for member in archives.members {
        let (filter, sender) = (filter.clone(), sender.clone());
        thread::Builder::new().spawn(move || poll(member, &filter, &sender))?;
    }
    for archive in archives.dropped {
        let (filter, sender) = (filter.clone(), sender.clone());
        thread::Builder::new().spawn(move || poll(late_member(archive, &sender)?, &filter, &sender))?;
    }
    drop(sender);
    while let Ok(first) = inbox.recv() {
        // The others' records of the same moment are on their way.
        thread::sleep(POLL);
        let (mut records, mut notes) = (vec![], vec![]);
        for news in [first].into_iter().chain(inbox.try_iter()) {
            match news {
                News::Records(more) => records.extend(more),
                News::Note(note) => notes.push(note),
            }
        }
        records.sort_by_key(Record::time);
        order::by_version_of_each(&mut records, filter);
        visit(&records, &notes)?;
    }
    Ok(())
}

/// Waits for an archive that was silent when the stored records were read.
fn late_member(mut archive: Box<dyn Archive>, sender: &SyncSender<News>) -> Result<Member> {
    loop {
        thread::sleep(RETRY);
        if let Ok(extent) = archive.extent() {
            let note = format!("{} answers now. Its new records follow; ask again for earlier ones.", archive.name());
            sender.send(News::Note(note))?;
            return Ok(Member { archive, extent });
        }
    }
}

fn poll(Member { mut archive, mut extent }: Member, filter: &Filter, sender: &SyncSender<News>) -> Result<()> {
    let mut is_silent = false;
    loop {
        let name = archive.name();
        match archive.records(filter, Order::Arrival { after_seq: extent.last_seq }) {
            Ok(page) => {
                if std::mem::take(&mut is_silent) {
                    sender.send(News::Note(format!("{name} answers again, and what it stored meanwhile follows.")))?;
                }
                if !page.items.is_empty() {
                    sender.send(News::Records(page.items))?;
                }
                let before = std::mem::replace(&mut extent.last_seq, page.next.map_or(0, |next| next.seq));
                if before > extent.last_seq {
                    sender.send(News::Note(format!("{name} has begun a new store, so records may be missing.")))?;
                } else if extent.last_seq - before < Order::ARRIVALS.into() {
                    thread::sleep(POLL);
                }
            }
            Err(error) => {
                if !std::mem::replace(&mut is_silent, true) {
                    sender.send(News::Note(format!("The log is incomplete until {name} answers again: {error:#}")))?;
                }
                thread::sleep(RETRY);
            }
        }
    }
}

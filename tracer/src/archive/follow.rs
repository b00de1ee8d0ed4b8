//! Records as they arrive, from every archive at once.

use std::{
    sync::mpsc::{self, RecvTimeoutError, SyncSender},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{Archive, Archives, Filter, Member, Order};
use crate::record::Record;

const POLL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);
/// How often a quiet archive is asked whether anything still records into it.
const QUIET: Duration = Duration::from_secs(5);

/// What came in one moment. It may be nothing.
#[derive(Default)]
pub struct News {
    pub records: Vec<Record>,
    pub notices: Vec<Notice>,
}

/// Something about an archive that a follower should know.
pub enum Notice {
    Silent {
        archive: String,
        error: String,
    },
    AnswersAgain {
        archive: String,
    },
    /// It was silent when the stored records were read, so only its new ones follow.
    AnswersLate {
        archive: String,
    },
    /// Its capture has stopped, so silence means nothing.
    NotRecording {
        archive: String,
    },
    NewStore {
        archive: String,
    },
    Unreadable {
        archive: String,
        rows: u64,
    },
}

/// What each archive's thread needs.
#[derive(Clone)]
struct Follower {
    filter: Filter,
    with_coverage: bool,
    sender: SyncSender<News>,
}

impl Archives {
    /// Hands over new matches and gaps several times a second, even if there are none, until `visit` fails.
    pub fn follow(self, filter: &Filter, with_coverage: bool, mut visit: impl FnMut(News) -> Result<()>) -> Result<()> {
        let (sender, inbox) = mpsc::sync_channel(64);
        let follower = Follower { filter: filter.clone(), with_coverage, sender };
        // Each has a thread, so that a silent one holds up no other.
        for member in self.members {
            let follower = follower.clone();
            thread::Builder::new().spawn(move || follower.poll(member))?;
        }
        for silent in self.silent {
            let follower = follower.clone();
            thread::Builder::new().spawn(move || follower.poll(follower.await_answer(silent.archive)?))?;
        }
        drop(follower);
        loop {
            let mut all = match inbox.recv_timeout(POLL) {
                // The others' records of the same moment are on their way.
                Ok(first) => {
                    thread::sleep(POLL);
                    first
                }
                Err(RecvTimeoutError::Timeout) => News::default(),
                Err(RecvTimeoutError::Disconnected) => anyhow::bail!("no archive can be followed any longer"),
            };
            for news in inbox.try_iter().take(64) {
                all.records.extend(news.records);
                all.notices.extend(news.notices);
            }
            all.records.sort_by_key(Record::time);
            visit(all)?;
        }
    }
}

impl Follower {
    fn tell(&self, notice: Notice) -> Result<()> {
        Ok(self.sender.send(News { records: vec![], notices: vec![notice] })?)
    }

    /// Waits for an archive that was silent when the stored records were read.
    fn await_answer(&self, mut archive: Box<dyn Archive>) -> Result<Member> {
        loop {
            thread::sleep(RETRY);
            if let Ok(extent) = archive.extent() {
                self.tell(Notice::AnswersLate { archive: archive.name() })?;
                let mut member = Member::new(archive, extent);
                member.restrict_to_current();
                return Ok(member);
            }
        }
    }

    fn poll(&self, mut member: Member) -> Result<()> {
        let filter = member.own(&self.filter);
        let mut after_seq = member.extent.last_seq;
        let mut is_silent = false;
        let mut is_recording = member.extent.ongoing().next().is_some();
        let mut last_checked = Instant::now();
        loop {
            let name = member.name();
            let page = match member.archive.records(&filter, Order::Arrival { after_seq, coverage: self.with_coverage })
            {
                Ok(page) => page,
                Err(error) => {
                    if !std::mem::replace(&mut is_silent, true) {
                        self.tell(Notice::Silent { archive: name, error: format!("{error:#}") })?;
                    }
                    thread::sleep(RETRY);
                    continue;
                }
            };
            let before = std::mem::replace(&mut after_seq, page.next.map_or(0, |next| next.seq));
            let notices = [
                std::mem::take(&mut is_silent).then(|| Notice::AnswersAgain { archive: name.clone() }),
                (after_seq < before).then(|| Notice::NewStore { archive: name.clone() }),
                (page.unreadable > 0).then(|| Notice::Unreadable { archive: name.clone(), rows: page.unreadable }),
            ];
            let news = News { records: page.items, notices: notices.into_iter().flatten().collect() };
            if !news.records.is_empty() || !news.notices.is_empty() {
                self.sender.send(news)?;
            }
            if after_seq == before {
                if last_checked.elapsed() > QUIET
                    && let Ok(extent) = member.archive.extent()
                {
                    last_checked = Instant::now();
                    let was_recording = std::mem::replace(&mut is_recording, extent.ongoing().next().is_some());
                    if was_recording && !is_recording {
                        self.tell(Notice::NotRecording { archive: name })?;
                    }
                }
                thread::sleep(POLL);
            }
        }
    }
}

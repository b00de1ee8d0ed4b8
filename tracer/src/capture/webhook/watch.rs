//! Keeps one watch for each type, and hands what they show to the thread that records.

use std::{collections::HashMap, sync::Arc, time::Duration};

use http::StatusCode;
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep},
};

use super::{
    api::Api,
    describe::Describer,
    feed::{Feed, Item},
    inbox::{Inbox, News, TypeNews},
    stored::{Listed, Stored, WatchedType},
};

const LISTS_AT_ONCE: usize = 3;
/// Objects may be written before their new type is watched. For this long its lists are whole, to confirm those writes.
const NEW_FOR: Duration = Duration::from_secs(10);
/// The removals of a type's objects may come after that of its definition, since each has a connection of its own.
const LAST_EVENTS: Duration = Duration::from_millis(500);

/// What each watch needs.
#[derive(Clone)]
pub struct Watcher {
    pub api: Api,
    pub inbox: Inbox,
    pub describer: Describer,
    lists: Arc<Semaphore>,
}

#[derive(Clone)]
struct Wanted {
    ty: Arc<WatchedType>,
    is_new: bool,
}

/// The watches that run, by the names of their types. One that is not wanted any more stays, with `None`, until it has ended.
pub struct Watches {
    watcher: Watcher,
    running: HashMap<String, watch::Sender<Option<Wanted>>>,
}

impl Watcher {
    pub fn new(api: Api, inbox: Inbox, describer: Describer) -> Self {
        Self { api, inbox, describer, lists: Arc::new(Semaphore::new(LISTS_AT_ONCE)) }
    }

    pub fn feed(&self, path: String, whole_until: Option<Instant>) -> Feed {
        Feed { api: self.api.clone(), lists: self.lists.clone(), path, whole_until }
    }

    async fn watch(&self, Wanted { ty, is_new }: &Wanted) -> std::convert::Infallible {
        let name = ty.name();
        let new_until = Instant::now() + if *is_new { NEW_FOR } else { Duration::ZERO };
        // A node's spec tells its other writes from those to its status, which have no review.
        let feed = self.feed(ty.path(), Some(new_until).filter(|_| name != "nodes"));
        let tell = |news| self.inbox.send(News::Type(name.clone(), news));
        let mut has_warned = false;
        let take = |item: Item| match item {
            Item::Listing => tell(TypeNews::Listing { is_new: Instant::now() < new_until }),
            Item::Page(items) => {
                self.inbox.send(News::Listed(items.into_iter().filter_map(|item| Listed::read(ty, item)).collect()));
            }
            Item::Listed(version) => tell(TypeNews::Listed(version)),
            Item::Event(op, object) => {
                if let Some(stored) = Stored::read(ty, op, object, &self.describer) {
                    self.inbox.send(News::Changed(stored.into()));
                }
            }
            Item::Interrupted => tell(TypeNews::Interrupted),
            Item::Resumed => tell(TypeNews::Resumed),
            Item::Failed(failure) if failure.is(StatusCode::NOT_FOUND) => tell(TypeNews::Absent),
            Item::Failed(failure) => {
                // If the server is away, the canary says so once for all types.
                if let Some(status) = failure.status
                    && !std::mem::replace(&mut has_warned, true)
                {
                    let why = if status == StatusCode::FORBIDDEN {
                        "it may not list and watch them".into()
                    } else {
                        status.to_string()
                    };
                    tracing::warn!("writes to {name} read as admitted until a later review confirms them: {why}");
                }
                tell(TypeNews::Unwatched);
            }
        };
        feed.run(take).await
    }

    /// Watches one name as whatever it is wanted as, until it is not wanted.
    async fn follow(self, name: String, mut wanted: watch::Receiver<Option<Wanted>>) {
        loop {
            let Some(current) = wanted.borrow_and_update().clone() else { return };
            let is_over = async {
                _ = wanted.changed().await;
                sleep(LAST_EVENTS).await;
            };
            tokio::select! {
                never = self.watch(&current) => match never {},
                () = is_over => self.inbox.send(News::Type(name.clone(), TypeNews::Absent)),
            }
        }
    }
}

impl Watches {
    pub fn new(watcher: Watcher) -> Self {
        Self { watcher, running: HashMap::new() }
    }

    /// Starts, changes and ends watches, so that they are of `types`. With `are_new`, those that it starts were only just defined.
    pub fn set(&mut self, types: &HashMap<String, &WatchedType>, are_new: bool) {
        self.running.retain(|_, wanted| !wanted.is_closed());
        for (_, wanted) in self.running.iter().filter(|(name, _)| !types.contains_key(*name)) {
            wanted.send_if_modified(|wanted| wanted.take().is_some());
        }
        for (name, &ty) in types {
            let wanted = |is_new| Some(Wanted { ty: Arc::new(ty.clone()), is_new });
            let Some(sender) = self.running.get(name) else {
                let (sender, receiver) = watch::channel(wanted(are_new));
                self.running.insert(name.clone(), sender);
                tokio::spawn(self.watcher.clone().follow(name.clone(), receiver));
                continue;
            };
            let current = sender.borrow().clone();
            if current.as_ref().is_none_or(|current| *current.ty != *ty) {
                sender.send_replace(wanted(current.is_none_or(|current| current.ty.definition != ty.definition)));
            }
        }
    }
}

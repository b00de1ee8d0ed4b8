//! Puts the question in a view's address, as the command line would.

use anyhow::Result;
use jiff::{Timestamp, tz::TimeZone};

use crate::{
    archive::Location,
    query::{
        UnknownType, caller, helm, history, latest, overview,
        question::{Asked, BadQuestion, Question},
        suggestions::{self, Suggested},
        timeline,
    },
    record::Time,
    render::{
        html::{self, Address, Invocation, Key, Page, View},
        zone,
    },
};

/// What the flags of an address mean.
pub struct Reading {
    pub question: Question,
    pub zone: TimeZone,
}

pub struct Asker {
    /// Reads filters as the command line does. Where to ask is not among them.
    pub read: fn(&[String]) -> Result<Reading, BadQuestion>,
    pub location: Location,
    pub invocation: Invocation,
    /// Names the cluster or the stores.
    pub place: String,
}

fn needed<'a>(address: &'a Address, key: Key, remedy: &str) -> Result<&'a str, BadQuestion> {
    let mut values = address.values().filter(|(own, _)| *own == key).map(|(_, value)| value);
    values.next().filter(|_| values.next().is_none()).ok_or_else(|| BadQuestion(remedy.into()))
}

fn before(address: &Address) -> Result<Option<Time>, BadQuestion> {
    let time = address.get(Key::Before).map(str::parse::<Timestamp>).transpose();
    Ok(time.map_err(|_| BadQuestion("`before` in the address is no RFC 3339 time".into()))?.map(Time::from))
}

impl Asker {
    /// An object's and a release's names are not filters, but what the command is given.
    fn reading(&self, address: &Address, browser_zone: &str) -> Result<Reading, BadQuestion> {
        let is_named = matches!(address.view, View::Object | View::Release);
        let filters = address.clone().without(if is_named { &[Key::Name] } else { &[] });
        let mut reading =
            (self.read)(&filters.and(Key::Tz, if address.has(Key::Tz) { "" } else { browser_zone }).flags())?;
        reading.question.location = self.location.clone();
        Ok(reading)
    }

    /// Finishes a question about any number of objects, which leaves routine out unless that is asked for.
    fn about_many(question: Question, address: &Address) -> Result<Asked> {
        let mut asked = question.open()?.about_requests()?;
        asked.filter.without_routine = !address.has(Key::All) && !asked.filter.asks_for_routine();
        Ok(asked)
    }

    fn page<'a>(&'a self, address: &'a Address, asked: &'a Asked) -> Page<'a> {
        Page { address, filter: &asked.filter, invocation: &self.invocation, is_report: false, hints: &asked.hints }
    }

    fn of_object(&self, question: Question, address: &Address) -> Result<String> {
        let ty = needed(address, Key::Resource, "an object has one type; give it, such as deploy")?;
        let name = needed(address, Key::Name, "an object has one name; give it, or * for all")?;
        let mut asked = question.open()?;
        let subject = asked.about_object(ty.split('/').next().unwrap_or(ty), name)?;
        let filter = asked.filter.clone();
        let history = history::history(&mut asked, &subject, &filter, |_| Ok(()))?;
        Ok(self.page(address, &asked).object_view(&history))
    }

    fn of_release(&self, question: Question, address: &Address) -> Result<String> {
        let name = needed(address, Key::Name, "a release has one name; give it")?;
        let mut asked = question.open()?;
        let name = asked.about_release(name)?;
        let release = helm::helm(&mut asked.archives, &name, &asked.filter)?;
        Ok(self.page(address, &asked).release(&release))
    }

    fn of_many(&self, question: Question, address: &Address) -> Result<String> {
        let (before, all) = (before(address)?, address.has(Key::All));
        if address.view == View::Caller && !address.has(Key::User) {
            return Err(BadQuestion("a caller has a name; give a user".into()).into());
        }
        let mut asked = Self::about_many(question, address)?;
        let Asked { archives, filter, .. } = &mut asked;
        Ok(match address.view {
            View::Timeline => {
                let timeline = timeline::timeline(archives, filter, address.page())?;
                self.page(address, &asked).timeline(&timeline)
            }
            View::Requests => {
                let requests = latest::requests(archives, filter, before)?;
                self.page(address, &asked).requests(&requests)
            }
            View::Caller => {
                let (overview, caller) =
                    (overview::overview(archives, filter, before, all)?, caller::caller(archives, filter)?);
                self.page(address, &asked).caller_view(&caller, &overview)
            }
            _ => {
                let overview = overview::overview(archives, filter, before, all)?;
                self.page(address, &asked).overview(&overview)
            }
        })
    }

    /// The answer as HTML, or else why there is none.
    pub(super) fn answer(&self, address: &Address, browser_zone: &str) -> String {
        let answer = self.reading(address, browser_zone).map_err(Into::into).and_then(|Reading { question, zone }| {
            zone::within(zone, || match address.view {
                View::Object => self.of_object(question, address),
                View::Release => self.of_release(question, address),
                _ => self.of_many(question, address),
            })
        });
        answer.unwrap_or_else(|error| {
            let is_the_questions_fault = error.is::<BadQuestion>() || error.is::<UnknownType>();
            html::failure(address, &format!("{error:#}"), is_the_questions_fault)
        })
    }

    /// A box that is half filled in may make the question a bad one, and then there are none.
    pub(super) fn suggestions(&self, address: &Address, browser_zone: &str, of: Suggested) -> String {
        let values = || {
            let mut asked = Self::about_many(self.reading(address, browser_zone)?.question, address)?;
            suggestions::suggestions(&mut asked.archives, &asked.filter, of)
        };
        html::suggestions(&values().unwrap_or_default())
    }
}

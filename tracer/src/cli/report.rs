//! `-o html`.

use std::io::{self, Write};

use anyhow::Result;

use super::given::Given;
use crate::{
    archive::Filter,
    query::{changes::Changes, coverage::Coverage, history::History},
    render::html::{Address, Invocation, Key, Page, View, report},
};

/// A report goes to other people, so its command has the filters, and no path or server of the asker's.
pub struct Report {
    address: Address,
    invocation: Invocation,
    tail: Option<usize>,
}

impl Report {
    pub fn new(program: &str, given: &Given, shows_all: bool, tail: Option<usize>) -> Self {
        let mut flags = given.place_flags();
        flags.retain(|flag| flag.starts_with("--cluster-name="));
        flags.extend(tail.map(|count| format!("--tail={count}")));
        Self {
            address: given.address(View::Overview).with(Key::All, if shows_all { "1" } else { "" }),
            invocation: Invocation { program: program.into(), flags },
            tail,
        }
    }

    /// An age or an open end would mean another period by the time that somebody reads it.
    fn dated(&self, filter: &Filter, coverage: &Coverage) -> Address {
        self.address.clone().with_time(Key::Since, filter.since).with_time(Key::Until, Some(coverage.to))
    }

    fn page<'a>(&'a self, address: &'a Address, filter: &'a Filter) -> Page<'a> {
        Page { address, filter, invocation: &self.invocation, is_report: true, hints: &[] }
    }

    /// All were asked for one period.
    pub fn histories(&self, answers: Vec<(&Filter, History)>) -> Result<()> {
        let address =
            answers.first().map_or(self.address.clone(), |(filter, history)| self.dated(filter, &history.coverage));
        let pages: Vec<_> =
            answers.into_iter().map(|(filter, history)| (self.page(&address, filter), history)).collect();
        Ok(io::stdout().write_all(report::histories(&pages, self.tail).as_bytes())?)
    }

    pub fn changes(&self, filter: &Filter, answer: &Changes, objects: &[String]) -> Result<()> {
        let address = self.dated(filter, &answer.coverage);
        Ok(io::stdout()
            .write_all(report::changes(&self.page(&address, filter), answer, objects, self.tail).as_bytes())?)
    }
}

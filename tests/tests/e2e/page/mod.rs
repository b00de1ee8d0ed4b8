//! `whodid ui` and `-o html`, in real Chromium. The stories' own tests walk through the page too.

mod exactness;
mod guards;
mod habits;
mod large;
mod markup;

use std::sync::PoisonError;

use anyhow::{Result, ensure};
use lab::{
    browser::{self, Browser},
    ui::{Ui, Visitor},
};

use crate::{stories::BYSTANDER, truth::room::Room};

/// `None`, and loudly so, if none is installed.
pub fn browser() -> Result<Option<Browser>> {
    match browser::is_installed() {
        true => Browser::start().map(Some),
        false => lab::skip("the page's tests need chromium and chromedriver").map(|()| None),
    }
}

/// The page of a stage's store, and a browser.
pub struct Desk {
    browser: Browser,
    ui: Ui,
}

impl Room {
    /// Opens the overview of this namespace, and takes `steps` from there.
    pub fn visit(&self, steps: impl for<'a> FnOnce(&'a Visitor<'a>) -> Result<&'a Visitor<'a>>) -> Result<()> {
        let mut desk = self.scene.desk.lock().unwrap_or_else(PoisonError::into_inner);
        let Desk { browser, ui } = match &mut *desk {
            Some(desk) => desk,
            None => {
                let Some(browser) = browser()? else { return Ok(()) };
                let ui =
                    Ui::start(&mut self.scene.command("ui --no-open")?, &self.scene.cluster.base.fresh_path("ui.log"))?;
                desk.insert(Desk { browser, ui })
            }
        };
        let visitor = Visitor(browser);
        steps(visitor.opens(&ui.at(&format!("overview?namespace={}", self.namespace)))?)?.check_console()?;
        // A live page would go on asking.
        browser.go("about:blank")
    }
}

/// The steps that every story takes.
pub trait Story {
    /// The view's sentences have these parts. Neither they nor its chain of causes name the bystander.
    fn tells(&self, parts: &[&str]) -> Result<&Self>;
    /// Follows the link to a caller in a part of the page, and arrives at that caller's view.
    fn ends_at(&self, within: &str, caller: &str) -> Result<&Self>;
}

impl Story for Visitor<'_> {
    fn tells(&self, parts: &[&str]) -> Result<&Self> {
        let told = self.text(".summary, .chain")?;
        ensure!(!told.contains(BYSTANDER), "the bystander is named:\n{told}");
        self.reads(".summary", parts)
    }

    fn ends_at(&self, within: &str, caller: &str) -> Result<&Self> {
        self.follows(&format!("{within} .who"), caller)?
            .reads("h1", &[&caller.replace('/', ":")])?
            .reads("#places", &["127.0.0.1"])
    }
}

/// Runs the first command that a part of the page shows, through a shell, and gives its JSON.
fn run_shown_command(page: &Visitor, within: &str) -> Result<String> {
    let shown = page.run(&format!("return document.querySelector('{within} .command code').textContent"))?;
    let arguments = lab::audit::text(&shown).strip_prefix("whodid ").unwrap_or_default();
    let mut shell = std::process::Command::new("sh");
    lab::process::output(shell.args(["-c", &format!("exec \"$0\" {arguments} -o json")]).arg(lab::capture::binary()?))
}

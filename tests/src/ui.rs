//! `whodid ui`, and a visitor who uses its page.

use std::{path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{browser::Browser, process::Process, wait_for, wait_until};

/// A running `whodid ui`.
pub struct Ui {
    pub process: Process,
    /// As the ready line has it.
    pub address: String,
}

impl Ui {
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let mut process = Process::spawn(command, log)?;
        let line = process.wait_for_log("ready")?;
        let address = line
            .split_whitespace()
            .find(|word| word.starts_with("http://"))
            .context("the ready line has no address")?;
        Ok(Self { address: address.into(), process })
    }

    /// The address of a view, such as `timeline?namespace=shop`.
    pub fn at(&self, view: &str) -> String {
        let root: Vec<_> = self.address.split('/').take(4).collect();
        format!("{}/{view}", root.join("/"))
    }
}

/// Each step waits for the answer that it leads to, and fails if the console has an error or a warning.
pub struct Visitor<'a>(pub &'a Browser);

impl Visitor<'_> {
    /// Does something that makes the page ask anew, and waits for that answer.
    pub fn then_waits(&self, step: impl FnOnce() -> Result<()>) -> Result<&Self> {
        self.run("window.lastAnswer = document.querySelector('.answer')")?;
        step()?;
        let is_new = "const answer = document.querySelector('main[aria-busy=false] .answer');
                      return answer !== null && answer !== window.lastAnswer";
        // A script fails while the browser is between two documents.
        wait_until("the page's answer", || Ok(self.run(is_new).is_ok_and(|is_new| is_new == true)))
            .with_context(|| format!("{:?} {:?}", self.text("body"), self.0.complaints()))?;
        self.check_console()
    }

    pub fn check_console(&self) -> Result<&Self> {
        let complaints = self.0.complaints()?;
        ensure!(complaints.is_empty(), "the console has {complaints:?}");
        Ok(self)
    }

    pub fn run(&self, script: &str) -> Result<Value> {
        self.0.run(script, json!([]))
    }

    pub fn opens(&self, address: &str) -> Result<&Self> {
        self.then_waits(|| self.0.go(address))
    }

    /// The browser may restore the page as it was left, and then nothing is asked anew.
    pub fn goes_back(&self) -> Result<&Self> {
        let left = self.run("return location.href")?;
        self.0.back()?;
        let is_back = || {
            self.0.run(
                "return location.href !== arguments[0] && !!document.querySelector('main[aria-busy=false]')",
                json!([left]),
            )
        };
        wait_until("the page before", || Ok(is_back().is_ok_and(|is_back| is_back == true)))?;
        self.check_console()
    }

    /// The first visible match of `selector` that has `text`. `within` has each of `beside` too.
    pub fn find(&self, within: &str, beside: &[&str], selector: &str, text: &str) -> Result<Value> {
        let script = "const [within, beside, selector, text] = arguments;
            return [...document.querySelectorAll(within)]
                .filter((part) => beside.every((own) => part.textContent.includes(own)))
                .flatMap((part) => [...part.querySelectorAll(selector)])
                .find((element) => element.checkVisibility() && element.textContent.includes(text)) ?? null";
        let found = self.0.run(script, json!([within, beside, selector, text]))?;
        ensure!(!found.is_null(), "`{within}` has no {selector} `{text}` beside {beside:?}:\n{}", self.text("body")?);
        Ok(found)
    }

    /// Follows the first link with this text in a part of the page, such as `#changes`.
    pub fn follows(&self, within: &str, text: &str) -> Result<&Self> {
        let link = self.find(within, &[], "a", text)?;
        self.then_waits(|| self.0.click(&link))
    }

    /// The same, in the first row of a list that has each of `row`.
    pub fn follows_in_row(&self, row: &[&str], text: &str) -> Result<&Self> {
        let link = self.find(".row", row, "a", text)?;
        self.then_waits(|| self.0.click(&link))
    }

    /// Opens what is folded in the first row that has each of `row`.
    pub fn unfolds(&self, row: &[&str], summary: &str) -> Result<&Self> {
        self.0.click(&self.find(".row", row, "summary", summary)?).map(|()| self)
    }

    /// Types into a filter's box, and presses Enter.
    pub fn filters(&self, name: &str, value: &str) -> Result<&Self> {
        let input = self.find("form", &[], &format!("input[name={name}]"), "")?;
        self.then_waits(|| self.0.type_into(&input, &format!("{value}{}", crate::browser::keys::ENTER)))
    }

    pub fn switches(&self, label: &str) -> Result<&Self> {
        let switch = self.find("form", &[], "label", label)?;
        self.then_waits(|| self.0.click(&switch))
    }

    /// The visible text of all matches.
    pub fn text(&self, selector: &str) -> Result<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].filter((part) => part.checkVisibility())
                          .map((part) => part.innerText).join('\\n')";
        Ok(self.0.run(script, json!([selector]))?.as_str().unwrap_or_default().into())
    }

    /// That part of the page shows each of `parts`, in this order.
    pub fn reads(&self, selector: &str, parts: &[&str]) -> Result<&Self> {
        let text = self.text(selector)?;
        let mut rest = text.as_str();
        for part in parts {
            rest =
                rest.split_once(part).with_context(|| format!("no `{part}` in its place in `{selector}`:\n{text}"))?.1;
        }
        Ok(self)
    }

    /// Waits, with no step of the visitor's, until the page shows `text` or no longer does.
    pub fn waits_until(&self, selector: &str, text: &str, is_shown: bool) -> Result<&Self> {
        let what = format!("`{selector}` to {} `{text}`", if is_shown { "show" } else { "lose" });
        let has_come = || Ok((self.text(selector)?.contains(text) == is_shown).then_some(self));
        wait_for(&what, has_come).with_context(|| self.text("body").unwrap_or_default())
    }

    /// The address's parameter.
    pub fn parameter(&self, name: &str) -> Result<Option<String>> {
        let value = self.0.run("return new URLSearchParams(location.search).get(arguments[0])", json!([name]))?;
        Ok(value.as_str().map(String::from))
    }

    /// A point of the window, by its shares of an element's width and height.
    pub fn point_in(&self, selector: &str, across: f64, down: f64) -> Result<(f64, f64)> {
        let script = "const [selector, across, down] = arguments, box = document.querySelector(selector).getBoundingClientRect();
                      return [box.left + box.width * across, box.top + box.height * down]";
        Ok(serde_json::from_value(self.0.run(script, json!([selector, across, down]))?)?)
    }
}

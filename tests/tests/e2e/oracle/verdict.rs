//! Holds answers against what really happened.

use std::fmt;

use lab::audit::text;
use serde_json::Value;

use super::{
    etcd::Change,
    headline::{Act, claims},
    question::{Answer, Kind},
    truth::Deed,
};

/// How many wrong answers of each kind are spelled out.
const SHOWN: usize = 8;

#[derive(Default)]
pub struct Verdict {
    pub asked: usize,
    /// Answers that were complete, and that had at least one write to show.
    pub proven: usize,
    /// Those of them whose period had no end.
    pub proven_up_to_now: usize,
    /// How often a headline was understood to say that someone did a certain thing.
    pub names_checked: usize,
    pub missing: Vec<String>,
    pub misnamed: Vec<String>,
    pub failed: Vec<String>,
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Whether a record has the request, with its caller and this change.
fn is_listed(records: &Value, deed: &Deed, change: &Change) -> bool {
    items(records).iter().any(|record| {
        record["auditId"] == deed.request.audit_id
            && record["user"]["name"] == deed.request.user
            && items(&record["effects"]).iter().any(|effect| effect["name"] == change.name)
    })
}

/// Whether the change's row counts at least as many requests as are owed to it.
fn is_counted(rows: &Value, deed: &Deed, change: &Change, owed: &[(&Deed, &Change)]) -> bool {
    fn group<'a>(deed: &'a Deed, change: &'a Change) -> [&'a str; 5] {
        [deed.request.user, deed.request.verb, &change.resource, &change.namespace, &change.name]
    }
    let is_its_row = |row: &&Value| {
        // A type's name may be followed by its group.
        let part = |by: &str| text(&row["key"][by]).split('.').next().unwrap_or_default();
        ["user", "verb", "resource", "namespace", "name"].map(part) == group(deed, change)
    };
    let counted: u64 = items(rows).iter().filter(is_its_row).filter_map(|row| row["count"].as_u64()).sum();
    counted >= owed.iter().filter(|(other, its)| group(other, its) == group(deed, change)).count() as u64
}

impl Verdict {
    pub fn judge(&mut self, answer: &Answer, deeds: &[Deed]) {
        self.asked += 1;
        let question = &answer.question;
        let asked = format!("`{}`, asked at {:.6}", question.arguments(), answer.asked);
        let body = match &answer.body {
            Ok(body) => body,
            Err(message) => {
                return self.failed.push(format!("{asked}: {}", message.lines().next().unwrap_or_default()));
            }
        };

        // An answer that admits to being incomplete owes nothing.
        let owed = if body["coverage"]["complete"] == true { answer.owed(deeds) } else { vec![] };
        let lacking = owed.iter().find(|(deed, change)| match question.kind {
            Kind::Top => !is_counted(&body["rows"], deed, change, &owed),
            Kind::History | Kind::Log => !is_listed(&body["records"], deed, change),
        });
        if let Some((deed, change)) = lacking {
            self.missing.push(format!("{asked}\n    lacks {change:?}\n    of {:?}", deed.request));
        } else if !owed.is_empty() {
            self.proven += 1;
            self.proven_up_to_now += usize::from(question.until.is_none());
        }

        let headline = text(&body["summary"][0]);
        let superseded = if question.is_about_one_object() { &owed[..] } else { &[] };
        for claim in claims(headline) {
            let repeats_the_question = claim.act == Act::Tried
                && items(&body["records"]).is_empty()
                && question.user.as_deref() == Some(claim.user);
            self.names_checked += usize::from(claim.act != Act::Tried);
            if !repeats_the_question && !claim.is_true(answer, deeds, superseded) {
                self.misnamed.push(format!("{asked}\n    says \"{headline}\"\n    which is false in {claim:?}"));
            }
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { asked, proven, proven_up_to_now, names_checked, missing, misnamed, failed } = self;
        writeln!(out, "{asked} questions, {names_checked} names checked in headlines,")?;
        writeln!(out, "{proven} complete answers with writes to show, {proven_up_to_now} of them up to now")?;
        for (what, cases) in [("lack a write", missing), ("name the wrong person", misnamed), ("failed", failed)] {
            writeln!(out, "{} {what}", cases.len())?;
            cases.iter().take(SHOWN).try_for_each(|case| writeln!(out, "  {case}"))?;
        }
        Ok(())
    }
}

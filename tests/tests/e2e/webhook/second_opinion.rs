//! Puts a story's question to the webhook as well. It must say what the agent does, or that it cannot know.

use anyhow::Result;
use lab::{audit::text, capture::Capture};
use serde_json::{Value, json};

use crate::truth::answer::{Answer, ask};

fn items<'a>(answer: &'a Answer, list: &str) -> impl Iterator<Item = &'a Value> {
    answer.json[list].as_array().into_iter().flatten()
}

fn user(item: &Value) -> &str {
    text(&item["record"]["user"]["name"])
}

fn causes(answer: &Answer) -> Vec<&str> {
    items(answer, "causes").map(user).collect()
}

/// Who did what, less times and what only the agent has, such as certificates and kubectl's sessions.
fn essence(answer: &Answer) -> Value {
    let headline = text(&answer.json["summary"][0]).split(' ');
    let headline: Vec<_> = headline.filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect();
    let mut askers: Vec<_> = items(answer, "changes").map(user).collect();
    askers.dedup();
    let revisions: Vec<_> =
        items(answer, "revisions").map(|made| json!([made["operation"], made["status"], user(made)])).collect();
    let deleters = items(answer, "rows").filter(|row| row["deleted"] != 0);
    let mut deleters: Vec<_> = deleters.map(|row| format!("{} {}", row["key"], row["deleted"])).collect();
    deleters.sort();
    let fight = &answer.json["fight"];
    json!([
        headline,
        causes(answer),
        askers,
        revisions,
        deleters,
        fight["users"],
        fight["field"],
        answer.json["burst"]["user"]
    ])
}

pub fn agrees(webhook: &Capture, question: &str, agents: &Answer) -> Result<()> {
    let own = ask(webhook, question)?;
    let both = format!("`{question}`\nThe agent:\n{}\nThe webhook:\n{}", agents.text, own.text);
    own.never_says("Nobody tried");
    assert!(!own.text.contains("bystander") || agents.text.contains("bystander"), "{both}");
    if question.contains("--status") {
        own.is_limited_by("no-request-details");
    } else if agents.json["possibleAttempts"].is_array() {
        own.is_limited_by("no-refusals");
    } else if causes(&own).len() > causes(agents).len() {
        // The webhook sees every server, and the agent one.
        assert!(causes(&own).starts_with(&causes(agents)), "{both}");
    } else {
        // Two controllers may race for one deletion, and a busy machine may make the server give up on a call.
        let has_no_caller = own.text.contains("unknown") || items(&own, "rows").any(|row| row["key"]["user"] == "");
        let is_unsure = has_no_caller || own.json["coverage"]["gaps"] != json!([]);
        assert!(is_unsure || essence(&own) == essence(agents), "{both}");
    }
    Ok(())
}

//! What a history says where a webhook's evidence falls short of a stored change with a caller.

use super::{
    earlier::End,
    fields::{self, IN_A_SENTENCE},
    words::{self, clock, person, span},
};
use crate::query::{event::Event, history::Story};

/// The sentence for a write that was only admitted. `deletion` is what ended the object that it would make again.
pub fn admitted(event: &Event, deletion: Option<&End>) -> Option<String> {
    let changes = fields::after_colon(event.admitted()?, IN_A_SENTENCE);
    let (who, at) = (person(&event.record), clock(event.time));
    Some(match deletion {
        Some(end) => format!(
            "Admitted, not confirmed: {who} asked to recreate it at {at}, {} after {} {} it.",
            span(event.time.since(end.event.time)),
            person(&end.event.record),
            end.deed
        ),
        None => format!("Admitted, not confirmed: {who} {} it at {at}{changes}.", words::asked(event)),
    })
}

/// Why the headline's event has no caller, or no outcome.
pub fn doubts(story: &Story) -> Option<String> {
    let event = story.headline.event()?;
    let request = event.request()?;
    let has_cause = story.chain.as_ref().is_some_and(|chain| !chain.links.is_empty());
    let text = match request.candidates.len() {
        _ if event.admitted().is_some() => {
            "The webhook could not see what that stored. For a type that it does not watch, the object's next write can show that."
        }
        _ if !event.lacks_caller() || has_cause => return None,
        0 => "The webhook has no review of that write.",
        1 => "That request fits the change, but the webhook may have missed another that does too.",
        _ => "They asked for the same change at the same time, and nothing shows whose request was stored.",
    };
    Some(text.into())
}

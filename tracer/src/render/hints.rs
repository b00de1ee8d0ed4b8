//! Hints, and notices while following, in words.

use super::words::few;
use crate::{archive::Notice, query::hints::Hint, record::Verb};

pub fn hint(hint: &Hint) -> String {
    match hint {
        Hint::Elsewhere(namespaces) => format!("This name has a history in {}; choose with -n.", few(namespaces)),
        Hint::Nowhere => "No namespace has a history of this name.".into(),
        Hint::NearNames(names) => format!("Similar names have records: {}.", few(names)),
        Hint::NearUsers(names) => format!("Similar users have records: {}.", few(names)),
        Hint::NearFields(paths) => {
            format!("--field begins at the top of the object. Similar fields have changed: {}.", few(paths))
        }
        Hint::NotFollowedBack(users) => format!(
            "The objects of {} are too many to credit to whoever asked for each; give a shorter period or a namespace.",
            few(users)
        ),
        Hint::NotFollowedAcrossClusters => {
            "Objects count for the controllers that created or deleted them; with one --cluster-name, they count for whoever asked.".into()
        }
        Hint::ReadAsYesterday => "That time is still to come today, so it was read as yesterday's.".into(),
        Hint::NearVerbs(verb) => {
            let near = match verb {
                Verb::Update => "most updates are sent as patch; try --verb update,patch or --action updated",
                Verb::Patch => "an update can also be sent as update; try --verb update,patch or --action updated",
                Verb::Create => "server-side apply creates by patch; try --action created",
                Verb::Get => "kubectl get also sends list and watch; try --verb get,list,watch",
                Verb::Other(_) => "is only for paths such as /healthz; for objects try --verb create,update",
                _ => {
                    "objects also go by delete, deletecollection, eviction or the loss of a finalizer; try --action deleted"
                }
            };
            format!("--verb {verb} is exact, and {near}.")
        }
        Hint::TakenForSubresource(name) => {
            format!("`{name}` was taken for a subresource; for an object use --name {name}.")
        }
        Hint::ReadAsUtc { local_zone } => {
            format!(
                "A time with no zone was read as UTC, and not in your zone ({local_zone}); --tz local changes that."
            )
        }
        Hint::UntilIsInTheFuture => "--until is in the future, so the answer ends at the present.".into(),
        Hint::UntilIsStartOfDay => {
            "A date alone means the start of that day, so --until leaves the day itself out.".into()
        }
        Hint::CountedByEachServer => {
            "An aggregated server is recorded too, so a request that is passed on to it counts twice. What it stored counts for the user that it saw, which may be the aggregator.".into()
        }
        Hint::ReadAsMinutes => "M was read as minutes; for a month give 30d.".into(),
        Hint::NotSplitAtCommas => {
            "Names and users may have commas, and are not split at them; repeat --name or --user for several.".into()
        }
        Hint::UserAgentIsPlainText => {
            "--user-agent is plain text within the User-Agent header; `top --by user-agent` lists those.".into()
        }
        Hint::Namesakes { taken, others } => {
            format!("The type was read as the built-in {taken}; add the group to ask about {}.", few(others))
        }
        Hint::NoNamespace { resource } => format!("-n does not apply, since {resource} are in no namespace."),
    }
}

pub fn notice(notice: &Notice) -> String {
    match notice {
        Notice::Silent { archive, error } => format!("The log is incomplete until {archive} answers again: {error}"),
        Notice::AnswersAgain { archive } => format!("{archive} answers again, and what it stored meanwhile follows."),
        Notice::AnswersLate { archive } => {
            format!("{archive} answers now. Its new records follow; ask again for earlier ones.")
        }
        Notice::NotRecording { archive } => {
            format!("Nothing is recording into {archive} now, so the log is incomplete from here.")
        }
        Notice::NewStore { archive } => format!("{archive} has begun a new store, so records may be missing."),
        Notice::Unreadable { archive, rows } => format!("Rows of {archive} cannot be read, and were skipped: {rows}."),
    }
}

//! A filter as SQL. What it says of callers, clusters and time is exact. Of objects and deeds it may let more through,
//! and [`Filter::matches`] has the last word.

use std::time::Duration;

use crate::{
    archive::{Filter, Name, Pattern},
    clickhouse::{
        Parameters,
        row::{REPLACED, as_uuid},
        time_literal,
    },
    record::{Action, TEXT_BYTES, Verb},
};

/// A period's records are looked for from this long before it. The server itself ends a request after a minute.
const LONGEST_REQUEST: Duration = Duration::from_secs(3600);

/// The conditions of one query, and their values.
#[derive(Clone, Default)]
pub struct Conditions {
    pub parameters: Parameters,
    /// If a row passes these, so does one that takes its place. They can thus go before repeats are removed.
    early: Vec<String>,
    late: Vec<String>,
}

fn any(conditions: impl IntoIterator<Item = String>) -> String {
    let conditions: Vec<_> = conditions.into_iter().collect();
    if conditions.is_empty() { "false".into() } else { format!("({})", conditions.join(" OR ")) }
}

fn like(pattern: &str) -> String {
    pattern.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_").replace('*', "%")
}

/// Some patterns, ready to be tested against a column.
pub struct Texts {
    /// Each is a parameter.
    whole: Option<String>,
    wild: Vec<String>,
    /// Those that are longer than a record keeps.
    long: Vec<String>,
}

impl Texts {
    /// The tests that no index serves.
    fn others(&self, text: &str) -> Vec<String> {
        let uncut = format!(r"replaceRegexpOne({text}, '\\x{{FFFD}}+$', '')");
        let is_cut = |whole| format!("(length({text}) + 3 >= {TEXT_BYTES} AND startsWith({whole}, {uncut}))");
        self.wild.iter().map(|pattern| format!("{text} LIKE {pattern}")).chain(self.long.iter().map(is_cut)).collect()
    }

    pub fn has(&self, column: &str) -> String {
        any(self.whole.iter().map(|texts| format!("{column} IN {texts}")).chain(self.others(column)))
    }

    fn has_any(&self, array: &str) -> String {
        let others = Some(self.others("text")).filter(|others| !others.is_empty());
        let others = others.map(|others| format!("arrayExists(text -> {}, {array})", any(others)));
        any(self.whole.iter().map(|texts| format!("hasAny({array}, {texts})")).chain(others))
    }
}

/// Patterns that match at least what the names do, among those that are not empty.
pub fn as_patterns(names: &[Name]) -> Vec<Pattern> {
    let pattern = |name: &Name| match name {
        Name::Is(name) => Some(Pattern::Is(name.clone())),
        Name::Matches(matches) => Some(Pattern::Wild { matches: matches.clone() }),
        Name::RevisionOf(stem) => Some(Pattern::parse(&format!("{stem}.v*"))),
        Name::Missing => None,
    };
    names.iter().filter_map(pattern).collect()
}

impl Conditions {
    pub fn and(&mut self, condition: String) {
        self.early.push(condition);
    }

    /// For what a later stage of an audit log's request can stop being true of.
    fn and_finally(&mut self, condition: String) {
        self.early.push(format!("(source = 'audit' OR {condition})"));
        self.late.push(condition);
    }

    pub fn texts(&mut self, patterns: &[Pattern]) -> Texts {
        let whole: Vec<_> = patterns.iter().filter_map(Pattern::exact).collect();
        let wild = patterns.iter().filter(|pattern| pattern.exact().is_none());
        Texts {
            wild: wild.map(|pattern| self.parameters.text(&like(&pattern.to_string()))).collect(),
            long: whole.iter().filter(|text| text.len() > TEXT_BYTES).map(|text| self.parameters.text(text)).collect(),
            whole: (!whole.is_empty()).then(|| self.parameters.texts(whole)),
        }
    }

    /// An empty list lets everything through.
    pub fn and_among(&mut self, column: &str, values: &[impl AsRef<str>]) {
        let condition = match values {
            [] => return,
            // With this form, ClickHouse can read in the table's order.
            [only] => format!("{column} = {}", self.parameters.text(only.as_ref())),
            _ => format!("{column} IN {}", self.parameters.texts(values)),
        };
        self.and(condition);
    }

    /// Adds all of `filter` but its clusters.
    pub fn and_filter(&mut self, filter: &Filter) {
        if let Some(since) = filter.since {
            self.and(format!("time >= {}", time_literal(since.minus(LONGEST_REQUEST))));
            let lasted = "toInt64(ifNull(duration_micros, 0) + overrun_micros)";
            self.and(format!("toUnixTimestamp64Micro(time) + {lasted} >= {}", since.0));
        }
        self.early.extend(filter.until.map(|until| format!("time <= {}", time_literal(until))));
        self.and_callers(filter);
        self.and_objects(filter);
        self.and_deeds(filter);
    }

    fn and_callers(&mut self, filter: &Filter) {
        if !filter.users.is_empty() {
            let users = self.texts(&filter.users).has_any("users");
            self.and(users);
        }
        if !filter.excluded_users.is_empty() {
            let users = self.texts(&filter.excluded_users).has_any("users");
            self.and_finally(format!("NOT {users}"));
        }
        if filter.humans {
            self.and_finally("is_human".into());
        }
        self.and_among("verb", &filter.verbs.iter().map(|verb| verb.as_str()).collect::<Vec<_>>());
        self.and_among("source_ip", &filter.source_ips.iter().map(ToString::to_string).collect::<Vec<_>>());
        if !filter.statuses.is_empty() {
            let ranges = filter.statuses.iter().map(|(low, high)| format!("status BETWEEN {low} AND {high}"));
            self.and(format!("ifNull({}, false)", any(ranges)));
        }
        if !filter.user_agents.is_empty() {
            let has = |part: &String| format!("position(lowerUTF8(user_agent), {}) > 0", self.parameters.text(part));
            let agents = any(filter.user_agents.iter().map(has));
            self.and(agents);
        }
    }

    /// A simple record is found by the table's order. Each day's few others are together, and are all looked at.
    fn and_objects(&mut self, filter: &Filter) {
        let (mut simple, mut other) = (vec!["is_simple".to_owned()], vec!["NOT is_simple".to_owned()]);
        let mut add = |texts: Texts, column: &str, also: Option<&str>| {
            let own = texts.has(column);
            simple.push(any([own.clone()].into_iter().chain(also.map(String::from))));
            other.push(any([own, texts.has_any(&format!("effects.{column}"))]
                .into_iter()
                .chain(also.map(String::from))));
        };
        if !filter.types.is_empty() {
            let resources: Vec<_> = filter.types.iter().map(|ty| Pattern::Is(ty.resource.clone())).collect();
            add(self.texts(&resources), "resource", None);
        }
        if !filter.namespaces.is_empty() {
            let takes_none = filter.namespaces.iter().any(|pattern| pattern.matches(""));
            add(self.texts(&filter.namespaces), "namespace", takes_none.then_some("resource = 'namespaces'"));
        }
        if !filter.names.is_empty() {
            let takes_none = filter.names.iter().any(|name| name.matches(""));
            let mut patterns = as_patterns(&filter.names);
            patterns.extend(takes_none.then(|| Pattern::Is(String::new())));
            add(self.texts(&patterns), "name", takes_none.then_some("NOT is_named"));
        }
        if filter.names.contains(&Name::Missing) {
            let writes = self.parameters.texts(Verb::WRITES.iter().map(Verb::as_str));
            self.and(format!("(verb IN {writes} OR notEmpty(effects.op))"));
        }
        if simple.len() > 1 {
            self.and(any([simple.join(" AND "), other.join(" AND ")]));
        }
    }

    fn and_deeds(&mut self, filter: &Filter) {
        if !filter.families.is_empty() {
            let uuids: Vec<_> = filter.families.iter().filter_map(|uid| as_uuid(uid)).collect();
            let has_others = uuids.len() < filter.families.len();
            let uuids = self.parameters.uuids(&uuids);
            let columns = ["effects.uid", "owner_uids"].map(|column| format!("hasAny({column}, {uuids})"));
            // Some aggregated servers make uids that are no UUIDs.
            let others = r#"arrayExists(json -> match(json, '"uid":"[^"]'), effects.rest)"#;
            self.and(any(columns.into_iter().chain(has_others.then(|| others.into()))));
        }
        if !filter.fields.is_empty() {
            let mut has = |word: &str| format!("position(json, {}) > 0", self.parameters.text(word));
            let fields = filter.fields.iter().map(|field| field.last_plain_key().map_or("json != ''".into(), &mut has));
            let fields = any(fields);
            self.and(format!("arrayExists(json -> {fields}, effects.changes)"));
        }
        if filter.lacking_changes {
            let lacks = "op = 'updated' AND (changes = '' OR position(more, 'changesCut') > 0)";
            self.and(format!("arrayExists((op, changes, more) -> {lacks}, effects.op, effects.changes, effects.rest)"));
        }
        if !filter.actions.is_empty() {
            let words = self.parameters.texts(filter.actions.iter().map(|action| action.word()));
            // The status of a write whose result was not seen may speak for these.
            let may_be_claimed = filter.actions.iter().any(|action| matches!(action, Action::Created | Action::Scaled));
            let claimed = if may_be_claimed { " OR outcome = 'unproven'" } else { "" };
            self.and_finally(format!("(action IN {words} OR hasAny(effects.action, {words}){claimed})"));
        }
        if filter.without_routine {
            self.and_finally("NOT is_routine".into());
        }
    }

    fn early(&self) -> String {
        if self.early.is_empty() { "true".into() } else { self.early.join(" AND ") }
    }

    /// What follows the columns of a `SELECT`. It gives each record once.
    pub fn source(&self) -> String {
        let late: String = self.late.iter().map(|condition| format!(" AND {condition}")).collect();
        format!("FROM records FINAL PREWHERE {} WHERE version < {REPLACED}{late}", self.early())
    }

    /// The same, but quicker, and with any repeats and replaced records.
    pub fn rough_source(&self) -> String {
        format!("FROM records WHERE {}", self.early())
    }
}

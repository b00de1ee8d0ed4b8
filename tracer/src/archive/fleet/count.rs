//! Grouping in the database. It counts the simple records of each caller and shape, and each of its groups is then
//! judged once, by the code that judges whole records.

use anyhow::Result;

use super::conditions::{Conditions, as_patterns};
use crate::{
    archive::{
        By, Filter, GroupKey, Grouping, Lineage, Name, Row, allows,
        sieve::deeds::{Case, Deeds},
        tally::{BUCKETS, GENERATED_ALPHABET, name_prefix},
    },
    clickhouse::{
        Client, Rows,
        row::{Decoder, OF_RECORD},
    },
};

/// A kubelet's removal of a pod may be no deletion of its own.
const IS_NODE: &str = "startsWith(user, 'system:node:')";

/// The answer to one grouping query, while it is read.
pub struct Count {
    rows: Rows,
    deeds: Deeds,
    decoder: Decoder,
    /// How many records had a shape that does not decode.
    pub unreadable: u64,
}

/// `None` for what follows from a record's shape, namespace and name.
fn caller_column(by: By) -> Option<&'static str> {
    Some(match by {
        By::User => "user",
        By::Person => "person",
        By::Impersonated => "impersonated",
        By::Pod => "pod",
        By::Cert => "certificate",
        By::UserAgent => "user_agent",
        By::SourceIp => "source_ip",
        By::Cluster => "cluster",
        By::Verb | By::Resource | By::Version | By::Status | By::FieldManager | By::Refusal => return None,
        By::Action | By::Namespace | By::Name | By::NamePrefix => return None,
    })
}

/// Which of so many parts of the period a row is in, by the very arithmetic of [`Grouping`].
fn part(grouping: &Grouping, parts: usize) -> String {
    let micros = format!("greatest(toUnixTimestamp64Micro(time) - ({}), 0)", grouping.from.0);
    let whole = grouping.to.since(grouping.from);
    if whole.is_zero() {
        return format!("{micros} > 0");
    }
    let seconds = |micros: &str| format!("(intDiv({micros}, 1000000) + {micros} % 1000000 * 1000 / 1e9)");
    let share = format!("{} / {}", seconds(&micros), seconds(&whole.as_micros().to_string()));
    format!("least(floor({share} * {parts}), {})", parts - 1)
}

/// Rows that agree in these are alike to the question, so that any one's namespace and name can stand for all.
fn object_keys(conditions: &mut Conditions, filter: &Filter, by: &[By]) -> Vec<String> {
    let mut keys = vec![];
    if by.contains(&By::Namespace) {
        keys.push("namespace".into());
    } else if !filter.namespaces.is_empty() {
        keys.push(conditions.texts(&filter.namespaces).has("namespace"));
    }
    if by.contains(&By::Name) || filter.names.iter().any(|name| matches!(name, Name::RevisionOf(_))) {
        return [keys, vec!["name".into()]].concat();
    }
    let patterns = as_patterns(&filter.names);
    keys.extend((!filter.names.is_empty()).then(|| "empty(name)".into()));
    keys.extend((!patterns.is_empty()).then(|| conditions.texts(&patterns).has("name")));
    if by.contains(&By::NamePrefix) {
        let is_generated = format!("length(name) > 5 AND match(name, '[{GENERATED_ALPHABET}]{{5}}$')");
        keys.push(format!("if({is_generated}, left(name, -5), replaceRegexpOne(name, '[0-9]+$', ''))"));
    }
    keys
}

impl Count {
    /// `conditions` are those of `filter`, which asks for nothing that needs an effect.
    pub fn start(
        client: &mut Client,
        filter: &Filter,
        grouping: &Grouping,
        mut conditions: Conditions,
    ) -> Result<Self> {
        conditions.and("is_simple".into());
        let callers: String =
            grouping.by.iter().filter_map(|by| caller_column(*by)).map(|column| format!("{column}, ")).collect();
        let mut keys = object_keys(&mut conditions, filter, &grouping.by);
        keys.push(part(grouping, BUCKETS));
        keys.extend((grouping.slices > 0).then(|| part(grouping, grouping.slices.into())));
        // Only a whole record has its owners. A tuple is written as its parts are.
        let latest =
            if grouping.with_lineage { format!(", argMax(({OF_RECORD}), (time, seq))") } else { String::new() };
        let sql = format!(
            "SELECT {callers}shape, {IS_NODE}, any(namespace), any(name), min(time), count(){latest} {}
             GROUP BY {callers}shape, {IS_NODE}, {}",
            conditions.source(),
            keys.join(", ")
        );
        let rows = client.select(&sql, &conditions.parameters)?;
        let by = grouping.by.iter().copied().filter(|by| caller_column(*by).is_none()).collect();
        Ok(Self { rows, deeds: Deeds::new(filter, by), decoder: Decoder::default(), unreadable: 0 })
    }

    /// Adds what the database's next group amounts to. It is `false` at the end.
    pub fn next(&mut self, filter: &Filter, grouping: &Grouping, found: &mut Vec<Row>) -> Result<bool> {
        let rows = &mut self.rows;
        if !rows.has_more()? {
            return Ok(false);
        }
        let callers = grouping.by.iter().filter(|by| caller_column(**by).is_some());
        let callers = callers.map(|by| Ok((*by, rows.text()?))).collect::<Result<GroupKey>>()?;
        let (shape, is_node, namespace, name) = (rows.bytes()?, rows.flag()?, rows.text()?, rows.text()?);
        let (time, count) = (rows.time()?, rows.int64()?.unsigned_abs());
        let latest = if grouping.with_lineage { self.decoder.record(rows)? } else { None };

        let case = Case {
            has_namespace: allows(&filter.namespaces, |pattern| pattern.matches(&namespace)),
            has_name: allows(&filter.names, |own| own.matches(&name)),
        };
        let shape = self.deeds.number(&shape);
        let Some(judged) = self.deeds.of(shape, case) else {
            self.unreadable += count;
            return Ok(true);
        };
        for deed in judged.of_node.as_ref().filter(|_| is_node).unwrap_or(&judged.usual).clone() {
            let mut row = Row { key: callers.clone(), ..Row::default() };
            for (by, value) in self.deeds.keys.get(deed.key) {
                let value = match by {
                    By::Namespace if deed.takes_namespace => &namespace,
                    By::Name if deed.takes_name => &name,
                    By::NamePrefix if deed.takes_name => name_prefix(&name),
                    _ => value,
                };
                row.key.insert(*by, value.into());
            }
            deed.add_to(&mut row, grouping.bucket(time), count);
            grouping.slice(time).into_iter().for_each(|slice| row.slices.add(slice, count));
            row.lineage = latest.as_ref().and_then(|record| Lineage::in_group(record, &row.key));
            found.push(row);
        }
        Ok(true)
    }
}

//! Finds a write's field manager in `managedFields`, where the server notes the start of a user agent too.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::version::Fields;

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(default)]
    manager: String,
    #[serde(default)]
    operation: String,
    #[serde(default)]
    subresource: String,
    #[serde(default)]
    time: String,
    #[serde(borrow, rename = "fieldsV1")]
    fields: Option<&'a RawValue>,
}

impl Entry<'_> {
    fn size(&self) -> usize {
        self.fields.map_or(0, |fields| fields.get().len())
    }

    /// Others only lose fields to a write. Times are in whole seconds, so the writer's may not have moved.
    fn has_written_since(&self, before: &[Self]) -> bool {
        let is_same = |other: &&Self| {
            self.manager == other.manager && self.operation == other.operation && self.subresource == other.subresource
        };
        before.iter().find(is_same).is_none_or(|earlier| self.time != earlier.time || self.size() > earlier.size())
    }
}

/// From the metadata before and after a write. `None` unless exactly one manager stands out.
pub fn of_write(old: &Fields, new: &Fields) -> Option<String> {
    let before: Vec<Entry> = old.get("managedFields").unwrap_or_default();
    let after: Vec<Entry> = new.get("managedFields")?;
    // The server itself adds an entry of this name for what an object had before anything was noted.
    let mut writers =
        after.into_iter().filter(|entry| entry.manager != "before-first-apply" && entry.has_written_since(&before));
    writers.next().filter(|_| writers.next().is_none()).map(|entry| entry.manager)
}

/// For a write that gave a field a new value and left `managedFields` as it was. Its manager had that field
/// already, and had last written in the same second, so nobody's entry is newer.
pub fn of_repeated_write(old: &Fields, new: &Fields, subresource: &str) -> Option<String> {
    let raw = |metadata: &Fields| metadata.get::<&RawValue>("managedFields").map(|raw| raw.get().to_owned());
    let entries: Vec<Entry> = new.get("managedFields").filter(|_| raw(old) == raw(new))?;
    let newest = entries.iter().map(|entry| &entry.time).max()?;
    let mut writers = entries.iter().filter(|entry| entry.time == *newest && entry.subresource == subresource);
    writers.next().filter(|_| writers.next().is_none()).map(|entry| entry.manager.clone())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each entry is `MANAGER@TIME:FIELDS`.
    fn metadata(entries: &str) -> String {
        let entry = |text: &str| {
            let parts: Vec<_> = text.split(['@', ':']).collect();
            json!({"manager": parts[0], "time": parts[1], "fieldsV1": parts[2]})
        };
        json!({"managedFields": entries.split_whitespace().map(entry).collect::<Vec<_>>()}).to_string()
    }

    #[test]
    fn a_repeated_write_is_the_only_newest_entrys() {
        for (old, new, writer) in [
            ("helm@2:ab kubectl@1:c", "helm@2:ab kubectl@1:c", Some("helm")),
            ("helm@2:ab kubectl@2:c", "helm@2:ab kubectl@2:c", None),
            ("helm@2:ab", "helm@2:a", None),
        ] {
            let [old, new] = [old, new].map(metadata);
            let [before, after] = [&old, &new].map(|json| serde_json::from_str::<Fields>(json).unwrap());
            assert_eq!(of_repeated_write(&before, &after, "").as_deref(), writer, "{old} {new}");
        }
    }

    #[test]
    fn the_writer_is_the_one_entry_that_gained() {
        for (old, new, writer) in [
            ("", "helm@1:ab", Some("helm")),
            ("helm@1:ab", "helm@1:a kubectl@2:b", Some("kubectl")),
            ("helm@1:ab kubectl@1:c", "helm@1:a kubectl@1:bc", Some("kubectl")),
            ("helm@1:ab", "helm@2:ab", Some("helm")),
            ("helm@1:ab", "helm@1:a", None),
            ("", "before-first-apply@1:a argo@1:b", Some("argo")),
            ("", "restored@1:a velero@2:b", None),
        ] {
            let [old, new] = [old, new].map(metadata);
            let [before, after] = [&old, &new].map(|json| serde_json::from_str::<Fields>(json).unwrap());
            assert_eq!(of_write(&before, &after).as_deref(), writer, "{old} {new}");
        }
    }
}

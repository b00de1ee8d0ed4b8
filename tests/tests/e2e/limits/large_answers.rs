//! Questions to stores with very many records.

use std::{iter, path::Path};

use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;
use lab::{capture::folder_bytes, process::output};
use serde_json::{Value, json};

use super::{
    MIB, answer, command,
    format_1::{self, USER},
    items, wrapped,
};
use crate::checks::says;

const DAY: SignedDuration = SignedDuration::from_hours(24);

#[test]
fn a_long_history_needs_little_memory() -> Result<()> {
    const WRITES: usize = 50_000;
    let folder = tempfile::tempdir()?;
    format_1::write(folder.path(), &format_1::spread(DAY, iter::repeat_n("busy".into(), WRITES)))?;
    // This limit counts what is allocated. One on the address space would count the executable too.
    let limits = ["prlimit", "--core=0", &format!("--data={}", 64 * MIB)];
    let ask = |question: &str| output(&mut wrapped(&limits, &command(folder.path(), question)?));

    says(&ask("configmap/busy --since 1m")?, &[&format!("The last write before that was by {USER}")]);
    says(&ask("configmap/busy")?, &[&format!("Last changed by {USER}")]);
    let history: Value = serde_json::from_str(&ask("configmap/busy -o json")?)?;
    let versions = items(&history["records"]).iter().map(|record| &record["effects"][0]["resourceVersion"]);
    assert!(versions.cloned().eq((1..=WRITES).map(|version| json!(version.to_string()))), "not every write, in order");
    Ok(())
}

#[test]
fn the_largest_group_is_first_however_many_came_before_it() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let names = (0..201_000).map(|n| format!("once-{n}")).chain(iter::repeat_n("busy".into(), 2000));
    format_1::write(folder.path(), &format_1::spread(DAY, names))?;

    let top = answer(folder.path(), "top --by name --limit 10")?;
    let mut rows: Vec<_> = items(&top["rows"]).iter().map(|row| (&row["key"]["name"], &row["count"])).collect();
    assert_eq!(rows[0], (&json!("busy"), &json!(2000)));
    rows.pop_if(|(name, _)| *name == "(others)");
    assert!(rows[1..].iter().all(|(name, count)| *name != "(others)" && *count == 1), "{rows:?}");
    Ok(())
}

/// How many bytes whodid reads to answer. The kernel adds a child's figures to its parent's when it ends.
fn bytes_read(folder: &Path, question: &str) -> Result<u64> {
    let shell = ["sh", "-c", r#""$@" >&2 && cat /proc/$$/io"#, "sh"];
    let figures = output(&mut wrapped(&shell, &command(folder, question)?))?;
    Ok(figures.lines().find_map(|line| line.strip_prefix("rchar: ")).context("no count of bytes read")?.parse()?)
}

#[test]
fn a_long_period_does_not_make_a_question_about_an_untouched_object_read_the_store() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    format_1::write(folder, &format_1::spread(DAY * 13, (0..130_000).map(|n| format!("map-{}", n % 5000))))?;
    let size = folder_bytes(folder)?;
    let one_day = bytes_read(folder, "top --since 1d")?;
    ensure!(one_day > size / 50, "reading a day of {size} bytes counts as {one_day}, so reads are not being measured");

    // A search for writes nearby ends soon in a busy namespace, and finds nothing to end it in a quiet one.
    for namespace in ["default", "quiet"] {
        let question = format!("configmap/untouched -n {namespace} --since 13d");
        let read = bytes_read(folder, &question)?;
        assert!(read < size / 4, "`{question}` read {read} bytes of a store of {size}");
    }
    Ok(())
}

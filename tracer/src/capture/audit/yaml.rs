//! YAML, as `gcloud logging read` prints it: a document for each entry, or one list of them.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use super::{envelope::Envelope, report::Skip, unwrap::Unwrapper};

/// A document takes many times its size in memory.
const LONGEST_DOCUMENT: usize = 4 << 20;
/// One of these begins a line of every LogEntry and every Event.
const KEYS: [&str; 4] = ["insertId:", "logName:", "protoPayload:", "auditID:"];

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Documents,
    List,
}

/// `None` unless the text begins as YAML of log entries.
pub fn layout(head: &str) -> Option<Layout> {
    let has_key = |line: &str| KEYS.iter().any(|key| line.starts_with(key));
    let mut lines = head.lines().take_while(|line| !line.starts_with(['{', '[']));
    lines.find_map(|line| match line.strip_prefix("- ").or(line.strip_prefix("  ")) {
        Some(item) => (has_key(item) && head.lines().any(|line| line.starts_with("- "))).then_some(Layout::List),
        None => has_key(line).then_some(Layout::Documents),
    })
}

fn hand_over(document: &str, unwrapper: &mut Unwrapper) -> Result<()> {
    let Some(first) = document.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#')) else {
        return Ok(());
    };
    // The parser's error would quote the entry.
    match serde_saphyr::from_str::<serde_json::Value>(document) {
        Ok(value) => unwrapper.value(&serde_json::value::to_raw_value(&value)?, &Envelope::default()),
        Err(_) => {
            unwrapper.skip(Skip::Other, first);
            Ok(())
        }
    }
}

pub fn read(input: impl Read, layout: Layout, unwrapper: &mut Unwrapper) -> Result<()> {
    let mut input = BufReader::new(input);
    let mut document = String::new();
    let mut line = vec![];
    for number in 1.. {
        line.clear();
        let outcome = input.by_ref().take(LONGEST_DOCUMENT as u64 + 1).read_until(b'\n', &mut line);
        if !matches!(outcome, Ok(1..)) {
            hand_over(&document, unwrapper)?;
            outcome?;
            break;
        }
        let text = String::from_utf8_lossy(&line);
        let text = text.trim_start_matches('\u{feff}');
        let is_marker = matches!(text.trim_end(), "---" | "..." | "```" | "```yaml");
        let is_next_item = layout == Layout::List && text.starts_with("- ");
        if is_marker || is_next_item {
            hand_over(&std::mem::take(&mut document), unwrapper)?;
        }
        if document.is_empty() {
            unwrapper.move_to(number)?;
        }
        if is_next_item {
            document.extend(["  ", &text[2..]]);
        } else if !is_marker {
            document += text;
        }
        ensure!(
            document.len() <= LONGEST_DOCUMENT,
            "the YAML entry at line {number} is past the limit of {}, and the rest was not read; use --format=json",
            ByteSize(LONGEST_DOCUMENT as u64)
        );
    }
    Ok(())
}

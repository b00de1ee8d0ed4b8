//! Answers as text: the answer first, the evidence next, coverage last.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use comfy_table::{ColumnConstraint, ContentArrangement, Table, presets};

use super::{
    coverage, hints,
    line::line,
    summary,
    timeline::{self, Timeline},
    words::{self, clock, escape},
};
use crate::{
    archive::By,
    query::{coverage::Coverage, helm::Release, hints::Hint, history::History, top::Top},
};

const BOLD: Style = Style::new().bold();
const WARNING: Style = AnsiColor::Yellow.on_default();
const MOST_GAPS: usize = 5;

/// All text is escaped on its way out. `out` decides whether styles are kept.
pub struct Screen<W> {
    pub out: W,
    /// `None` for no limit.
    pub width: Option<u16>,
}

impl<W: Write> Screen<W> {
    pub fn say(&mut self, style: Style, text: &str) -> io::Result<()> {
        writeln!(self.out, "{style}{}{style:#}", escape(text))
    }

    /// Breaks the text between words to fit the terminal.
    fn paragraph(&mut self, style: Style, text: &str) -> io::Result<()> {
        let Some(width) = self.width else { return self.say(style, text) };
        let options = textwrap::Options::new(width.into())
            .subsequent_indent("  ")
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::wrap(&escape(text), options).iter().try_for_each(|line| self.say(style, line))
    }

    fn table(&mut self, header: &[&str], rows: Vec<Vec<String>>) -> io::Result<()> {
        let mut table = Table::new();
        table
            .load_style(presets::NOTHING)
            .set_header(header)
            .add_rows(rows.iter().map(|row| row.iter().map(|cell| escape(cell))));
        if let Some(width) = self.width {
            table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
        }
        for (column, name) in table.column_iter_mut().zip(header) {
            column.set_padding((0, 2));
            if matches!(*name, "TIME (UTC)" | "OVER TIME") && self.width.is_some_and(|width| width >= 70) {
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        table.lines().try_for_each(|line| writeln!(self.out, "{}", line.trim_end()))?;
        writeln!(self.out)
    }

    pub fn hints(&mut self, hints: &[Hint]) -> io::Result<()> {
        hints.iter().try_for_each(|hint| self.paragraph(Style::new(), &hints::hint(hint)))
    }

    /// The first is the answer, and stands out.
    fn sentences(&mut self, sentences: &[String]) -> io::Result<()> {
        let style = |index| if index == 0 { BOLD } else { Style::new() };
        sentences.iter().enumerate().try_for_each(|(index, sentence)| self.say(style(index), sentence))
    }

    pub fn history(&mut self, history: &History) -> io::Result<()> {
        self.sentences(&summary::sentences(history))?;
        self.hints(&history.hints)?;
        writeln!(self.out)?;
        let Timeline { header, rows, earlier } = timeline::timeline(history);
        if earlier > 0 {
            self.say(Style::new(), &format!("{earlier} earlier records are left out; use --until or -o json."))?;
        }
        if !rows.is_empty() {
            self.table(&header, rows)?;
        }
        for (title, records) in [
            ("Possible attempts, whose object's name is unknown:", &history.possible_attempts),
            ("Writes nearby:", &history.nearby),
        ] {
            if !records.is_empty() {
                self.say(Style::new(), title)?;
                records.iter().try_for_each(|record| self.say(Style::new(), &line(record)))?;
                writeln!(self.out)?;
            }
        }
        self.coverage(&history.coverage)
    }

    pub fn top(&mut self, top: &Top, by: &[By], limit: usize) -> io::Result<()> {
        let names: Vec<String> = by.iter().map(|by| <&str>::from(by).to_uppercase()).collect();
        let header: Vec<&str> =
            names.iter().map(String::as_str).chain(["COUNT", "RATE", "CREATED", "DELETED", "OVER TIME"]).collect();
        let rows = top.rows.iter().take(limit).map(|row| {
            let keys = by.iter().map(|by| match (by, row.key.get(by).map_or("", String::as_str)) {
                (_, "") => "-".to_owned(),
                (By::Cert, fingerprint) => format!("{fingerprint:.16}"),
                (_, value) => value.to_owned(),
            });
            keys.chain([
                row.count.to_string(),
                words::rate(row.per_minute),
                row.created.to_string(),
                row.deleted.to_string(),
                sparkline(&row.buckets),
            ])
            .collect()
        });
        if top.rows.is_empty() {
            self.say(BOLD, NO_MATCH)?;
        } else {
            self.table(&header, rows.collect())?;
        }
        if top.rows.len() > limit {
            self.say(Style::new(), &format!("{} smaller groups are left out; raise --limit.", top.rows.len() - limit))?;
        }
        self.hints(&top.hints)?;
        self.coverage(&top.coverage)
    }

    pub fn helm(&mut self, release: &Release) -> io::Result<()> {
        self.sentences(&helm_sentences(release))?;
        self.hints(&release.hints)?;
        writeln!(self.out)?;
        let made = release.revisions.iter().map(|made| (made.install, made.revision.to_string(), &made.record));
        let ended = release.uninstalls.iter().map(|end| (end.install, "uninstalled".to_owned(), &end.record));
        // The sort is stable, so each install's end comes after its revisions.
        let mut rows: Vec<_> = made.chain(ended).collect();
        rows.sort_by_key(|(install, ..)| *install);
        let rows = rows.into_iter().map(|(_, what, record)| {
            [what, clock(record.time())].into_iter().chain(timeline::caller(record, false)).collect()
        });
        if rows.len() > 0 {
            self.table(&["REVISION", "TIME (UTC)", "AUTHOR", "FROM", "CLIENT"], rows.collect())?;
        }
        self.coverage(&release.coverage)
    }

    pub fn coverage(&mut self, coverage: &Coverage) -> io::Result<()> {
        self.paragraph(if coverage.is_complete() { Style::new() } else { WARNING }, &coverage::headline(coverage))?;
        let hidden = coverage.gaps.len().saturating_sub(MOST_GAPS);
        let limits = coverage.limits.iter().map(coverage::limit);
        let more = (hidden > 0).then(|| format!("{hidden} earlier gaps, which -o json lists"));
        let gaps = coverage.gaps[hidden..].iter().map(coverage::gap);
        limits.chain(more).chain(gaps).try_for_each(|limit| self.paragraph(Style::new(), &format!("- {limit}")))?;
        coverage
            .notes
            .iter()
            .try_for_each(|note| self.paragraph(Style::new(), &format!("Note: {}.", coverage::note(note))))
    }
}

fn helm_sentences(release: &Release) -> Vec<String> {
    let name = &release.name;
    let by_and_at =
        |record: &crate::record::Record| format!("by {} at {}", words::person(record), clock(record.time()));
    let among = if release.is_narrowed { "Among matching requests: " } else { "" };
    let mut text = vec![match release.revisions.last() {
        Some(newest) => {
            format!("{among}Revision {} of {name} was made {}.", newest.revision, by_and_at(&newest.record))
        }
        None => format!(
            "{among}No revision of {name} was seen being made. Check its name and namespace with `helm list -A`."
        ),
    }];
    text.extend(release.uninstalls.last().map(|last| match release.is_uninstalled {
        true => format!("It was removed {}.", by_and_at(&last.record)),
        false => format!("An earlier install was removed {}.", by_and_at(&last.record)),
    }));
    if release.revisions.iter().any(|revision| revision.tiller) {
        text.push(
            "With Helm 2 the author is Tiller. The person who asked Tiller is not visible to the API server.".into(),
        );
    }
    text
}

pub const NO_MATCH: &str = "No recorded request matches. Try fewer filters, or an earlier --since.";

fn sparkline(buckets: &[u64]) -> String {
    const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let most = buckets.iter().copied().max().unwrap_or(0).max(1);
    buckets.iter().map(|count| BARS[(count * 8).div_ceil(most) as usize]).collect()
}

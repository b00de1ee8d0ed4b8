//! Answers as text: the answer first, the evidence next, coverage last.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use comfy_table::{ColumnConstraint, ContentArrangement, Table, presets};

use super::{
    line::line,
    summary, timeline,
    words::{self, clock, escape},
};
use crate::query::{
    coverage::Coverage,
    helm::Release,
    history::History,
    top::{By, Top},
};

const BOLD: Style = Style::new().bold();
const WARNING: Style = AnsiColor::Yellow.on_default();
const MOST_ROWS: usize = 50;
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

    /// `elsewhere` are other namespaces that have an object of this name.
    pub fn history(&mut self, history: &History, elsewhere: &[String]) -> io::Result<()> {
        for (index, sentence) in summary::sentences(history).iter().enumerate() {
            self.say(if index == 0 { BOLD } else { Style::new() }, sentence)?;
        }
        if !elsewhere.is_empty() {
            self.say(Style::new(), &format!("This name has a history in {}; choose with -n.", words::few(elsewhere)))?;
        }
        writeln!(self.out)?;
        let mut rows = timeline::rows(&history.events);
        if let hidden @ 1.. = rows.drain(..rows.len().saturating_sub(MOST_ROWS)).count() {
            self.say(Style::new(), &format!("{hidden} earlier rows are left out; use --until or -o json."))?;
        }
        if !rows.is_empty() {
            self.table(&timeline::COLUMNS, rows)?;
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
        let names: Vec<String> = by
            .iter()
            .filter_map(clap::ValueEnum::to_possible_value)
            .map(|value| value.get_name().to_uppercase())
            .collect();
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
        self.coverage(&top.coverage)
    }

    pub fn helm(&mut self, name: &str, release: &Release) -> io::Result<()> {
        let Some(newest) = release.revisions.last() else {
            self.say(
                BOLD,
                &format!(
                    "No revision of {name} was seen being made. Check its name and namespace with `helm list -A`."
                ),
            )?;
            return self.coverage(&release.coverage);
        };
        self.say(
            BOLD,
            &format!(
                "Revision {} of {name} was made by {} at {}.",
                newest.revision,
                words::person(&newest.record),
                clock(newest.record.time())
            ),
        )?;
        if let Some(record) = &release.uninstalled {
            self.say(
                Style::new(),
                &format!("It was removed by {} at {}.", words::person(record), clock(record.time())),
            )?;
        }
        if release.revisions.iter().any(|revision| revision.tiller) {
            self.say(
                Style::new(),
                "With Helm 2 the author is Tiller. The person who asked Tiller is not visible to the API server.",
            )?;
        }
        writeln!(self.out)?;
        let rows = release.revisions.iter().map(|made| {
            [made.revision.to_string(), clock(made.record.time())]
                .into_iter()
                .chain(timeline::caller(&made.record, false))
                .collect()
        });
        self.table(&["REVISION", "TIME (UTC)", "AUTHOR", "FROM", "CLIENT"], rows.collect())?;
        self.coverage(&release.coverage)
    }

    pub fn coverage(&mut self, coverage: &Coverage) -> io::Result<()> {
        let nodes = if coverage.nodes.is_empty() {
            "no node".into()
        } else {
            coverage.nodes.iter().map(|node| &**node).collect::<Vec<_>>().join(", ")
        };
        let kept = format!("{nodes} since {}", clock(coverage.kept_since));
        if coverage.complete {
            return self.say(
                Style::new(),
                &format!(
                    "Coverage: {kept}, no gaps{}.",
                    if coverage.from > coverage.kept_since { " in the period asked" } else { "" }
                ),
            );
        }
        self.say(WARNING, &format!("Coverage: {kept}. This answer is incomplete:"))?;
        let hidden = coverage.gaps.len().saturating_sub(MOST_GAPS);
        let gaps = coverage.gaps[hidden..].iter().map(|gap| {
            let lost = gap.lost.map(|lost| format!(" ({lost} lost)")).unwrap_or_default();
            format!(
                "a gap on {} from {} for {}: {}{lost}",
                gap.node,
                clock(gap.from),
                words::span(gap.to.since(gap.from)),
                gap.reason
            )
        });
        let more = (hidden > 0).then(|| format!("{hidden} earlier gaps, which -o json lists"));
        coverage
            .limits
            .iter()
            .cloned()
            .chain(more)
            .chain(gaps)
            .try_for_each(|limit| self.say(Style::new(), &format!("- {limit}")))
    }
}

pub const NO_MATCH: &str = "No request matches. Try fewer filters, or an earlier --since.";

fn sparkline(buckets: &[u64]) -> String {
    const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let most = buckets.iter().copied().max().unwrap_or(0).max(1);
    buckets.iter().map(|count| BARS[(count * 8).div_ceil(most) as usize]).collect()
}

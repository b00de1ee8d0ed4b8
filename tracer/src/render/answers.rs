//! Answers as text: the answer first, the evidence next, coverage last.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::{
    causes, changes, coverage, helm, hints, inferences,
    line::line,
    summary,
    table::{self, Column},
    timeline::{self, Detail, Timeline},
    top,
    words::{self, escape},
};
use crate::{
    archive::By,
    query::{changes::Changes, coverage::Coverage, helm::Release, hints::Hint, history::History, top::Top},
    record::ObjectKey,
};

const BOLD: Style = Style::new().bold();
const WARNING: Style = AnsiColor::Yellow.on_default();
/// A fleet may have a limit for each of its nodes.
const MOST_LIMITS: usize = 20;
const MOST_GAPS: usize = 5;

/// All text is escaped on its way out. `out` decides whether styles are kept.
pub struct Screen<W> {
    pub out: W,
    /// `None` for no limit.
    pub width: Option<u16>,
    pub detail: Detail,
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

    /// `-o wide` lets a table run over the terminal's edge.
    fn table_width(&self) -> Option<u16> {
        self.width.filter(|_| !self.detail.wide)
    }

    fn table(&mut self, columns: Vec<Column>) -> io::Result<()> {
        if columns.is_empty() {
            return Ok(());
        }
        table::lines(columns, self.table_width()).iter().try_for_each(|line| writeln!(self.out, "{line}"))
    }

    /// Says which writes are folded, each kind as a count and a noun.
    fn folded(&mut self, kinds: &[(u64, &str)]) -> io::Result<()> {
        let Some((statement, pronoun)) = words::folded(kinds, words::count) else { return Ok(()) };
        self.paragraph(Style::new(), &format!("{statement}; --all shows {pronoun}."))
    }

    /// Comes before each of several objects' answers.
    pub fn title(&mut self, object: &ObjectKey, is_first: bool) -> io::Result<()> {
        if !is_first {
            writeln!(self.out)?;
        }
        self.say(BOLD, &format!("== {} ==", words::object(object)))
    }

    pub fn hints(&mut self, hints: &[Hint]) -> io::Result<()> {
        hints.iter().try_for_each(|hint| self.paragraph(Style::new(), &hints::hint(hint)))
    }

    /// The first is the answer, and stands out.
    fn sentences(&mut self, sentences: &[String]) -> io::Result<()> {
        let style = |index| if index == 0 { BOLD } else { Style::new() };
        sentences.iter().enumerate().try_for_each(|(index, sentence)| self.paragraph(style(index), sentence))
    }

    pub fn history(&mut self, history: &History) -> io::Result<()> {
        self.sentences(&summary::sentences(history))?;
        self.hints(&history.hints)?;
        writeln!(self.out)?;
        let chain = history.stories.first().and_then(|story| story.chain.as_ref());
        if let Some(chain) = chain.filter(|chain| history.matched.is_none() && !chain.links.is_empty()) {
            let tree = table::lines(causes::tree(chain), self.table_width().map(|width| width.saturating_sub(2)));
            // The first line is that of the columns' titles, which are empty.
            tree.iter().skip(1).try_for_each(|line| writeln!(self.out, "  {line}"))?;
            writeln!(self.out)?;
        }
        let Timeline { columns, earlier, folded_statuses, folded_conflicts } = timeline::timeline(history, self.detail);
        if earlier > 0 {
            self.paragraph(
                Style::new(),
                &format!("{earlier} earlier records are left out; use --tail, --until or -o json."),
            )?;
        }
        if !columns.is_empty() {
            self.table(columns)?;
            self.folded(&[(folded_statuses as u64, "status update"), (folded_conflicts as u64, "conflict")])?;
            writeln!(self.out)?;
        }
        for (title, records) in [
            ("Possible attempts, whose object's name is unknown:", &history.possible_attempts),
            ("Writes nearby:", &history.nearby),
        ] {
            if !records.is_empty() {
                self.say(Style::new(), title)?;
                records.iter().try_for_each(|record| self.paragraph(Style::new(), &line(record)))?;
                writeln!(self.out)?;
            }
        }
        self.coverage(&history.coverage)
    }

    pub fn changes(&mut self, changes: &Changes) -> io::Result<()> {
        let hidden = changes.entries.len().saturating_sub(self.detail.tail.unwrap_or(usize::MAX));
        if changes.earlier_writes > 0 {
            let text = format!(
                "{} earlier writes were not looked at; give --until, -n or a shorter period.",
                changes.earlier_writes
            );
            self.paragraph(WARNING, &text)?;
        }
        if changes.entries.is_empty() {
            self.paragraph(BOLD, "No recorded change matches.")?;
        } else {
            self.table(changes::columns(changes, &changes.entries[hidden..], self.detail))?;
        }
        self.folded(&[
            (changes.folded.routine, "routine write"),
            (changes.folded.unexplained, "other control-plane write"),
        ])?;
        self.hints(&changes.hints)?;
        writeln!(self.out)?;
        self.coverage(&changes.coverage)
    }

    pub fn top(&mut self, top: &Top, by: &[By], limit: usize) -> io::Result<()> {
        if top.rows.is_empty() {
            self.paragraph(BOLD, NO_MATCH)?;
        } else {
            self.table(top::columns(&top.rows[..limit.min(top.rows.len())], by))?;
            writeln!(self.out)?;
        }
        if top.rows.len() > limit {
            self.say(Style::new(), &format!("{} smaller groups are left out; raise --limit.", top.rows.len() - limit))?;
        }
        top.related_fights.iter().try_for_each(|fight| self.paragraph(Style::new(), &inferences::related(fight)))?;
        self.hints(&top.hints)?;
        self.coverage(&top.coverage)
    }

    pub fn helm(&mut self, release: &Release) -> io::Result<()> {
        self.sentences(&helm::sentences(release))?;
        self.hints(&release.hints)?;
        writeln!(self.out)?;
        let columns = helm::columns(release, self.detail.tail);
        if !columns.is_empty() {
            self.table(columns)?;
            writeln!(self.out)?;
        }
        self.coverage(&release.coverage)
    }

    pub fn coverage(&mut self, coverage: &Coverage) -> io::Result<()> {
        self.paragraph(if coverage.is_complete() { Style::new() } else { WARNING }, &coverage::headline(coverage))?;
        let hidden = coverage.gaps.len().saturating_sub(MOST_GAPS);
        let more_limits = coverage
            .limits
            .len()
            .checked_sub(MOST_LIMITS + 1)
            .map(|more| format!("{} more, which -o json lists", more + 1));
        let limits = coverage.limits.iter().take(MOST_LIMITS).map(coverage::limit).chain(more_limits);
        let more = (hidden > 0).then(|| format!("{hidden} earlier gaps, which -o json lists"));
        let gaps = coverage.gaps[hidden..].iter().map(|gap| coverage::gap(gap, &coverage.view));
        limits.chain(more).chain(gaps).try_for_each(|limit| self.paragraph(Style::new(), &format!("- {limit}")))?;
        coverage
            .notes
            .iter()
            .try_for_each(|note| self.paragraph(Style::new(), &format!("Note: {}.", coverage::note(note))))
    }
}

pub const NO_MATCH: &str = "No recorded request matches. Try fewer filters, or an earlier --since.";

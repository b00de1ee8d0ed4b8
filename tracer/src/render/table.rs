//! Tables that fit a terminal by shortening and dropping columns, and never by breaking a cell.

use comfy_table::presets;
use textwrap::core::display_width;

use super::{words::escape, zone};
use crate::record::Time;

const GUTTER: usize = 2;
/// No column is cut to less than this.
const NARROWEST: usize = 12;

/// A cell may have several lines.
#[derive(Clone, Default, Eq, Hash, PartialEq)]
pub struct Cell {
    lines: Vec<String>,
    /// What it says in a column that has been shortened.
    short: Option<String>,
}

pub struct Column {
    title: String,
    cells: Vec<Cell>,
    /// Where room is short, the columns with the lowest numbers are shortened or dropped first.
    shortened_at: Option<u8>,
    dropped_at: Option<u8>,
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::lines([text])
    }
}

impl Cell {
    pub fn lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { lines: lines.into_iter().map(|line| escape(line.as_ref()).into()).collect(), short: None }
    }

    pub fn or_shorter(self, short: &str) -> Self {
        Self { short: Some(escape(short).into()), ..self }
    }

    fn is_empty(&self) -> bool {
        self.lines.iter().all(String::is_empty)
    }
}

impl Column {
    pub fn new(title: &str, cells: impl IntoIterator<Item = impl Into<Cell>>) -> Self {
        Self {
            title: title.into(),
            cells: cells.into_iter().map(Into::into).collect(),
            shortened_at: None,
            dropped_at: None,
        }
    }

    /// The date goes first where all rows are of one day.
    pub fn of_times(times: &[Time]) -> Self {
        let days: Vec<_> = times.iter().map(|time| zone::local(*time).date()).collect();
        let is_one_day = days.iter().all(|day| *day == days[0]);
        let cell = |time: &Time| {
            Cell::from(super::words::clock(*time)).or_shorter(&zone::local(*time).strftime("%H:%M:%S").to_string())
        };
        let title = format!("TIME ({})", zone::abbreviation(times.last().copied().unwrap_or_else(Time::now)));
        Self { shortened_at: is_one_day.then_some(0), ..Self::new(&title, times.iter().map(cell)) }
    }

    pub fn shortened_at(self, step: u8) -> Self {
        Self { shortened_at: Some(step), ..self }
    }

    pub fn dropped_at(self, step: u8) -> Self {
        Self { dropped_at: Some(step), ..self }
    }

    /// `None` if no row has anything in it.
    pub fn if_any(self) -> Option<Self> {
        Some(self).filter(|column| !column.cells.iter().all(Cell::is_empty))
    }

    fn width(&self) -> usize {
        self.cells
            .iter()
            .flat_map(|cell| &cell.lines)
            .chain([&self.title])
            .map(|line| display_width(line))
            .max()
            .unwrap_or(0)
    }
}

/// Takes out the middle, since a name's or a change's two ends say the most.
fn abridge(text: &str, width: usize) -> String {
    if display_width(text) <= width {
        return text.into();
    }
    let within = |signs: &mut dyn Iterator<Item = char>, mut room: usize| -> Vec<char> {
        let fits = |sign: &char| {
            room.checked_sub(display_width(sign.encode_utf8(&mut [0; 4]))).map(|left| room = left).is_some()
        };
        signs.take_while(fits).collect()
    };
    let start = within(&mut text.chars(), (width - 1) / 2);
    let end = within(&mut text.chars().rev(), width / 2);
    start.into_iter().chain(['…']).chain(end.into_iter().rev()).collect()
}

fn fit(columns: &mut Vec<Column>, width: usize) {
    let total = |widths: &[usize]| widths.iter().sum::<usize>() + GUTTER * widths.len().saturating_sub(1);
    let widths = |columns: &[Column]| columns.iter().map(Column::width).collect::<Vec<_>>();
    let last_step = columns.iter().flat_map(|column| column.shortened_at.max(column.dropped_at)).max().unwrap_or(0);
    for step in 0..=last_step {
        if total(&widths(columns)) <= width {
            return;
        }
        columns.retain(|column| column.dropped_at != Some(step));
        for cell in
            columns.iter_mut().filter(|column| column.shortened_at == Some(step)).flat_map(|column| &mut column.cells)
        {
            cell.lines = cell.short.take().map_or(std::mem::take(&mut cell.lines), |short| vec![short]);
        }
    }
    let mut widths = widths(columns);
    for _ in width..total(&widths) {
        widths.iter_mut().max().filter(|widest| **widest > NARROWEST).into_iter().for_each(|widest| *widest -= 1);
    }
    for (column, width) in columns.iter_mut().zip(widths) {
        column.cells.iter_mut().flat_map(|cell| &mut cell.lines).for_each(|line| *line = abridge(line, width.max(1)));
    }
}

/// The table's lines. `width` is `None` for no limit.
pub fn lines(mut columns: Vec<Column>, width: Option<u16>) -> Vec<String> {
    width.inspect(|width| fit(&mut columns, usize::from(*width)));
    let mut table = comfy_table::Table::new();
    table.load_style(presets::NOTHING).set_header(columns.iter().map(|column| &column.title));
    for row in 0..columns.first().map_or(0, |column| column.cells.len()) {
        table.add_row(columns.iter().map(|column| column.cells[row].lines.join("\n")));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, GUTTER as u16)));
    table.lines().map(|line| line.trim_end().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_shortened_then_dropped_then_cut() {
        let row = |width| {
            let who = Column::new("WHO", [Cell::from("alice (cert 3f9a)").or_shorter("alice")]).shortened_at(1);
            let client = Column::new("CLIENT", ["kubectl"]).dropped_at(2);
            lines(vec![who, client, Column::new("NAME", ["web-57b6c9d8f4-njcf4"])], width).remove(1)
        };
        assert_eq!(row(None), "alice (cert 3f9a)  kubectl  web-57b6c9d8f4-njcf4");
        assert_eq!(row(Some(40)), "alice  kubectl  web-57b6c9d8f4-njcf4");
        assert_eq!(row(Some(30)), "alice  web-57b6c9d8f4-njcf4");
        assert_eq!(row(Some(20)), "alice  web-57…-njcf4");
    }
}

//! The groups of `top`, as a table.

use super::{
    table::{Cell, Column},
    words,
};
use crate::archive::{By, Row};

fn sparkline(buckets: &[u64]) -> String {
    const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let most = buckets.iter().copied().max().unwrap_or(0).max(1);
    buckets.iter().map(|count| BARS[(count * 8).div_ceil(most) as usize]).collect()
}

fn key(by: By, row: &Row) -> Cell {
    match (by, row.key.get(&by).map_or("", String::as_str)) {
        (_, "") => "-".into(),
        (By::Cert, fingerprint) => format!("{fingerprint:.16}").into(),
        (By::User, user) => Cell::from(user).or_shorter(&words::short_user(user)),
        (By::UserAgent, agent) => Cell::from(agent).or_shorter(agent.split(' ').next().unwrap_or(agent)),
        (_, value) => value.into(),
    }
}

pub fn columns(rows: &[Row], by: &[By]) -> Vec<Column> {
    let keys = by
        .iter()
        .map(|by| Column::new(&<&str>::from(by).to_uppercase(), rows.iter().map(|row| key(*by, row))).shortened_at(1));
    let numbers = |title: &str, number: fn(&Row) -> u64, admitted: fn(&Row) -> u64| {
        let cell = |row: &Row| match admitted(row) {
            0 => number(row).to_string(),
            more => format!("{} (+{more} admitted)", number(row)),
        };
        let column = Column::new(title, rows.iter().map(cell));
        if rows.iter().all(|row| number(row) + admitted(row) == 0) { column.dropped_at(0) } else { column }
    };
    let halved = |row: &Row| row.buckets.chunks(2).map(|pair| pair.iter().sum()).collect::<Vec<u64>>();
    let over_time = rows.iter().map(|row| Cell::from(sparkline(&row.buckets)).or_shorter(&sparkline(&halved(row))));
    let others = [
        Column::new("WORKLOAD", rows.iter().map(|row| row.workload.as_deref().unwrap_or_default())).if_any(),
        Some(numbers("COUNT", |row| row.count, |_| 0)),
        Some(Column::new("RATE", rows.iter().map(|row| words::rate(row.per_minute))).dropped_at(4)),
        Some(numbers("CREATED", |row| row.created, |row| row.admitted_creates)),
        Some(numbers("DELETED", |row| row.deleted, |row| row.admitted_deletes)),
        Some(Column::new("OVER TIME", over_time).shortened_at(2).dropped_at(3)),
    ];
    keys.chain(others.into_iter().flatten()).collect()
}

//! A Helm release's revisions.

use maud::{Markup, html};

use super::{Key, Page, coverage, marks::Glyph, records::RecordRow, sentences};
use crate::{
    query::helm::Release,
    render::helm::{self, Row},
};

impl Page<'_> {
    fn revision(&self, row: &Row) -> Markup {
        let deed = html! {
            @match row.revision {
                Some(made) => {
                    @let stored_in = row.record.all_effects().next().map(|effect| self.object_address(&effect.object));
                    @let title = format!("Revision {}", made.revision);
                    strong { @match stored_in { Some(address) => (self.link(&address, title)), None => (title) } }
                    " " (made.operation) " "
                    @let status = helm::status(made);
                    @if !status.is_empty() { span.badge.bad[made.failed].good[made.status == "deployed"].plain[made.status == "superseded"] { (status) } }
                }
                None => strong { "Uninstalled" },
            }
        };
        let glyph = if row.revision.is_some() { Glyph::Created } else { Glyph::Deleted };
        self.record_row(&RecordRow {
            record: row.record,
            time: row.record.time(),
            glyph,
            deed,
            changes: vec![],
            all_changes: vec![],
        })
    }

    pub fn release(&self, release: &Release) -> String {
        let rows = helm::rows(release);
        let namespace = self.filter.namespaces.first().map(ToString::to_string).unwrap_or_default();
        let address = self.address.clone().without(&[Key::Name]).with(Key::Namespace, &namespace);
        self.answer(html! {
            header.title { div { p.kind { "Helm release in " (namespace) } h1 { (release.name) } } }
            (coverage::warning(&[&release.coverage]))
            section.card.summary { (sentences(&helm::sentences(release))) (self.hints_of_name(&release.hints)) }
            section.card #revisions {
                header { h2 { "Revisions" } span.muted { "Newest first" } }
                @if rows.is_empty() { (self.nothing("No recorded revision matches.")) }
                ol.rows { @for row in rows.iter().rev() { (self.revision(row)) } }
                (self.command(&["helm", &release.name], &address))
            }
            (coverage::footer(&[&release.coverage]))
        })
    }
}

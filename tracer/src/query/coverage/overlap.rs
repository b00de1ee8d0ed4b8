//! Whether two stores may have recorded the same requests.

use super::{Assessment, Coverage, Note};
use crate::{
    archive::{Archives, Extent},
    record::{Source, Stretch},
};

/// A capture that sees only some clients passes their requests on to a server that another may watch.
fn may_see_the_same_requests(a: &Stretch, b: &Stretch) -> bool {
    // What a log shares with a capture is counted once.
    if a.origin.source == Source::Audit || b.origin.source == Source::Audit {
        return a.origin == b.origin;
    }
    let is_same_process = a.origin.pid.is_some() && a.origin.pid == b.origin.pid && a.origin.node == b.origin.node;
    let are_apart = a.authority.as_ref().zip(b.authority.as_ref()).is_some_and(|(a, b)| a != b);
    let is_in_the_other = a.guarantees.every_server || b.guarantees.every_server;
    !are_apart && (is_same_process || is_in_the_other || a.guarantees.every_client != b.guarantees.every_client)
}

impl Assessment<'_> {
    fn has_overlap(&self, extents: &[&Extent]) -> bool {
        let Coverage { from, to, .. } = self.coverage;
        let overlap = |a: &Stretch, b: &Stretch| {
            a.from.max(b.from).max(from) < a.to.min(b.to).min(to) && may_see_the_same_requests(a, b)
        };
        let mut pairs = extents.iter().enumerate().flat_map(|(index, a)| extents[..index].iter().map(move |b| (a, b)));
        pairs.any(|(a, b)| a.stretches.iter().any(|a| b.stretches.iter().any(|b| overlap(a, b))))
    }

    pub(super) fn add_overlap(&mut self, archives: &Archives) {
        let extents: Vec<_> = archives.members.iter().map(|member| &member.extent).collect();
        let clusters = extents.iter().flat_map(|extent| extent.nodes.chunk_by(|a, b| a.cluster == b.cluster));
        let mut clusters = clusters.map(|nodes| nodes.iter().map(|node| &node.extent).collect::<Vec<_>>());
        if self.has_overlap(&extents) || clusters.any(|nodes| self.has_overlap(&nodes)) {
            self.coverage.notes.push(Note::Overlap);
        }
    }
}

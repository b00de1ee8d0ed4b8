//! What the nodes of a database add to an answer's coverage. Each answers only for the time in which it served.

use std::sync::Arc;

use super::{Assessment, Limit, begins, captured_since};
use crate::{archive::NodeExtent, record::Time};

impl Assessment<'_> {
    /// `nodes` are in order of their clusters.
    pub(super) fn add_nodes(&mut self, archive: &str, nodes: &[NodeExtent]) {
        let clusters: Vec<_> = nodes.chunk_by(|a, b| a.cluster == b.cluster).collect();
        for nodes in &clusters {
            self.captured_since = nodes.iter().filter_map(|node| captured_since(&node.extent)).min();
            for node in *nodes {
                let (gaps, limits) = (self.coverage.gaps.len(), self.coverage.limits.len());
                self.add_node(archive, node);
                if clusters.len() > 1 {
                    self.name_cluster(&node.cluster, gaps, limits);
                }
            }
        }
        // Each of a cluster's nodes may have been given the same gap.
        self.coverage.gaps.sort_by(|a, b| (a.from, &a.cluster, &a.node).cmp(&(b.from, &b.cluster, &b.node)));
        self.coverage.gaps.dedup();
    }

    fn add_node(&mut self, archive: &str, node: &NodeExtent) {
        let NodeExtent { joined, has_left, extent, .. } = node;
        let (from, until) = (self.coverage.from, self.scope.filter.until.unwrap_or(Time::MAX));
        let (Some(first), Some(begins)) = (extent.stretches.first(), begins(extent)) else { return };
        if joined.is_some_and(|joined| joined > until) {
            return;
        } else if *has_left && extent.now < from {
            // With no start given, the answer has its records all the same.
            if self.scope.filter.since.is_none() {
                self.add_server(first);
            }
            return;
        }
        let (gaps, limits) = (self.coverage.gaps.len(), self.coverage.limits.len());
        self.add_archive(archive.into(), extent);
        self.coverage.gaps[gaps..].iter_mut().for_each(|gap| gap.ongoing &= !has_left);
        if let Some(joined) = joined.filter(|joined| *joined >= extent.kept_since) {
            self.coverage.limits.extract_if(limits.., |limit| matches!(limit, Limit::BeginsLate { .. })).for_each(drop);
            let before = extent.gaps.iter().filter(|gap| gap.from >= joined && gap.to <= begins);
            self.coverage.gaps.extend(before.filter(|gap| gap.to > from && gap.from <= until).cloned());
        }
    }

    /// Nodes of different clusters may have one name, so the gaps and limits from these places on say whose they are.
    fn name_cluster(&mut self, cluster: &Arc<str>, gaps: usize, limits: usize) {
        self.coverage.gaps[gaps..].iter_mut().for_each(|gap| _ = gap.cluster.get_or_insert_with(|| cluster.clone()));
        for limit in &mut self.coverage.limits[limits..] {
            if let Limit::BeginsLate { node, .. } | Limit::Behind { node, .. } | Limit::Clock { node, .. } = limit {
                *node = format!("{node} in {cluster}").into();
            }
        }
    }
}

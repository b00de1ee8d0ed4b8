//! Who made each revision of a Helm release: whoever created the object that holds it.

use anyhow::Result;
use serde::Serialize;

use super::{
    archive::Archives,
    coverage::Coverage,
    filter::{Filter, Name, Type},
    order,
};
use crate::{
    k8s::split_revision,
    record::{Op, Record},
};

#[derive(Serialize)]
pub struct Revision {
    pub revision: u32,
    pub record: Record,
    /// Helm 2: the caller is Tiller, and the person is not visible.
    pub tiller: bool,
}

#[derive(Serialize)]
pub struct Release {
    pub revisions: Vec<Revision>,
    /// The request that removed the newest revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uninstalled: Option<Record>,
    pub coverage: Coverage,
}

/// `asked` has the namespaces, and may narrow the answer further.
pub fn helm(archives: &mut Archives, release: &str, asked: &Filter) -> Result<Release> {
    let stored_as = |stem: String, namespaces| Filter {
        types: vec![Type::new("", "secrets"), Type::new("", "configmaps")],
        names: vec![Name::RevisionOf(stem)],
        namespaces,
        ..asked.clone()
    };
    let mut answer = Release { revisions: vec![], uninstalled: None, coverage: Coverage::of(archives, asked) };
    // Tiller keeps every release in its own namespace.
    let of_tiller = if asked.namespaces.is_empty() {
        vec![]
    } else {
        [asked.namespaces.clone(), vec!["kube-system".into()]].concat()
    };
    for (tiller, filter) in [
        (true, stored_as(release.into(), of_tiller)),
        (false, stored_as(format!("sh.helm.release.v1.{release}"), asked.namespaces.clone())),
    ] {
        let mut records = archives.collect(&filter)?;
        order::by_version(&mut records, &filter);
        for record in records {
            for effect in record.effects().iter().filter(|effect| filter.selects(effect)) {
                let Some((_, revision)) = split_revision(&effect.object.name) else { continue };
                if effect.op == Op::Created {
                    // A number that comes again belongs to a new install.
                    answer.revisions.retain(|earlier| earlier.revision < revision);
                    answer.revisions.push(Revision { revision, record: record.clone(), tiller });
                    answer.uninstalled = None;
                } else if effect.op == Op::Deleted
                    && answer.revisions.last().is_some_and(|newest| newest.revision == revision)
                {
                    answer.uninstalled = Some(record.clone());
                }
            }
        }
    }
    Ok(Release { coverage: Coverage::of(archives, asked), ..answer })
}

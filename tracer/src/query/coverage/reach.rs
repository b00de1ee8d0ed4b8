//! Whether a question could match what a capture's rules leave out, or do not confirm.

use crate::{
    archive::{FieldPattern, Filter, Type, allows},
    k8s,
    record::Reach,
};

/// How a question stands to what the rules leave out.
#[derive(Debug, PartialEq)]
pub enum Outside {
    Nothing,
    /// It is broad, and takes in some of that.
    Some,
    /// It names some of that.
    Named,
}

fn name(ty: &Type) -> String {
    k8s::qualified(&ty.group, &ty.resource)
}

pub fn outside(reach: &Reach, filter: &Filter) -> Outside {
    let lacks = |name: String| reach.left_out.contains(&name);
    let lacks_status = |ty: &Type| lacks(format!("{}/status", name(ty)));
    let asks_for_status =
        |ty: &Type| ty.subresource.as_deref() == Some("status") || filter.fields.iter().any(FieldPattern::is_of_status);
    let lacks_type = |ty: &Type| {
        lacks(name(ty))
            || (lacks_status(ty) && asks_for_status(ty))
            || reach.groups.as_ref().is_some_and(|groups| !groups.contains(&ty.group))
    };
    let namespaces = || reach.left_out_namespaces.iter();
    let names_namespace =
        namespaces().any(|left_out| filter.namespaces.iter().any(|asked| asked.exact() == Some(left_out)));
    if names_namespace || filter.types.iter().any(lacks_type) {
        return Outside::Named;
    }
    let takes_in_namespace = namespaces().any(|left_out| allows(&filter.namespaces, |asked| asked.matches(left_out)));
    if takes_in_namespace || allows(&filter.types, lacks_status) { Outside::Some } else { Outside::Nothing }
}

/// The types that could match, and whose writes are only known to have been admitted.
pub fn unconfirmed(reach: &Reach, filter: &Filter) -> Vec<String> {
    let could_match = |unconfirmed: &&String| allows(&filter.types, |ty| name(ty) == **unconfirmed);
    reach.unconfirmed.iter().filter(could_match).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::archive::Pattern;

    #[test]
    fn only_a_question_that_names_what_is_left_out_is_limited() {
        let reach = Reach {
            groups: Some(vec!["".into(), "apps".into()]),
            left_out: vec!["events".into(), "nodes/status".into()],
            left_out_namespaces: vec!["whodid".into()],
            ..Reach::default()
        };
        for (group, resource, subresource, namespace, expected) in [
            ("", "pods", None, "shop", Outside::Nothing),
            ("", "pods", None, "*", Outside::Some),
            ("", "pods", None, "whodid", Outside::Named),
            ("", "events", None, "shop", Outside::Named),
            ("", "nodes", None, "", Outside::Some),
            ("", "nodes", Some("status"), "", Outside::Named),
            ("example.com", "widgets", None, "shop", Outside::Named),
        ] {
            let ty = Type { subresource: subresource.map(Into::into), ..Type::new(group, resource) };
            let filter = Filter { types: vec![ty], namespaces: vec![Pattern::parse(namespace)], ..Filter::default() };
            assert_eq!(outside(&reach, &filter), expected, "{filter:?}");
        }
    }
}

//! Notices when a person or a provider has narrowed the webhook's registration. The canary may still pass then.

use std::{collections::HashMap, convert::Infallible};

use k8s_openapi::{
    api::admissionregistration::v1::{RuleWithOperations, ValidatingWebhook, ValidatingWebhookConfiguration},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};
use serde_json::value::RawValue;

use super::{
    feed::Item,
    inbox::News,
    registration::CONFIGURATIONS,
    rules::{Rules, WEBHOOK_NAME},
    watch::Watcher,
};
use crate::record::Op;

/// What the registration leaves out beyond the webhook's own rules.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub enum Narrowing {
    #[default]
    Nothing,
    /// Each object has all its reviews or none.
    Namespaces,
    /// One caller's write to an object may have a review, and another's none.
    Requests,
}

fn is_own(webhook: &ValidatingWebhook, path: Option<&str>) -> bool {
    let config = &webhook.client_config;
    let address = config.url.as_ref().or(config.service.as_ref().and_then(|service| service.path.as_ref()));
    path.map_or(webhook.name == WEBHOOK_NAME, |path| address.is_some_and(|address| address.ends_with(path)))
}

/// Whether a selector lets everything through, but for what the requirements that are `harmless` stop.
fn selects_all(selector: Option<&LabelSelector>, harmless: impl Fn(&LabelSelectorRequirement) -> bool) -> bool {
    selector.is_none_or(|selector| {
        selector.match_labels.iter().flatten().next().is_none()
            && selector.match_expressions.iter().flatten().all(harmless)
    })
}

fn narrowing(webhook: &ValidatingWebhook, rules: &Rules) -> Narrowing {
    let has = |list: &Option<Vec<String>>, wanted: &str| list.iter().flatten().any(|item| item == wanted);
    // Rules that name their groups name the core types too, and a type is left out as a whole.
    let is_whole = |rule: &RuleWithOperations| {
        has(&rule.operations, "*")
            && has(&rule.api_versions, "*")
            && rule.scope.as_deref().is_none_or(|scope| scope == "*")
            && has(&rule.resources, "*/*")
            && (has(&rule.api_groups, "*") || !rules.groups.is_empty())
    };
    let is_left_out_anyway = |requirement: &LabelSelectorRequirement| {
        requirement.key == "kubernetes.io/metadata.name"
            && requirement.operator == "NotIn"
            && requirement.values.iter().flatten().all(|name| rules.excluded_namespaces.contains(name))
    };
    let has_own_conditions = webhook.match_conditions.iter().flatten().all(|one| one.expression == rules.condition());
    if !has_own_conditions
        || !webhook.rules.iter().flatten().any(is_whole)
        || !selects_all(webhook.object_selector.as_ref(), |_| false)
    {
        Narrowing::Requests
    } else if selects_all(webhook.namespace_selector.as_ref(), is_left_out_anyway) {
        Narrowing::Nothing
    } else {
        Narrowing::Namespaces
    }
}

/// `path` is the webhook's secret one. A registration that is gone is the canary's to notice.
pub async fn watch(watcher: &Watcher, rules: &Rules, path: Option<&str>) -> Infallible {
    let read = |raw: &RawValue| {
        let configuration: ValidatingWebhookConfiguration = serde_json::from_str(raw.get()).ok()?;
        let own = configuration.webhooks.iter().flatten().filter(|webhook| is_own(webhook, path));
        Some((configuration.metadata.name.clone()?, own.map(|webhook| narrowing(webhook, rules)).min()))
    };
    let mut configurations = HashMap::new();
    let take = |item: Item| {
        match item {
            Item::Listing => return configurations.clear(),
            Item::Page(items) => return configurations.extend(items.into_iter().filter_map(read)),
            Item::Event(op, raw) => {
                configurations.extend(read(raw).map(|(name, own)| (name, own.filter(|_| op != Op::Deleted))))
            }
            Item::Listed(_) => {}
            Item::Interrupted | Item::Resumed | Item::Failed(_) => return,
        }
        configurations.retain(|_, own| own.is_some());
        watcher.inbox.send(News::Narrowed(configurations.values().flatten().copied().min().unwrap_or_default()));
    };
    watcher.feed(CONFIGURATIONS.into(), None).run(take).await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_rules_do_not_leave_out_narrows() {
        let rules = Rules { excluded_namespaces: vec!["kube-system".into()], ..Rules::default() };
        let all_but = |name| json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [name]}]});
        let creates =
            json!([{"operations": ["CREATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"]}]);
        for (field, value, expected) in [
            ("objectSelector", json!({}), Narrowing::Nothing),
            ("matchConditions", json!([]), Narrowing::Nothing),
            ("namespaceSelector", all_but("kube-system"), Narrowing::Nothing),
            ("namespaceSelector", all_but("shop"), Narrowing::Namespaces),
            ("namespaceSelector", json!({"matchLabels": {"a": "b"}}), Narrowing::Namespaces),
            ("objectSelector", json!({"matchLabels": {"a": "b"}}), Narrowing::Requests),
            ("matchConditions", json!([{"name": "a", "expression": "false"}]), Narrowing::Requests),
            ("rules", creates, Narrowing::Requests),
        ] {
            let mut webhook = rules.webhook(json!({}));
            webhook[field] = value;
            assert_eq!(narrowing(&serde_json::from_value(webhook.clone()).unwrap(), &rules), expected, "{webhook}");
        }
    }
}

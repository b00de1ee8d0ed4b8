//! A view and its question, as they stand in the browser's address.

use crate::record::Time;

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum View {
    Overview,
    Timeline,
    Requests,
    Object,
    Caller,
    Release,
}

/// A parameter. Those that are also flags have the flag's name and take its values.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Key {
    Namespace,
    Resource,
    Name,
    User,
    ExcludeUser,
    Humans,
    Field,
    Action,
    Verb,
    Status,
    UserAgent,
    SourceIp,
    Since,
    Until,
    Tz,
    /// Routine is shown too.
    All,
    Live,
    /// Where a list's page ends, the number of a page, and the record to point out.
    Before,
    Page,
    Record,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub view: View,
    /// In the order of their keys. No value is empty.
    values: Vec<(Key, String)>,
}

impl Key {
    /// What goes along to whichever view a link leads to.
    const LASTING: [Self; 5] = [Self::Since, Self::Until, Self::Tz, Self::All, Self::Live];
    /// Where in an answer the reader is.
    const OF_PLACE: [Self; 3] = [Self::Before, Self::Page, Self::Record];

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_flag(self) -> bool {
        self < Self::All
    }

    pub fn is_switch(self) -> bool {
        matches!(self, Self::Humans | Self::All | Self::Live)
    }
}

impl Address {
    pub fn new(view: View) -> Self {
        Self { view, values: vec![] }
    }

    /// Reads a query string. A parameter that is not known is refused, so that no filter is ever ignored.
    pub fn parse(view: View, query: &str) -> Result<Self, String> {
        form_urlencoded::parse(query.as_bytes()).try_fold(Self::new(view), |address, (name, value)| {
            let key: Key = name.parse().map_err(|_| format!("the address has `{name}`, which is no filter"))?;
            let is_off = key.is_switch() && matches!(value.to_lowercase().as_str(), "0" | "false" | "no" | "off");
            Ok(if is_off { address } else { address.and(key, &value) })
        })
    }

    /// Adds one more value, unless it is empty.
    pub fn and(mut self, key: Key, value: &str) -> Self {
        if !value.is_empty() {
            let at = self.values.partition_point(|(own, _)| *own <= key);
            self.values.insert(at, (key, value.into()));
        }
        self
    }

    /// Has `value` as the key's only one, or none if that is empty.
    pub fn with(self, key: Key, value: &str) -> Self {
        self.without(&[key]).and(key, value)
    }

    pub fn with_time(self, key: Key, time: Option<Time>) -> Self {
        self.with(key, &time.map(|time| time.timestamp().to_string()).unwrap_or_default())
    }

    pub fn without(mut self, keys: &[Key]) -> Self {
        self.values.retain(|(key, _)| !keys.contains(key));
        self
    }

    pub fn without_value(mut self, key: Key, value: &str) -> Self {
        self.values.retain(|own| (own.0, own.1.as_str()) != (key, value));
        self
    }

    /// The same question from its start, in `view`.
    pub fn in_view(&self, view: View) -> Self {
        Self { view, ..self.clone().without(&Key::OF_PLACE) }
    }

    /// The same period and no other filter, in `view`.
    pub fn anew(&self, view: View) -> Self {
        Self { view, values: self.values.iter().filter(|(key, _)| Key::LASTING.contains(key)).cloned().collect() }
    }

    pub fn values(&self) -> impl Iterator<Item = (Key, &str)> {
        self.values.iter().map(|(key, value)| (*key, value.as_str()))
    }

    /// The key's first value.
    pub fn get(&self, key: Key) -> Option<&str> {
        self.values().find(|(own, _)| *own == key).map(|(_, value)| value)
    }

    pub fn has(&self, key: Key) -> bool {
        self.get(key).is_some()
    }

    /// The number of the page that is asked for, from zero.
    pub fn page(&self) -> usize {
        self.get(Key::Page).and_then(|text| text.parse::<usize>().ok()).unwrap_or(1).saturating_sub(1)
    }

    /// The values that are flags, each as one argument.
    pub fn flags(&self) -> Vec<String> {
        let flag = |(key, value): (Key, &str)| match key.is_switch() {
            true => format!("--{}", key.name()),
            false => format!("--{}={value}", key.name()),
        };
        self.values().filter(|(key, _)| key.is_flag()).map(flag).collect()
    }

    /// Relative to any other view's, so that the secret before it is in no page.
    pub fn href(&self) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        let query = query.extend_pairs(self.values().map(|(key, value)| (key.name(), value))).finish();
        let view: &str = self.view.into();
        if query.is_empty() { view.into() } else { format!("{view}?{query}") }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_text_survives_an_address(name in "(?s).{1,20}", user in "(?s).{1,20}") {
            let address = Address::new(View::Object).and(Key::User, &user).and(Key::Name, &name);
            let href = address.href();
            prop_assert_eq!(Address::parse(View::Object, href.strip_prefix("object?").unwrap()), Ok(address));
        }
    }

    #[test]
    fn an_address_can_set_only_filters() {
        let flags = |query| Address::parse(View::Overview, query).map(|address| address.flags());
        assert_eq!(flags("user=--token&humans=1&name=&live=1").unwrap(), ["--user=--token", "--humans"]);
        assert_eq!(flags("humans=false").unwrap(), [""; 0]);
        for query in ["data-dir=/etc", "server=https://x", "kubeconfig=x", "audit-log=x", "as=root"] {
            assert!(flags(query).is_err(), "{query}");
        }
    }
}

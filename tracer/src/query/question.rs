//! A question as the user put it. Each of its filters is honoured or refused, and never dropped or bent.

use std::net::IpAddr;

use anyhow::Result;
use jiff::tz::TimeZone;

use super::{
    hints::{self, Hint},
    history::Subject,
    types::{self, Resolved},
};
use crate::{
    archive::{Archives, Context, FieldPattern, Filter, Location, Name, Pattern, Type},
    k8s::{
        self,
        actor::{self, Actor},
        resources,
    },
    record::{Action, Time, Verb},
};

/// A question that cannot have an answer as it stands. It is the user's to mend.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadQuestion(pub String);

macro_rules! refuse {
    ($($message:tt)*) => {
        return Err(BadQuestion(format!($($message)*)).into())
    };
}

/// One end of a period.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub time: Time,
    /// It was written as a date or time with no zone, and read as UTC since the asker chose none.
    pub has_no_zone: bool,
    pub spelling: Spelling,
}

/// Ways to write a moment that a reader could take in another sense.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spelling {
    Plain,
    DateAlone,
    /// An age such as `1M`, which is in minutes.
    CapitalM,
    /// A time of day alone that is still to come today, and so was read as yesterday's.
    ClockOfYesterday,
}

#[derive(Default)]
pub struct Question {
    pub since: Option<Moment>,
    pub until: Option<Moment>,
    pub users: Vec<String>,
    pub excluded_users: Vec<String>,
    pub humans: bool,
    pub without_routine: bool,
    pub fields: Vec<FieldPattern>,
    pub verbs: Vec<Verb>,
    pub actions: Vec<Action>,
    /// Each is a type, perhaps with a version and a subresource.
    pub resources: Vec<String>,
    pub namespaces: Vec<String>,
    pub all_namespaces: bool,
    pub names: Vec<String>,
    pub statuses: Vec<(u16, u16)>,
    pub user_agents: Vec<String>,
    pub source_ips: Vec<IpAddr>,
    pub location: Location,
}

/// One object as the user named it. The name may have wildcards.
pub struct Target {
    pub ty: String,
    pub name: String,
}

/// A question that has reached its archives.
pub struct Asked {
    pub archives: Archives,
    pub filter: Filter,
    /// How the question was read, where that is not obvious.
    pub hints: Vec<Hint>,
    pub(super) context: Option<Context>,
    all_namespaces: bool,
    /// Every type in the filter is one whose objects are in no namespace.
    has_only_global_types: bool,
}

/// The asker's zone, if its clocks do not show UTC now.
fn local_zone() -> Option<String> {
    let zone = TimeZone::system();
    let offset = zone.to_offset(Time::now().timestamp());
    (!offset.is_zero()).then(|| zone.iana_name().map_or(format!("UTC{offset}"), |name| format!("{name}, UTC{offset}")))
}

fn zone_advice() -> String {
    match local_zone() {
        Some(zone) => format!(
            "a time with no zone is read as UTC and not in your zone ({zone}), so add --tz local or give an age such as 10m"
        ),
        None => "a time with no zone is read as UTC".into(),
    }
}

/// The actions that a word takes in, since whoever asks who deleted something also means who asked for that.
fn with_near_actions(action: Action) -> Vec<Action> {
    match action {
        Action::Deleted => vec![Action::Deleted, Action::DeletionAsked, Action::Evicted],
        Action::Updated => vec![Action::Updated, Action::Scaled, Action::Written],
        other => vec![other],
    }
}

/// Whether a request with `verb` can come to `action`.
fn can_do(verb: &Verb, action: Action) -> bool {
    match action {
        Action::Refused | Action::Unknown | Action::Connected => true,
        Action::Read => !verb.is_write(),
        Action::Used => matches!(verb, Verb::Create | Verb::Other(_)),
        Action::DeletionAsked => verb.is_delete(),
        Action::Evicted => *verb == Verb::Create,
        Action::Created | Action::Written => verb.is_write() && !verb.is_delete(),
        Action::Scaled => matches!(verb, Verb::Update | Verb::Patch),
        Action::Updated | Action::Deleted | Action::NoChange | Action::DryRun => verb.is_write(),
    }
}

/// A service account's short name also stands for it.
fn user_patterns(users: &[String]) -> Vec<Pattern> {
    let accounts = users.iter().filter_map(|user| actor::account_called(user));
    accounts.chain(users.iter().cloned()).map(|name| Pattern::parse(&name)).collect()
}

impl Question {
    /// Refuses what no record of any archive could match.
    pub fn check(&self) -> Result<()> {
        let filter = self.filter();
        if let Some((since, until)) = filter.since.zip(filter.until).filter(|(since, until)| since >= until) {
            let relation = if since == until { "the same as" } else { "later than" };
            refuse!("the period is empty: --since is {relation} --until ({:.0}); {}", until.timestamp(), zone_advice());
        }
        for (flag, values) in [
            ("--user", &self.users),
            ("--exclude-user", &self.excluded_users),
            ("--name", &self.names),
            ("-n", &self.namespaces),
            ("--resource", &self.resources),
        ] {
            if values.iter().any(|value| value.trim().is_empty()) {
                refuse!("{flag} is empty, and so can match nothing; give it a value or leave it out");
            }
        }
        if let Some(name) = self.names.iter().find(|name| name.contains('/')) {
            refuse!(
                "--name {name} can match nothing, since no name has a `/`; give the type with --resource and the namespace with -n"
            );
        }
        if let Some(name) =
            self.namespaces.iter().find(|name| name.contains('.') || !k8s::is_dns_subdomain(&name.replace('*', "x")))
        {
            refuse!("-n {name} can match nothing: a namespace's name has only lower-case letters, digits and `-`");
        }
        if !self.users.is_empty() && !self.statuses.is_empty() && self.statuses.iter().all(|range| *range == (401, 401))
        {
            refuse!(
                "--user can match nothing with --status 401, since such a request has no user; try --source-ip or --user-agent"
            );
        }
        let is_left_out = |user: &Pattern| {
            let is_machine = |name| self.humans && Actor::named(name) != Actor::Person;
            user.exact()
                .is_some_and(|name| is_machine(name) || filter.excluded_users.iter().any(|other| other.matches(name)))
        };
        if !self.users.is_empty()
            && self.users.iter().all(|user| user_patterns(std::slice::from_ref(user)).iter().any(is_left_out))
        {
            refuse!("--user can match nothing, since --exclude-user or --humans leaves out all that it names");
        }
        let can_update = |action: &Action| action.is_change() && !matches!(action, Action::Created);
        if !self.fields.is_empty() && !crate::archive::allows(&filter.actions, can_update) {
            refuse!("--field can match nothing with this --action, since only an update has changed fields");
        }
        let list = |words: Vec<&str>| words.join(",");
        let verbs = list(self.verbs.iter().map(Verb::as_str).collect());
        if !self.verbs.is_empty()
            && !crate::archive::allows(&filter.actions, |action| self.verbs.iter().any(|verb| can_do(verb, *action)))
        {
            let actions = list(self.actions.iter().map(|action| action.word()).collect());
            refuse!("--verb {verbs} can match nothing with --action {actions}; leave one of them out");
        }
        let names_objects = [&self.resources, &self.names, &self.namespaces].iter().any(|values| !values.is_empty());
        if names_objects && !self.verbs.is_empty() && self.verbs.iter().all(|verb| matches!(verb, Verb::Other(_))) {
            refuse!(
                "--verb {verbs} is only for paths such as /healthz, and so matches no object; try create, update or get"
            );
        }
        Ok(())
    }

    fn filter(&self) -> Filter {
        Filter {
            since: self.since.map(|moment| moment.time),
            until: self.until.map(|moment| moment.time),
            users: user_patterns(&self.users),
            excluded_users: user_patterns(&self.excluded_users),
            humans: self.humans,
            without_routine: self.without_routine,
            fields: self.fields.clone(),
            verbs: self.verbs.clone(),
            actions: self.actions.iter().copied().flat_map(with_near_actions).collect(),
            namespaces: self.namespaces.iter().map(|name| Pattern::parse(name)).collect(),
            names: self.names.iter().map(|name| Pattern::parse(name).into()).collect(),
            statuses: self.statuses.clone(),
            user_agents: self.user_agents.iter().map(|part| part.to_lowercase()).collect(),
            source_ips: self.source_ips.iter().map(IpAddr::to_canonical).collect(),
            ..Filter::default()
        }
    }

    pub fn open(self) -> Result<Asked> {
        let filter = self.filter();
        self.check()?;
        let opened = self.location.open(filter.until);
        // A node's clock may be ahead of the asker's.
        let now = opened.as_ref().map_or(Time::MIN, |(archives, _)| archives.now()).max(Time::now());
        if let Some(since) = filter.since.filter(|since| *since > now) {
            refuse!(
                "--since {:.0} is in the future, since it is now {:.0}; {}",
                since.timestamp(),
                now.timestamp(),
                zone_advice()
            );
        }
        let (archives, context) = opened?;
        let moments = || self.since.iter().chain(&self.until);
        let has_no_zone = moments().any(|moment| moment.has_no_zone);
        let hints = [
            has_no_zone.then(local_zone).flatten().map(|local_zone| Hint::ReadAsUtc { local_zone }),
            filter.until.filter(|until| *until > now).map(|_| Hint::UntilIsInTheFuture),
            self.until.filter(|until| until.spelling == Spelling::DateAlone).map(|_| Hint::UntilIsStartOfDay),
            moments().any(|moment| moment.spelling == Spelling::CapitalM).then_some(Hint::ReadAsMinutes),
            moments().any(|moment| moment.spelling == Spelling::ClockOfYesterday).then_some(Hint::ReadAsYesterday),
        ];
        let hints = hints.into_iter().flatten().collect();
        let has_only_global_types = !self.resources.is_empty();
        let mut asked =
            Asked { archives, filter, hints, context, all_namespaces: self.all_namespaces, has_only_global_types };
        self.resources.iter().try_for_each(|text| asked.add_type(text))?;
        let is_status = |ty: &Type| ty.subresource.as_deref() == Some("status");
        if self.without_routine && !self.resources.is_empty() && asked.filter.types.iter().all(is_status) {
            refuse!("--no-routine leaves out the status writes that --resource asks for; leave one of them out");
        }
        Ok(asked)
    }
}

impl Asked {
    fn resolve(&mut self, text: &str) -> Result<Resolved> {
        let resolved = types::resolve(text, || {
            // Without a cluster, the store's own list has to do.
            let discovered = self.context.as_ref().and_then(|context| context.resources().ok());
            discovered.into_iter().chain(self.archives.resources().ok()).flatten().collect()
        })?;
        let others = types::namesakes(text, &resolved.resource, || self.archives.resources().unwrap_or_default());
        let taken = k8s::qualified(&resolved.resource.group, &resolved.resource.plural);
        let hint = (!others.is_empty()).then_some(Hint::Namesakes { taken, others });
        self.hints.extend(hint.filter(|hint| !self.hints.contains(hint)));
        Ok(resolved)
    }

    fn add_type(&mut self, text: &str) -> Result<()> {
        let (ty, subresource) = text.split_once('/').map_or((text, None), |(ty, rest)| (ty, Some(rest.to_lowercase())));
        if ty.contains('*') {
            refuse!("--resource takes no wildcards; list the types with commas, or leave it out for all");
        }
        let Resolved { resource, version } = self.resolve(ty)?;
        let is_only_in_core = resource.group.is_empty() && resource.plural != "events";
        if is_only_in_core && version.as_ref().is_some_and(|version| version != "v1") {
            refuse!("--resource {text} can match nothing, since {} have only the version v1", resource.plural);
        }
        // Another server's types may have any subresource.
        let known = resource.subresources();
        let is_built_in = resources::built_in(&resource.group, &resource.plural).is_some();
        if let Some(name) = subresource
            .as_deref()
            .filter(|name| name.is_empty() || name.contains(['/', '*']) || (is_built_in && !known.contains(name)))
        {
            let has = if known.is_empty() { "none".into() } else { known.join(", ") };
            refuse!(
                "--resource {text} can match nothing: `{name}` is not a subresource of {}, which has {has}; for an object use --resource {ty} --name {name}",
                resource.plural
            );
        }
        // A request for a Namespace is in that namespace.
        self.has_only_global_types &= !resource.namespaced && resource.plural != "namespaces";
        self.filter.types.push(Type { subresource, version, ..Type::from(&resource) });
        Ok(())
    }

    /// Finishes a question about any number of objects.
    pub fn about_requests(self) -> Result<Self> {
        if self.has_only_global_types && !self.filter.namespaces.is_empty() {
            let types: Vec<_> = self.filter.types.iter().map(|ty| ty.resource.as_str()).collect();
            refuse!("-n can match nothing, since {} are in no namespace; leave it out", types.join(" and "));
        }
        Ok(self)
    }

    /// Finishes a question about what was changed.
    pub fn about_changes(self) -> Result<Self> {
        if !self.filter.may_match_a_change() {
            refuse!("`changes` lists only what was changed, so this --status or --action can match nothing; try `log`");
        }
        self.about_requests()
    }

    /// `None` for `-A`.
    fn one_namespace(&self) -> Result<Option<Pattern>> {
        match self.filter.namespaces.as_slice() {
            [] if self.all_namespaces => Ok(None),
            [] => Ok(Some(Pattern::Is(self.context.as_ref().and_then(Context::namespace).unwrap_or("default").into()))),
            [only] => Ok(Some(only.clone())),
            _ => refuse!("give one namespace"),
        }
    }

    /// Finishes a question about the object `ty/name`, and makes the filter select its records.
    pub fn about_object(&mut self, ty: &str, name: &str) -> Result<Subject> {
        let resource = self.resolve(ty)?.resource;
        let name = Pattern::parse(name);
        let is_named = |other: &Name| name.exact().is_some_and(|name| other.matches(name));
        if !crate::archive::allows(&self.filter.names, is_named) {
            refuse!("--name does not go with {ty}/{name}, which says already which objects are meant; leave it out");
        }
        if self.filter.types.is_empty() {
            self.filter.types.push(Type::from(&resource));
        }
        self.filter.types.retain(|other| other.is(&resource.group, &resource.plural));
        if self.filter.types.is_empty() {
            refuse!(
                "--resource can match nothing, since it is not the type of {ty}/{name}; it can only add a subresource or a version"
            );
        }
        self.filter.names = vec![name.clone().into()];
        let namespace = if !resource.namespaced {
            self.hints.extend(
                self.filter.namespaces.first().map(|_| Hint::NoNamespace { resource: resource.plural.clone() }),
            );
            Pattern::Is(String::new())
        } else if let Some(namespace) = self.one_namespace()? {
            namespace
        } else if name.exact().is_none() {
            Pattern::parse("*")
        } else {
            match hints::namespaces_with(&mut self.archives, &self.filter)?.as_slice() {
                [] => {
                    self.hints.push(Hint::Nowhere);
                    Pattern::Is("default".into())
                }
                [only] => Pattern::Is(only.clone()),
                _ => Pattern::parse("*"),
            }
        };
        self.filter.namespaces = vec![namespace.clone()];
        Ok(Subject { group: resource.group, resource: resource.plural, namespace, name })
    }

    /// Makes the filter select only these objects, in every namespace unless some were given. Its lists
    /// match any name with any type, so it also gives a filter for each object, to be ORed.
    pub fn about_objects(&mut self, targets: &[Target]) -> Result<Vec<Filter>> {
        if !targets.is_empty() && (!self.filter.types.is_empty() || !self.filter.names.is_empty()) {
            refuse!("--resource and --name do not go with TYPE/NAME, which says already which objects are meant");
        }
        self.has_only_global_types |= !targets.is_empty();
        let mut each = vec![];
        for Target { ty, name } in targets {
            self.add_type(ty)?;
            let names = vec![Pattern::parse(name).into()];
            each.push(Filter {
                types: self.filter.types.last().cloned().into_iter().collect(),
                names,
                ..self.filter.clone()
            });
        }
        if targets.iter().all(|target| target.name != "*") {
            self.filter.names.extend(each.iter().flat_map(|own| own.names.clone()));
        }
        Ok(each)
    }

    /// Finishes a question about a Helm release, and gives the release's name.
    pub fn about_release(&mut self, name: &str) -> Result<String> {
        for (flag, is_given) in [
            ("--name", !self.filter.names.is_empty()),
            ("--resource", !self.filter.types.is_empty()),
            ("--field", !self.filter.fields.is_empty()),
        ] {
            if is_given {
                refuse!("{flag} does not go with `helm`, which knows the objects of a release itself; leave it out");
            }
        }
        let Some(namespace) = self.one_namespace()?.filter(|namespace| namespace.exact().is_some()) else {
            refuse!("a release is in one namespace; name it with -n")
        };
        self.filter.namespaces = vec![namespace];
        let pattern = Pattern::parse(name);
        if pattern.exact().is_some() {
            return Ok(name.into());
        }
        let mut releases = super::helm::releases(&mut self.archives, &self.filter)?;
        releases.retain(|release| pattern.matches(release));
        match releases.into_iter().collect::<Vec<_>>().as_slice() {
            [] => Ok(name.into()),
            [only] => Ok(only.clone()),
            several => refuse!("`helm` answers for one release, and {name} matches {}; choose one", several.join(", ")),
        }
    }
}

//! Where the database is, and who to be there.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};

pub const USER: &str = "WHODID_CLICKHOUSE_USER";
pub const PASSWORD: &str = "WHODID_CLICKHOUSE_PASSWORD";
pub const PASSWORD_FILE: &str = "WHODID_CLICKHOUSE_PASSWORD_FILE";
pub const CA_FILE: &str = "WHODID_CLICKHOUSE_CA_FILE";

/// A database's name. It has only characters that need no escape between backticks or quotes.
#[derive(Clone, Debug, PartialEq)]
pub struct Database(String);

/// It cannot be printed with `{:?}`, since it holds a password.
#[derive(Clone)]
pub struct Endpoint {
    /// The URL without the database.
    pub(super) base: Uri,
    pub database: Database,
    pub(super) ca_file: Option<PathBuf>,
    user: Option<String>,
    password: Option<Password>,
}

#[derive(Clone)]
enum Password {
    Text(String),
    File(PathBuf),
}

impl Default for Database {
    fn default() -> Self {
        Self("whodid".into())
    }
}

impl FromStr for Database {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        ensure!(is_plain && (1..=200).contains(&name.len()), "a name may have only letters, digits, `_` and `-`");
        Ok(Self(name.into()))
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An editor may add a byte order mark and a line's end.
fn read_password(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {} ({PASSWORD_FILE})", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}

/// No message repeats the text, which may hold a password.
fn split(url: &str) -> Result<(Uri, Database)> {
    const FORM: &str =
        "--clickhouse takes the URL of the HTTP interface, such as https://clickhouse.example:8443/whodid";
    let no_credentials = format!("--clickhouse takes no credentials; set {USER}, and {PASSWORD} or {PASSWORD_FILE}");
    ensure!(!url.contains('@'), no_credentials);
    let url: Uri = url.trim().parse().ok().context(FORM)?;
    let (Some(scheme @ ("http" | "https")), Some(authority)) = (url.scheme_str(), url.authority()) else { bail!(FORM) };
    let has_port = authority.as_str().rsplit(']').next().is_some_and(|end| end.contains(':'));
    ensure!(!authority.host().is_empty() && has_port == authority.port().is_some(), FORM);
    let mut named = None;
    for (key, value) in form_urlencoded::parse(url.query().unwrap_or_default().as_bytes()) {
        match &*key.to_lowercase() {
            "database" => named = Some(value),
            "user" | "username" | "password" => bail!(no_credentials),
            _ => bail!("--clickhouse takes no argument but `database` in its URL"),
        }
    }
    // With the argument, the path is a reverse proxy's.
    let (path, name) = named.as_deref().map_or(("/", url.path().trim_matches('/')), |name| (url.path(), name));
    let database = if name.is_empty() { Ok(Database::default()) } else { name.parse() };
    let base = Uri::builder().scheme(scheme).authority(authority.clone()).path_and_query(path).build()?;
    Ok((base, database.context("--clickhouse has a bad database (after a proxy's path, name it with ?database=NAME)")?))
}

impl Endpoint {
    /// `variable` looks one up in the environment.
    pub fn new(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let (base, database) = split(url)?;
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let password = match (variable(PASSWORD), variable(PASSWORD_FILE)) {
            (Some(_), Some(_)) => bail!("both {PASSWORD} and {PASSWORD_FILE} are set; unset one"),
            (text, file) => text.map(Password::Text).or(file.map(|path| Password::File(path.into()))),
        };
        Ok(Self { base, database, ca_file: variable(CA_FILE).map(Into::into), user: variable(USER), password })
    }

    pub(super) fn user(&self) -> &str {
        self.user.as_deref().unwrap_or("default")
    }

    /// A password's file is read each time, so that it can be replaced while a capture runs.
    pub(super) fn authorization(&self) -> Result<Option<HeaderValue>> {
        let password = match &self.password {
            None if self.user.is_none() => return Ok(None),
            None => String::new(),
            Some(Password::Text(text)) => text.clone(),
            Some(Password::File(path)) => read_password(path)?,
        };
        let encoded = BASE64_STANDARD.encode(format!("{}:{password}", self.user()));
        let mut value = HeaderValue::try_from(format!("Basic {encoded}"))?;
        value.set_sensitive(true);
        Ok(Some(value))
    }
}

/// Names it in messages.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ClickHouse at {}/{}", self.base.authority().map_or("", |own| own.as_str()), self.database)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_as_people_write_it() {
        for (url, base, database) in [
            ("http://db:8123", "http://db:8123/", "whodid"),
            (" HTTPS://db/fleet/ ", "https://db/", "fleet"),
            ("http://[::1]/a", "http://[::1]/", "a"),
            ("https://gateway/clickhouse/?database=fleet", "https://gateway/clickhouse/", "fleet"),
        ] {
            let (own_base, own_database) = split(url).unwrap();
            assert_eq!((own_base.to_string(), own_database.to_string()), (base.into(), database.into()), "{url}");
        }
    }

    #[test]
    fn no_refusal_repeats_the_url() {
        for url in [
            "http://u:hunter2@db",
            "http://u:hunter2/x@db",
            "http://db?password=hunter2",
            "http://db?Password=hunter2",
            "http://db?token=hunter2",
            "http://u:hunter2",
            "clickhouse://hunter2:9000",
            "hunter2:8123",
            "http://db/hunter2;drop",
            "",
        ] {
            let message = format!("{:#}", split(url).unwrap_err());
            assert!(message.starts_with("--clickhouse") && !message.contains("hunter2"), "{url}: {message}");
        }
    }
}

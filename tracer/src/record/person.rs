//! The human behind a user name, where a provider's authenticator notes one in the extras.

use super::User;

/// GKE's handles for a login. They name nobody, and differ with each token.
pub const OPAQUE_EXTRAS: [&str; 2] = ["iam.gke.io/user-assertion", "user-assertion.cloud.google.com"];

/// The session names that tools make up when they assume an AWS role begin so.
const MADE_UP_SESSIONS: [&str; 4] = ["EKSGetTokenAuth", "botocore-session-", "aws-go-sdk-", "aws-sdk-"];

/// Whether a session is named by a tool, after an EC2 instance, or by the clock.
fn names_nobody(session: &str) -> bool {
    let is_instance =
        session.strip_prefix("i-").is_some_and(|id| id.len() >= 8 && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
    is_instance
        || session.bytes().all(|byte| byte.is_ascii_digit())
        || MADE_UP_SESSIONS.iter().any(|start| session.starts_with(start))
}

impl User {
    /// A key may have come through a header, which loses its case.
    fn extra_value(&self, key: &str) -> Option<&str> {
        let (_, values) = self.extra.iter().find(|(own, _)| own.eq_ignore_ascii_case(key))?;
        values.first().map(String::as_str).filter(|value| !value.is_empty())
    }

    /// A role's session name, or an IAM user's name.
    fn aws_person(&self) -> Option<&str> {
        let of_arn = || {
            let (kind, path) = self.extra_value("arn")?.splitn(6, ':').nth(5)?.split_once('/')?;
            let last = path.rsplit('/').next();
            last.filter(|_| kind == "user" || (kind == "assumed-role" && path.contains('/')))
        };
        self.extra_value("sessionName").or_else(of_arn).filter(|name| !names_nobody(name))
    }

    /// Entra ID's user name is the principal's name if it has one, and else its object id.
    fn azure_person(&self) -> Option<&str> {
        let id = self.extra_value("oid")?;
        let named = ["upn", "preferred_username", "email"].into_iter().find_map(|key| self.extra_value(key));
        named.or(Some(id).filter(|_| !self.name.contains('@')))
    }

    fn rancher_person(&self) -> Option<&str> {
        self.extra_value("principalid").and(self.extra_value("username"))
    }

    /// Who is behind the name, if the extras say more than the name does.
    pub fn person(&self) -> Option<&str> {
        if self.extra.is_empty() {
            return None;
        }
        let person = self.aws_person().or_else(|| self.rancher_person()).or_else(|| self.azure_person());
        person.filter(|person| *person != self.name)
    }

    /// The person's name, or else the user's.
    pub fn person_or_name(&self) -> &str {
        self.person().unwrap_or(&self.name)
    }

    /// The user name, and the person's if there is one. A question may give either.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        [self.name.as_str()].into_iter().chain(self.person())
    }

    pub fn has_opaque_extras(&self) -> bool {
        OPAQUE_EXTRAS.iter().any(|key| self.extra.contains_key(*key))
    }

    pub fn drop_opaque_extras(&mut self) {
        self.extra.retain(|key, _| !OPAQUE_EXTRAS.contains(&key.as_str()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_person_is_named_only_where_the_extras_name_one() {
        const ROLE: &str = "arn=arn:aws:sts::1:assumed-role/Admin";
        for (name, extras, person) in [
            ("kubernetes-admin", format!("{ROLE}/a-corp sessionName=a@corp"), Some("a@corp")),
            ("kubernetes-admin", format!("{ROLE}/a@corp"), Some("a@corp")),
            ("kubernetes-admin", "sessionname=a@corp".into(), Some("a@corp")),
            ("kubernetes-admin", format!("{ROLE}/EKSGetTokenAuth sessionName=EKSGetTokenAuth"), None),
            ("kubernetes-admin", "sessionName=1712345678901234567".into(), None),
            ("kubernetes-admin", "arn=arn:aws:iam::1:user/team/bob sessionName=".into(), Some("bob")),
            ("kubernetes-admin", "arn=arn:aws:iam::1:role/Admin".into(), None),
            ("kubernetes-admin", "arn=arn:aws:iam::1:root".into(), None),
            ("system:node:n", format!("{ROLE}/i-0abc12345678 sessionName=i-0abc12345678"), None),
            ("u-abc12", "username=carol principalid=local://u-abc12".into(), Some("carol")),
            ("u-abc12", "username=carol".into(), None),
            ("dan@corp", "oid=6f0c".into(), None),
            ("6f0c", "oid=6f0c".into(), None),
            ("6f0c", "oid=6f0c upn=dan@corp".into(), Some("dan@corp")),
            ("clusterUser", "oid=6f0c".into(), Some("6f0c")),
        ] {
            let pairs = extras.split(' ').filter_map(|pair| pair.split_once('='));
            let extra = pairs.map(|(key, value)| (key.into(), vec![value.into()])).collect();
            assert_eq!(User { name: name.into(), extra, ..User::default() }.person(), person, "{extras}");
        }
    }
}

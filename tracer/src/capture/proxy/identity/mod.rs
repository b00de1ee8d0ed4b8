//! Decides who a caller is, and how that is said upstream. docs/proxy.md has the table.

mod certificate;
mod headers;
mod impersonation;
mod token;
mod voucher;

use std::sync::{Arc, LazyLock};

use http::HeaderMap;

pub use self::{
    certificate::{Presented, Roots},
    headers::{HeaderNames, Stripped, upgrade_of},
    impersonation::{Checker, Impersonation},
    token::{Bearer, Tokens},
    voucher::Voucher,
};
use super::error::ProxyError;
use crate::record::User;

const AUTHENTICATED: &str = "system:authenticated";
const UNAUTHENTICATED: &str = "system:unauthenticated";
const ANONYMOUS: &str = "system:anonymous";

/// What the proxy knows of the cluster. Each `Err` says why it does not know yet.
#[derive(Clone)]
pub struct Trust {
    pub roots: Result<Arc<Roots>, String>,
    pub voucher: Result<Arc<Voucher>, String>,
    pub header_names: Arc<HeaderNames>,
    /// The minor version of Kubernetes decides what a certificate's user looks like.
    pub minor_version: Option<u32>,
    /// This client asks the proxy's own questions. It never carries a caller's request.
    pub client: kube::Client,
}

pub enum Caller {
    /// A verified certificate with a name.
    Certificate(Arc<User>),
    Token(Bearer),
    Anonymous,
}

impl Trust {
    pub fn unknown(client: kube::Client) -> Self {
        let starting = || "still starting".to_owned();
        Self {
            roots: Err(starting()),
            voucher: Err(starting()),
            header_names: Arc::default(),
            minor_version: None,
            client,
        }
    }

    /// Tries the credentials in the server's order. A bad certificate matters only if no token follows.
    pub fn identify(&self, presented: Option<&Presented>, headers: &HeaderMap) -> Result<Caller, ProxyError> {
        let verdict = match presented {
            Some(presented) => {
                presented.verify(self.roots.as_ref().map_err(ProxyError::unavailable)?, self.minor_version).map(Some)
            }
            None => Ok(None),
        };
        match (verdict, Bearer::of(headers)) {
            (Ok(Some(user)), _) => {
                certificate::check_passable(&user).map_err(ProxyError::unauthorized)?;
                Ok(Caller::Certificate(user))
            }
            (_, Some(bearer)) => Ok(Caller::Token(bearer)),
            (Ok(None), None) => Ok(Caller::Anonymous),
            (Err(cause), None) => Err(ProxyError::unauthorized(cause)),
        }
    }
}

pub fn anonymous() -> Arc<User> {
    static USER: LazyLock<Arc<User>> = LazyLock::new(|| {
        Arc::new(User { name: ANONYMOUS.into(), groups: vec![UNAUTHENTICATED.into()], ..User::default() })
    });
    USER.clone()
}

/// Adds the group that the server adds to every user.
fn add_standard_group(user: &mut User) {
    let has = |group: &str| user.groups.iter().any(|held| held == group);
    if !has(UNAUTHENTICATED) && (user.name == ANONYMOUS || !has(AUTHENTICATED)) {
        user.groups.push(if user.name == ANONYMOUS { UNAUTHENTICATED } else { AUTHENTICATED }.into());
    }
}

//! Why the server turned a request down.

use serde::{Deserialize, Serialize};

/// It has nothing of the Status's message but the name of what refused, since a message may quote secret values.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(default)]
pub struct Refusal {
    /// The Status's reason, if it is one of those that Kubernetes defines.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// A webhook's or a policy's name, an admission plugin's, or `authorization`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub by: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<CredentialFlaw>,
}

/// What was wrong with the credential of a request that got a 401.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize, strum::EnumString, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum CredentialFlaw {
    TokenExpired,
    TokenNotYetValid,
    /// Its service account, pod, Secret or node is gone, or was made anew.
    TokenInvalidated,
    TokenAudience,
    TokenSignature,
    CertificateInvalid,
    /// No authenticator knew the token.
    TokenUnknown,
    /// One that a later release knows.
    #[serde(other)]
    Other,
}

impl Refusal {
    /// The `by` of a request that the caller has no right to make.
    pub const AUTHORIZATION: &str = "authorization";

    /// `None` if it says nothing.
    pub fn if_any(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }
}

//! Why the server turned a credential down. Its error may quote the credential, so the probes
//! compare the error with these phrases in the kernel, and send only which of them matched.

/// The more telling come first. A `Refusal` event has one bit for each.
#[repr(u16)]
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Flaw {
    Expired,
    NotYetValid,
    Invalidated,
    Audience,
    Signature,
    Certificate,
    Unknown,
}

/// No phrase is longer than this.
pub const PHRASE_BYTES: usize = 48;

/// How the errors begin, in pkg/serviceaccount and in k8s.io/apiserver's authenticators.
pub const PHRASES: [(&str, Flaw); 18] = [
    ("service account token has expired", Flaw::Expired),
    ("oidc: verify token: oidc: token is expired", Flaw::Expired),
    ("service account token is not valid yet", Flaw::NotYetValid),
    ("service account token is issued in the future", Flaw::NotYetValid),
    ("service account token has been invalidated", Flaw::Invalidated),
    ("Token has been invalidated", Flaw::Invalidated),
    ("serviceaccounts \"", Flaw::Invalidated),
    ("service account UID (", Flaw::Invalidated),
    ("ServiceAccount UID (", Flaw::Invalidated),
    ("pod UID (", Flaw::Invalidated),
    ("secret UID (", Flaw::Invalidated),
    ("node UID (", Flaw::Invalidated),
    ("token audiences ", Flaw::Audience),
    ("square/go-jose: error in cryptographic", Flaw::Signature),
    ("go-jose/go-jose: error in cryptographic", Flaw::Signature),
    ("invalid signature, no keys found", Flaw::Signature),
    ("verifying certificate ", Flaw::Certificate),
    ("invalid bearer token", Flaw::Unknown),
];

impl Flaw {
    pub const fn bit(self) -> u16 {
        1 << self as u16
    }

    /// The most telling of those whose bits are set.
    pub fn most_telling(bits: u16) -> Option<Self> {
        PHRASES.iter().map(|(_, flaw)| *flaw).find(|flaw| bits & flaw.bit() != 0)
    }
}

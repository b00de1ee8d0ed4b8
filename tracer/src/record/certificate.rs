use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use x509_parser::{
    objects::{oid_registry, oid2abbrev},
    prelude::{FromDer, X509Certificate, X509Name},
};

/// A client certificate as it was presented, valid or not.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Certificate {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subject: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub issuer: String,
    /// Lowercase hex.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub serial: String,
    pub sha256: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_after: Option<Timestamp>,
}

impl Certificate {
    /// A certificate that does not parse still has its fingerprint.
    pub fn from_der(der: &[u8]) -> Self {
        let sha256 = hex::encode(digest(&SHA256, der));
        let Ok((_, parsed)) = X509Certificate::from_der(der) else { return Self { sha256, ..Self::default() } };
        Self {
            subject: distinguished_name(parsed.subject()),
            issuer: distinguished_name(parsed.issuer()),
            serial: parsed.serial.to_str_radix(16),
            sha256,
            not_after: Timestamp::from_second(parsed.validity().not_after.timestamp()).ok(),
        }
    }
}

/// RFC 4514 text with the common name first, whichever order the certificate has.
fn distinguished_name(name: &X509Name) -> String {
    let mut parts: Vec<String> = name
        .iter_attributes()
        .map(|attribute| {
            let oid = attribute.attr_type();
            let mut part = oid2abbrev(oid, oid_registry()).map_or_else(|_| oid.to_id_string(), str::to_owned) + "=";
            for character in String::from_utf8_lossy(attribute.as_slice()).chars() {
                if r#",+"\<>;"#.contains(character) {
                    part.push('\\');
                }
                part.push(character);
            }
            part
        })
        .collect();
    parts.sort_by_key(|part| !part.starts_with("CN="));
    parts.join(",")
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    #[test]
    fn a_name_cannot_pose_as_two_attributes() {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "dev");
        params.distinguished_name.push(DnType::CommonName, "a,O=system:masters");
        params.serial_number = Some(0xabc_u64.into());
        let signed = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        let certificate = Certificate::from_der(signed.der());
        assert_eq!(certificate.subject, r"CN=a\,O=system:masters,O=dev");
        assert_eq!(certificate.serial, "abc");
    }

    #[test]
    fn garbage_keeps_its_fingerprint() {
        let certificate = Certificate::from_der(b"abc");
        assert_eq!(certificate.sha256, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
        assert_eq!(certificate.subject, "");
    }
}

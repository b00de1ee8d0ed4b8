//! Tells clusters apart by their certificate authorities, which a server's files and a kubeconfig both name.

use std::sync::Arc;

use ring::digest::{SHA256, digest};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use x509_parser::{
    extensions::ParsedExtension,
    prelude::{FromDer, X509Certificate},
};

/// A name such as `ca-1f0c93ab` for each authority that the PEM text holds, or that it shows to
/// have signed a certificate. An authority that is issued again with the same key keeps its name.
pub fn names(pem: &[u8]) -> Vec<Arc<str>> {
    let certificates = CertificateDer::pem_slice_iter(pem).map_while(Result::ok);
    certificates.filter_map(|der| name(&X509Certificate::from_der(&der).ok()?.1)).collect()
}

fn name(certificate: &X509Certificate) -> Option<Arc<str>> {
    let is_authority = certificate.is_ca();
    let key_id = certificate.extensions().iter().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(own) if is_authority => Some(own.0),
        ParsedExtension::AuthorityKeyIdentifier(signer) if !is_authority => Some(signer.key_identifier.as_ref()?.0),
        _ => None,
    });
    let key_id = key_id.or(is_authority.then_some(certificate.public_key().raw))?;
    Some(format!("ca-{}", hex::encode(&digest(&SHA256, key_id).as_ref()[..4])).into())
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

    use super::*;

    #[test]
    fn a_serving_certificate_names_its_authority_and_no_other() {
        let authority = || {
            let mut params = CertificateParams::default();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
        };
        let [own, other] = [authority(), authority()];
        let mut params = CertificateParams::default();
        params.use_authority_key_identifier_extension = true;
        let serving = params.signed_by(&KeyPair::generate().unwrap(), &own).unwrap();
        assert_eq!(names(serving.pem().as_bytes()), names(own.pem().as_bytes()));
        assert_ne!(names(own.pem().as_bytes()), names(other.pem().as_bytes()));
        assert_eq!(names(b"not PEM"), []);
    }
}

//! The one TLS stack and crypto provider, and PEM files for it.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use anyhow::{Context, Result, ensure};
use http::Uri;
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore,
    client::WantsClientCert,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use rustls_platform_verifier::BuilderVerifierExt;
use x509_parser::prelude::{FromDer, X509Certificate};

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere with a C compiler")]
pub static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

pub fn read_pem(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {} as PEM text", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let certificates = certificates.ok().context("its PEM is damaged")?;
    ensure!(!certificates.is_empty(), "it holds no PEM certificate");
    Ok(certificates)
}

/// A client for `url` that trusts the CAs in a file, or else the system's. `variable` is how the user names such a file.
pub fn client_builder(
    url: &Uri,
    ca: Option<&Path>,
    variable: &str,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()?;
    if ca.is_none() && url.scheme_str() == Some("https") {
        return builder
            .with_platform_verifier()
            .with_context(|| format!("this system has no trusted CAs; set {variable}"));
    }
    let mut roots = RootCertStore::empty();
    if let Some(path) = ca {
        roots.add_parsable_certificates(
            certificates(&read_pem(path)?).with_context(|| format!("cannot use {}", path.display()))?,
        );
    }
    Ok(builder.with_root_certificates(roots))
}

/// The files of a certificate and its key.
#[derive(Clone, Debug)]
pub struct PairFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// Their content. It cannot be printed.
#[derive(Clone, PartialEq)]
pub struct PairPem {
    pub cert: String,
    pub key: String,
}

impl PairFiles {
    /// Fails unless both parse, and belong together.
    pub fn read(&self) -> Result<PairPem> {
        let pem = PairPem { cert: read_pem(&self.cert)?, key: read_pem(&self.key)? };
        pem.parse().with_context(|| format!("cannot use {} with {}", self.cert.display(), self.key.display()))?;
        Ok(pem)
    }
}

impl PairPem {
    pub fn parse(&self) -> Result<CertifiedKey> {
        let chain = certificates(&self.cert).context("bad certificate file")?;
        // The parser's own message may quote the key.
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())
            .ok()
            .context("the key file holds no unencrypted PEM private key")?;
        // Like Go, this goes by the key's content, whatever its PEM label says.
        let key = PrivateKeyDer::try_from(key.secret_der().to_vec()).unwrap_or(key);
        let key = PROVIDER.key_provider.load_private_key(key).ok().context(
            "the key is not of a kind that whodid can use; make one of RSA with 2,048 to 4,096 bits, P-256, P-384 or Ed25519",
        )?;
        // rustls would compare them with a parser that refuses X.509 version 1.
        let leaf = chain.first().and_then(|leaf| X509Certificate::from_der(leaf).ok());
        let (_, leaf) = leaf.context("the certificate is damaged")?;
        ensure!(
            key.public_key().is_none_or(|public| *public == *leaf.public_key().raw),
            "the key is unusable, or is not the certificate's"
        );
        Ok(CertifiedKey::new(chain, key))
    }
}

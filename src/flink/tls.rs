//! Server certificate verification. It cannot be disabled.

use std::sync::{Arc, LazyLock};

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
    sign::SingleCertAndKey,
};

use super::Credentials;

/// Empty in an image without certificates, where plain HTTP must still work.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> =
    LazyLock::new(|| build_root_store(rustls_native_certs::load_native_certs().certs));

/// rustls has only a debug name for this error, which `openssl req -x509` causes by default.
fn explain_error(error: Error) -> Error {
    let message = "the server presents an authority's certificate as its own";
    let is_ca_certificate = error.to_string().contains("CaUsedAsEndEntity");
    if is_ca_certificate { Error::General(message.into()) } else { error }
}

pub fn build_crypto_provider() -> CryptoProvider {
    #[expect(deprecated, reason = "kube uses ring, so this keeps to one crypto library")]
    crypto::ring::default_provider()
}

/// `aliases` are additional names accepted for the server.
pub fn build_client_config(
    credentials: &Credentials,
    aliases: &[String],
) -> Result<ClientConfig, Error> {
    let Credentials { trusted, identity, server_name, .. } = credentials;
    let provider = build_crypto_provider();
    // Flink's own client and server share a keystore, and only its holder can present it.
    let client_certificate = identity.iter().flat_map(|identity| identity.cert.first());
    let aliases = aliases.iter().filter_map(|name| name.clone().try_into().ok());
    let verifier = PinningVerifier {
        pinned: trusted.iter().chain(client_certificate).cloned().collect(),
        roots: if trusted.is_empty() {
            SYSTEM_ROOTS.clone()
        } else {
            build_root_store(trusted.clone())
        },
        aliases: aliases.chain(server_name.clone()).collect(),
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match identity.clone() {
        Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
        None => builder.with_no_client_auth(),
    })
}

fn build_root_store(certificates: Vec<CertificateDer<'static>>) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    roots.into()
}

#[derive(Debug)]
struct PinningVerifier {
    /// Trusted regardless of their names and validity dates, like the entries of a Java truststore.
    pinned: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
    aliases: Vec<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for PinningVerifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.pinned.iter().any(|pinned| pinned == presented) {
            let parsed = ParsedCertificate::try_from(presented)?;
            let (roots, all) = (&self.roots, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)
                .map_err(explain_error)?;
            if !self.aliases.iter().any(|alias| verify_server_name(&parsed, alias).is_ok()) {
                verify_server_name(&parsed, server_name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

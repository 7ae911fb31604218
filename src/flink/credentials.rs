//! Credentials for a secured REST endpoint, parsed from a Secret. No error quotes its values.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderValue;
use p12_keystore::{KeyStore, Pkcs12Archive, Pkcs12ImportPolicy, Pkcs12Limits};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    sign::CertifiedKey,
};

use super::tls;

const CA: &str = "ca.crt";
const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
const KEYSTORE: &str = "keystore.p12";
const TRUSTSTORE: &str = "truststore.p12";
const KEYSTORE_PASSWORD: &str = "keystore-password";
const TRUSTSTORE_PASSWORD: &str = "truststore-password";
const SERVER_NAME: &str = "server-name";
const TOKEN: &str = "token";
const USERNAME: &str = "username";
const PASSWORD: &str = "password";

/// The maximum KDF rounds of one PKCS#12 file. keytool uses 30,000, or 150,000 on Java 8.
const MAX_KDF_ROUNDS: u64 = 1_000_000;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CredentialsError {
    #[error("it has none of {CA}, {CERTIFICATE}, {KEYSTORE}, {TRUSTSTORE}, {TOKEN} and {USERNAME}")]
    Empty,
    #[error("it has {0} but no {1}")]
    Incomplete(&'static str, &'static str),
    #[error("it has both {TOKEN} and {USERNAME}; keep one")]
    ConflictingSchemes,
    #[error("{0} is not {1}")]
    Malformed(&'static str, &'static str),
    #[error("{0} does not open with the password in {1}")]
    WrongPassword(&'static str, &'static str),
}

use CredentialsError::{Incomplete, Malformed};

/// Does not implement `Debug`, so that it cannot be logged.
#[derive(Clone, Default)]
pub struct Credentials {
    /// CA certificates or pinned server certificates. If empty, the system's roots are used.
    pub(super) trusted: Vec<CertificateDer<'static>>,
    pub(super) identity: Option<Arc<CertifiedKey>>,
    pub(super) server_name: Option<ServerName<'static>>,
    pub(super) authorization: Option<HeaderValue>,
}

impl Credentials {
    /// Reads a Secret's data. Opening a PKCS#12 file is slow by design, so this may block.
    ///
    /// PEM takes precedence: cert-manager writes both, and keeps the PKCS#12 password elsewhere.
    pub fn parse(data: &BTreeMap<String, Vec<u8>>) -> Result<Self, CredentialsError> {
        let data = SecretData(data);
        let credentials = Self {
            trusted: data.parse_trusted()?,
            identity: data.parse_identity()?.map(Arc::new),
            server_name: data.parse_server_name()?,
            authorization: data.parse_authorization()?,
        };
        let is_usable = credentials.is_for_tls() || credentials.authorization.is_some();
        is_usable.then_some(credentials).ok_or(CredentialsError::Empty)
    }

    /// Whether they authenticate the client: by a token, a password or a client certificate.
    pub fn authenticates_client(&self) -> bool {
        self.authorization.is_some() || self.identity.is_some()
    }

    /// Whether any of the credentials would be unused over plain HTTP.
    pub fn is_for_tls(&self) -> bool {
        !self.trusted.is_empty() || self.identity.is_some() || self.server_name.is_some()
    }
}

struct SecretData<'a>(&'a BTreeMap<String, Vec<u8>>);

impl SecretData<'_> {
    fn get_bytes(&self, key: &str) -> Option<&[u8]> {
        self.0.get(key).map(Vec::as_slice).filter(|bytes| !bytes.is_empty())
    }

    /// Strips the line ending that `kubectl create secret --from-file` keeps.
    fn get_text(&self, key: &'static str) -> Result<Option<&str>, CredentialsError> {
        let text = self.get_bytes(key).map(str::from_utf8).transpose();
        let text = text.map_err(|_| Malformed(key, "text"))?;
        Ok(text.map(|text| text.trim_end_matches(['\r', '\n'])))
    }

    fn parse_trusted(&self) -> Result<Vec<CertificateDer<'static>>, CredentialsError> {
        let (key, certificates) = match (self.get_bytes(CA), self.get_bytes(TRUSTSTORE)) {
            (Some(pem), _) => (CA, parse_pem_certificates(CA, pem)?),
            (None, Some(store)) => {
                let password_key = self.get_bytes(TRUSTSTORE_PASSWORD).map(|_| TRUSTSTORE_PASSWORD);
                let archive = self.open_store(
                    TRUSTSTORE,
                    password_key.unwrap_or(KEYSTORE_PASSWORD),
                    |password, limits| {
                        Pkcs12Archive::from_pkcs12_with_limits(store, password, limits)
                    },
                )?;
                (TRUSTSTORE, archive.certs.iter().map(|bag| convert_to_der(&bag.cert)).collect())
            }
            (None, None) => return Ok(Vec::new()),
        };
        match RootCertStore::empty().add_parsable_certificates(certificates.iter().cloned()) {
            (0, _) => Err(Malformed(key, "a list of certificates")),
            _ => Ok(certificates),
        }
    }

    fn parse_identity(&self) -> Result<Option<CertifiedKey>, CredentialsError> {
        let (name, chain, key) = match [CERTIFICATE, KEY, KEYSTORE].map(|key| self.get_bytes(key)) {
            [Some(chain), Some(key), _] => {
                let key = PrivateKeyDer::from_pem_slice(key);
                let key = key.map_err(|_| Malformed(KEY, "an unencrypted PEM key"))?;
                (KEY, parse_pem_certificates(CERTIFICATE, chain)?, key)
            }
            [Some(_), None, _] => return Err(Incomplete(CERTIFICATE, KEY)),
            [None, Some(_), _] => return Err(Incomplete(KEY, CERTIFICATE)),
            [None, None, Some(store)] => {
                let store = self.open_store(KEYSTORE, KEYSTORE_PASSWORD, |password, limits| {
                    KeyStore::from_pkcs12_with_limits(
                        store,
                        password,
                        Pkcs12ImportPolicy::Strict,
                        limits,
                    )
                })?;
                let entry = store.private_key_chain();
                let (_, entry) = entry.ok_or(Malformed(KEYSTORE, "a store with a private key"))?;
                let key = PrivateKeyDer::Pkcs8(entry.key().as_der().to_vec().into());
                (KEYSTORE, entry.certs().iter().map(convert_to_der).collect(), key)
            }
            [None, None, None] => return Ok(None),
        };
        let expected = "an RSA (2048 bits or more), ECDSA or Ed25519 key that fits its X.509 v3 \
                      certificate";
        let identity = CertifiedKey::from_der(chain, key, &tls::build_crypto_provider());
        identity.map(Some).map_err(|_| Malformed(name, expected))
    }

    fn open_store<T>(
        &self,
        store: &'static str,
        password: &'static str,
        read: impl FnOnce(&str, &Pkcs12Limits) -> p12_keystore::Result<T>,
    ) -> Result<T, CredentialsError> {
        let limits = Pkcs12Limits::default().max_kdf_cost(MAX_KDF_ROUNDS).allow_scrypt(false);
        read(self.get_text(password)?.unwrap_or_default(), &limits).map_err(|error| match error {
            p12_keystore::error::Error::MacError(_) => {
                CredentialsError::WrongPassword(store, password)
            }
            _ => Malformed(store, "a PKCS#12 file that Tidemark can read"),
        })
    }

    fn parse_server_name(&self) -> Result<Option<ServerName<'static>>, CredentialsError> {
        let name = self.get_text(SERVER_NAME)?.map(|name| name.to_owned().try_into());
        name.transpose().map_err(|_| Malformed(SERVER_NAME, "a host name"))
    }

    fn parse_authorization(&self) -> Result<Option<HeaderValue>, CredentialsError> {
        let header = match (self.get_text(TOKEN)?, self.get_text(USERNAME)?) {
            (Some(_), Some(_)) => return Err(CredentialsError::ConflictingSchemes),
            (Some(token), None) if token.is_empty() || token.contains(char::is_whitespace) => {
                return Err(Malformed(TOKEN, "one word"));
            }
            (Some(token), None) => format!("Bearer {token}"),
            (None, Some(user)) => {
                let password = self.get_text(PASSWORD)?.ok_or(Incomplete(USERNAME, PASSWORD))?;
                format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
            }
            (None, None) => return Ok(None),
        };
        let mut header =
            HeaderValue::try_from(header).map_err(|_| Malformed(TOKEN, "printable"))?;
        header.set_sensitive(true);
        Ok(Some(header))
    }
}

fn parse_pem_certificates(
    key: &'static str,
    pem: &[u8],
) -> Result<Vec<CertificateDer<'static>>, CredentialsError> {
    let certificates: Option<Vec<_>> =
        CertificateDer::pem_slice_iter(pem).map(Result::ok).collect();
    certificates.filter(|found| !found.is_empty()).ok_or(Malformed(key, "a PEM certificate"))
}

fn convert_to_der(certificate: &p12_keystore::Certificate) -> CertificateDer<'static> {
    certificate.as_der().to_vec().into()
}

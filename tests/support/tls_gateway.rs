//! A TLS gateway in front of a scripted JobManager, and the Secrets that reach it.

use std::{
    collections::BTreeMap,
    fs,
    process::Command,
    sync::{Arc, LazyLock, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use serde_json::{Value, json};
use tidemark::flink::{Connector, Credentials, JobSelector, Limits};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    runtime::Runtime,
};
use tokio_rustls::TlsAcceptor;

use super::{BlockingClient, ScriptedFlink, run_command};

pub type SecretData = BTreeMap<String, Vec<u8>>;

pub const SERVICE_HOST: &str = "orders-rest.shop.svc";

/// Two authorities, and what the first has signed. `old.p12` has the ciphers of cert-manager's
/// default profile.
static CERTIFICATE_FILES: LazyLock<SecretData> = LazyLock::new(|| {
    let script = r#"
        new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
            -subj "/CN=$1" -keyout "$1.key" -out "$1.crt" "${@:2}"; }
        signed=(-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE)
        new ca
        new other
        new server "${signed[@]}" -addext "subjectAltName=DNS:$0"
        new client "${signed[@]}"
        pack=(openssl pkcs12 -export -passout pass:sesame)
        "${pack[@]}" -in client.crt -inkey client.key -certfile ca.crt -out new.p12
        "${pack[@]}" -in client.crt -inkey client.key -certfile ca.crt -out old.p12 -legacy
        "${pack[@]}" -in ca.crt -nokeys -out trust.p12 -legacy"#;
    let directory = tempfile::tempdir().unwrap();
    run_command(
        Command::new("bash").args(["-ec", script, SERVICE_HOST]).current_dir(&directory),
        "",
    )
    .unwrap();
    let files = fs::read_dir(&directory).unwrap().map(Result::unwrap);
    files.map(|f| (f.file_name().into_string().unwrap(), fs::read(f.path()).unwrap())).collect()
});

/// Each value is the name of one of [`CERTIFICATE_FILES`], or else itself.
pub fn build_secret_data(entries: &[(&str, &str)]) -> SecretData {
    let bytes = |value: &str| CERTIFICATE_FILES.get(value).cloned().unwrap_or(value.into());
    entries.iter().map(|&(key, value)| (key.into(), bytes(value))).collect()
}

pub fn build_tls_client(url: &str, entries: &[(&str, &str)], aliases: &[&str]) -> BlockingClient {
    let credentials = Credentials::parse(&build_secret_data(entries)).unwrap();
    let aliases: Vec<_> = aliases.iter().map(|&alias| alias.to_owned()).collect();
    let connector = Connector::with_credentials(Limits::default(), credentials, aliases);
    BlockingClient::with(Limits::default(), JobSelector::Only, |_| {
        connector.connect_url(url.parse().unwrap())
    })
}

/// Ends TLS in front of a fake JobManager, with the certificate of [`SERVICE_HOST`].
pub struct TlsGateway {
    pub url: String,
    /// The first request of each connection.
    first_requests: Arc<Mutex<Vec<String>>>,
    _running: (Runtime, ScriptedFlink),
}

impl TlsGateway {
    pub fn start(mutual: bool) -> Self {
        Self::start_with_certificate("server", mutual)
    }

    pub fn start_with_certificate(name: &str, mutual: bool) -> Self {
        #[expect(deprecated, reason = "the only provider that the project builds")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let certificate =
            |name: &str| CertificateDer::from_pem_slice(&CERTIFICATE_FILES[name]).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate("ca.crt")).unwrap();
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let clients = if mutual { clients } else { clients.allow_unauthenticated() };
        let key =
            PrivateKeyDer::from_pem_slice(&CERTIFICATE_FILES[&format!("{name}.key")]).unwrap();
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients.build().unwrap())
            .with_single_cert(vec![certificate(&format!("{name}.crt"))], key);
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));

        let (runtime, fake) = (Runtime::new().unwrap(), ScriptedFlink::start());
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let first_requests = Arc::new(Mutex::new(Vec::new()));
        let (log, upstream) = (first_requests.clone(), fake.server.url().replace("http://", ""));
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (accepting, log, to) = (acceptor.accept(socket), log.clone(), upstream.clone());
                tokio::spawn(async move {
                    let (mut outer, mut first_request) =
                        (accepting.await?, Vec::with_capacity(4096));
                    outer.read_buf(&mut first_request).await?;
                    log.lock().unwrap().push(String::from_utf8_lossy(&first_request).into_owned());
                    let mut inner = TcpStream::connect(to).await?;
                    inner.write_all(&first_request).await?;
                    copy_bidirectional(&mut outer, &mut inner).await
                });
            }
        });
        Self { url, first_requests, _running: (runtime, fake) }
    }

    /// The error, or "ok".
    pub fn try_observe(&self, entries: &[(&str, &str)], aliases: &[&str]) -> String {
        let observation = build_tls_client(&self.url, entries, aliases).observe();
        observation.map_or_else(|error| error.to_string(), |_| "ok".into())
    }

    pub fn take_first_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.first_requests.lock().unwrap())
    }
}

pub fn build_secret(metadata: &Value, data: &SecretData) -> Value {
    let data: BTreeMap<_, _> = data.iter().map(|(k, v)| (k, BASE64_STANDARD.encode(v))).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
}

//! TLS, mutual TLS, tokens and passwords: from a Secret's bytes to the request.

use tidemark::flink::Credentials;

use crate::support::{
    HttpServer, Reply, SERVICE_HOST, TlsGateway, build_secret_data, build_tls_client,
};

#[test]
fn a_server_that_presents_an_authoritys_certificate_is_rejected_with_an_explanation() {
    let outcome = TlsGateway::start_with_certificate("other", false)
        .try_observe(&[("ca.crt", "ca.crt")], &[SERVICE_HOST]);
    assert!(outcome.contains("an authority's certificate as its own"), "{outcome}");
}

#[test]
fn a_server_must_be_signed_by_the_authority_and_bear_a_name_of_the_endpoint() {
    let gateway = TlsGateway::start(false);
    let (ca, token) = (("ca.crt", "ca.crt"), ("token", "t0ken"));
    for (entries, alias, error) in [
        (vec![ca, token], "billing-rest.shop.svc", "not valid for name"),
        (vec![("ca.crt", "other.crt"), token], SERVICE_HOST, "UnknownIssuer"),
        (vec![token], SERVICE_HOST, "UnknownIssuer"),
    ] {
        let outcome = gateway.try_observe(&entries, &[alias]);
        assert!(outcome.contains(error), "{outcome}");
    }
    assert_eq!(gateway.take_first_requests(), [""; 0], "the token was sent");

    assert_eq!(gateway.try_observe(&[ca], &["orders-rest", SERVICE_HOST]), "ok");
    assert_eq!(gateway.try_observe(&[ca, ("server-name", SERVICE_HOST)], &[]), "ok");
    assert_eq!(gateway.try_observe(&[("ca.crt", "server.crt")], &[]), "ok");
    // One certificate for both ends.
    assert_eq!(
        gateway.try_observe(&[("tls.crt", "server.crt"), ("tls.key", "server.key")], &[]),
        "ok"
    );
}

#[test]
fn a_client_certificate_comes_from_pem_or_from_a_keystore() {
    let gateway = TlsGateway::start(true);
    let (ca, password) = (("ca.crt", "ca.crt"), ("keystore-password", "sesame\n"));
    assert_ne!(gateway.try_observe(&[ca], &[SERVICE_HOST]), "ok");
    for entries in [
        vec![ca, ("tls.crt", "client.crt"), ("tls.key", "client.key"), ("keystore.p12", "old.p12")],
        vec![ca, ("keystore.p12", "new.p12"), password],
        vec![("truststore.p12", "trust.p12"), ("keystore.p12", "old.p12"), password],
    ] {
        assert_eq!(gateway.try_observe(&entries, &[SERVICE_HOST]), "ok", "{entries:?}");
    }
}

#[test]
fn a_token_or_a_password_is_sent_and_polls_share_a_connection() {
    let gateway = TlsGateway::start(false);
    let ca = ("ca.crt", "ca.crt");
    for (entries, header) in [
        (vec![ca, ("token", "t0ken\n")], "Bearer t0ken"),
        (vec![ca, ("username", "ann"), ("password", "pw")], "Basic YW5uOnB3"),
    ] {
        let mut client = build_tls_client(&gateway.url, &entries, &[SERVICE_HOST]);
        client.expect_observation();
        client.expect_observation();
        let [opening] = &gateway.take_first_requests()[..] else { panic!("not one connection") };
        assert!(opening.contains(&format!("authorization: {header}\r\n")), "{opening}");
    }
}

#[test]
fn a_refusal_that_quotes_the_token_is_passed_on_without_it() {
    let error_text = r#"{"message": "Bearer ab\/cd has expired"}"#;
    let server = HttpServer::start(move |_| Reply::Status(401, error_text.into()));
    assert_eq!(
        build_tls_client(server.url(), &[("token", "ab/cd")], &[])
            .observe()
            .unwrap_err()
            .to_string(),
        "cannot list the jobs: the response is 401 Unauthorized: Bearer [hidden] has expired"
    );
}

#[test]
fn a_faulty_secret_is_explained_by_its_keys_alone() {
    for (entries, message) in [
        (vec![("keystore.jks", "hush")], "it has none of ca.crt,"),
        (vec![("ca.crt", "hush")], "ca.crt is not a PEM certificate"),
        (vec![("tls.crt", "client.crt")], "it has tls.crt but no tls.key"),
        (vec![("tls.crt", "client.crt"), ("tls.key", "hush")], "tls.key is not an unencrypted"),
        (vec![("tls.crt", "client.crt"), ("tls.key", "other.key")], "that fits its X.509"),
        (vec![("keystore.p12", "hush")], "keystore.p12 is not a PKCS#12 file"),
        (vec![("keystore.p12", "old.p12"), ("keystore-password", "hush")], "does not open with"),
        (vec![("keystore.p12", "trust.p12"), ("keystore-password", "sesame")], "a private key"),
        (vec![("token", "Bearer hush")], "token is not one word"),
        (vec![("token", "hush"), ("username", "hush")], "keep one"),
        (vec![("username", "hush")], "it has username but no password"),
    ] {
        let error = Credentials::parse(&build_secret_data(&entries)).err().unwrap().to_string();
        assert!(error.contains(message) && !error.contains("hush"), "{error}");
    }
}

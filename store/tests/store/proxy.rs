//! Stand-ins in front of the real search engine, for the faults, logins and TLS that it lacks.

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::{IntoResponse, Response};
use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Name};
use tokio::net::{TcpListener, TcpStream};

use crate::support::engine_url;

/// The URL of a proxy that passes on each request for which `fault` has no answer.
pub async fn faulty(
    fault: impl Fn(&Uri, &HeaderMap, &[u8]) -> Option<Response> + Clone + Send + Sync + 'static,
) -> String {
    let client = reqwest::Client::new();
    let handle = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
        if let Some(answer) = fault(&uri, &headers, &body) {
            return answer;
        }
        let request = client
            .request(method, format!("{}{uri}", engine_url()))
            .header("content-type", "application/json");
        let answer = request.body(body).send().await.unwrap();
        (answer.status(), answer.bytes().await.unwrap()).into_response()
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
    url
}

/// The URL of a node that hangs up on everybody.
pub async fn dead() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    url
}

/// The URL of a proxy that speaks TLS with this certificate and key.
pub async fn encrypted(cert: &str, key: &str) -> String {
    let identity = native_tls::Identity::from_pkcs8(cert.as_bytes(), key.as_bytes()).unwrap();
    let acceptor =
        tokio_native_tls::TlsAcceptor::from(native_tls::TlsAcceptor::new(identity).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let Ok(mut client) = acceptor.accept(client).await else {
                continue;
            };
            let mut server = TcpStream::connect(engine_url().trim_start_matches("http://"))
                .await
                .unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    url
}

/// A certificate for loopback that is its own authority, and its key.
pub fn certificate() -> Result<(String, String), Box<dyn std::error::Error>> {
    let key = PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(
        Nid::X9_62_PRIME256V1,
    )?)?)?;
    let mut name = X509Name::builder()?;
    name.append_entry_by_text("CN", "test store")?;
    let (name, mut cert) = (name.build(), X509::builder()?);
    cert.set_version(2)?;
    cert.set_subject_name(&name)?;
    cert.set_issuer_name(&name)?;
    cert.set_pubkey(&key)?;
    cert.set_not_before(&*Asn1Time::from_unix(0)?)?;
    cert.set_not_after(&*Asn1Time::days_from_now(1)?)?;
    cert.append_extension(
        SubjectAlternativeName::new()
            .ip("127.0.0.1")
            .build(&cert.x509v3_context(None, None))?,
    )?;
    cert.sign(&key, MessageDigest::sha256())?;
    Ok((
        String::from_utf8(cert.build().to_pem()?)?,
        String::from_utf8(key.private_key_to_pem_pkcs8()?)?,
    ))
}

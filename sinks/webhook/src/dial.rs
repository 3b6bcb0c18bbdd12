//! Opens connections to one origin: directly or through a proxy, with TLS where the URL asks for it.

use std::error::Error;
use std::time::Duration;

use eventfan_core::{ConfigError, Tls, root_cause};
use hyper::Uri;
use hyper::header::{ACCEPT, HeaderMap, HeaderValue, PROXY_AUTHORIZATION, USER_AGENT};
use hyper::http::uri::Scheme;
use hyper::rt::{Read, Write};
use hyper_tls::HttpsConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use native_tls::{Certificate, Identity, TlsConnector, TlsConnectorBuilder};
use tower_service::Service;
use url::Url;

use crate::plan::at;

const AGENT: HeaderValue = HeaderValue::from_static(concat!("eventfan/", env!("CARGO_PKG_VERSION")));
const PROTOCOLS: &[&str] = &["h2", "http/1.1"];
/// Probes keep an idle connection alive in firewalls, and show when its other end has vanished.
const PROBE_EVERY: Duration = Duration::from_secs(15);

pub type Fault = Box<dyn Error + Send + Sync>;

pub trait Stream: Read + Write + Connection + Unpin + Send {}

impl<T: Read + Write + Connection + Unpin + Send> Stream for T {}

/// What all of a sink's connections share.
pub struct Network {
    pub tls: Tls,
    pub proxies: Matcher,
    pub connect_timeout: Duration,
}

pub struct Dialer {
    /// The scheme, host and port.
    pub origin: String,
    uri: Uri,
    /// What every request on these connections carries, unless it has its own.
    pub headers: HeaderMap,
    way: Way,
    timeout: Duration,
}

enum Way {
    Plain(HttpConnector),
    Secure(HttpsConnector<HttpConnector>),
    /// To a proxy, which reads plain requests and passes them on.
    Forwarded(Uri, HttpsConnector<HttpConnector>),
    Tunnelled(HttpsConnector<Tunnel<HttpsConnector<HttpConnector>>>),
}

impl Dialer {
    /// `key` is where the config gives the URL.
    pub fn new(url: &Url, key: &str, network: &Network) -> Result<Self, ConfigError> {
        let origin = url.origin().ascii_serialization();
        let uri: Uri = origin.parse().map_err(|_| at(key)("the host has a character that HTTP does not allow"))?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(PROBE_EVERY));
        tcp.set_keepalive_interval(Some(PROBE_EVERY));
        tcp.set_keepalive_retries(Some(3));
        // Probes pause while data is unacknowledged.
        #[cfg(target_os = "linux")]
        tcp.set_tcp_user_timeout(Some(2 * PROBE_EVERY));
        // The time is shared out among a host's addresses.
        tcp.set_connect_timeout(Some(network.connect_timeout));
        let (mut tls, is_secure) = (tls_builder(&network.tls)?, uri.scheme() == Some(&Scheme::HTTPS));
        // Building a connector reads all of the system's authorities, so plain HTTP builds none.
        let mut speaking = |protocols| tls.request_alpns(protocols).build().map(Into::into).map_err(refusal);
        let mut headers = HeaderMap::from_iter([(USER_AGENT, AGENT), (ACCEPT, HeaderValue::from_static("*/*"))]);
        let way = match network.proxies.intercept(&uri) {
            None if is_secure => Way::Secure((tcp, speaking(PROTOCOLS)?).into()),
            None => Way::Plain(tcp),
            Some(proxy) => {
                let (to_proxy, address) = ((tcp, speaking(&[])?).into(), proxy.uri().clone());
                let login = proxy.basic_auth().map(|login| (PROXY_AUTHORIZATION, login.clone()));
                if is_secure {
                    let mut greeting = headers.clone();
                    greeting.extend(login);
                    Way::Tunnelled((Tunnel::new(address, to_proxy).with_headers(greeting), speaking(PROTOCOLS)?).into())
                } else {
                    headers.extend(login);
                    Way::Forwarded(address, to_proxy)
                }
            }
        };
        Ok(Self { origin, uri, headers, way, timeout: network.connect_timeout })
    }

    /// The host, with the port if that is not the usual one.
    pub fn host(&self) -> &str {
        self.uri.authority().map_or("", |authority| authority.as_str())
    }

    /// A path and query at this origin.
    pub fn absolute(&self, target: &Uri) -> Uri {
        let mut parts = self.uri.clone().into_parts();
        parts.path_and_query = target.path_and_query().cloned();
        Uri::from_parts(parts).expect("a request has a path")
    }

    /// Whether requests must name their host in their target.
    pub fn is_forwarded(&self) -> bool {
        matches!(self.way, Way::Forwarded(..))
    }

    pub async fn dial(&self) -> Result<Box<dyn Stream>, Fault> {
        let connect = async {
            Ok::<Box<dyn Stream>, Fault>(match &self.way {
                Way::Plain(connector) => Box::new(call(connector, &self.uri).await?),
                Way::Secure(connector) => Box::new(call(connector, &self.uri).await?),
                Way::Forwarded(proxy, connector) => Box::new(call(connector, proxy).await?),
                Way::Tunnelled(connector) => Box::new(call(connector, &self.uri).await?),
            })
        };
        tokio::time::timeout(self.timeout, connect).await.map_err(|_| "it did not answer in time")?
    }
}

async fn call<C: Service<Uri> + Clone>(connector: &C, address: &Uri) -> Result<C::Response, C::Error> {
    let mut connector = connector.clone();
    std::future::poll_fn(|context| connector.poll_ready(context)).await?;
    connector.call(address.clone()).await
}

fn refusal(error: native_tls::Error) -> ConfigError {
    at("tls")(root_cause(&error))
}

fn tls_builder(tls: &Tls) -> Result<TlsConnectorBuilder, ConfigError> {
    let mut builder = TlsConnector::builder();
    if let Some(pem) = &tls.ca {
        let authorities = Certificate::stack_from_pem(pem.as_bytes()).ok().filter(|found| !found.is_empty());
        let hint = "expected PEM text; to read a file, write \"${file:ca.pem}\"";
        for authority in authorities.ok_or_else(|| ConfigError::new(hint).at("ca").at("tls"))? {
            builder.add_root_certificate(authority);
        }
    }
    if let Some((cert, key)) = tls.identity()? {
        builder.identity(Identity::from_pkcs8(cert.as_bytes(), key.as_bytes()).map_err(refusal)?);
    }
    Ok(builder)
}

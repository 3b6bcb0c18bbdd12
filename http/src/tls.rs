//! The TLS set-up of a client.

use std::sync::LazyLock;

use eventfan_core::{ConfigError, Tls, root_cause};
use native_tls::{Certificate, Identity, TlsConnector, TlsConnectorBuilder};

/// Building a connector reads all of the system's authorities, so clients with no settings share one.
static DEFAULT: LazyLock<Result<TlsConnector, ConfigError>> =
    LazyLock::new(|| finish(TlsConnector::builder()));

pub fn connector(tls: &Tls) -> Result<TlsConnector, ConfigError> {
    let authorities = tls.authorities()?;
    let identity = tls.identity()?;
    if authorities.is_empty() && identity.is_none() {
        return DEFAULT.clone();
    }
    let mut builder = TlsConnector::builder();
    for pem in authorities {
        builder.add_root_certificate(Certificate::from_pem(pem.as_bytes()).map_err(refusal)?);
    }
    if let Some((cert, key)) = identity {
        builder.identity(Identity::from_pkcs8(cert.as_bytes(), key.as_bytes()).map_err(refusal)?);
    }
    finish(builder)
}

fn finish(mut builder: TlsConnectorBuilder) -> Result<TlsConnector, ConfigError> {
    builder
        .request_alpns(&["h2", "http/1.1"])
        .build()
        .map_err(refusal)
}

fn refusal(error: native_tls::Error) -> ConfigError {
    ConfigError::new(root_cause(&error)).at("tls")
}

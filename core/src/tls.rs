//! The `tls` table that sinks, inputs and the store share.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::secret::Secret;
use crate::settings::ConfigError;

/// Certificates as PEM text, usually given as `${file:ca.pem}`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// Authorities to trust beside the system's.
    pub ca: Option<String>,
    /// Our certificate chain, for mutual TLS.
    pub cert: Option<String>,
    /// Our certificate's private key, in PKCS #8.
    pub key: Option<Secret>,
}

impl Tls {
    /// Each certificate of `ca`, as PEM text.
    pub fn authorities(&self) -> Result<Vec<&str>, ConfigError> {
        let Some(bundle) = &self.ca else {
            return Ok(Vec::new());
        };
        const END: &str = "-----END CERTIFICATE-----";
        let certificates: Vec<_> = bundle
            .split_inclusive(END)
            .filter(|pem| pem.ends_with(END))
            .collect();
        if certificates.is_empty() {
            let hint =
                "expected certificates as PEM text; to read a file, write \"${file:ca.pem}\"";
            return Err(ConfigError::new(hint).at("ca").at("tls"));
        }
        Ok(certificates)
    }
    /// Our certificate and its key, if they are set.
    pub fn identity(&self) -> Result<Option<(&str, &str)>, ConfigError> {
        match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => Ok(Some((cert, key.expose()))),
            (None, None) => Ok(None),
            _ => Err(ConfigError::new("give both `cert` and `key`, or neither").at("tls")),
        }
    }
}

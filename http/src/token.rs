//! A credential for the `Authorization` header.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reqwest::header::HeaderValue;

/// A token is renewed this long before it ends, or after three quarters of its life if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);

/// A bearer token, or a Basic login.
pub struct Token {
    /// The header's value.
    pub header: HeaderValue,
    /// What follows the scheme in the header.
    pub text: String,
    /// When it ends, if its issuer said so.
    pub expires_at: Option<Instant>,
    /// When to ask for the next one.
    pub renew_at: Option<Instant>,
}

impl Token {
    /// A bearer token that does not expire.
    pub fn bearer(text: &str) -> Result<Self, &'static str> {
        Self::new("Bearer", text.into())
    }

    /// A Basic login.
    pub fn basic(user: &str, password: &str) -> Self {
        Self::new("Basic", BASE64.encode(format!("{user}:{password}")))
            .expect("base64 is a header value")
    }

    pub(crate) fn lasting(self, issued: Instant, life: Duration) -> Self {
        let until_renewal = life - RENEWAL_MARGIN.min(life / 4);
        Self {
            expires_at: issued.checked_add(life),
            renew_at: issued.checked_add(until_renewal),
            ..self
        }
    }

    fn new(scheme: &str, text: String) -> Result<Self, &'static str> {
        let header = HeaderValue::try_from(format!("{scheme} {text}"))
            .ok()
            .filter(|_| !text.is_empty());
        let mut header = header.ok_or("the token is empty or has a control character")?;
        header.set_sensitive(true);
        Ok(Self {
            header,
            text,
            expires_at: None,
            renew_at: None,
        })
    }
}

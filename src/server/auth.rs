//! Who is calling, and what they may do.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::StatusCode;
use eventfan_approval::Actor;
use eventfan_core::Secret;
use eventfan_engine::random_id;
use serde::Serialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::watch;

use super::error::ApiError;
use crate::config::{Config, Right};

/// The holder of a valid token. A handler that takes one answers 401 to everybody else.
#[derive(Debug, Clone, Serialize)]
pub struct Caller {
    /// The token's name in the config.
    pub name: String,
    can: Vec<Right>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    person: Vec<String>,
}

impl Caller {
    /// The holder of a generated token.
    fn local() -> Self {
        use Right::{Decide, Operate, Overrule, Publish, Read};
        Self {
            name: "local".into(),
            can: vec![Read, Publish, Decide, Overrule, Operate],
            person: Vec::new(),
        }
    }

    pub fn actor(&self) -> Actor {
        Actor {
            name: self.name.clone(),
            person: self.person.clone(),
        }
    }

    pub fn can(&self, right: Right) -> bool {
        self.can.contains(&right)
    }

    pub fn require(&self, right: Right) -> Result<(), ApiError> {
        let refusal = || format!("the token `{}` lacks the right `{right}`", self.name);
        if self.can(right) {
            Ok(())
        } else {
            Err(ApiError::new(StatusCode::FORBIDDEN, refusal()))
        }
    }
}

pub struct Tokens {
    /// A reload adds and revokes tokens.
    config: watch::Receiver<Arc<Config>>,
    /// Stands in while the config has had none since the start, for callers on this host alone.
    pub generated: Option<Secret>,
}

impl Tokens {
    pub fn new(config: watch::Receiver<Arc<Config>>) -> Self {
        let has_none = config.borrow().server.tokens.is_empty();
        let generated = has_none.then(|| Secret::from(format!("{:032x}", random_id())));
        Self { config, generated }
    }

    pub fn caller(
        &self,
        authorization: Option<&str>,
        peer: SocketAddr,
    ) -> Result<Caller, ApiError> {
        let config = self.config.borrow();
        let tokens = &config.server.tokens;
        let generated = self.generated.as_ref().filter(|_| tokens.is_empty());
        if generated.is_some() && !peer.ip().to_canonical().is_loopback() {
            let advice = "with no `server.tokens` in the config, only callers on the worker's own host are served";
            return Err(ApiError::new(StatusCode::FORBIDDEN, advice));
        }
        let refuse = |message| ApiError::new(StatusCode::UNAUTHORIZED, message);
        let given = match authorization.and_then(|value| value.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => digest(token),
            _ => return Err(refuse("send a token, as `Authorization: Bearer <token>`")),
        };
        // By digest, so that comparing takes the same time for every length.
        let is_given = |token: &Secret| bool::from(digest(token.expose()).ct_eq(&given));
        if generated.is_some_and(is_given) {
            return Ok(Caller::local());
        }
        let found = tokens.iter().find(|(_, known)| is_given(&known.token));
        let (name, token) = found.ok_or_else(|| refuse("the token is not known"))?;
        Ok(Caller {
            name: name.clone(),
            can: token.can.to_vec(),
            person: token.person.to_vec(),
        })
    }
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token.trim()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generated_token_works_on_loopback_alone() {
        let config = toml::from_str("kafka = { brokers = 'kafka', topics = 'events' }").unwrap();
        let tokens = Tokens::new(watch::channel(Arc::new(config)).1);
        let header = format!("Bearer {}", tokens.generated.as_ref().unwrap().expose());
        let is_served = |peer: &str| tokens.caller(Some(&header), peer.parse().unwrap()).is_ok();
        assert!(
            is_served("127.0.0.1:1") && is_served("[::1]:1") && is_served("[::ffff:127.0.0.1]:1")
        );
        assert!(!is_served("192.0.2.1:1"));
    }
}

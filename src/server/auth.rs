//! Who is calling, and what they may do.

use std::net::SocketAddr;

use axum::http::StatusCode;
use eventfan_approval::Actor;
use eventfan_core::Secret;
use eventfan_engine::random_id;
use serde::Serialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::error::ApiError;
use crate::config::{Right, ServerConfig};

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
    /// By digest, so that comparing takes the same time for every length.
    known: Vec<([u8; 32], Caller)>,
    /// Stands in when the config has none, for callers on this host alone.
    pub generated: Option<Secret>,
}

impl Tokens {
    pub fn new(config: &ServerConfig) -> Self {
        let entry = |name: &str, token: &Secret, can: &[Right], person: &[String]| {
            (
                digest(token.expose()),
                Caller {
                    name: name.into(),
                    can: can.into(),
                    person: person.into(),
                },
            )
        };
        let generated = config
            .tokens
            .is_empty()
            .then(|| Secret::from(format!("{:032x}", random_id())));
        let all = [
            Right::Read,
            Right::Publish,
            Right::Decide,
            Right::Overrule,
            Right::Operate,
        ];
        let configured = config
            .tokens
            .iter()
            .map(|(name, token)| entry(name, &token.token, &token.can, &token.person));
        Self {
            known: configured
                .chain(
                    generated
                        .iter()
                        .map(|token| entry("local", token, &all, &[])),
                )
                .collect(),
            generated,
        }
    }

    pub fn caller(
        &self,
        authorization: Option<&str>,
        peer: SocketAddr,
    ) -> Result<&Caller, ApiError> {
        if self.generated.is_some() && !peer.ip().to_canonical().is_loopback() {
            let advice = "with no `server.tokens` in the config, only callers on the worker's own host are served";
            return Err(ApiError::new(StatusCode::FORBIDDEN, advice));
        }
        let refuse = |message| ApiError::new(StatusCode::UNAUTHORIZED, message);
        let given = match authorization.and_then(|value| value.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => digest(token),
            _ => return Err(refuse("send a token, as `Authorization: Bearer <token>`")),
        };
        let found = self
            .known
            .iter()
            .find(|(known, _)| known.ct_eq(&given).into());
        found
            .map(|(_, caller)| caller)
            .ok_or_else(|| refuse("the token is not known"))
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
        let tokens = Tokens::new(&ServerConfig::default());
        let header = format!("Bearer {}", tokens.generated.as_ref().unwrap().expose());
        let is_served = |peer: &str| tokens.caller(Some(&header), peer.parse().unwrap()).is_ok();
        assert!(
            is_served("127.0.0.1:1") && is_served("[::1]:1") && is_served("[::ffff:127.0.0.1]:1")
        );
        assert!(!is_served("192.0.2.1:1"));
    }
}

//! The `Authorization` header: fixed, or an OAuth2 token that all deliveries share.

use std::sync::Arc;

use eventfan_core::{ConfigError, Secret};
use eventfan_http::Token;
use eventfan_http::{ClientSettings, Grant, OAuthClient};

use crate::config::Auth;
use crate::request::{at, parse_url};

pub enum Credentials {
    Fixed(Arc<Token>),
    OAuth(Box<OAuthClient>),
}

impl Credentials {
    pub fn new(auth: &Auth, settings: &ClientSettings) -> Result<Self, ConfigError> {
        let username = auth.username.as_deref();
        let password = auth.password.as_ref().map(Secret::expose);
        let token = auth.token.as_ref().map(Secret::expose);
        match (username, password, token, &auth.token_url, &auth.client_id) {
            (Some(username), Some(password), None, None, None) => {
                Ok(Self::basic(username, password))
            }
            (None, None, Some(token), None, None) => Ok(Self::Fixed(
                Token::bearer(token.trim()).map_err(at("token"))?.into(),
            )),
            (_, _, None, Some(url), Some(client_id))
                if username.is_some() == password.is_some() =>
            {
                let grant = Grant {
                    client_id,
                    client_secret: auth.client_secret.as_ref().map(Secret::expose),
                    secret_in_body: auth.secret_in_body,
                    user: username.zip(password),
                    scope: auth.scope.as_deref(),
                    audience: auth.audience.as_deref(),
                };
                let url = parse_url(url).map_err(at("token_url"))?.url;
                Ok(Self::OAuth(Box::new(OAuthClient::new(
                    url, &grant, settings,
                )?)))
            }
            _ => Err(ConfigError::new(
                "give `username` and `password`, or `token`, or `token_url` and `client_id` \
                 (with `username` and `password` for the password grant)",
            )),
        }
    }

    pub fn basic(username: &str, password: &str) -> Self {
        Self::Fixed(Token::basic(username, password).into())
    }
}

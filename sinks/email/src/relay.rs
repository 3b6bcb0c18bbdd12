//! Opens a connection to the relay: TLS, then the login.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use eventfan_core::{ConfigError, Failure, Login, Secret, ServerUrl, Tls};
use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{AsyncSmtpConnection, Certificate, Identity, TlsParameters};
use lettre::transport::smtp::extension::ClientId;

use crate::config::{Config, StartTls};

pub struct Relay {
    host: String,
    port: u16,
    implicit_tls: bool,
    starttls: StartTls,
    tls: TlsParameters,
    credentials: Option<Credentials>,
    hello: ClientId,
    timeout: Duration,
}

impl Relay {
    pub fn new(config: &Config, timeout: Duration) -> Result<Self, ConfigError> {
        let ServerUrl { url, login } = ServerUrl::parse(&config.url, ["smtp", "smtps"])
            .map_err(|problem| ConfigError::new(problem).at("url"))?;
        if !url.has_host() || url.query().is_some() {
            return Err(
                ConfigError::new("write it like smtp://host:587 or smtps://host:465").at("url"),
            );
        }
        let host = url
            .host_str()
            .unwrap_or_default()
            .trim_matches(['[', ']'])
            .to_ascii_lowercase();
        let implicit_tls = url.scheme() == "smtps";
        let in_url = login.filter(|login| !login.password.expose().is_empty());
        let credentials = config.auth.as_ref().or(in_url.as_ref()).map(credentials);
        let is_local = host == "localhost"
            || host
                .parse()
                .is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        let starttls = match config.starttls {
            _ if implicit_tls => StartTls::Off,
            chosen if credentials.is_none() || is_local => chosen,
            StartTls::Off => {
                return Err(ConfigError::new("a login to another machine needs TLS").at("starttls"));
            }
            _ => StartTls::Required,
        };
        let hello = match &config.hello {
            Some(name) => url::Host::parse(name).map(|name| ClientId::Domain(name.to_string())),
            None => Ok(ClientId::default()),
        };
        Ok(Self {
            port: url.port().unwrap_or(if implicit_tls { 465 } else { 25 }),
            tls: tls(&host, &config.tls)?,
            hello: hello.map_err(|error| ConfigError::new(error).at("hello"))?,
            host,
            implicit_tls,
            starttls,
            credentials,
            timeout,
        })
    }

    pub fn name(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// Whatever goes wrong here would go wrong for any mail.
    pub async fn connect(&self) -> Result<AsyncSmtpConnection, Failure> {
        let cause = match tokio::time::timeout(self.timeout, self.open()).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(cause)) => cause,
            Err(_) => "no greeting in time; if this port has implicit TLS, write smtps://".into(),
        };
        Err(Failure::unavailable(format_args!(
            "{}: {cause}",
            self.name()
        )))
    }

    async fn open(&self) -> Result<AsyncSmtpConnection, String> {
        let tls = self.implicit_tls.then(|| self.tls.clone());
        let connection = AsyncSmtpConnection::connect_tokio1(
            (&*self.host, self.port),
            None,
            &self.hello,
            tls,
            None,
        );
        let mut connection = connection.await.map_err(|error| error.to_string())?;
        if self.starttls == StartTls::Required
            || (self.starttls == StartTls::Auto && connection.can_starttls())
        {
            connection
                .starttls(self.tls.clone(), &self.hello)
                .await
                .map_err(|error| format!("STARTTLS: {error}"))?;
        }
        if let Some(credentials) = &self.credentials {
            let login = connection
                .auth(&[Mechanism::Plain, Mechanism::Login], credentials)
                .await;
            login.map_err(|error| format!("the login failed: {error}"))?;
        }
        Ok(connection)
    }
}

fn credentials(login: &Login) -> Credentials {
    let user = &login.username;
    let password = login.password.expose();
    // A relay may quote the line that it refuses.
    for spelling in [
        BASE64.encode(format!("\0{user}\0{password}")),
        BASE64.encode(password),
    ] {
        Secret::register(&spelling);
    }
    Credentials::new(user.clone(), password.into())
}

fn tls(host: &str, config: &Tls) -> Result<TlsParameters, ConfigError> {
    let mut builder = TlsParameters::builder(host.into());
    let at_tls = |error| ConfigError::new(error).at("tls");
    for pem in config.authorities()? {
        builder =
            builder.add_root_certificate(Certificate::from_pem(pem.as_bytes()).map_err(at_tls)?);
    }
    if let Some((cert, key)) = config.identity()? {
        builder = builder
            .identify_with(Identity::from_pem(cert.as_bytes(), key.as_bytes()).map_err(at_tls)?);
    }
    builder.build().map_err(at_tls)
}

#[cfg(test)]
mod tests {
    use eventfan_core::settings;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_login_to_this_machine_may_go_without_tls() {
        for (url, requires_tls) in [
            ("smtp://shop:correct-horse@mail.example.com", true),
            ("smtp://shop:correct-horse@127.0.0.1.example.com", true),
            ("smtp://shop:correct-horse@[::1]:1025", false),
            ("smtp://mail.example.com", false),
        ] {
            let config =
                settings::read(&json!({ "url": url, "from": "shop@example.com" })).unwrap();
            assert_eq!(
                Relay::new(&config, Duration::ZERO).unwrap().starttls == StartTls::Required,
                requires_tls,
                "{url}"
            );
        }
    }
}

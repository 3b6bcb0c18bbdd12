//! The connection to one virtual host.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use eventfan_core::{ConfigError, Failure, Login, Secret, ServerUrl, Tls};
use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Channel, Connection, ConnectionProperties, DefaultConnectionBuilder};

use crate::slot::Slot;
use crate::topology::Topology;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A virtual host, and what to declare there. It connects on first use, and again when the connection is lost.
pub struct Broker {
    uri: AMQPUri,
    tls: OwnedTLSConfig,
    client_name: String,
    pub(crate) topology: Topology,
    connection: Slot<Connection>,
}

impl Broker {
    /// Checks the settings without connecting. Errors are placed at the keys `url`, `auth`, `tls` and `declare`.
    pub fn new(
        url: &Secret,
        auth: Option<&Login>,
        tls: &Tls,
        topology: Topology,
        client_name: String,
    ) -> Result<Self, ConfigError> {
        let at_url = |problem: String| ConfigError::new(problem).at("url");
        let server = ServerUrl::parse(url.expose(), ["amqp", "amqps"]).map_err(at_url)?;
        let mut uri: AMQPUri = url.expose().parse().map_err(|error| {
            at_url(format!(
                "{error}; write it like amqp://user:password@host:5672/vhost"
            ))
        })?;
        if auth.is_some() && server.login.is_some() {
            return Err(ConfigError::new("give the login either in `url` or here").at("auth"));
        }
        if let Some(login) = auth {
            uri.authority.userinfo.username = login.username.clone();
            uri.authority.userinfo.password = login.password.expose().into();
        }
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        let identity = tls.identity()?.map(|(pem, key)| OwnedIdentity::PKCS8 {
            pem: pem.into(),
            key: key.into(),
        });
        if uri.scheme == AMQPScheme::AMQP && (identity.is_some() || tls.ca.is_some()) {
            return Err(
                ConfigError::new("`tls` is set, so the URL must start with amqps://").at("url"),
            );
        }
        tls.authorities()?;
        topology.check()?;
        let tls = OwnedTLSConfig {
            identity,
            cert_chain: tls.ca.clone(),
        };
        Ok(Self {
            uri,
            tls,
            client_name,
            topology,
            connection: Slot::default(),
        })
    }

    pub(crate) async fn connection(&self) -> Result<Arc<Connection>, Failure> {
        self.connection
            .get(
                |connection| connection.status().connected(),
                || self.connect(),
            )
            .await
    }

    /// A new channel.
    pub(crate) async fn channel(&self) -> Result<Channel, Failure> {
        self.connection()
            .await?
            .create_channel()
            .await
            .map_err(|error| self.unavailable(error))
    }

    /// A new channel, once the topology is there.
    pub(crate) async fn declared_channel(&self) -> Result<Channel, Failure> {
        let channel = self.channel().await?;
        self.topology
            .declare(&channel)
            .await
            .map_err(|error| self.unavailable(error))?;
        Ok(channel)
    }

    pub(crate) fn unavailable(&self, cause: impl fmt::Display) -> Failure {
        Failure::unavailable(format_args!("{self}: {cause}"))
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        let properties =
            ConnectionProperties::default().with_connection_name(self.client_name.as_str().into());
        let connect = async {
            let builder = DefaultConnectionBuilder::new()?.with_uri(self.uri.clone());
            builder
                .with_tls_config(self.tls.clone())
                .with_properties(properties)
                .connect()
                .await
        };
        match tokio::time::timeout(CONNECT_TIMEOUT, connect).await {
            Ok(connected) => connected.map_err(|error| self.unavailable(error)),
            Err(_) => {
                Err(self.unavailable(format_args!("no connection within {CONNECT_TIMEOUT:?}")))
            }
        }
    }
}

/// Names the broker without its credentials.
impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let AMQPUri {
            authority, vhost, ..
        } = &self.uri;
        write!(
            f,
            "RabbitMQ at {}:{} (virtual host {vhost})",
            authority.host, authority.port
        )
    }
}

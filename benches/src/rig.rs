//! What one contender works on: a topic, receivers, a folder, and variables that name them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::Result;
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::process::Command;

use crate::events::Feed;
use crate::kafka::Topic;
use crate::opensearch;
use crate::process::Process;
use crate::receivers::{Receivers, SECRET};
use crate::servers::address;
use crate::tally::Tally;

pub const FOLDER: &str = env!("CARGO_MANIFEST_DIR");
pub const TOKEN: &str = "the-token-of-the-benchmark-0123456789";

const BASE: &str = r#"
name = "${NAME}"
templates = "${TEMPLATES}"
[kafka]
brokers = "${BROKERS}"
topics = ["${TOPIC}"]
properties = { "security.protocol" = "${PROTOCOL}", "ssl.ca.location" = "${AUTHORITY}" }
[server]
listen = "${LISTEN}"
public_url = "http://${LISTEN}"
tokens.bench = { token = "${TOKEN}", can = ["read", "publish", "decide", "operate"] }
"#;

/// Starts the name of every topic and index of this process.
pub fn prefix() -> String {
    format!("bench-{}-", std::process::id())
}

pub fn unique_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("{}{:03}", prefix(), COUNT.fetch_add(1, Relaxed))
}

/// The folder of the certificates of `scripts/services`.
async fn certificates() -> Result<PathBuf> {
    let listed = Command::new(format!("{FOLDER}/../scripts/services"))
        .arg("certs")
        .output()
        .await?;
    Ok(String::from_utf8(listed.stdout)?.trim().into())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    /// A bulk endpoint that accepts everything.
    Stub,
    OpenSearch,
    Sqlite,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sink {
    Audit,
    Webhook,
    Email,
    Amqp,
    /// A webhook that refuses connections.
    Dead,
}

impl Sink {
    /// The sink's table, to which more settings can be appended.
    pub fn table(self, name: &str) -> String {
        let settings = match self {
            Self::Audit => "kind = 'audit'",
            Self::Webhook => "kind = 'webhook'\nurl = '${WEBHOOK}'\nsecret = '${SECRET}'",
            Self::Email => "kind = 'email'\nurl = '${SMTP}'\nfrom = 'shop@example.com'",
            Self::Amqp => "kind = 'amqp'\nurl = '${AMQP}'\nexchange = ''",
            Self::Dead => "kind = 'webhook'\nurl = '${DEAD}'",
        };
        format!("[sinks.{name}]\n{settings}\n")
    }

    /// A route to the sink, to which more settings can be appended.
    pub fn route(self, name: &str, pattern: &str) -> String {
        let with = match self {
            Self::Email => "with = { template = 'order', to = '{{data.customer.email}}' }\n",
            Self::Amqp => "with.routing_key = '${TOPIC}'\n",
            _ => "",
        };
        format!("[[routes]]\ntype = '{pattern}'\nto = '{name}'\n{with}")
    }

    pub fn routed(self, name: &str, pattern: &str) -> String {
        self.table(name) + &self.route(name, pattern)
    }
}

pub struct Rig {
    pub topic: Topic,
    pub variables: BTreeMap<&'static str, String>,
    pub receivers: Receivers,
    store: Store,
    tallies: [Arc<Tally>; 5],
    folder: TempDir,
    /// Holds a port on which nothing listens.
    _dead: TcpSocket,
}

impl Rig {
    /// `name` starts the names of groups and indices.
    pub async fn new(name: &str, feed: Feed, store: Store) -> Result<Self> {
        let topic = unique_name();
        let amqp = format!("amqp://{}/%2f", address(5672));
        let mut receivers = Receivers::default();
        let tallies = <[Arc<Tally>; 5]>::default();
        let tally = |sink: Sink| tallies[sink as usize].clone();
        let stub = format!("http://{}", receivers.bulk(tally(Sink::Audit)).await?);
        receivers.queue(tally(Sink::Amqp), &amqp, &topic).await?;
        let dead = TcpSocket::new_v4()?;
        dead.bind("127.0.0.1:0".parse()?)?;
        let (protocol, port) = if feed.is_zstd_over_tls {
            ("SSL", 9093)
        } else {
            ("PLAINTEXT", 9092)
        };
        let variables = BTreeMap::from([
            ("NAME", name.into()),
            ("BROKERS", address(port)),
            ("PROTOCOL", protocol.into()),
            (
                "AUTHORITY",
                certificates().await?.join("ca.pem").display().to_string(),
            ),
            ("TOPIC", topic.clone()),
            ("PARTITIONS", feed.partitions.to_string()),
            (
                "STORE",
                if store == Store::OpenSearch {
                    opensearch::url()
                } else {
                    stub
                },
            ),
            (
                "WEBHOOK",
                format!(
                    "http://{}/hook",
                    receivers.webhook(tally(Sink::Webhook), None).await?
                ),
            ),
            (
                "SMTP",
                format!("smtp://{}", receivers.smtp(tally(Sink::Email)).await?),
            ),
            ("AMQP", amqp),
            ("DEAD", format!("http://{}/hook", dead.local_addr()?)),
            (
                "LISTEN",
                TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string(),
            ),
            ("TEMPLATES", format!("{FOLDER}/templates")),
            ("SECRET", SECRET.into()),
            ("TOKEN", TOKEN.into()),
        ]);
        let topic = Topic::create(&topic, feed).await?;
        Ok(Self {
            topic,
            variables,
            receivers,
            store,
            tallies,
            folder: TempDir::new()?,
            _dead: dead,
        })
    }

    /// Moves the webhook behind TLS, with the certificates of `scripts/services`. OpenSSL trusts them by a variable.
    pub async fn secure_the_webhook(&mut self) -> Result<()> {
        let certs = certificates().await?;
        let read = |file| std::fs::read(certs.join(file));
        let identity =
            native_tls::Identity::from_pkcs8(&read("server.pem")?, &read("server.key")?)?;
        let tls = native_tls::TlsAcceptor::new(identity)?.into();
        let address = self
            .receivers
            .webhook(self.tallies[Sink::Webhook as usize].clone(), Some(tls))
            .await?;
        self.variables
            .insert("WEBHOOK", format!("https://{address}/hook"));
        self.variables
            .insert("SSL_CERT_FILE", certs.join("ca.pem").display().to_string());
        Ok(())
    }

    /// The webhook's authority, in the form that Java takes.
    pub fn java_trust_store(&self) -> Result<PathBuf> {
        let store = self.folder.path().join("trust.p12");
        let mut keytool = std::process::Command::new("keytool");
        keytool.args([
            "-importcert",
            "-noprompt",
            "-storepass",
            "changeit",
            "-file",
            &self.variables["SSL_CERT_FILE"],
        ]);
        anyhow::ensure!(
            keytool
                .arg("-keystore")
                .arg(&store)
                .output()?
                .status
                .success(),
            "keytool failed"
        );
        Ok(store)
    }

    pub fn tally(&self, sink: Sink) -> &Tally {
        &self.tallies[sink as usize]
    }

    /// Writes a file in the contender's folder.
    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.folder.path().join(name);
        std::fs::write(&path, text)?;
        Ok(path)
    }

    /// Writes eventfan's config, with these sinks and routes.
    pub fn configure(&self, tables: &str) -> Result<()> {
        let store = if self.store == Store::Sqlite {
            ""
        } else {
            "[store]\nurl = '${STORE}'\n"
        };
        self.write("eventfan.toml", &format!("{BASE}{store}{tables}"))
            .map(drop)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .envs(&self.variables)
            .current_dir(&self.folder)
            .kill_on_drop(true);
        command
    }

    pub fn spawn(&self, command: &mut Command) -> Result<Process> {
        Process::spawn(command, self.folder.path().join("log"))
    }

    pub fn worker(&self, binary: &Path) -> Result<Process> {
        self.spawn(self.command(binary).arg("run"))
    }
}

//! A config with its servers swapped for local ones.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use eventfan_engine::random_id;
use eventfan_stand_ins::{Mailbox, Manager, StandIns};
use regex::Regex;
use serde_json::{Map, Value, json};

use super::broker::Broker;
use crate::app::App;
use crate::config::Source;
use crate::invocation::Invocation;
use crate::shipped;

/// Beside the config. Each start empties it.
const FOLDER: &str = ".eventfan-dev";

pub struct Stage {
    pub app: Arc<App>,
    /// For the console and API.
    pub token: String,
    pub mailbox: Arc<Mailbox>,
    /// Unless webhooks are really called.
    pub stand_ins: Option<StandIns>,
    /// The config as it runs, for other commands.
    pub config_path: PathBuf,
    /// The user's, if they have one.
    pub own_config: Option<PathBuf>,
    _broker: Broker,
    _lock: File,
}

impl Stage {
    /// The sample story never reaches a real webhook: it would approve and reject real contracts.
    pub async fn set(invocation: &Invocation, plays_sample: bool) -> Result<Self> {
        let own_config = Some(invocation.config_path())
            .filter(|path| invocation.config.is_some() || path.exists());
        let own = own_config.as_deref().map(Source::read).transpose()?;
        let folder = own.as_ref().map_or(Path::new(""), Source::dir).join(FOLDER);
        let lock = claim(&folder).with_context(|| format!("cannot use {}", folder.display()))?;
        let config_path = folder.join("eventfan.toml");
        let mut source = match own {
            Some(source) => source,
            None => {
                shipped::TEMPLATES.extract(folder.join("templates"))?;
                Source::parse(&config_path, shipped::APIMAN_CONFIG.into())?
            }
        };

        let broker = Broker::start()?;
        let mailbox = Mailbox::start().await?;
        let manager = Manager {
            assumes_contracts: true,
            knows_caller: true,
            ..Manager::default()
        };
        let stand_ins = if plays_sample || own_config.is_none() {
            Some(StandIns::start(manager).await?)
        } else {
            None
        };
        swap_servers(
            &mut source.tree,
            &broker,
            &std::path::absolute(folder.join("history.db"))?,
        );
        for (name, sink) in source
            .tree
            .get_mut("sinks")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
        {
            sink.as_object_mut()
                .into_iter()
                .for_each(|sink| swap_sink(name, sink, &mailbox, stand_ins.as_ref()));
        }

        // The written config has no token, so that other commands ask for none.
        let token = format!("{:032x}", random_id());
        let mut guarded = source.clone();
        guarded.tree["server"]["tokens"]["dev"] = json!({ "token": token, "can": ["read", "publish", "decide", "overrule", "operate"], "person": "dev" });
        let app = App::new(&guarded, &invocation.kinds)?;
        broker.create_topics(&app.config)?;
        fs::write(&config_path, relocated(source, &app)?)?;
        Ok(Self {
            app,
            token,
            mailbox,
            stand_ins,
            config_path,
            own_config,
            _broker: broker,
            _lock: lock,
        })
    }

    /// The sinks that reach systems outside this process.
    pub fn real_sinks(&self) -> Vec<String> {
        let is_local = |kind: &str| {
            matches!(kind, "audit" | "email" | "approval")
                || kind == "webhook" && self.stand_ins.is_some()
        };
        self.app
            .engine
            .sinks()
            .iter()
            .filter(|sink| !is_local(&sink.settings.kind))
            .map(|sink| sink.name.clone())
            .collect()
    }
}

/// Empties the folder, unless another `dev` is using it.
fn claim(folder: &Path) -> Result<File> {
    fs::create_dir_all(folder)?;
    let lock = File::create(folder.join("lock"))?;
    lock.try_lock()
        .ok()
        .context("another `eventfan dev` is running here")?;
    for entry in fs::read_dir(folder)? {
        match entry?.path() {
            path if path.is_dir() => fs::remove_dir_all(path)?,
            path if path.ends_with("lock") => {}
            path => fs::remove_file(path)?,
        }
    }
    fs::write(folder.join(".gitignore"), "*\n")?;
    Ok(lock)
}

fn swap_servers(tree: &mut Value, broker: &Broker, store: &Path) {
    let topics = tree
        .pointer("/kafka/topics")
        .cloned()
        .unwrap_or(json!("events"));
    // Under the classic protocol this broker takes seconds to form a group, and it sleeps through each empty fetch.
    let properties = json!({ "group.protocol": "consumer", "fetch.wait.max.ms": "20" });
    let wanted = tree
        .pointer("/server/listen")
        .and_then(|listen| listen.as_str()?.parse::<SocketAddr>().ok());
    // A worker may be running on the same config.
    let port = wanted.map(|address| {
        TcpListener::bind((Ipv4Addr::LOCALHOST, address.port())).map_or(0, |_| address.port())
    });
    tree["kafka"] =
        json!({ "brokers": broker.address, "topics": topics, "properties": properties });
    tree["store"] = json!({ "path": store });
    tree["server"] = port.map_or(
        json!({}),
        |port| json!({ "listen": format!("127.0.0.1:{port}") }),
    );
    // What an input took from a real queue would be lost with this process.
    tree.as_object_mut().and_then(|tree| tree.remove("inputs"));
}

fn swap_sink(
    name: &str,
    sink: &mut Map<String, Value>,
    mailbox: &Mailbox,
    stand_ins: Option<&StandIns>,
) {
    sink.insert("start".into(), json!("earliest"));
    let url = match (sink.get("kind").and_then(Value::as_str), stand_ins) {
        (Some("email"), _) => format!("smtp://{}", mailbox.address),
        (Some("webhook"), Some(stand_ins)) => format!("{}/{name}", stand_ins.url),
        _ => return,
    };
    sink.retain(|key, _| {
        !["auth", "tls", "starttls", "secret", "headers", "proxy"].contains(&key.as_str())
    });
    sink.insert("url".into(), url.into());
}

/// The config's text, with paths that hold from any folder. References stay unresolved.
fn relocated(mut source: Source, app: &App) -> Result<String> {
    let dir = std::path::absolute(source.dir().join("."))?;
    source.tree["templates"] = json!(dir.join(&app.config.templates));
    let file = |found: &regex::Captures| format!("${{file:{}}}", dir.join(&found[1]).display());
    let text = toml::to_string(&to_toml(source.tree))?;
    Ok(Regex::new(r"\$\{file:([^}]+)\}")?
        .replace_all(&text, file)
        .into())
}

fn to_toml(value: Value) -> toml::Value {
    match value {
        Value::Object(table) => toml::Value::Table(
            table
                .into_iter()
                .map(|(key, item)| (key, to_toml(item)))
                .collect(),
        ),
        Value::Array(items) => toml::Value::Array(items.into_iter().map(to_toml).collect()),
        Value::String(text) => text.into(),
        Value::Bool(truth) => truth.into(),
        number => number
            .as_i64()
            .map_or_else(|| number.as_f64().unwrap_or(f64::NAN).into(), Into::into),
    }
}

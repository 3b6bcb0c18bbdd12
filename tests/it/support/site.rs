//! A deployment of its own for each test: a folder, a name, a topic, and `eventfan` processes.

use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};

use rdkafka::Message;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Cluster, PATIENCE, unique, until};

pub struct Site {
    pub dir: TempDir,
    pub name: String,
    pub topic: String,
    pub cluster: Cluster,
}

impl Site {
    pub async fn new(cluster: Cluster, partitions: i32) -> Self {
        Self::named(&unique("t"), cluster, partitions).await
    }

    pub async fn named(name: &str, cluster: Cluster, partitions: i32) -> Self {
        let site = Self {
            dir: TempDir::new().unwrap(),
            topic: format!("{name}.in"),
            name: name.into(),
            cluster,
        };
        site.cluster.create_topic(&site.topic, partitions).await;
        if site.cluster.is_mock() {
            for (own, partitions) in [("activity", 1), ("dead", 1), ("parked", 1), ("control", 2)] {
                site.cluster
                    .create_topic(&format!("{}.{own}", site.name), partitions)
                    .await;
            }
        }
        site
    }

    /// Writes `eventfan.toml`: the name, `[kafka]` with the site's topic, and then `rest`, which can go on in `[kafka]`.
    pub fn configure(&self, rest: &str) {
        let Self {
            name,
            topic,
            cluster,
            ..
        } = self;
        // The stand-in takes seconds to form a classic group, and sleeps through each empty fetch.
        let for_mock = if cluster.is_mock() {
            "properties = { 'group.protocol' = 'consumer', 'fetch.wait.max.ms' = 10 }"
        } else {
            ""
        };
        let config = format!(
            "name = '{name}'\n[kafka]\nbrokers = '{}'\ntopics = ['{topic}']\n{for_mock}\n{rest}",
            cluster.brokers
        );
        self.write("eventfan.toml", &config);
    }

    pub fn write(&self, path: &str, content: &str) {
        let path = self.dir.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// Writes keys and values to the site's topic. An empty key is no key.
    pub async fn produce(&self, records: impl IntoIterator<Item = (impl ToString, impl ToString)>) {
        self.cluster.produce(&self.topic, records).await;
    }

    /// The activity events of one type, such as `eventfan.delivery.done`.
    pub fn activity(&self, ty: &str) -> Vec<Value> {
        let records = self.cluster.read(&format!("{}.activity", self.name));
        let events = records
            .iter()
            .map(|record| serde_json::from_slice::<Value>(record.payload().unwrap()).unwrap());
        events.filter(|event| event["type"] == ty).collect()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        eventfan(self.dir.path(), arguments)
    }

    /// Runs a command to its end.
    pub async fn run(&self, arguments: &[&str]) -> Finished {
        Finished::of(&mut self.command(arguments)).await
    }

    /// Runs a command that must succeed, with `--json`.
    pub async fn json(&self, arguments: &[&str]) -> Vec<Value> {
        self.run(&[arguments, &["--json"]].concat())
            .await
            .succeeded()
            .json_lines()
    }

    pub async fn drain(&self) -> Finished {
        self.run(&["run", "--drain"]).await.succeeded()
    }

    /// Starts `eventfan run`.
    pub fn worker(&self) -> Process {
        self.spawn(&mut self.command(&["run"]))
    }

    pub fn spawn(&self, command: &mut Command) -> Process {
        let log = self.dir.path().join(unique("log"));
        let file = std::fs::File::create(&log).unwrap();
        Process {
            child: command
                .stdout(file.try_clone().unwrap())
                .stderr(file)
                .spawn()
                .unwrap(),
            log,
        }
    }
}

/// `EVENTFAN_BIN` names another build to test, such as a release.
pub fn eventfan(dir: &std::path::Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(
        std::env::var("EVENTFAN_BIN").unwrap_or(env!("CARGO_BIN_EXE_eventfan").into()),
    );
    command
        .args(arguments)
        .current_dir(dir)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub async fn of(command: &mut Command) -> Self {
        let output = tokio::time::timeout(PATIENCE, command.output())
            .await
            .expect("the command ends")
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

/// A running `eventfan`. It is killed when dropped, and a failing test shows its log.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id().expect("the process is running")
    }

    /// Sends a signal by name, such as `HUP`.
    pub fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.id());
        assert!(
            std::process::Command::new("sh")
                .args(["-c", &script])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Sends a signal, such as `TERM` or `KILL`, and waits for the exit.
    pub async fn end(&mut self, signal: &str) -> ExitStatus {
        self.signal(signal);
        tokio::time::timeout(PATIENCE, self.child.wait())
            .await
            .expect("the process exits")
            .unwrap()
    }

    /// Standard output and error so far.
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub async fn logs(&self, text: &str) {
        until(&format!("`{text}` in the log"), || {
            self.log().contains(text)
        })
        .await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- log of a worker ---\n{}", self.log());
        }
    }
}

//! A stream of events, the work to do on it, and the programs that can do it.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::events::Feed;
use crate::job::Job;
use crate::options::Options;
use crate::process::Process;
use crate::rig::{FOLDER, Rig, Store};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Contender {
    Eventfan,
    /// The eventfan that `--against` names.
    OtherBuild,
    Camel,
    ParallelConsumer,
    Rsyslog,
    Bare,
}

/// What a flow measures.
#[derive(Clone, Copy, PartialEq)]
pub enum Focus {
    /// Rates and memory on a backlog.
    Throughput,
    /// The same, and how many connections the first sink opened.
    Connections,
    /// The same, and threads, sockets, and CPU and memory at rest.
    Footprint,
    /// The time from producer to receiver, at 1,000 events a second.
    Latency,
}

#[derive(Clone, Copy)]
pub struct Flow {
    pub job: Job,
    pub feed: Feed,
    pub store: Store,
    /// How long the webhook takes.
    pub delay: Duration,
    /// How many calls the peers that have a choice make at once.
    pub concurrency: usize,
    /// eventfan's sinks and routes, which must deliver what `job` does.
    pub tables: fn(&Flow) -> String,
    pub focus: Focus,
    /// The webhook is reached over TLS.
    pub is_secure: bool,
}

impl Flow {
    pub const fn of(job: Job) -> Self {
        Self {
            job,
            feed: Feed::USUAL,
            store: Store::Stub,
            delay: Duration::ZERO,
            concurrency: 64,
            tables: |flow| flow.job.tables(),
            focus: Focus::Throughput,
            is_secure: false,
        }
    }

    pub fn start(&self, contender: Contender, rig: &Rig, options: &Options) -> Result<Process> {
        let java = |class: &str| {
            let path = format!("{FOLDER}/peers/target/classes:{FOLDER}/peers/target/dependency/*");
            let flags = [
                "-XX:+UseParallelGC",
                "-Xmx512m",
                "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            ];
            let mut command = rig.command("java");
            if self.is_secure {
                command
                    .arg(format!(
                        "-Djavax.net.ssl.trustStore={}",
                        rig.java_trust_store()?.display()
                    ))
                    .arg("-Djavax.net.ssl.trustStorePassword=changeit");
            }
            rig.spawn(command.args(flags).args(["-cp", &path, class]))
        };
        let eventfan = |binary| {
            rig.configure(&(self.tables)(self))
                .and_then(|()| rig.worker(binary))
        };
        match contender {
            Contender::Eventfan => eventfan(&options.eventfan),
            Contender::OtherBuild => {
                eventfan(options.against.as_ref().context("--against is not given")?)
            }
            Contender::Camel => java("CamelPeer"),
            Contender::ParallelConsumer => java("ParallelConsumerPeer"),
            Contender::Bare => rig.spawn(
                rig.command(std::env::current_exe()?)
                    .args(["--bare", &rig.variables["JOB"]]),
            ),
            Contender::Rsyslog => {
                let fill = |text: String, (name, value): (_, &String)| {
                    text.replace(&format!("${{{name}}}"), value)
                };
                let config = rig
                    .variables
                    .iter()
                    .fold(include_str!("../peers/rsyslog.conf").into(), fill);
                rig.spawn(
                    rig.command("rsyslogd")
                        .args(["-n", "-iNONE", "-f"])
                        .arg(rig.write("rsyslog.conf", &config)?),
                )
            }
        }
    }
}

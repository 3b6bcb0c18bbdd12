//! A stream of events, the work to do on it, and the programs that can do it.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::Options;
use crate::events::{ALL, CLOSED, Feed, INVOICED, SHIPPED, TRANSACTED};
use crate::process::Process;
use crate::rig::{FOLDER, Rig, Sink, Store};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Job {
    Audit,
    Webhook,
    Email,
    Amqp,
    FanOut,
    Skip,
}

impl Job {
    pub fn routes(self) -> &'static [(Sink, &'static str)] {
        match self {
            Self::Audit => &[(Sink::Audit, ALL)],
            Self::Webhook => &[(Sink::Webhook, ALL)],
            Self::Email => &[(Sink::Email, ALL)],
            Self::Amqp => &[(Sink::Amqp, ALL)],
            Self::Skip => &[(Sink::Webhook, CLOSED)],
            Self::FanOut => {
                &[(Sink::Audit, ALL), (Sink::Webhook, SHIPPED), (Sink::Email, INVOICED), (Sink::Amqp, TRANSACTED)]
            }
        }
    }

    /// eventfan's config for the job, all on default settings.
    pub fn tables(self) -> String {
        // The history takes the receipts too.
        let table = |&(sink, pattern): &(Sink, &str)| {
            sink.routed(&format!("sink{}", sink as usize), if sink == Sink::Audit { "#" } else { pattern })
        };
        self.routes().iter().map(table).collect()
    }
}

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
        }
    }

    pub fn start(&self, contender: Contender, rig: &Rig, options: &Options) -> Result<Process> {
        let java = |class: &str| {
            let path = format!("{FOLDER}/peers/target/classes:{FOLDER}/peers/target/dependency/*");
            let flags = ["-XX:+UseParallelGC", "-Xmx512m", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"];
            rig.spawn(rig.command("java").args(flags).args(["-cp", &path, class]))
        };
        let eventfan = |binary| rig.configure(&(self.tables)(self)).and_then(|()| rig.worker(binary));
        match contender {
            Contender::Eventfan => eventfan(&options.eventfan),
            Contender::OtherBuild => eventfan(options.against.as_ref().context("--against is not given")?),
            Contender::Camel => java("CamelPeer"),
            Contender::ParallelConsumer => java("ParallelConsumerPeer"),
            Contender::Bare => rig.spawn(rig.command(std::env::current_exe()?).args(["--bare", &rig.variables["JOB"]])),
            Contender::Rsyslog => {
                let fill = |text: String, (name, value): (_, &String)| text.replace(&format!("${{{name}}}"), value);
                let config = rig.variables.iter().fold(include_str!("../peers/rsyslog.conf").into(), fill);
                rig.spawn(rig.command("rsyslogd").args(["-n", "-iNONE", "-f"]).arg(rig.write("rsyslog.conf", &config)?))
            }
        }
    }
}

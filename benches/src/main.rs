//! Measures eventfan and its peers on real servers. `scripts/bench` builds everything and runs this.

mod bare;
mod direct;
mod events;
mod flow;
mod kafka;
mod opensearch;
mod process;
mod receivers;
mod report;
mod rig;
mod run;
mod scenarios;
mod tally;
mod workloads;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Parser;
use clap::builder::{PossibleValuesParser, RangedU64ValueParser};

use crate::workloads::WORKLOADS;

/// The bare loops get eventfan's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const GROUPS: [&str; 3] = ["peers", "promises", "width"];

/// Measures eventfan and its peers in turn, and checks that every event arrives.
#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Options {
    /// Workloads, or groups of them [default: all; with --quick, `peers` against the strongest peer alone]
    #[arg(value_parser = PossibleValuesParser::new(GROUPS.into_iter().chain(WORKLOADS.iter().map(|w| w.name))))]
    workloads: Vec<String>,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    /// Shorter rounds, a tenth of the sizes, and a warm-up so short that it flatters eventfan beside a JVM
    #[arg(long)]
    quick: bool,
    /// Leave the peers out
    #[arg(long)]
    only_ours: bool,
    /// Compare with this peer alone
    #[arg(long, conflicts_with = "only_ours", value_parser = PossibleValuesParser::new(workloads::peer_names()))]
    peer: Option<String>,
    /// Compare with another build of eventfan instead of the peers
    #[arg(long, value_name = "FILE", conflicts_with_all = ["only_ours", "peer"])]
    against: Option<PathBuf>,
    /// How many rounds a median is taken over
    #[arg(long, default_value_t = 5, default_value_if("quick", "true", "3"), value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    runs: usize,
    /// How long a round should take, in seconds
    #[arg(long, default_value_t = 2.5, default_value_if("quick", "true", "1"))]
    round: f64,
    /// How long a JVM works before it is measured, in seconds
    #[arg(long, default_value_t = 75.0, default_value_if("quick", "true", "12"))]
    warm_up: f64,
    /// A factor on the size of backlogs and histories
    #[arg(long, default_value_t = 1.0, default_value_if("quick", "true", "0.1"))]
    scale: f64,
    /// The binary to measure
    #[arg(long, env = "EVENTFAN_BIN", default_value = "target/release/eventfan")]
    eventfan: PathBuf,
    /// Be the bare loop for a job
    #[arg(long, hide = true)]
    bare: Option<flow::Job>,
}

impl Options {
    fn scaled(&self, size: u64) -> u64 {
        (size as f64 * self.scale).ceil() as u64
    }

    /// `--quick` with no workload named, which must end within minutes.
    fn is_survey(&self) -> bool {
        self.quick && self.workloads.is_empty()
    }

    fn wants(&self, workload: &workloads::Workload) -> bool {
        match &self.workloads[..] {
            [] => !self.quick || workload.group == "peers",
            names => names.iter().any(|name| name == workload.name || name == workload.group),
        }
    }
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let mut options = Options::parse();
    if let Some(job) = options.bare {
        return bare::run(job).await.map(|()| ExitCode::SUCCESS);
    }
    // Contenders run in folders of their own.
    options.eventfan = std::path::absolute(&options.eventfan)?;
    options.against = options.against.map(std::path::absolute).transpose()?;

    let mut code = ExitCode::SUCCESS;
    for workload in WORKLOADS.iter().filter(|workload| options.wants(workload)) {
        let outcome = tokio::select! {
            outcome = workload.run(&options) => Some(outcome),
            _ = tokio::signal::ctrl_c() => None,
        };
        kafka::delete_topics(&rig::prefix()).await?;
        opensearch::delete_indices(&rig::prefix()).await?;
        opensearch::delete_templates(&rig::prefix()).await?;
        match outcome {
            Some(Ok(())) => {}
            Some(Err(error)) => {
                eprintln!("{} failed: {error:#}", workload.name);
                code = ExitCode::FAILURE;
            }
            None => bail!("interrupted"),
        }
    }
    Ok(code)
}

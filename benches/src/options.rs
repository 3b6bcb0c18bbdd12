//! The command line.

use std::path::PathBuf;

use clap::Parser;
use clap::builder::RangedU64ValueParser;

use crate::job::Job;

/// Measures eventfan and its peers in turn, and checks that every event arrives.
#[derive(Parser)]
#[command(name = "scripts/bench")]
pub struct Options {
    /// Workloads, or groups of them [default: all; with --quick, `peers` against the strongest peer alone]
    pub workloads: Vec<String>,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
    /// Shorter rounds, a tenth of the sizes, and a warm-up so short that it flatters eventfan beside a JVM
    #[arg(long)]
    pub quick: bool,
    /// Leave the peers out
    #[arg(long)]
    pub only_ours: bool,
    /// Compare with this peer alone
    #[arg(long, conflicts_with = "only_ours")]
    pub peer: Option<String>,
    /// Compare with another build of eventfan instead of the peers
    #[arg(long, value_name = "FILE", conflicts_with_all = ["only_ours", "peer"])]
    pub against: Option<PathBuf>,
    /// How many rounds a median is taken over
    #[arg(long, default_value_t = 5, default_value_if("quick", "true", "3"), value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub runs: usize,
    /// How long a round should take, in seconds
    #[arg(long, default_value_t = 2.5, default_value_if("quick", "true", "1"))]
    pub round: f64,
    /// How long a JVM works before it is measured, in seconds
    #[arg(long, default_value_t = 75.0, default_value_if("quick", "true", "12"))]
    pub warm_up: f64,
    /// A factor on the size of backlogs and histories
    #[arg(long, default_value_t = 1.0, default_value_if("quick", "true", "0.1"))]
    pub scale: f64,
    /// The binary to measure
    #[arg(long, env = "EVENTFAN_BIN", default_value = "target/release/eventfan")]
    pub eventfan: PathBuf,
    /// Be the bare loop for a job
    #[arg(long, hide = true)]
    pub bare: Option<Job>,
}

impl Options {
    pub fn scaled(&self, size: u64) -> u64 {
        (size as f64 * self.scale).ceil() as u64
    }

    /// `--quick` with no workload named, which must end within minutes.
    pub fn is_survey(&self) -> bool {
        self.quick && self.workloads.is_empty()
    }

    pub fn wants(&self, workload: &str, group: &str) -> bool {
        match &self.workloads[..] {
            [] => !self.quick || group == "peers",
            names => names.iter().any(|name| name == workload || name == group),
        }
    }
}

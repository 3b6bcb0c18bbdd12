//! Measures eventfan and its peers on real servers. `scripts/bench` builds everything and runs this.

mod bare;
mod direct;
mod events;
mod flow;
mod job;
mod kafka;
mod opensearch;
mod options;
mod process;
mod receivers;
mod report;
mod rig;
mod run;
mod scenarios;
mod servers;
mod tally;
mod workloads;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::builder::PossibleValuesParser;
use clap::{CommandFactory, FromArgMatches};

use crate::options::Options;
use crate::workloads::WORKLOADS;

/// The bare loops get eventfan's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const GROUPS: [&str; 3] = ["peers", "promises", "width"];

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let mut options = parse_options()?;
    if let Some(job) = options.bare {
        return bare::run(job).await.map(|()| ExitCode::SUCCESS);
    }
    // Contenders run in folders of their own.
    options.eventfan = std::path::absolute(&options.eventfan)?;
    options.against = options.against.map(std::path::absolute).transpose()?;

    let mut code = ExitCode::SUCCESS;
    for workload in WORKLOADS
        .iter()
        .filter(|workload| options.wants(workload.name, workload.group))
    {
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

fn parse_options() -> Result<Options> {
    let names = GROUPS
        .into_iter()
        .chain(WORKLOADS.iter().map(|workload| workload.name));
    let command = Options::command()
        .mut_arg("workloads", |arg| {
            arg.value_parser(PossibleValuesParser::new(names))
        })
        .mut_arg("peer", |arg| {
            arg.value_parser(PossibleValuesParser::new(workloads::peer_names()))
        });
    Ok(Options::from_arg_matches(&command.get_matches())?)
}

//! The command line.

mod approvals;
mod audit;
mod check;
mod dead;
mod explain;
mod init;
mod jobs;
mod logging;
mod parked;
mod replay;
mod run;
mod schema;
mod send;
mod status;
mod steer;
mod test;
mod waiting;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use eventfan_core::{ConfigError, redact};
use eventfan_engine::UnknownSink;

use crate::app::Kinds;
use crate::config::LoadError;
use crate::invocation::Invocation;

const AFTER_HELP: &str = "\
Examples:
  eventfan dev                        See the sample story, with nothing to install
  eventfan init && eventfan check     Start a config of your own
  eventfan run                        Run a worker
  eventfan audit search müller        Search the history
  eventfan dead replay --sink crm     Deliver what that sink refused

Exit codes: 0 success, 1 failure or a difference found, 2 bad arguments or config.";

/// Routes CloudEvents from Kafka to an audit history, email, webhooks, RabbitMQ and approval workflows.
#[derive(Parser)]
#[command(name = "eventfan", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The config file [default: eventfan.toml]
    #[arg(
        long,
        short,
        global = true,
        value_name = "FILE",
        env = "EVENTFAN_CONFIG"
    )]
    config: Option<PathBuf>,
    /// Print JSON Lines
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    Init(init::Init),
    Check(check::Check),
    Test(test::Test),
    Explain(explain::Explain),
    Dev(crate::dev::Dev),
    Run(run::Run),
    Send(send::Send),
    Status(status::Status),
    Pause(steer::Pause),
    Resume(steer::Resume),
    Skip(steer::Skip),
    #[command(subcommand)]
    Audit(audit::Audit),
    #[command(subcommand)]
    Dead(dead::Dead),
    #[command(subcommand)]
    Parked(parked::ParkedCommand),
    Replay(replay::Replay),
    #[command(subcommand)]
    Jobs(jobs::Jobs),
    Schema(schema::PrintSchema),
    #[command(subcommand)]
    Approvals(approvals::ApprovalsCommand),
    /// Print a script that completes eventfan's commands in your shell
    #[command(
        after_help = "Example:\n  eventfan completions bash > /etc/bash_completion.d/eventfan"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Runs the `eventfan` command, with these kinds of sink, on the process's arguments.
pub fn main(kinds: Kinds) -> ExitCode {
    let Cli {
        command,
        config,
        json,
    } = Cli::parse();
    logging::start(
        if matches!(command, Command::Run(_)) {
            "info"
        } else {
            "warn"
        },
        json,
    );
    // A few busy sinks hold more connections than the usual soft limit of 1,024 allows.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let invocation = Invocation {
        config,
        json,
        kinds,
    };
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()
        .expect("the system can start threads");
    let result = runtime.block_on(execute(command, &invocation));
    // A call to a broker that is gone may never return.
    runtime.shutdown_background();
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    if error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
        .any(|error| error.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(
        std::io::stderr(),
        "error: {}",
        redact(&format!("{error:#}"))
    );
    ExitCode::from(
        if error.is::<LoadError>() || error.is::<UnknownSink>() || error.is::<ConfigError>() {
            2
        } else {
            1
        },
    )
}

async fn execute(command: Command, invocation: &Invocation) -> Result<()> {
    match command {
        Command::Init(command) => command.execute(invocation).await,
        Command::Check(command) => command.execute(invocation).await,
        Command::Test(command) => command.execute(invocation).await,
        Command::Explain(command) => command.execute(invocation).await,
        Command::Schema(command) => command.execute(invocation).await,
        Command::Dev(command) => command.execute(invocation).await,
        Command::Approvals(command) => command.execute(invocation).await,
        Command::Run(command) => command.execute(invocation).await,
        Command::Send(command) => command.execute(invocation).await,
        Command::Status(command) => command.execute(invocation).await,
        Command::Pause(command) => command.execute(invocation).await,
        Command::Resume(command) => command.execute(invocation).await,
        Command::Skip(command) => command.execute(invocation).await,
        Command::Audit(command) => command.execute(invocation).await,
        Command::Dead(command) => command.execute(invocation).await,
        Command::Parked(command) => command.execute(invocation).await,
        Command::Replay(command) => command.execute(invocation).await,
        Command::Jobs(command) => command.execute(invocation).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "eventfan", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
    }
}

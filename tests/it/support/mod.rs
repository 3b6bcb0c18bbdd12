//! What the tests share.

mod api;
mod arrivals;
mod browser;
mod endpoint;
mod kafka;
mod own_server;
mod relay;
mod site;

use std::time::{Duration, Instant};

pub use api::*;
pub use arrivals::*;
pub use browser::*;
pub use endpoint::*;
pub use kafka::*;
pub use own_server::*;
pub use relay::*;
use serde_json::{Value, json};
pub use site::*;

/// Generous, since a busy machine must not fail a test. A passing test never waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn unique(prefix: &str) -> String {
    format!("{prefix}{:08x}", fastrand::u32(..))
}

pub fn event(id: impl ToString, ty: &str, data: Value) -> Value {
    json!({ "specversion": "1.0", "id": id.to_string(), "source": "/test", "type": ty, "data": data })
}

/// Waits until `check` gives something.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, async || holds().then_some(())).await;
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

/// Runs `scripts/services`, for the shared servers (offset 0) or for a test's own, and gives what it prints.
pub async fn services(port_offset: u16, arguments: &[&str]) -> String {
    output_of(services_command(port_offset, arguments)).await
}

async fn output_of(command: std::process::Command) -> String {
    let mut command = tokio::process::Command::from(command);
    let output = command.output().await.unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim().into()
}

fn services_command(port_offset: u16, arguments: &[&str]) -> std::process::Command {
    let mut command =
        std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/services"));
    command
        .args(arguments)
        .env("EVENTFAN_PORT_OFFSET", port_offset.to_string());
    command
}

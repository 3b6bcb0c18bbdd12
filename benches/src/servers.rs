//! Where the servers are.

/// Where `scripts/services` runs the server whose usual port is `port`.
pub fn address(port: u16) -> String {
    let offset = std::env::var("EVENTFAN_PORT_OFFSET")
        .ok()
        .and_then(|offset| offset.parse().ok())
        .unwrap_or(0);
    format!("127.0.0.1:{}", port + offset)
}

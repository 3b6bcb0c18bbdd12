//! A real server that one test has to itself, so that it may stop it.

use super::services;

pub struct OwnServer {
    name: &'static str,
    port_offset: u16,
    settings: String,
}

impl OwnServer {
    /// Starts it empty. Each test takes an offset of its own.
    pub async fn start(name: &'static str, port_offset: u16) -> Self {
        Self::start_with(name, port_offset, "").await
    }

    /// `settings` are more lines for its config.
    pub async fn start_with(name: &'static str, port_offset: u16, settings: &str) -> Self {
        services(port_offset, &["reset", name]).await;
        let server = Self { name, port_offset, settings: settings.into() };
        server.resume().await;
        server
    }

    pub fn port(&self, usual: u16) -> u16 {
        usual + self.port_offset
    }

    pub async fn stop(&self) {
        services(self.port_offset, &["stop", self.name]).await;
    }

    pub async fn resume(&self) {
        let mut start = super::services_command(self.port_offset, &["start", self.name]);
        start.env("EVENTFAN_SETTINGS", &self.settings);
        super::output_of(start).await;
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        let _ = super::services_command(self.port_offset, &["reset", self.name]).output();
    }
}

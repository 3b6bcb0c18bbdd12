//! A real server that one test has to itself, so that it may stop it.

use super::services;

pub struct OwnServer {
    name: &'static str,
    port_offset: u16,
}

impl OwnServer {
    /// Starts it empty. Each test takes an offset of its own.
    pub async fn start(name: &'static str, port_offset: u16) -> Self {
        services(port_offset, &["reset", name]).await;
        let server = Self { name, port_offset };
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
        services(self.port_offset, &["start", self.name]).await;
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        let _ = super::services_command(self.port_offset, &["reset", self.name]).output();
    }
}

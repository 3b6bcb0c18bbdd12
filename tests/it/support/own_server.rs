//! A real server that one test has to itself, so that it may stop it.

use super::{Cluster, services};

pub struct OwnServer {
    name: &'static str,
    port_offset: u16,
    variables: Vec<(&'static str, String)>,
}

impl OwnServer {
    /// Starts it empty. Each test takes an offset of its own.
    pub async fn start(name: &'static str, port_offset: u16) -> Self {
        Self::start_with(name, port_offset, "").await
    }

    /// `settings` are more lines for its config.
    pub async fn start_with(name: &'static str, port_offset: u16, settings: &str) -> Self {
        Self::launch(
            name,
            port_offset,
            vec![("EVENTFAN_SETTINGS", settings.into())],
        )
        .await
    }

    /// Another broker of this Kafka with the same settings, whose id is its port offset.
    pub async fn add_broker(&self, port_offset: u16) -> Self {
        let mut variables = self.variables.clone();
        variables.push(("EVENTFAN_KAFKA_JOINS", self.port_offset.to_string()));
        Self::launch(self.name, port_offset, variables).await
    }

    pub fn cluster(&self) -> Cluster {
        Cluster::at(&format!("127.0.0.1:{}", self.port(9092)))
    }

    async fn launch(
        name: &'static str,
        port_offset: u16,
        variables: Vec<(&'static str, String)>,
    ) -> Self {
        services(port_offset, &["reset", name]).await;
        let server = Self {
            name,
            port_offset,
            variables,
        };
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
        start.envs(self.variables.clone());
        super::output_of(start).await;
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        let _ = super::services_command(self.port_offset, &["reset", self.name]).output();
    }
}

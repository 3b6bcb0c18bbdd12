//! librdkafka's in-process broker.

use std::sync::mpsc;

use anyhow::Result;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;

use crate::config::Config;
use crate::kafka::CONTROL_PARTITIONS;

/// The broker silently drops all but the newest 5 MiB of a partition, so what the worker writes is spread widely.
const OWN_PARTITIONS: i32 = 16;

/// It runs until it is dropped.
pub struct Broker {
    pub address: String,
    /// The cluster cannot leave the thread that made it.
    orders: mpsc::Sender<Order>,
}

type Order = Box<dyn FnOnce(&MockCluster<'static, DefaultProducerContext>) + Send>;

impl Broker {
    pub fn start() -> Result<Self> {
        let (orders, queue) = mpsc::channel::<Order>();
        let (started, address) = mpsc::channel();
        std::thread::spawn(move || match MockCluster::new(1) {
            Ok(cluster) => {
                started.send(Ok(cluster.bootstrap_servers())).ok();
                for order in queue {
                    order(&cluster);
                }
            }
            Err(error) => {
                let _ = started.send(Err(error));
            }
        });
        Ok(Self {
            address: address.recv()??,
            orders,
        })
    }

    pub fn create_topic(&self, topic: &str, partitions: i32) -> Result<()> {
        let topic = topic.to_owned();
        let (done, result) = mpsc::channel();
        self.orders
            .send(Box::new(move |cluster| {
                let _ = done.send(cluster.create_topic(&topic, partitions, 1));
            }))
            .ok();
        Ok(result.recv()??)
    }

    /// An input topic has one partition, so that events keep the order of their file.
    pub fn create_topics(&self, config: &Config) -> Result<()> {
        config
            .kafka
            .topics
            .iter()
            .try_for_each(|topic| self.create_topic(topic, 1))?;
        self.create_topic(&config.activity_topic(), OWN_PARTITIONS)?;
        self.create_topic(&config.dead_topic(), OWN_PARTITIONS)?;
        self.create_topic(&config.parked_topic(), OWN_PARTITIONS)?;
        self.create_topic(&config.control_topic(), CONTROL_PARTITIONS)
    }
}

//! Makes and checks eventfan's own topics, and names the input topics that are missing.

use anyhow::{Result, bail};
use rdkafka::admin::{AdminOptions, ConfigResource, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;

use super::cluster::Kafka;
use super::inspector::TIMEOUT;

/// The broker's default.
const REPLICATION: TopicReplication = TopicReplication::Fixed(-1);

/// The most that Confluent Cloud has allowed. A larger dead letter is written in pieces.
const WANTED_MESSAGE_BYTES: &str = "8388608";

/// The producer's batches are up to this large, and a broker refuses a batch as a whole.
const LEAST_MESSAGE_BYTES: u64 = 1_000_000;

/// A table is read whole at each start and assignment, so it must be compacted soon. Confluent Cloud allows no less.
const COMPACTING: [(&str, &str); 2] = [
    ("segment.bytes", "104857600"),
    ("max.compaction.lag.ms", "21600000"),
];

/// The control topic has a partition for its rows, and one for the workers' heartbeats.
pub const CONTROL_PARTITIONS: i32 = 2;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Activity,
    /// It keeps the latest record of each key.
    Table {
        rows: &'static str,
        partitions: i32,
    },
}

impl Kafka {
    pub fn own_topics(&self) -> [&str; 4] {
        self.roles().map(|(topic, _)| topic)
    }

    fn roles(&self) -> [(&str, Role); 4] {
        let table = |rows, partitions| Role::Table { rows, partitions };
        [
            (&self.activity_topic, Role::Activity),
            (&self.dead_topic, table("dead letters", 1)),
            (&self.parked_topic, table("parked deliveries", 1)),
            (&self.control_topic, table("pauses", CONTROL_PARTITIONS)),
        ]
    }

    /// Creates our own topics unless they exist, and names those that were missing.
    pub async fn ensure_own_topics(&self) -> Result<Vec<String>> {
        let mut missing = Vec::new();
        for (topic, role) in self.roles() {
            if self.inspector()?.partitions_of(topic).await?.is_none() {
                self.create(topic, role).await?;
                missing.push(topic.to_owned());
            }
        }
        Ok(missing)
    }

    /// Fails if one of our topics is set up to lose or refuse what we write. Names those whose settings the broker
    /// will not show.
    pub async fn check_own_topics(&self) -> Result<Vec<String>> {
        // Any broker knows a topic's settings. Asking the controller would wait in vain on one that names none.
        let options = options().broker_id(self.inspector()?.any_broker(&self.dead_topic).await?);
        let admin = self.clients.admin()?;
        let mut unchecked = Vec::new();
        for (topic, role) in self.roles() {
            let Some(found) = self.inspector()?.partitions_of(topic).await? else {
                continue;
            };
            if let Role::Table { partitions, .. } = role
                && found.len() < partitions as usize
            {
                bail!("the topic `{topic}` needs {partitions} partitions");
            }
            let described = admin
                .describe_configs(&[ResourceSpecifier::Topic(topic)], &options)
                .await;
            let settings = described.ok().and_then(|mut all| all.pop()?.ok());
            match settings
                .filter(|settings| !settings.entries.is_empty())
                .map(|settings| fault_in(&settings, role))
            {
                Some(Some(fault)) => bail!("the topic `{topic}` {fault}"),
                Some(None) => {}
                None => unchecked.push(topic.to_owned()),
            }
        }
        Ok(unchecked)
    }

    /// Fails unless every input topic exists.
    pub async fn check_input_topics(&self) -> Result<()> {
        let mut missing = Vec::new();
        for topic in &self.input_topics {
            if self.inspector()?.partitions_of(topic).await?.is_none() {
                missing.push(format!("`{topic}`"));
            }
        }
        if !missing.is_empty() {
            bail!(
                "missing input topic {}: create it, or correct `kafka.topics`",
                missing.join(", ")
            );
        }
        Ok(())
    }

    async fn create(&self, name: &str, role: Role) -> Result<()> {
        let plain = || match role {
            Role::Activity => NewTopic::new(name, 3, REPLICATION).set("cleanup.policy", "delete"),
            Role::Table { partitions, .. } => {
                NewTopic::new(name, partitions, REPLICATION).set("cleanup.policy", "compact")
            }
        };
        let large = || plain().set("max.message.bytes", WANTED_MESSAGE_BYTES);
        let compacting = COMPACTING.iter().filter(|_| role != Role::Activity);
        let tuned = compacting.fold(large(), |topic, (key, value)| topic.set(key, value));
        let admin = self.clients.admin()?;
        let mut refusal = None;
        // A managed cluster may refuse some settings, and then its own defaults will do.
        for topic in [tuned, large(), plain()] {
            let created = admin.create_topics([&topic], &options()).await?.pop();
            refusal = created.and_then(Result::err).map(|(_, code)| code);
            if !matches!(
                refusal,
                Some(RDKafkaErrorCode::PolicyViolation | RDKafkaErrorCode::InvalidConfig)
            ) {
                break;
            }
        }
        if let Some(code) = refusal.filter(|code| *code != RDKafkaErrorCode::TopicAlreadyExists) {
            bail!(
                "cannot create the topic `{name}`: {code}; create it beforehand, or name another under [kafka]"
            );
        }
        // Brokers learn of a new topic a moment after the controller has made it.
        for _ in 0..100 {
            if self
                .inspector()?
                .partitions_of(name)
                .await
                .is_ok_and(|found| found.is_some())
            {
                tracing::info!("created the topic {name}");
                return Ok(());
            }
            tokio::time::sleep(TIMEOUT / 100).await;
        }
        bail!("the topic `{name}` was created, but no broker has it yet")
    }
}

fn options() -> AdminOptions {
    AdminOptions::new()
        .operation_timeout(Some(TIMEOUT))
        .request_timeout(Some(TIMEOUT))
}

fn fault_in(settings: &ConfigResource, role: Role) -> Option<String> {
    let setting = |name| settings.get(name).and_then(|entry| entry.value.as_deref());
    let policy = setting("cleanup.policy").unwrap_or_default();
    let has_retention = ["retention.ms", "retention.bytes"]
        .into_iter()
        .filter_map(setting)
        .any(|limit| limit != "-1");
    let message_bytes = setting("max.message.bytes").and_then(|bytes| bytes.parse().ok());
    if let Role::Table { rows, .. } = role
        && policy.contains("delete")
        && has_retention
    {
        return Some(format!(
            "would delete {rows} as they age; set its cleanup.policy to compact"
        ));
    }
    if role == Role::Activity && policy.contains("compact") {
        return Some(
            "is compacted, and would refuse or drop receipts; set its cleanup.policy to delete"
                .into(),
        );
    }
    let too_few = message_bytes.filter(|bytes: &u64| *bytes < LEAST_MESSAGE_BYTES)?;
    Some(format!(
        "takes only {too_few} bytes at a time; set its max.message.bytes to {LEAST_MESSAGE_BYTES} or more"
    ))
}

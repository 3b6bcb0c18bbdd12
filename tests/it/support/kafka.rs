//! A Kafka to test against: the real one, or librdkafka's in-process stand-in where no server is installed.

use std::sync::mpsc;
use std::time::Duration;

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{PATIENCE, until};

const BROKERS_DEFAULT: TopicReplication = TopicReplication::Fixed(-1);

type MockTopic = (String, i32, mpsc::Sender<()>);

pub struct Cluster {
    pub brokers: String,
    pub producer: FutureProducer,
    /// The stand-in cannot leave its thread, so topics are asked of it.
    mock: Option<mpsc::Sender<MockTopic>>,
}

impl Cluster {
    pub fn real() -> Self {
        Self::at("127.0.0.1:9092")
    }

    pub fn at(brokers: &str) -> Self {
        let producer = client(brokers)
            .set("enable.idempotence", "true")
            .set("message.max.bytes", "50000000")
            .create()
            .unwrap();
        Self {
            brokers: brokers.into(),
            producer,
            mock: None,
        }
    }

    pub fn mock() -> Self {
        let ((topics, requests), (started, address)) =
            (mpsc::channel::<MockTopic>(), mpsc::channel());
        std::thread::spawn(move || {
            let cluster = MockCluster::new(1).unwrap();
            started.send(cluster.bootstrap_servers()).unwrap();
            for (topic, partitions, _done) in requests {
                cluster.create_topic(&topic, partitions, 1).unwrap();
            }
        });
        Self {
            mock: Some(topics),
            ..Self::at(&address.recv().unwrap())
        }
    }

    pub fn is_mock(&self) -> bool {
        self.mock.is_some()
    }

    pub fn client(&self) -> ClientConfig {
        client(&self.brokers)
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client().create().unwrap()
    }

    pub async fn create_topic(&self, topic: &str, partitions: i32) {
        if let Some(mock) = &self.mock {
            let (done, wait) = mpsc::channel();
            mock.send((topic.into(), partitions, done)).unwrap();
            return wait.recv().unwrap_or_default();
        }
        // Tests give records old timestamps, which retention must not act on.
        let new = NewTopic::new(topic, partitions, BROKERS_DEFAULT)
            .set("retention.ms", "-1")
            .set("max.message.bytes", "50000000");
        self.admin()
            .create_topics([&new], &AdminOptions::new())
            .await
            .unwrap()
            .remove(0)
            .unwrap();
        self.await_leaders(topic, partitions).await;
    }

    /// Replaces all of a topic's own settings.
    pub async fn set_topic(&self, topic: &str, settings: &[(&str, &str)]) {
        let change = settings.iter().fold(
            AlterConfig::new(ResourceSpecifier::Topic(topic)),
            |change, (key, value)| change.set(key, value),
        );
        self.admin()
            .alter_configs([&change], &AdminOptions::new())
            .await
            .unwrap()
            .remove(0)
            .unwrap();
    }

    /// Returns when the broker denies everybody the use of a consumer group, such as for this topic.
    pub async fn deny_group(&self, group: &str, topic: &str) {
        let consumer: BaseConsumer = self.client().set("group.id", group).create().unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition(topic, 0);
        super::until("the ACL", || {
            self.add_denying_acl(group);
            let answer = consumer.committed_offsets(partitions.clone(), Duration::from_secs(2));
            answer.is_err_and(|error| error.to_string().contains("authorization failed"))
        })
        .await;
    }

    /// rdkafka does not wrap this request.
    #[allow(unsafe_code)]
    fn add_denying_acl(&self, group: &str) {
        use rdkafka::bindings::*;
        let admin = self.admin();
        let client = admin.inner().native_ptr();
        let group = std::ffi::CString::new(group).unwrap();
        // SAFETY: the client and the names outlive the request, and what is made here is destroyed here.
        unsafe {
            let mut acl = rd_kafka_AclBinding_new(
                rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_GROUP,
                group.as_ptr(),
                rd_kafka_ResourcePatternType_t::RD_KAFKA_RESOURCE_PATTERN_LITERAL,
                c"User:*".as_ptr(),
                c"*".as_ptr(),
                rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_ALL,
                rd_kafka_AclPermissionType_t::RD_KAFKA_ACL_PERMISSION_TYPE_DENY,
                std::ptr::null_mut(),
                0,
            );
            let queue = rd_kafka_queue_new(client);
            rd_kafka_CreateAcls(client, &mut acl, 1, std::ptr::null(), queue);
            rd_kafka_event_destroy(rd_kafka_queue_poll(queue, 10_000));
            rd_kafka_queue_destroy(queue);
            rd_kafka_AclBinding_destroy(acl);
        }
    }

    pub async fn delete_topic(&self, topic: &str) {
        self.admin()
            .delete_topics(&[topic], &AdminOptions::new())
            .await
            .unwrap()
            .remove(0)
            .unwrap();
    }

    pub async fn await_leaders(&self, topic: &str, partitions: i32) {
        let consumer: BaseConsumer = self.client().create().unwrap();
        until("the new topic's leaders", || {
            (0..partitions).all(|number| {
                consumer
                    .fetch_watermarks(topic, number, Duration::from_secs(2))
                    .is_ok()
            })
        })
        .await;
    }

    /// Writes keys and values in order. An empty key is no key.
    pub async fn produce(
        &self,
        topic: &str,
        records: impl IntoIterator<Item = (impl ToString, impl ToString)>,
    ) {
        let mut acknowledgements = Vec::new();
        for (key, value) in records {
            let (key, value) = (key.to_string(), value.to_string());
            let record = FutureRecord {
                key: Some(&key).filter(|key| !key.is_empty()),
                ..FutureRecord::to(topic).payload(&value)
            };
            acknowledgements.push(self.producer.send_result(record).unwrap());
        }
        for acknowledgement in acknowledgements {
            acknowledgement.await.unwrap().unwrap();
        }
    }

    /// All records that a topic holds now.
    pub fn read(&self, topic: &str) -> Vec<OwnedMessage> {
        let consumer: BaseConsumer = self
            .client()
            .set("group.id", "test")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10")
            .create()
            .unwrap();
        let mut unfinished = consumer
            .fetch_metadata(Some(topic), PATIENCE)
            .unwrap()
            .topics()[0]
            .partitions()
            .iter()
            .map(|one| one.id())
            .collect::<Vec<_>>();
        let mut assignment = TopicPartitionList::new();
        unfinished.iter().for_each(|number| {
            assignment
                .add_partition_offset(topic, *number, Offset::Beginning)
                .unwrap()
        });
        consumer.assign(&assignment).unwrap();
        let mut records = Vec::new();
        let deadline = std::time::Instant::now() + PATIENCE;
        while !unfinished.is_empty() {
            assert!(
                std::time::Instant::now() < deadline,
                "gave up reading {topic}"
            );
            match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => records.push(message.detach()),
                Some(Err(KafkaError::PartitionEOF(number))) => {
                    unfinished.retain(|other| *other != number)
                }
                _ => {}
            }
        }
        records
    }
}

fn client(brokers: &str) -> ClientConfig {
    ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .clone()
}

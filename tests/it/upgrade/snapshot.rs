//! All that a deployment has stored, as files.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::FutureRecord;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::story::Notes;
use crate::approvals::{SEARCH_ENGINE, delete_indices};
use crate::support::{Cluster, PATIENCE, Site};

/// The end of each topic's name, and its number of partitions.
const TOPICS: [(&str, i32); 5] = [
    ("in", 1),
    ("activity", 3),
    ("dead", 1),
    ("parked", 1),
    ("control", 2),
];
/// The end of each group's name.
const GROUPS: [&str; 7] = [
    "audit",
    "hook",
    "refunds",
    "audit.position",
    "hook.position",
    "refunds.position",
    "default.workers",
];

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    name: String,
    pub notes: Notes,
    commits: Vec<Commit>,
    records: Vec<Record>,
    index_templates: BTreeMap<String, Value>,
    documents: Vec<Value>,
    #[serde(skip)]
    sqlite: Option<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
struct Commit {
    group: String,
    topic: String,
    partition: i32,
    offset: i64,
    metadata: String,
}

#[derive(Serialize, Deserialize)]
struct Record {
    topic: String,
    partition: i32,
    timestamp: i64,
    key: Option<String>,
    headers: Vec<(String, Option<String>)>,
    value: Option<String>,
}

impl Snapshot {
    pub async fn take(site: &Site, notes: Notes) -> Self {
        let topics = TOPICS.map(|(suffix, _)| format!("{}.{suffix}", site.name));
        let templates = search_engine(&format!("_index_template/{}-*", site.name)).await;
        let templates = templates["index_templates"]
            .as_array()
            .into_iter()
            .flatten();
        search_engine(&format!("{}-*/_refresh", site.name)).await;
        let found = search_engine(&format!("{}-*/_search?size=10000", site.name)).await;
        Self {
            name: site.name.clone(),
            notes,
            commits: GROUPS
                .iter()
                .flat_map(|group| commits_of(site, group))
                .collect(),
            records: topics
                .iter()
                .flat_map(|topic| site.cluster.read(topic))
                .map(Record::from)
                .collect(),
            index_templates: templates
                .map(|found| {
                    (
                        found["name"].as_str().unwrap().into(),
                        found["index_template"].clone(),
                    )
                })
                .collect(),
            documents: found["hits"]["hits"].as_array().unwrap().clone(),
            sqlite: sqlite_file(site),
        }
    }

    pub fn write(&self, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        fs::write(
            folder.join("snapshot.json"),
            serde_json::to_string_pretty(self).unwrap() + "\n",
        )
        .unwrap();
        if let Some(file) = &self.sqlite {
            fs::write(folder.join("store.sqlite"), file).unwrap();
        }
    }

    pub fn read(folder: &Path) -> Self {
        let snapshot =
            serde_json::from_slice(&fs::read(folder.join("snapshot.json")).unwrap()).unwrap();
        Self {
            sqlite: fs::read(folder.join("store.sqlite")).ok(),
            ..snapshot
        }
    }

    pub async fn restore(&self, cluster: Cluster) -> Site {
        let site = Site::named(&self.name, cluster, 1).await;
        for (suffix, partitions) in &TOPICS[1..] {
            let topic = format!("{}.{suffix}", self.name);
            // The release that made the recording may not have had it.
            if self.records.iter().any(|record| record.topic == topic) {
                site.cluster.create_topic(&topic, *partitions).await;
            }
        }
        for record in &self.records {
            record.produce(&site.cluster).await;
        }
        for commit in &self.commits {
            commit.write(&site.cluster);
        }
        if let Some(file) = &self.sqlite {
            fs::write(site.dir.path().join(format!("{}.db", self.name)), file).unwrap();
        }
        delete_indices(&site).await;
        for (name, template) in &self.index_templates {
            put(&format!("_index_template/{name}"), template).await;
        }
        for document in &self.documents {
            let [index, id] = ["_index", "_id"].map(|field| document[field].as_str().unwrap());
            put(
                &format!("{index}/_doc/{id}?refresh=true"),
                &document["_source"],
            )
            .await;
        }
        site
    }
}

impl From<OwnedMessage> for Record {
    fn from(message: OwnedMessage) -> Self {
        let text =
            |bytes: Option<&[u8]>| bytes.map(|bytes| String::from_utf8(bytes.into()).unwrap());
        let headers = message
            .headers()
            .into_iter()
            .flat_map(|headers| headers.iter());
        Self {
            topic: message.topic().into(),
            partition: message.partition(),
            timestamp: message.timestamp().to_millis().unwrap(),
            key: text(message.key()),
            headers: headers
                .map(|header| (header.key.into(), text(header.value)))
                .collect(),
            value: text(message.payload()),
        }
    }
}

impl Record {
    async fn produce(&self, cluster: &Cluster) {
        let mut headers = OwnedHeaders::new();
        for (key, value) in &self.headers {
            headers = headers.insert(Header {
                key,
                value: value.as_ref(),
            });
        }
        let record = FutureRecord {
            key: self.key.as_ref(),
            payload: self.value.as_ref(),
            ..FutureRecord::to(&self.topic)
        };
        let record = record
            .partition(self.partition)
            .timestamp(self.timestamp)
            .headers(headers);
        cluster.producer.send(record, PATIENCE).await.unwrap();
    }
}

impl Commit {
    fn write(&self, cluster: &Cluster) {
        let mut list = TopicPartitionList::new();
        let mut element = list.add_partition(&self.topic, self.partition);
        element.set_offset(Offset::Offset(self.offset)).unwrap();
        element.set_metadata(&self.metadata);
        consumer_in(cluster, &self.group)
            .commit(&list, CommitMode::Sync)
            .unwrap();
    }
}

fn commits_of(site: &Site, group: &str) -> Vec<Commit> {
    let group = format!("{}.{group}", site.name);
    let mut partitions = TopicPartitionList::new();
    for (suffix, count) in TOPICS {
        partitions.add_partition_range(&format!("{}.{suffix}", site.name), 0, count - 1);
    }
    let committed = consumer_in(&site.cluster, &group)
        .committed_offsets(partitions, PATIENCE)
        .unwrap();
    let mut commits = Vec::new();
    for element in committed.elements() {
        if let Offset::Offset(offset) = element.offset() {
            let (topic, metadata) = (element.topic().into(), element.metadata().into());
            commits.push(Commit {
                group: group.clone(),
                topic,
                partition: element.partition(),
                offset,
                metadata,
            });
        }
    }
    commits
}

fn consumer_in(cluster: &Cluster, group: &str) -> BaseConsumer {
    cluster.client().set("group.id", group).create().unwrap()
}

/// The file with its write-ahead log folded in.
fn sqlite_file(site: &Site) -> Option<Vec<u8>> {
    let path =
        Some(site.dir.path().join(format!("{}.db", site.name))).filter(|path| path.exists())?;
    rusqlite::Connection::open(&path)
        .unwrap()
        .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
        .unwrap();
    Some(fs::read(path).unwrap())
}

async fn search_engine(path: &str) -> Value {
    reqwest::get(format!("{SEARCH_ENGINE}/{path}"))
        .await
        .unwrap()
        .json()
        .await
        .unwrap()
}

async fn put(path: &str, body: &Value) {
    let request = reqwest::Client::new()
        .put(format!("{SEARCH_ENGINE}/{path}"))
        .json(body);
    request.send().await.unwrap().error_for_status().unwrap();
}

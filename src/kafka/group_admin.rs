//! Admin requests that the rdkafka crate does not wrap: the offsets and members of consumer groups, and topics' ids.
//!
//! Each function sends one request for each group or topic, all at once, and blocks until all are answered.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::time::{Duration, Instant};
use std::{ptr, slice};

use anyhow::{Context, Result, anyhow, ensure};
use eventfan_engine::Partition;
use rdkafka::bindings as sys;
use rdkafka::client::NativeClient;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset, TopicPartitionList};

use super::inspector::TIMEOUT;
use super::lists::partition_list;
use super::native::set_leader_epoch_at;
use super::positions::Commit;

/// The longest that librdkafka allows. It must never time a request out: it would then use freed memory, and abort the
/// process, once the group's coordinator is back (librdkafka issue 4605). We give up at [`TIMEOUT`] and drop the client.
const LIBRARY_TIMEOUT: Duration = Duration::from_secs(3600);

pub type Commits = BTreeMap<Partition, Commit>;

/// Offsets cannot be written for a group that has members.
#[derive(Debug, thiserror::Error)]
#[error("the group {0} has members, which may be workers of an earlier release")]
pub struct GroupInUse(String);

/// A group's coordinator has only just been chosen, or is still reading its offsets. Asking again soon will work.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CoordinatorBusy(String);

/// Each group's commits on these partitions.
pub fn read_commits(
    client: &NativeClient,
    groups: &[String],
    partitions: &[Partition],
) -> Result<BTreeMap<String, Commits>> {
    let list = partition_list(
        partitions
            .iter()
            .map(|partition| (partition, Offset::Invalid)),
    );
    let mut requests = Requests::new(client);
    for group in groups {
        let group = CString::new(group.as_str())?;
        // SAFETY: librdkafka copies the name, the list and the request.
        requests.send(|client, options, queue| unsafe {
            let mut request =
                sys::rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), list.ptr());
            sys::rd_kafka_ListConsumerGroupOffsets(client, &mut request, 1, options, queue);
            sys::rd_kafka_ListConsumerGroupOffsets_destroy(request);
        });
    }
    // SAFETY: each event answers the kind of request that was sent above.
    requests.collect(|event| unsafe {
        let mut count = 0;
        let result = sys::rd_kafka_event_ListConsumerGroupOffsets_result(event);
        let groups = sys::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &mut count);
        commits_in(only_one(groups, count)?)
    })
}

pub fn write_commits(client: &NativeClient, commits: &[(String, Commits)]) -> Result<()> {
    let mut requests = Requests::new(client);
    for (group, commits) in commits {
        let group = CString::new(group.as_str())?;
        let mut list = TopicPartitionList::new();
        for (index, (partition, commit)) in commits.iter().enumerate() {
            let mut element = list.add_partition(&partition.topic, partition.number);
            element.set_offset(Offset::Offset(commit.offset))?;
            element.set_metadata(&commit.metadata);
            set_leader_epoch_at(&mut list, index, commit.leader_epoch);
        }
        // SAFETY: librdkafka copies the name, the list and the request.
        requests.send(|client, options, queue| unsafe {
            let mut request =
                sys::rd_kafka_AlterConsumerGroupOffsets_new(group.as_ptr(), list.ptr());
            sys::rd_kafka_AlterConsumerGroupOffsets(client, &mut request, 1, options, queue);
            sys::rd_kafka_AlterConsumerGroupOffsets_destroy(request);
        });
    }
    // SAFETY: each event answers the kind of request that was sent above.
    let written = requests.collect(|event| unsafe {
        let mut count = 0;
        let result = sys::rd_kafka_event_AlterConsumerGroupOffsets_result(event);
        let groups = sys::rd_kafka_AlterConsumerGroupOffsets_result_groups(result, &mut count);
        commits_in(only_one(groups, count)?)
    });
    written.map(drop)
}

/// How many members each group has, under either group protocol. The older call, which rdkafka wraps, shows none for a
/// group under `group.protocol = "consumer"`.
pub fn count_members(client: &NativeClient, groups: &[String]) -> Result<BTreeMap<String, usize>> {
    let mut requests = Requests::new(client);
    for group in groups {
        let group = CString::new(group.as_str())?;
        // SAFETY: librdkafka copies the name.
        requests.send(|client, options, queue| unsafe {
            sys::rd_kafka_DescribeConsumerGroups(client, &mut group.as_ptr(), 1, options, queue);
        });
    }
    // SAFETY: each event answers the kind of request that was sent above, and owns what is read from it.
    requests.collect(|event| unsafe {
        let mut count = 0;
        let result = sys::rd_kafka_event_DescribeConsumerGroups_result(event);
        let group = only_one(
            sys::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count),
            count,
        )?;
        let name = text(sys::rd_kafka_ConsumerGroupDescription_group_id(group));
        match code_of(sys::rd_kafka_ConsumerGroupDescription_error(group)) {
            RDKafkaErrorCode::NoError => Ok((
                name,
                sys::rd_kafka_ConsumerGroupDescription_member_count(group),
            )),
            RDKafkaErrorCode::GroupIdNotFound => Ok((name, 0)),
            other => Err(error_of(other, format!("the group {name}: {other}"))),
        }
    })
}

/// Each topic's id, which is new when a topic is deleted and made again. Brokers that have no ids give one for all.
pub fn topic_ids(
    client: &NativeClient,
    broker: i32,
    topics: &[String],
) -> Result<BTreeMap<String, String>> {
    let mut requests = Requests::new(client);
    // SAFETY: the options are live.
    unsafe { sys::rd_kafka_AdminOptions_set_broker(requests.options, broker, ptr::null_mut(), 0) };
    for topic in topics {
        let topic = CString::new(topic.as_str())?;
        // SAFETY: librdkafka copies the name and the collection.
        requests.send(|client, options, queue| unsafe {
            let collection = sys::rd_kafka_TopicCollection_of_topic_names(&mut topic.as_ptr(), 1);
            sys::rd_kafka_DescribeTopics(client, collection, options, queue);
            sys::rd_kafka_TopicCollection_destroy(collection);
        });
    }
    // SAFETY: each event answers the kind of request that was sent above, and owns what is read from it.
    requests.collect(|event| unsafe {
        let mut count = 0;
        let result = sys::rd_kafka_event_DescribeTopics_result(event);
        let topics = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let topic = only_one(topics, count)?;
        let name = text(sys::rd_kafka_TopicDescription_name(topic));
        let code = code_of(sys::rd_kafka_TopicDescription_error(topic));
        ensure!(code == RDKafkaErrorCode::NoError, "topic `{name}`: {code}");
        let id = sys::rd_kafka_TopicDescription_topic_id(topic);
        let high = sys::rd_kafka_Uuid_most_significant_bits(id);
        let low = sys::rd_kafka_Uuid_least_significant_bits(id);
        Ok((name, format!("{high:016x}{low:016x}")))
    })
}

fn error_of(code: RDKafkaErrorCode, message: String) -> anyhow::Error {
    use RDKafkaErrorCode::{CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator};
    match code {
        CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator => {
            CoordinatorBusy(message).into()
        }
        _ => anyhow!(message),
    }
}

/// Admin requests whose answers come to one queue.
struct Requests<'a> {
    client: &'a NativeClient,
    options: *mut sys::rd_kafka_AdminOptions_t,
    queue: *mut sys::rd_kafka_queue_t,
    sent: usize,
    deadline: Instant,
}

impl<'a> Requests<'a> {
    fn new(client: &'a NativeClient) -> Self {
        // SAFETY: the client is live, and what is made here is destroyed when this is dropped.
        unsafe {
            let options = sys::rd_kafka_AdminOptions_new(
                client.ptr(),
                sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY,
            );
            sys::rd_kafka_AdminOptions_set_request_timeout(
                options,
                LIBRARY_TIMEOUT.as_millis() as i32,
                ptr::null_mut(),
                0,
            );
            Self {
                client,
                options,
                queue: sys::rd_kafka_queue_new(client.ptr()),
                sent: 0,
                deadline: Instant::now() + TIMEOUT,
            }
        }
    }

    fn send(
        &mut self,
        send: impl FnOnce(
            *mut sys::rd_kafka_t,
            *const sys::rd_kafka_AdminOptions_t,
            *mut sys::rd_kafka_queue_t,
        ),
    ) {
        send(self.client.ptr(), self.options, self.queue);
        self.sent += 1;
    }

    /// `read` is given each answer that is no error. It waits for all, so that no write is still under way afterwards.
    fn collect<T>(
        self,
        read: impl Fn(*mut sys::rd_kafka_event_t) -> Result<(String, T)>,
    ) -> Result<BTreeMap<String, T>> {
        let mut answers = Vec::new();
        for _ in 0..self.sent {
            let left = self.deadline.saturating_duration_since(Instant::now());
            // SAFETY: the queue is live. What is read from the event is copied before the event is destroyed.
            unsafe {
                let event = sys::rd_kafka_queue_poll(self.queue, left.as_millis() as i32);
                ensure!(!event.is_null(), "the broker did not answer in time");
                answers.push(match sys::rd_kafka_event_error(event) {
                    RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => read(event),
                    code => Err(error_of(
                        code.into(),
                        text(sys::rd_kafka_event_error_string(event)),
                    )),
                });
                sys::rd_kafka_event_destroy(event);
            }
        }
        answers.into_iter().collect()
    }
}

impl Drop for Requests<'_> {
    fn drop(&mut self) {
        // SAFETY: both are ours. librdkafka keeps its own reference to the queue for an answer that comes late.
        unsafe {
            sys::rd_kafka_AdminOptions_destroy(self.options);
            sys::rd_kafka_queue_destroy(self.queue);
        }
    }
}

/// # Safety
///
/// `items` must point to `count` pointers.
unsafe fn only_one<T>(items: *mut *const T, count: usize) -> Result<*const T> {
    // SAFETY: as promised by the caller.
    let first = unsafe { items.as_ref() };
    first
        .copied()
        .filter(|_| count == 1)
        .context("the broker's answer is empty")
}

/// # Safety
///
/// `group` must be a live result.
unsafe fn commits_in(group: *const sys::rd_kafka_group_result_t) -> Result<(String, Commits)> {
    // SAFETY: each pointer comes from the result, and is checked or has a length before it is followed.
    unsafe {
        let name = text(sys::rd_kafka_group_result_name(group));
        let check = |code: RDKafkaErrorCode| match code {
            RDKafkaErrorCode::NoError => Ok(()),
            RDKafkaErrorCode::UnknownMemberId => Err(anyhow!(GroupInUse(name.clone()))),
            other => Err(error_of(other, format!("the group {name}: {other}"))),
        };
        check(code_of(sys::rd_kafka_group_result_error(group)))?;
        let list = sys::rd_kafka_group_result_partitions(group)
            .as_ref()
            .filter(|list| list.cnt > 0);
        let mut commits = Commits::new();
        for element in list.map_or(&[][..], |list| {
            slice::from_raw_parts(list.elems, list.cnt as usize)
        }) {
            check(element.err.into())?;
            let metadata = match element.metadata.is_null() {
                true => &[][..],
                false => {
                    slice::from_raw_parts(element.metadata.cast::<u8>(), element.metadata_size)
                }
            };
            let partition = Partition {
                topic: text(element.topic).into(),
                number: element.partition,
            };
            let commit = Commit {
                offset: element.offset,
                metadata: String::from_utf8_lossy(metadata).into(),
                leader_epoch: Some(sys::rd_kafka_topic_partition_get_leader_epoch(element))
                    .filter(|epoch| *epoch >= 0),
            };
            commits.extend((commit.offset >= 0).then_some((partition, commit)));
        }
        Ok((name, commits))
    }
}

/// # Safety
///
/// `error` must be null or live.
unsafe fn code_of(error: *const sys::rd_kafka_error_t) -> RDKafkaErrorCode {
    // SAFETY: librdkafka takes null for no error.
    unsafe { sys::rd_kafka_error_code(error) }.into()
}

/// # Safety
///
/// `text` must be a live C string.
unsafe fn text(text: *const std::ffi::c_char) -> String {
    // SAFETY: as promised by the caller.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

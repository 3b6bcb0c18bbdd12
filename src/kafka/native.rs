//! What librdkafka has and the rdkafka crate does not wrap. All of eventfan's unsafe code is here.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rdkafka::bindings as sys;
use rdkafka::client::{Client, OAuthToken};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

/// The epoch of the leader that wrote the record. Old message formats have none.
pub fn leader_epoch_of(message: &BorrowedMessage) -> Option<i32> {
    // SAFETY: the pointer is valid for as long as the message is borrowed.
    known(unsafe { sys::rd_kafka_message_leader_epoch(message.ptr()) })
}

/// The leader epoch that goes with the offset of the list's element at `index`.
pub fn leader_epoch_at(list: &TopicPartitionList, index: usize) -> Option<i32> {
    // SAFETY: `element` gives a valid pointer.
    known(unsafe { sys::rd_kafka_topic_partition_get_leader_epoch(element(list, index)) })
}

pub fn set_leader_epoch_at(list: &mut TopicPartitionList, index: usize, epoch: Option<i32>) {
    // SAFETY: `element` gives a valid pointer, and the list is borrowed exclusively.
    unsafe {
        sys::rd_kafka_topic_partition_set_leader_epoch(element(list, index), epoch.unwrap_or(-1))
    }
}

fn element(list: &TopicPartitionList, index: usize) -> *mut sys::rd_kafka_topic_partition_t {
    assert!(index < list.count());
    // SAFETY: the list owns an array of `count` elements.
    unsafe { (*list.ptr()).elems.add(index) }
}

fn known(epoch: i32) -> Option<i32> {
    (epoch >= 0).then_some(epoch)
}

/// How many members a group has, under either group protocol. The older call, which rdkafka wraps, shows none for a
/// group under `group.protocol = "consumer"`. This blocks.
pub fn count_members<C: ClientContext>(
    client: &Client<C>,
    group: &str,
    timeout: Duration,
) -> Result<usize> {
    let group = CString::new(group)?;
    // SAFETY: the client and the name outlive the call. The queue is ours, and librdkafka keeps its own reference
    // for an answer that comes late. What is read from the event is not used after the event is destroyed.
    unsafe {
        let queue = sys::rd_kafka_queue_new(client.native_ptr());
        sys::rd_kafka_DescribeConsumerGroups(
            client.native_ptr(),
            &mut group.as_ptr(),
            1,
            ptr::null(),
            queue,
        );
        let event = sys::rd_kafka_queue_poll(queue, timeout.as_millis() as i32);
        sys::rd_kafka_queue_destroy(queue);
        ensure!(
            !event.is_null(),
            "the broker did not describe the group in time"
        );
        let members = members_in(event);
        sys::rd_kafka_event_destroy(event);
        members
    }
}

/// # Safety
///
/// `event` must be a live answer to `rd_kafka_DescribeConsumerGroups`.
unsafe fn members_in(event: *mut sys::rd_kafka_event_t) -> Result<usize> {
    // SAFETY: each pointer comes from the event, and is checked before it is followed.
    unsafe {
        let mut code = sys::rd_kafka_event_error(event);
        if code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            let mut count = 0;
            let result = sys::rd_kafka_event_DescribeConsumerGroups_result(event);
            let groups = sys::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
            let group = *groups
                .as_ref()
                .filter(|_| count == 1)
                .context("the broker described no group")?;
            let error = sys::rd_kafka_ConsumerGroupDescription_error(group);
            if error.is_null() {
                return Ok(sys::rd_kafka_ConsumerGroupDescription_member_count(group));
            }
            code = sys::rd_kafka_error_code(error);
        }
        match RDKafkaErrorCode::from(code) {
            RDKafkaErrorCode::GroupIdNotFound => Ok(0),
            other => bail!("{other}"),
        }
    }
}

/// Gives a token to an admin client, which rdkafka never polls for its requests for one.
pub fn set_token<C: ClientContext>(client: &Client<C>, granted: OAuthToken) -> Result<()> {
    let token = CString::new(granted.token)?;
    let principal = CString::new(granted.principal_name)?;
    let mut problem = [0; 256];
    // SAFETY: the client and the strings outlive the call, which copies them and writes at most `problem.len()` bytes.
    let code = unsafe {
        sys::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            token.as_ptr(),
            granted.lifetime_ms,
            principal.as_ptr(),
            ptr::null_mut(),
            0,
            problem.as_mut_ptr(),
            problem.len(),
        )
    };
    ensure!(
        code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR,
        "the Kafka client refused the token: {code:?}"
    );
    Ok(())
}

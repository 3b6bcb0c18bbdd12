//! What librdkafka has and the rdkafka crate does not wrap. All of eventfan's unsafe code is here and in `group_admin`.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr;

use anyhow::{Result, ensure};
use rdkafka::bindings as sys;
use rdkafka::client::{Client, OAuthToken};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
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

/// A poll gives nothing for an event that it has served itself, such as a log line, although more may follow. And
/// nobody is woken for those, since the queue has not been empty. The consumer must name a group.
pub fn has_queued_events<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> bool {
    // SAFETY: the client is live. The handle is our own reference to its queue, which is given back here.
    unsafe {
        let queue = sys::rd_kafka_queue_get_consumer(consumer.client().native_ptr());
        let length = sys::rd_kafka_queue_length(queue);
        sys::rd_kafka_queue_destroy(queue);
        length > 0
    }
}

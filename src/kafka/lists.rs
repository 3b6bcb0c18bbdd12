//! Partitions in librdkafka's lists.

use eventfan_engine::Partition;
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{Offset, TopicPartitionList};

pub fn partition_of(element: &TopicPartitionListElem) -> Partition {
    Partition {
        topic: element.topic().into(),
        number: element.partition(),
    }
}

pub fn partition_list<'a>(
    offsets: impl IntoIterator<Item = (&'a Partition, Offset)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(&partition.topic, partition.number)
            .set_offset(offset)
            .expect("no offset here is negative");
    }
    list
}

//! All that goes wrong.

use std::time::Duration;

use super::outside::Outside;
use super::receiver::{Condition, TROUBLES};
use super::worker::{Membership, Rebalance};
use super::world::World;

impl World {
    /// One step's worth of traffic and faults.
    pub fn disturb(&mut self) {
        self.outside.is_stormy = true;
        self.outside.disturb_producers();
        self.outside.disturb_kafka();
        self.outside.disturb_receivers();
        self.disturb_workers();
    }

    /// Ends the faults, and makes every sink healthy.
    pub fn calm_down(&mut self) {
        self.outside.is_stormy = false;
        for receiver in &mut self.outside.receivers {
            receiver.condition = Condition::Healthy;
            receiver.recovers_at = None;
        }
    }

    /// They stay in trouble. Gives the other sinks, of which there is at least one.
    pub fn trouble_some_sinks(&mut self) -> Vec<usize> {
        let outside = &mut self.outside;
        let spared = outside.random.usize(..outside.setup.sinks);
        let mut healthy = Vec::new();
        for sink in 0..outside.setup.sinks {
            if sink == spared || outside.one_in(3) {
                healthy.push(sink);
            } else {
                outside.receivers[sink].condition = outside.random.choice(TROUBLES).unwrap();
            }
        }
        healthy
    }

    fn disturb_workers(&mut self) {
        let outside = &mut self.outside;
        let number = outside.random.usize(..self.workers.len());
        let worker = &mut self.workers[number];
        if outside.setup.has_crashes && outside.one_in(150) {
            outside.tally.count("a worker crashes");
            outside.take_partitions_from(number);
            self.restart(number);
            return;
        }
        if worker.is_leaving || worker.membership != Membership::Joined {
            return;
        }
        if outside.setup.has_crashes && outside.one_in(80) {
            worker.membership = Membership::Expelled(outside.within(Duration::from_secs(4)));
            outside.take_partitions_from(number);
        } else if outside.one_in(200) {
            worker.leave(outside);
        } else if outside.one_in(100) {
            let has_new_routes = outside.setup.has_losses && outside.one_in(2);
            worker.next_routes = Some(u32::from(has_new_routes));
            for stored in &mut outside.cluster.partitions {
                stored.may_forget |= has_new_routes;
            }
        } else if outside.one_in(25) && worker.rebalances.is_empty() && worker.member.is_steady() {
            let mut partitions = worker.member.partitions.names();
            partitions.retain(|_| outside.random.bool());
            worker.rebalances.push_back(Rebalance::Revoke(partitions));
        }
    }
}

impl Outside {
    fn disturb_producers(&mut self) {
        let partition = self.any_partition();
        let entries = if self.one_in(80) {
            2 * self.setup.window
        } else {
            1
        };
        for _ in 0..entries {
            match self.random.u32(..60) {
                0..8 => {
                    _ = self.cluster.partitions[partition]
                        .log
                        .append(None, self.setup.spacing)
                }
                8..16 => self.send_again(partition),
                16 => self.produce(partition, Duration::from_secs(5)),
                _ => self.produce(partition, Duration::ZERO),
            }
        }
    }

    /// One of the latest events, so that the past reaches back to it.
    fn send_again(&mut self, partition: usize) {
        let entries = &self.cluster.partitions[partition].log.entries;
        let earlier = entries.iter().nth_back(self.random.usize(..8));
        if let Some(id) = earlier.and_then(|entry| entry.id) {
            let record = self.cluster.records[id].clone();
            self.cluster.append(record, self.setup.spacing);
        }
    }

    fn disturb_kafka(&mut self) {
        if self.one_in(200) {
            self.kafka_slow_until = self.within(Duration::from_secs(4));
        }
        let partition = self.any_partition();
        let stored = &mut self.cluster.partitions[partition];
        let has_losses = self.setup.has_losses;
        match self.random.u32(..240) {
            0..2 => stored.log.elect(0),
            2..6 if has_losses => {
                stored.log.elect(self.random.usize(..12));
                stored.may_forget = true;
            }
            6 if has_losses => {
                stored
                    .log
                    .expire(self.random.usize(..=stored.log.entries.len()));
                stored.may_forget = true;
            }
            _ => {}
        }
    }

    fn disturb_receivers(&mut self) {
        if !self.one_in(35) {
            return;
        }
        let condition = self.random.choice(TROUBLES).unwrap();
        // Most calls that hang end within a drain.
        let longest = if condition == Condition::Hung { 6 } else { 15 };
        let recovers_at = self.within(Duration::from_secs(longest));
        let receiver = &mut self.receivers[self.random.usize(..self.setup.sinks)];
        receiver.condition = condition;
        receiver.recovers_at = Some(recovers_at);
    }

    fn take_partitions_from(&mut self, worker: usize) {
        for stored in self.cluster.owned_by(worker) {
            stored.owner = None;
            stored.may_repeat = true;
        }
    }
}

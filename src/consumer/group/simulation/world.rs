//! The workers and their group.

use std::time::Duration;

use super::outside::Outside;
use super::setup::Setup;
use super::worker::{Membership, Rebalance, Worker};

pub struct World {
    pub workers: Vec<Worker>,
    pub outside: Outside,
}

impl World {
    pub fn new(setup: Setup) -> Self {
        let mut outside = Outside::new(setup);
        let numbers = 0..outside.setup.workers;
        let workers = numbers
            .map(|number| Worker::new(number, &mut outside))
            .collect();
        Self { workers, outside }
    }

    pub fn step(&mut self) {
        self.outside.pass_time();
        self.assign_partitions();
        let is_tick = self.outside.is_tick();
        for number in 0..self.workers.len() {
            let worker = &mut self.workers[number];
            worker.step(is_tick, &mut self.outside);
            worker.check_step(&mut self.outside);
            if worker.is_leaving && worker.member.is_steady() {
                self.restart(number);
            }
        }
    }

    pub fn restart(&mut self, number: usize) {
        for stored in self.outside.cluster.owned_by(number) {
            stored.owner = None;
        }
        self.workers[number] = Worker::new(number, &mut self.outside);
    }

    /// Of the topic that all sinks read.
    pub fn produce_backlog(&mut self, records: usize) {
        for _ in 0..records {
            let partition = self.outside.random.usize(..2);
            self.outside.produce(partition, Duration::ZERO);
        }
    }

    /// No window fills at this rate.
    pub fn produce_trickle(&mut self) {
        for _ in 0..20 {
            let partition = self.outside.any_partition();
            self.outside.produce(partition, Duration::ZERO);
            self.step();
            self.step();
        }
    }

    /// The group gives some of the partitions that have no owner to one worker.
    fn assign_partitions(&mut self) {
        let taker = self.outside.random.usize(..self.workers.len());
        let worker = &mut self.workers[taker];
        if worker.membership != Membership::Joined || worker.is_leaving {
            return;
        }
        let mut partitions = Vec::new();
        for stored in &mut self.outside.cluster.partitions {
            if stored.owner.is_none() && self.outside.random.bool() {
                stored.owner = Some(taker);
                partitions.push(stored.partition.clone());
            }
        }
        if !partitions.is_empty() {
            worker.rebalances.push_back(Rebalance::Assign(partitions));
        }
    }
}

//! The work that a contender does on a stream of events.

use clap::ValueEnum;

use crate::events::{ALL, CLOSED, INVOICED, SHIPPED, TRANSACTED};
use crate::rig::Sink;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Job {
    Audit,
    Webhook,
    Email,
    Amqp,
    FanOut,
    Skip,
}

impl Job {
    pub fn routes(self) -> &'static [(Sink, &'static str)] {
        match self {
            Self::Audit => &[(Sink::Audit, ALL)],
            Self::Webhook => &[(Sink::Webhook, ALL)],
            Self::Email => &[(Sink::Email, ALL)],
            Self::Amqp => &[(Sink::Amqp, ALL)],
            Self::Skip => &[(Sink::Webhook, CLOSED)],
            Self::FanOut => &[
                (Sink::Audit, ALL),
                (Sink::Webhook, SHIPPED),
                (Sink::Email, INVOICED),
                (Sink::Amqp, TRANSACTED),
            ],
        }
    }

    /// eventfan's config for the job, all on default settings.
    pub fn tables(self) -> String {
        // The history takes the receipts too.
        let table = |&(sink, pattern): &(Sink, &str)| {
            sink.routed(
                &format!("sink{}", sink as usize),
                if sink == Sink::Audit { "#" } else { pattern },
            )
        };
        self.routes().iter().map(table).collect()
    }
}

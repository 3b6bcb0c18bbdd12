//! Reads the table of parked deliveries, for a member that takes partitions over.

use anyhow::{Context, Result};
use eventfan_engine::{Loaded, Loading, Name, Order, RowKey, scratch};

use super::group::Survey;
use super::plan::Plan;
use super::setup::{Group, Setup};

/// An operator's order, with the key of its row.
pub type KeyedOrder = (String, Order);

/// Gives each sink in the survey what is parked for it. What is parked for no sink becomes dead letters.
pub async fn load(
    setup: &Setup,
    group: &Group,
    plan: &Plan,
    survey: &mut Survey,
) -> Result<Vec<KeyedOrder>> {
    let subscription = plan.subscription();
    let is_wanted = |key: &RowKey| {
        let is_surveyed = survey.bounds.contains_key(&key.input_partition());
        match plan.routing.sinks.named(key.sink) {
            Ok(sink) if sink.settings.group != group.name => false,
            // No member of the group will ever hold a partition of any other topic.
            _ => is_surveyed || !subscription.contains(&key.topic),
        }
    };
    let mut loading = Loading::default();
    let table = std::slice::from_ref(&setup.kafka.parked_topic);
    let mut reader = setup.kafka.reader(table, None).await?;
    while let Some(read) = reader
        .next(|record, _| loading.read(record, is_wanted))
        .await?
    {
        read?;
    }

    let mut keyed_orders = Vec::new();
    for found in &mut survey.found {
        let partition = &found.partition;
        let sink = &group.sinks[found.sink].id;
        let loaded = loading.0.remove(&(sink.clone(), partition.clone()));
        let Loaded { mut lot, orders } = loaded.unwrap_or_default();
        lot.open_beyond(survey.bounds[partition].end)
            .context(scratch::FAULT)?;
        lot.close_if_empty().context(scratch::FAULT)?;
        for ((offset, mark), order) in orders {
            let key = RowKey {
                sink,
                topic: &partition.topic,
                partition: partition.number,
                offset,
                name: Name::Order(mark),
            };
            keyed_orders.push((key.to_string(), order));
        }
        found.lot = lot;
    }

    for ((sink, partition), orphans) in loading.0 {
        // A sink that only waits to be told where to start keeps what is parked.
        let outline = plan
            .generation
            .sinks
            .iter()
            .find(|outline| outline.id == sink);
        if !outline.is_some_and(|outline| outline.reads(&partition.topic)) {
            abandon(setup, sink, orphans);
        }
    }
    Ok(keyed_orders)
}

fn abandon(setup: &Setup, sink: String, orphans: Loaded) {
    let engine = setup.engine.clone();
    setup.engine.journal.background.spawn(async move {
        if let Err(error) = engine.abandon_all(orphans).await {
            tracing::error!(
                sink,
                "cannot make dead letters of its parked deliveries: {error:#}"
            );
        }
    });
}

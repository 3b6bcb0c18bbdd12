//! How far sinks are behind, over all workers.

use anyhow::Result;
use eventfan_engine::Offsets;

use super::places::{Place, Surveyor};
use crate::control::{Control, Generation, Outline};
use crate::kafka::{Kafka, ReadSoFar};

#[derive(Clone, Default)]
pub struct Progress {
    /// Offsets that are not committed as finished.
    pub lag: u64,
    pub parked: usize,
    /// How many partitions its topics have.
    pub partitions: usize,
    /// What it must be told before it reads one of them, if anything.
    pub question: Option<String>,
}

/// How these sinks of a generation stand against `ends`, each on its own topics.
pub async fn progress_of(
    kafka: &Kafka,
    control: &Control,
    generation: &Generation,
    sinks: &[&Outline],
    ends: &Offsets,
) -> Result<Vec<Progress>> {
    let partitions: Vec<_> = ends.keys().cloned().collect();
    let surveyor = Surveyor::new(kafka, control, generation, partitions.clone()).await?;
    let places = surveyor.places(sinks).await?;

    // A commit can lie at or past the end of a log that was cut, and hide the records that were written since.
    let bounds = kafka.inspector()?.bounds(&partitions).await?;
    let reads: Vec<_> = places.iter().flat_map(reads_of).collect();
    let cuts = kafka.find_cuts(&reads, &bounds).await?;
    let behind_cut =
        |read: ReadSoFar| Some(bounds[&read.partition].end.abs_diff(cuts.below(&read)?));

    let mut all = Vec::new();
    for place in &places {
        let mut progress = progress_to(place, ends);
        if progress.lag == 0 {
            progress.lag = reads_of(place).filter_map(behind_cut).sum();
        }
        all.push(progress);
    }
    Ok(all)
}

fn progress_to(place: &Place, ends: &Offsets) -> Progress {
    let mut progress = Progress {
        question: place.questions.values().next().cloned(),
        ..Progress::default()
    };
    for partition in place.partitions() {
        let checkpoint = place.checkpoint(partition);
        progress.lag += checkpoint.unfinished_before(ends[partition]);
        progress.parked += checkpoint.parked;
        progress.partitions += 1;
    }
    progress
}

fn reads_of(place: &Place) -> impl Iterator<Item = ReadSoFar> {
    let commits = place.commits.iter();
    commits.map(|(partition, commit)| commit.read_so_far(partition))
}

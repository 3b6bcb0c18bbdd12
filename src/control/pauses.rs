//! Pauses and resumes a worker's sinks, as the table says.

use eventfan_engine::Sinks;

use super::generation::Generation;
use super::table::Table;

#[derive(Default)]
pub struct Pauses {
    /// Reading its row anew at every look would cost too much.
    current: Option<Generation>,
}

impl Pauses {
    /// A worker on standby still makes calls for approvals, so every worker goes by the current generation.
    pub fn apply(&mut self, table: &Table, sinks: &Sinks) {
        let known = self.current.as_ref().map(|generation| &*generation.id);
        if known != table.current_generation() {
            self.current = table.current();
        }
        if let Some(generation) = &self.current {
            apply_pauses(table, generation, sinks);
        }
    }
}

pub fn apply_pauses(table: &Table, generation: &Generation, sinks: &Sinks) {
    for outline in &generation.sinks {
        if let Ok(sink) = sinks.named(&outline.id) {
            sink.set_paused(table.pause_of(generation, outline).is_some());
        }
    }
}

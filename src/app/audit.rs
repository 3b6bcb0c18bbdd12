//! What the audit sink's table decides for the whole deployment.

use std::sync::Arc;

use eventfan_audit::{Audit, Reader};
use eventfan_core::mask::{MaskConfig, Masks};
use eventfan_core::store::Store;
use eventfan_core::{ConfigError, settings};
use eventfan_engine::Sinks;

use crate::config::Config;

/// What the history masks is masked everywhere, so it is read before any sink is built.
pub fn masks(config: &Config) -> Result<Masks, ConfigError> {
    for (name, table) in &config.sinks {
        let is_audit = table.get("kind").is_some_and(|kind| kind == "audit");
        let Some(mask) = table.get("mask").filter(|_| is_audit) else {
            continue;
        };
        let masks = settings::read(mask).and_then(|mask: MaskConfig| Masks::new(&mask));
        let masks = masks.map_err(|error| error.at("mask").at(name).at("sinks"))?;
        if !masks.is_empty() {
            return Ok(masks);
        }
    }
    Ok(Masks::default())
}

/// Reads the history, by the audit sink's masks if there is one.
pub fn history(sinks: &Sinks, store: &Arc<dyn Store>) -> Reader {
    match sinks.of_kind::<Audit>().next() {
        Some((_, audit)) => audit.reader(),
        None => Reader::new(store.clone()),
    }
}

/// Audit sinks share one history, where one would remove what another keeps, or show what another masks.
pub fn check_history(sinks: &Sinks) -> Result<(), ConfigError> {
    let audits: Vec<_> = sinks.of_kind::<Audit>().collect();
    if let [(first, _), (second, _), ..] = &audits[..]
        && audits.iter().any(|(_, audit)| audit.masks_or_removes())
    {
        let message = format!(
            "`mask` and `retain` need a single audit sink; route these events to `{first}`"
        );
        return Err(ConfigError::new(message).at(second).at("sinks"));
    }
    Ok(())
}

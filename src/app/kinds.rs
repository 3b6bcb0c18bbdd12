//! The kinds of sink that a config can name.

use std::collections::BTreeMap;

use eventfan_core::{Kind, Sink};

/// Kinds of sink by name. The default holds the built-in ones.
#[derive(Clone)]
pub struct Kinds(pub(crate) BTreeMap<&'static str, Kind>);

impl Kinds {
    /// Lets a config say `kind = "<name>"`.
    pub fn with<S: Sink>(mut self, name: &'static str) -> Self {
        self.0.insert(name, Kind::of::<S>());
        self
    }
}

impl Default for Kinds {
    fn default() -> Self {
        Self(BTreeMap::new())
            .with::<eventfan_audit::Audit>("audit")
            .with::<eventfan_email::Email>("email")
            .with::<eventfan_webhook::Webhook>("webhook")
            .with::<eventfan_amqp::Amqp>("amqp")
            .with::<eventfan_approval::Approval>("approval")
    }
}

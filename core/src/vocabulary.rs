//! What the templates and conditions of one config may name.
//!
//! They are compiled deep inside serde, which passes no context along, so the loader leaves it with the thread.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::secret::Secret;
use crate::settings;

/// The names of every scope that have fields. Attributes are scalars.
const OBJECTS: [&str; 3] = ["data", "event", "lookups"];

thread_local! {
    static CURRENT: RefCell<Option<Vocabulary>> = const { RefCell::new(None) };
}

/// The names that a config defines. Outside [`apply`](Self::apply), any name compiles.
#[derive(Debug, Clone, Default)]
pub struct Vocabulary {
    /// The config's lookups.
    pub lookups: Vec<String>,
    /// The [variables](crate::Sink::VARIABLES) of all kinds of sink.
    pub variables: Vec<&'static str>,
    /// For each of the config's strings that held `${...}` references: the values that were put in.
    pub referenced: HashMap<String, Vec<String>>,
}

impl Vocabulary {
    /// While `compile` runs, a template or condition with any other lookup or variable does not compile.
    pub fn apply<T>(self, compile: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(Some(self));
        let compiled = compile();
        CURRENT.set(outer);
        compiled
    }

    /// The one that is being applied.
    pub fn current() -> Self {
        CURRENT.with_borrow(Clone::clone).unwrap_or_default()
    }
}

pub fn check_lookup(name: &str) -> Result<(), String> {
    CURRENT.with_borrow(|current| match current {
        Some(known) if !known.lookups.iter().any(|lookup| lookup == name) => {
            Err(settings::unknown("lookup", name, &known.lookups))
        }
        _ => Ok(()),
    })
}

/// Checks a name whose fields a condition reads.
pub fn check_object(name: &str) -> Result<(), String> {
    CURRENT.with_borrow(|current| match current {
        Some(known) if !OBJECTS.contains(&name) && !known.variables.contains(&name) => Err(
            settings::unknown("name", name, OBJECTS.iter().chain(&known.variables)),
        ),
        _ => Ok(()),
    })
}

/// Errors quote conditions, and what a reference put into one may be a secret.
pub fn hide_references_in(condition: &str) {
    CURRENT.with_borrow(|current| {
        let values = current
            .as_ref()
            .and_then(|known| known.referenced.get(condition));
        values
            .into_iter()
            .flatten()
            .for_each(|value| Secret::register(value));
    });
}

//! Why a search finds nothing, where that need not mean that there was no such event.

use eventfan_audit::Audit;
use eventfan_core::mask::Masks;
use eventfan_core::store::{Query, Term};
use eventfan_engine::Engine;
use serde::Serialize;

#[derive(Serialize)]
pub struct Absence {
    reason: String,
    advice: &'static str,
}

impl Absence {
    fn new(reason: impl Into<String>, advice: &'static str) -> Self {
        Self {
            reason: reason.into(),
            advice,
        }
    }

    /// `None` if nothing matches, and that is all there is to say.
    pub fn of(query: &Query, engine: &Engine) -> Option<Self> {
        let masks = &engine.journal.masks;
        let terms = || query.terms.iter().flatten();
        Self::of_audit_sink(engine)
            .or_else(|| terms().find_map(|term| Self::of_masked_path(term, masks)))
            .or_else(|| terms().find_map(|term| Self::of_masked_text(term, masks)))
    }

    fn of_audit_sink(engine: &Engine) -> Option<Self> {
        let has_none = engine.sinks().of_kind::<Audit>().next().is_none();
        has_none.then(|| {
            Self::new(
                "No history is kept",
                "The config has no sink of the kind `audit`. Add one, and route events to it.",
            )
        })
    }

    fn of_masked_path(term: &Term, masks: &Masks) -> Option<Self> {
        match term {
            Term::Value { path, .. } if masks.drops(path) => Some(Self::new(
                format!("The history does not keep {path}"),
                "A mask drops it, so no search can find it. Search by another field.",
            )),
            Term::Value { path, .. } if masks.hashes(path) => Some(Self::new(
                format!("The history keeps only a hash of {path}"),
                "That is found only by the whole value, spelled exactly and in the same letter case.",
            )),
            _ => None,
        }
    }

    /// Words and cases have no path, so any mask may be why.
    fn of_masked_text(term: &Term, masks: &Masks) -> Option<Self> {
        let may_be_masked = !masks.is_empty() && matches!(term, Term::Word(_) | Term::Case(_));
        may_be_masked.then(|| {
            Self::new(
                "Nothing found, but some values are masked",
                "A hashed value is found only whole and spelled exactly. If it has spaces, search by its field. \
                 A dropped value is never found.",
            )
        })
    }
}

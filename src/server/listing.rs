//! What the lists of dead letters and of parked deliveries share: filters, paging, and searching what is masked.

use std::collections::BTreeMap;

use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use eventfan_engine::{Engine, Refused};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::error::ApiError;

const USUAL_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

/// The query of a list. An empty filter is absent, as a form sends it.
pub struct Listing<F> {
    pub filter: F,
    pub paging: Paging,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default)]
pub struct Paging {
    pub skip: usize,
    pub limit: usize,
}

impl Default for Paging {
    fn default() -> Self {
        Self {
            skip: 0,
            limit: USUAL_LIMIT,
        }
    }
}

impl<F: DeserializeOwned, S: Sync> FromRequestParts<S> for Listing<F> {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let Query(paging) = Query::<Paging>::try_from_uri(&request.uri).map_err(bad_request)?;
        if paging.limit > MAX_LIMIT {
            return Err(bad_request(format!(
                "limit: give at most {MAX_LIMIT}, and use `skip` for the rest"
            )));
        }
        let Query(mut filters) =
            Query::<Map<String, Value>>::try_from_uri(&request.uri).map_err(bad_request)?;
        filters.retain(|name, value| !matches!(name.as_str(), "limit" | "skip") && value != "");
        let filter = eventfan_core::settings::read(&filters.into()).map_err(bad_request)?;
        Ok(Self { filter, paging })
    }
}

pub fn bad_request(problem: impl ToString) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, problem.to_string())
}

/// A sink that has left the config is found by what it left behind. A name that is in neither place may be a typo.
pub fn require_known_sink(
    engine: &Engine,
    sink: Option<&str>,
    counts: &BTreeMap<String, usize>,
) -> Result<(), ApiError> {
    match sink {
        Some(sink) if !counts.contains_key(sink) => {
            engine.sinks().named(sink).map(drop).map_err(bad_request)
        }
        _ => Ok(()),
    }
}

pub struct Page<T> {
    pub items: Vec<T>,
    /// How many match, on all pages.
    pub total: usize,
}

impl Paging {
    /// Looks at every item, and keeps only those of the page.
    pub fn sift<T>(
        self,
        items: impl Iterator<Item = anyhow::Result<T>>,
        matches: impl Fn(&T) -> bool,
    ) -> anyhow::Result<Page<T>> {
        let mut page = Page {
            items: Vec::new(),
            total: 0,
        };
        for item in items {
            let item = item?;
            if !matches(&item) {
                continue;
            }
            if page.total >= self.skip && page.items.len() < self.limit {
                page.items.push(item);
            }
            page.total += 1;
        }
        Ok(page)
    }
}

/// The filters on text that masks can change.
///
/// For a token that may only read, they apply after masking. On the index, they would tell what was masked.
#[derive(Default, PartialEq)]
pub struct Maskable {
    pub cause: Option<String>,
    pub case: Option<String>,
    pub subject: Option<String>,
}

impl Maskable {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn matches(&self, cause: &str, delivery: Option<&Refused>) -> bool {
        let is = |wanted: &Option<String>, value: Option<&String>| {
            wanted.is_none() || wanted.as_ref() == value
        };
        let is_in_cause = |text: &String| cause.to_lowercase().contains(&text.to_lowercase());
        is(
            &self.case,
            delivery.and_then(|delivery| delivery.case.as_ref()),
        ) && is(
            &self.subject,
            delivery.and_then(|delivery| delivery.subject.as_ref()),
        ) && self.cause.as_ref().is_none_or(is_in_cause)
    }
}

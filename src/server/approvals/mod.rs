//! Approvals over HTTP: links and callbacks, status URLs, and the API.

mod api;
mod errors;
mod links;
mod page;

use axum::Router;

use crate::server::state::Shared;

pub fn routes() -> Router<Shared> {
    api::routes().merge(links::routes())
}

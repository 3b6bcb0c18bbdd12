//! The console's files. They hold no data, so they need no token: the pages call the API with one.

use axum::Router;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use include_dir::{Dir, include_dir};

use crate::server::state::Shared;

static ASSETS: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/server/console/assets");

/// With trusted types required and none allowed, no script of ours can turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// For the empty page that the mailbox fills with a mail: it may style itself, and do nothing else.
const FRAME_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; \
    form-action 'none'; frame-ancestors 'self'";

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/", get(async || asset("index.html")))
        .route(
            "/console/{name}",
            get(async |Path(name): Path<String>| asset(&name)),
        )
}

fn asset(name: &str) -> Result<Response, StatusCode> {
    let file = ASSETS.get_file(name).ok_or(StatusCode::NOT_FOUND)?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => return Err(StatusCode::NOT_FOUND),
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (
            header::CONTENT_SECURITY_POLICY,
            if name == "frame.html" {
                FRAME_POLICY
            } else {
                POLICY
            },
        ),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, file.contents()).into_response())
}

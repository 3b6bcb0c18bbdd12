//! Approvals, with worker processes and the stand-in for Apiman.

mod deciding;
mod entitlement;
mod races;
mod requests;
mod scale;
mod story;

use eventfan_stand_ins::StandIns;
use serde_json::Value;

pub use self::story::mailpit;
use crate::support::{Process, Site, eventually};

const TOKEN: &str = "a-token-for-tests";
const STORY: &str = include_str!("../../../config/apiman.jsonl");
pub const SEARCH_ENGINE: &str = "http://127.0.0.1:9200";

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Sqlite,
    Search,
}

/// The shipped config, for this site and these stand-ins.
fn shipped_config(site: &Site, store: Store, stand_ins: &StandIns, rules: &str) -> String {
    let mut config = include_str!("../../../config/apiman.toml").to_owned();
    let store = if store == Store::Search {
        format!("url = '{SEARCH_ENGINE}'")
    } else {
        String::new()
    };
    for (old, new) in [
        ("name = \"apiman\"", format!("name = '{}'", site.name)),
        ("apiman.events", site.topic.clone()),
        ("url = \"${STORE_URL:-http://localhost:9200}\"", store),
        ("${LISTEN:-127.0.0.1:8080}", "127.0.0.1:0".into()),
        ("public_url =", "# ".into()),
        ("portal@example.com", format!("{}@example.com", site.name)),
        ("${EVENTFAN_TOKEN}", TOKEN.into()),
        ("${RULES_URL}", rules.into()),
        ("${APIMAN_URL}", format!("{}/apiman", stand_ins.url)),
        ("${APIMAN_TOKEN_URL}", format!("{}/token", stand_ins.url)),
        ("${APIMAN_CLIENT_SECRET}", "client-secret".into()),
        ("${APIMAN_PASSWORD}", "user-password".into()),
    ] {
        assert!(config.contains(old), "{old}");
        config = config.replace(old, &new);
    }
    config
}

/// The sample's first request, for another contract and client.
fn request(contract: usize, plan: &str) -> Value {
    let mut event: Value = serde_json::from_str(STORY.lines().nth(1).unwrap()).unwrap();
    event["id"] = contract.to_string().into();
    let data = &mut event["data"];
    (data["contractId"], data["clientId"]) =
        (contract.to_string().into(), format!("app{contract}").into());
    data["planId"] = plan.into();
    event
}

/// A field of a process's JSON log.
async fn logged(process: &Process, field: &str) -> String {
    let value_in = |line: &str| {
        Some(
            serde_json::from_str::<Value>(line).ok()?[field]
                .as_str()?
                .to_owned(),
        )
    };
    eventually(field, async || process.log().lines().find_map(value_in)).await
}

fn link_templates(site: &Site) {
    std::os::unix::fs::symlink(
        concat!(env!("CARGO_MANIFEST_DIR"), "/templates"),
        site.dir.path().join("templates"),
    )
    .unwrap();
}

pub fn link_in(text: &str) -> Option<String> {
    text.split_whitespace()
        .find(|word| word.contains("/decide/"))
        .map(Into::into)
}

pub async fn delete_indices(site: &Site) {
    for path in ["", "_index_template/"] {
        reqwest::Client::new()
            .delete(format!("{SEARCH_ENGINE}/{path}{}-*", site.name))
            .send()
            .await
            .unwrap();
    }
}

/// A number from the environment, for a full-size run.
fn size(variable: &str, small: usize) -> usize {
    std::env::var(variable).map_or(small, |size| size.parse().unwrap())
}

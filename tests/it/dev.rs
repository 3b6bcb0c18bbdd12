//! `eventfan dev`.

use std::collections::HashSet;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Endpoint, Finished, event, eventfan};

async fn run(dir: &TempDir, arguments: &[&str]) -> Finished {
    Finished::of(&mut eventfan(dir.path(), arguments)).await
}

/// A folder whose config sends every event to `endpoint`. It names servers that must not be used.
fn folder_for(endpoint: &Endpoint) -> TempDir {
    let dir = TempDir::new().unwrap();
    let config = format!(
        "kafka = {{ brokers = '${{UNSET_BROKERS}}', topics = 'in' }}\n\
         store.path = 'real.db'\n\
         server.listen = '127.0.0.1:0'\n\
         sinks = {{ audit.kind = 'audit', hook = {{ kind = 'webhook', url = '{}' }} }}\n\
         routes = [{{ type = '#', to = ['audit', 'hook'] }}]",
        endpoint.url
    );
    std::fs::write(dir.path().join("eventfan.toml"), config).unwrap();
    dir
}

#[tokio::test]
async fn tells_the_sample_story_from_an_empty_folder_every_time() {
    let dir = TempDir::new().unwrap();
    for _ in 0..2 {
        let told = run(&dir, &["dev", "--drain"]).await.succeeded().stdout;
        let mut rest = told.as_str();
        for line in [
            "In memory only",
            "mail to juergen.mueller@example.com: \"Welcome, Jürgen\"",
            "approval voted by rules: approved",
            "approval approved by rules, priya.nair@example.com",
            "\"contractId\":\"1041\",\"status\":\"Created\"}: 204",
            "approval rejected by rules",
            "\"status\":\"Rejected\"}: 204",
            "Events played: 7",
        ] {
            rest = rest
                .split_once(line)
                .unwrap_or_else(|| panic!("`{line}` is not in its place:\n{told}"))
                .1;
        }
    }
    let list = [
        "approvals",
        "list",
        "--state",
        "applied",
        "--json",
        "--config",
        ".eventfan-dev/eventfan.toml",
    ];
    assert_eq!(run(&dir, &list).await.succeeded().json_lines().len(), 2);
}

#[tokio::test]
async fn loses_nothing_of_a_file_that_is_larger_than_the_broker() {
    let endpoint = Endpoint::accepting().await;
    let dir = folder_for(&endpoint);
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = || {
        std::iter::repeat_with(|| random.alphanumeric())
            .take(20_000)
            .collect::<String>()
    };
    let events: String = (0..400)
        .map(|id| format!("{}\r\n", event(id, "big", json!(noise()))))
        .collect();
    std::fs::write(dir.path().join("big.jsonl"), events).unwrap();

    let told = run(&dir, &["dev", "big.jsonl", "--drain"])
        .await
        .succeeded()
        .stdout;
    assert!(
        told.contains("Really called:  hook") && told.contains("hook: 400 delivered"),
        "{told}"
    );
    assert_eq!(
        endpoint
            .accepted_ids()
            .into_iter()
            .collect::<HashSet<_>>()
            .len(),
        400
    );
    assert!(!dir.path().join("real.db").exists());
}

#[tokio::test]
async fn neither_the_sample_story_nor_a_broken_file_reaches_a_real_webhook() {
    let endpoint = Endpoint::accepting().await;
    let dir = folder_for(&endpoint);
    assert!(
        run(&dir, &["dev", "--drain"])
            .await
            .succeeded()
            .stdout
            .contains("hook: 7 delivered")
    );

    std::fs::write(
        dir.path().join("bad.jsonl"),
        format!("{}\n{{\"id\":\"2\"}}\n", event(1, "good", json!({}))),
    )
    .unwrap();
    let refused = run(&dir, &["dev", "bad.jsonl", "--drain"]).await;
    assert!(
        refused.code == Some(1) && refused.stderr.contains("bad.jsonl, line 2"),
        "{refused:?}"
    );
    assert!(endpoint.answered().is_empty());
}

#[tokio::test]
async fn takes_a_free_port_and_sums_up_approvals_in_trouble() {
    let (dir, taken) = (
        TempDir::new().unwrap(),
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let config = format!(
        "server.listen = '{}'\n\
         sinks.mail = {{ kind = 'email', from = 'a@example.com' }}\n\
         sinks.review.kind = 'approval'\n\
         sinks.review.steps = [{{ ask = 'mail', people = 'data.nobody', with = {{ subject = 's', text = 't' }} }}]\n\
         routes = [{{ type = 'asked', to = 'review' }}]",
        taken.local_addr().unwrap()
    );
    std::fs::write(dir.path().join("eventfan.toml"), config).unwrap();
    std::fs::write(
        dir.path().join("one.json"),
        event(1, "asked", json!({})).to_string(),
    )
    .unwrap();
    let told = run(&dir, &["dev", "one.json", "--drain"])
        .await
        .succeeded()
        .stdout;
    assert!(told.contains("approvals stalled: 1"), "{told}");
}

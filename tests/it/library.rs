//! Sinks of a user's own, under the contract and in the worker.

#[path = "../../examples/file_sink.rs"]
#[expect(dead_code, reason = "the example has a `main` of its own")]
mod file_sink;

use std::fs;
use std::sync::Arc;

use eventfan::testkit::contract;
use eventfan::{App, ConfigError, Delivery, Done, Kinds, RunOptions, Setup, Sink, Verdict};
use serde_json::json;

use self::file_sink::Files;
use crate::support::{Cluster, PATIENCE, Site, event};

pub fn kinds() -> Kinds {
    Kinds::default().with::<Files>("file")
}

async fn drain(app: Arc<App>) {
    let options = RunOptions {
        drain: true,
        ..RunOptions::default()
    };
    let run = eventfan::run(app, options);
    tokio::time::timeout(PATIENCE, run).await.unwrap().unwrap();
}

#[tokio::test]
async fn the_example_keeps_the_sink_contract() {
    let (dir, worker) = (tempfile::TempDir::new().unwrap(), Arc::default());
    let (folder, with) = (dir.path(), json!({ "text": "{{data.text}}" }));
    let arrived = async |delivery: &Delivery| folder.join(delivery.id.to_string()).exists();
    contract::working::<Files>(&worker, json!({ "folder": folder }), with.clone(), arrived).await;
    contract::unreachable::<Files>(&worker, json!({ "folder": folder.join("missing") }), with)
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_example_gets_routing_receipts_and_dead_letters() {
    let (site, out) = (
        Site::new(Cluster::mock(), 1).await,
        tempfile::TempDir::new().unwrap(),
    );
    site.configure(&format!(
        "[server]\nlisten = '127.0.0.1:0'\n
        [sinks.archive]\nkind = 'file'\nfolder = {:?}\n
        [[routes]]\ntype = 'order'\nto = 'archive'\nwith.text = 'Order {{{{data.number}}}}'",
        out.path()
    ));
    let events = [
        ("order", json!({ "number": 7 })),
        ("order", json!({})),
        ("other", json!({ "number": 8 })),
    ];
    site.produce(
        (1..)
            .zip(events)
            .map(|(id, (ty, data))| ("", event(id, ty, data))),
    )
    .await;

    let app = App::load(&site.dir.path().join("eventfan.toml"), &kinds()).unwrap();
    drain(app).await;

    let files = fs::read_dir(out.path())
        .unwrap()
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    assert_eq!(files.collect::<Vec<_>>(), ["Order 7"]);
    assert_eq!(site.activity("eventfan.delivery.done").len(), 1);
    assert_eq!(site.cluster.read(&format!("{}.dead", site.name)).len(), 1);
}

/// Fails each event in the way that its id says.
struct Unruly;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Nothing {}

impl Sink for Unruly {
    type Config = Nothing;
    type With = Nothing;

    fn build(_: Nothing, _: &Setup) -> Result<Self, ConfigError> {
        Ok(Self)
    }

    async fn deliver(&self, _: &Nothing, _: &Delivery) -> Verdict {
        Ok(Done::default())
    }

    async fn deliver_batch(&self, batch: &[(&Nothing, &Delivery)]) -> Vec<Verdict> {
        let (with, delivery) = batch[0];
        match delivery.event().id() {
            "panic" => panic!("on purpose"),
            "hang" => std::future::pending().await,
            "silence" => Vec::new(),
            _ => vec![self.deliver(with, delivery).await],
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sink_that_panics_hangs_or_gives_no_verdict_has_not_delivered() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(
        "[sinks.odd]\nkind = 'unruly'\ntimeout = '200ms'\nretry_for = '1ms'\n[[routes]]\ntype = '#'\nto = 'odd'",
    );
    site.produce(
        ["panic", "1", "hang", "2", "silence", "3"]
            .map(|id| ("key", event(id, "order", json!({})))),
    )
    .await;
    let app = App::load(
        &site.dir.path().join("eventfan.toml"),
        &Kinds::default().with::<Unruly>("unruly"),
    )
    .unwrap();
    drain(app).await;

    let causes: Vec<_> = site
        .activity("eventfan.delivery.dead")
        .iter()
        .map(|receipt| receipt["data"]["cause"].clone())
        .collect();
    assert_eq!(
        causes,
        [
            "the sink panicked",
            "timed out after 200ms",
            "the sink gave no verdict"
        ]
    );
    assert_eq!(site.activity("eventfan.delivery.done").len(), 3);
}

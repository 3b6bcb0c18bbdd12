use serde_json::{Value, json};

use super::{ENGINE, ODD, Shop};
use crate::support::{Cluster, Site, event, eventually};

const MASKS: &str = "mask = { drop = 'data.card', hash = 'data.email', key = '0123456789abcdef' }";

#[tokio::test]
async fn answers_an_auditor_from_sqlite() {
    answers_an_auditor(Shop::new(Cluster::mock(), "").await).await;
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn answers_an_auditor_from_the_search_engine() {
    answers_an_auditor(Shop::new(Cluster::real(), "").await).await;
}

async fn answers_an_auditor(shop: Shop) {
    assert_eq!(shop.search(&[]).await, ["=2", "1"]);
    assert_eq!(shop.search(&["--limit", "1"]).await, ["=2"]);
    assert_eq!(
        shop.search(&[
            "jose & muller",
            "--type",
            "order.#",
            "--source",
            "/test",
            "--case",
            "order/1"
        ])
        .await,
        ["1"]
    );
    assert_eq!(
        shop.search(&["--where", "data.total=1.10", "--subject", "a,\"b\""])
            .await,
        ["=2"]
    );
    assert_eq!(
        shop.search(&["--since", "2025-03-01", "--until", "2025-03-02"])
            .await,
        ["1"]
    );
    assert!(shop.search(&["--since", "1h"]).await.is_empty());
    assert!(shop.search(&["*"]).await.is_empty());

    let print = async |arguments: &[&str]| {
        shop.run(&[&["audit"], arguments].concat())
            .await
            .succeeded()
            .stdout
    };
    assert_eq!(print(&["search", "4111"]).await, format!("{ODD}\n"));
    let csv = print(&["search", "4111", "--csv"]).await;
    let rows: Vec<_> = csv::Reader::from_reader(csv.as_bytes())
        .into_records()
        .map(Result::unwrap)
        .collect();
    assert_eq!(
        rows,
        [vec![
            "2025-03-02T09:00:00.000Z",
            "order.placed",
            "/test",
            "'=2",
            "a,\"b\"",
            "order/2",
            ODD
        ]]
    );
    let days = print(&["search", "--type", "order.*", "--count-by", "day", "--csv"]).await;
    assert_eq!(days, "day,count\n2025-03-01,1\n2025-03-02,1\n");

    let unreadable = shop
        .json(&["audit", "search", "--type", "eventfan.record.unreadable"])
        .await;
    assert!(
        matches!(&unreadable[..], [one] if one["data"]["cause"].to_string().contains("json")),
        "{unreadable:?}"
    );
    for name in ["order/2", "=2"] {
        let steps = shop.json(&["audit", "show", name]).await;
        assert_eq!(
            steps.iter().map(|step| &step["what"]).collect::<Vec<_>>(),
            ["arrived", "dead"]
        );
    }
    assert!(
        print(&["show", "order/2"])
            .await
            .contains("no account for bo@example.com")
    );
    assert_eq!(shop.run(&["audit", "show", "order/3"]).await.code, Some(1));

    let counts = print(&["search", "--count-by", "type"]).await;
    assert!(
        counts.contains(r#"{"count":2,"type":"order.placed"}"#),
        "{counts}"
    );
    shop.run(&["replay", "--sink", "audit", "--since", "1970-01-01"])
        .await
        .succeeded();
    shop.drain().await;
    assert!(print(&["verify"]).await.contains("0 missing, 0 altered"));
    let after = print(&["search", "--count-by", "type"]).await;
    let others = after.lines().filter(|line| !line.contains("eventfan.job."));
    assert_eq!(
        Vec::from_iter(others),
        Vec::from_iter(counts.lines()),
        "a replay adds only the news of itself"
    );
}

#[tokio::test]
async fn verify_finds_tampering_in_sqlite() {
    let shop = Shop::new(Cluster::mock(), MASKS).await;
    shop.run(&["audit", "verify"]).await.succeeded();
    let tampering = "UPDATE events SET json = replace(json, ':1.10,', ':0.10,');
        UPDATE entries SET key = x'00' WHERE place IN (SELECT place FROM events WHERE json LIKE '%Müller%');
        DELETE FROM events WHERE json LIKE '%Müller%'";
    let file = shop.dir.path().join(format!("{}.db", shop.name));
    rusqlite::Connection::open(file)
        .unwrap()
        .execute_batch(tampering)
        .unwrap();
    verify_names_and_repairs(&shop).await;
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn verify_finds_tampering_in_the_search_engine() {
    let shop = Shop::new(Cluster::real(), MASKS).await;
    shop.run(&["audit", "verify"]).await.succeeded();
    let script = "if (ctx._source.id == '1') { ctx.op = 'delete' } else { ctx._source.raw = ctx._source.raw.replace('1.10', '0.10') }";
    let request =
        reqwest::Client::new().post(format!("{ENGINE}/{}-audit-*/_update_by_query", shop.name));
    let tampering = json!({ "query": { "term": { "activity": false } }, "script": script });
    request
        .json(&tampering)
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap();
    verify_names_and_repairs(&shop).await;
}

async fn verify_names_and_repairs(shop: &Shop) {
    let verify = async |more: &[&str]| {
        let finished = shop
            .run(&[&["audit", "verify", "--json"], more].concat())
            .await;
        assert_eq!(finished.code, Some(1), "{finished:?}");
        let mut lines = finished.json_lines();
        assert!(lines.pop().unwrap()["back_to"][&shop.topic].is_string());
        let mut findings: Vec<_> = lines
            .iter()
            .map(|line| json!([line["finding"], line["id"], line["repaired"]]).to_string())
            .collect();
        findings.sort();
        findings.dedup();
        findings
    };
    let altered = r#"["altered","=2",false]"#;
    assert_eq!(verify(&[]).await, [altered, r#"["missing","1",false]"#]);
    assert_eq!(
        verify(&["--repair"]).await,
        [altered, r#"["missing","1",true]"#]
    );
    assert_eq!(verify(&[]).await, [altered]);
    assert_eq!(
        shop.search(&["--where", "data.email=jose@example.com"])
            .await,
        ["1"]
    );

    let history = shop.run(&["audit", "search"]).await.succeeded().stdout;
    assert!(history.contains("no account for hmac:"), "{history}");
    assert!(
        !history.contains("@example.com") && !history.contains("4111-2222"),
        "{history}"
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_backlog_is_missing_only_if_no_worker_is_on_its_way() {
    let shop = Shop::new(Cluster::real(), "").await;
    let config = std::fs::read_to_string(shop.dir.path().join("eventfan.toml")).unwrap();
    shop.write(
        "stuck.toml",
        &config.replace(ENGINE, &format!("{ENGINE}/nowhere")),
    );
    shop.produce([("", event("new", "note", Value::Null))])
        .await;
    let stopped = shop.run(&["audit", "verify"]).await;
    assert!(
        stopped.code == Some(1) && stopped.stdout.contains("missing  note new from /test"),
        "{stopped:?}"
    );

    let _worker = shop.spawn(&mut shop.command(&["run", "--config", "stuck.toml"]));
    let running = async || {
        Some(shop.run(&["audit", "verify"]).await).filter(|finished| finished.code == Some(0))
    };
    assert!(
        eventually("the worker to join", running)
            .await
            .stdout
            .contains("still on their way")
    );
}

#[tokio::test]
async fn repair_fills_an_empty_history() {
    let site = Site::new(Cluster::mock(), 2).await;
    site.configure(
        "[sinks.audit]\nkind = 'audit'\n[[routes]]\ntype = '#'\nwhen = 'data.n > 0'\nto = 'audit'",
    );
    site.produce((0..1200).map(|n| (n, event(n, "note", json!({ "n": n })))))
        .await;
    let totals = site
        .json(&["audit", "verify", "--repair"])
        .await
        .pop()
        .unwrap();
    assert_eq!([&totals["checked"], &totals["repaired"]], [1199, 1199]);
    assert_eq!(site.json(&["audit", "search"]).await.len(), 1199);
}

#[tokio::test]
async fn no_alarm_or_dropped_letter_echoes_a_masked_value() {
    let shop = Shop::new(Cluster::mock(), MASKS).await;
    let more = (0..8).map(|id| {
        (
            "",
            event(
                format!("more-{id}"),
                "order.placed",
                json!({ "email": "bo@example.com" }),
            ),
        )
    });
    shop.produce(more).await;
    shop.drain().await;
    shop.run(&["dead", "drop", "--sink", "crm"])
        .await
        .succeeded();
    shop.drain().await;
    for ty in ["eventfan.sink.failing", "eventfan.delivery.dropped"] {
        let found = shop
            .run(&["audit", "search", "--type", ty])
            .await
            .succeeded()
            .stdout;
        assert!(
            found.contains("no account for hmac:") && !found.contains("bo@"),
            "{ty}: {found}"
        );
    }
}

#[tokio::test]
async fn follows_a_running_worker() {
    let shop = Shop::new(Cluster::mock(), "").await;
    let (_worker, follower) = (
        shop.worker(),
        shop.spawn(&mut shop.command(&["audit", "search", "-f", "--type", "order.*"])),
    );
    follower.logs(ODD).await;
    shop.produce([("", event("late", "order.paid", Value::Null))])
        .await;
    let lines = eventually("the new event", async || {
        Some(follower.log()).filter(|log| log.contains("late"))
    })
    .await;
    assert_eq!(lines.lines().count(), 3, "{lines}");
}

#[tokio::test]
async fn mistakes_are_named() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure("[sinks.a]\nkind = 'audit'\nretain = '1y'\n[sinks.b]\nkind = 'audit'");
    for (arguments, expected) in [
        (
            &["--where", "plan.id=Gold"][..],
            "did you mean `data.plan.id`?",
        ),
        (&["--where", "data.total>=5"], "only `=` compares"),
        (
            &["--since", "1h", "--until", "2h"],
            "`since` must be before `until`",
        ),
        (&[], "need a single audit sink"),
    ] {
        let finished = site.run(&[&["audit", "search"], arguments].concat()).await;
        assert!(
            finished.code != Some(0) && finished.stderr.contains(expected),
            "{finished:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn verify_fails_a_topic_of_which_it_could_check_nothing() {
    let shop = Shop::new(Cluster::real(), "").await;
    let mut everything = rdkafka::TopicPartitionList::new();
    for partition in 0..2 {
        everything
            .add_partition_offset(&shop.topic, partition, rdkafka::Offset::End)
            .unwrap();
    }
    shop.cluster
        .admin()
        .delete_records(&everything, &<_>::default())
        .await
        .unwrap();
    let verified = shop.run(&["audit", "verify"]).await;
    assert_eq!(verified.code, Some(1), "{verified:?}");
    assert!(
        verified.stdout.contains(&format!(
            "{} was not checked: Kafka retains none",
            shop.topic
        )),
        "{verified:?}"
    );
}

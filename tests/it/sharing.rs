//! Sinks share a group and its readers, and one that cannot keep up gets out of the way.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::http::StatusCode;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::delivery::{accepted_numbers, assert_once_in_order, hook, numbered, webhook};
use crate::support::*;

fn routed(name: &str, endpoint: &Endpoint, settings: &str) -> String {
    webhook(name, endpoint, settings) + &format!("[[routes]]\ntype = '#'\nto = '{name}'\n")
}

fn consumer_in(site: &Site, group: &str) -> BaseConsumer {
    let mut client = site.cluster.client();
    client.set("group.id", format!("{}.{group}", site.name));
    client.set("enable.auto.commit", "false").create().unwrap()
}

fn commit(consumer: &BaseConsumer, site: &Site, offset: i64) {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(&site.topic, 0, Offset::Offset(offset))
        .unwrap();
    consumer.commit(&list, CommitMode::Sync).unwrap();
}

fn members(site: &Site) -> Vec<String> {
    let name = format!("{}.default.workers", site.name);
    let groups = consumer_in(site, "test")
        .fetch_group_list(Some(&name), PATIENCE)
        .unwrap();
    let members = groups.groups().iter().flat_map(|group| group.members());
    members.map(|member| member.id().into()).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_sink_that_answers_only_with_failures_detaches_and_then_rejoins() {
    const EVENTS: u64 = 24_000;
    let steady = Endpoint::accepting().await;
    let (failing, fails) = Endpoint::switchable(StatusCode::INTERNAL_SERVER_ERROR, "").await;
    fails.store(true, SeqCst);
    let site = Site::new(Cluster::real(), 3).await;
    site.configure(
        &[
            SERVER,
            &routed("failing", &failing, ""),
            &routed("steady", &steady, ""),
        ]
        .concat(),
    );
    site.produce(numbered(0..EVENTS, 5000)).await;
    let worker = site.worker();
    let api = Api::of(&worker).await;
    until("the steady sink", || {
        steady.accepted_count() as u64 == EVENTS
    })
    .await;
    api.until_metric("detached_partitions", "failing", 3.0)
        .await;
    assert!(site.json(&["parked", "list"]).await.len() < 2050);

    fails.store(false, SeqCst);
    until("the backlog", || failing.accepted_count() as u64 >= EVENTS).await;
    api.until_metric("detached_partitions", "failing", 0.0)
        .await;
    for endpoint in [steady, failing] {
        assert_once_in_order(accepted_numbers(&endpoint), 0..EVENTS, 5000);
    }
    assert_eq!(site.json(&["dead", "list"]).await.len(), 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn sinks_at_three_speeds_each_keep_their_own() {
    let [quick, limited, crawling] = [(); 3].map(|()| Endpoint::accepting());
    let (quick, limited, crawling) = tokio::join!(quick, limited, crawling);
    let site = Site::new(Cluster::real(), 2).await;
    let sinks = [
        routed("quick", &quick, ""),
        routed("limited", &limited, "rate = '1500/s'"),
        routed("crawling", &crawling, "rate = '10/s'"),
    ];
    site.configure(&sinks.concat());
    site.produce(numbered(0..30_000, 1000)).await;
    let _worker = site.worker();
    for endpoint in [quick, limited] {
        until("a sink's events", || endpoint.accepted_count() >= 30_000).await;
        assert_once_in_order(accepted_numbers(&endpoint), 0..30_000, 1000);
    }
    assert!(crawling.accepted_count() > 100);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_reload_does_not_leave_the_group() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&hook(&endpoint, ""));
    site.produce(numbered(0..1, 1)).await;
    let worker = site.worker();
    until("the first event", || endpoint.accepted_count() == 1).await;
    let before = members(&site);

    site.configure(&(hook(&endpoint, "") + "with.path = '/new'"));
    worker.signal("HUP");
    worker.logs("reloaded").await;
    let mut sent = 1;
    eventually("the new route", async || {
        site.produce(numbered(sent..sent + 1, 1)).await;
        sent += 1;
        (endpoint.accepted().pop()?.uri == "/new").then_some(())
    })
    .await;
    assert_eq!((before.len(), members(&site)), (1, before));
}

#[tokio::test]
async fn running_one_sink_apart_takes_the_line_that_the_error_names() {
    let (first, second) = (Endpoint::accepting().await, Endpoint::accepting().await);
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&(routed("a", &first, "") + &routed("b", &second, "")));
    site.produce(numbered(0..3, 1)).await;
    site.drain().await;
    let only_a = ["run", "--drain", "--only", "a"];
    let refused = site.run(&only_a).await;
    assert!(
        refused.stderr.contains("add group = \"a\" under [sinks.a]"),
        "{refused:?}"
    );

    site.configure(&(routed("a", &first, "group = \"a\"") + &routed("b", &second, "")));
    site.produce(numbered(3..5, 1)).await;
    site.run(&only_a).await.succeeded();
    assert_eq!(accepted_numbers(&first), [0, 1, 2, 3, 4]);
    assert_eq!(accepted_numbers(&second), [0, 1, 2]);
}

/// Up to 310ccb6, a worker is a member of the group `<name>.<sink>`.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_worker_of_the_earlier_release_is_waited_for_and_its_position_taken_over() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&(SERVER.to_owned() + &hook(&endpoint, "")));
    site.produce(numbered(0..5, 1)).await;
    let earlier = consumer_in(&site, "hook");
    earlier.subscribe(&[&site.topic]).unwrap();
    until("its assignment", || {
        earlier.poll(Duration::from_millis(50));
        earlier.assignment().unwrap().count() == 1
    })
    .await;

    let worker = site.worker();
    worker
        .logs("waiting for the workers of an earlier release")
        .await;
    // It is ready meanwhile, or a rolling deploy would never stop the other.
    Api::of(&worker).await;
    commit(&earlier, &site, 3);
    drop(earlier);
    until("the rest", || endpoint.accepted_count() >= 2).await;
    assert_eq!(accepted_numbers(&endpoint), [3, 4]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn kafkas_tools_see_a_sinks_position_and_can_move_it() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&hook(&endpoint, ""));
    site.produce(numbered(0..5, 1)).await;
    site.drain().await;
    let tool = consumer_in(&site, "hook");
    let mut list = TopicPartitionList::new();
    list.add_partition(&site.topic, 0);
    let copy = tool.committed_offsets(list, PATIENCE).unwrap();
    assert_eq!(copy.elements()[0].offset(), Offset::Offset(5));

    commit(&tool, &site, 3);
    site.drain().await;
    assert_eq!(accepted_numbers(&endpoint), [0, 1, 2, 3, 4, 3, 4]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_worker_that_may_not_use_its_group_is_not_ready() {
    let authorizer = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\n\
        allow.everyone.if.no.acl.found=true";
    let broker = OwnServer::start_with("kafka", 5300, authorizer).await;
    let site = Site::new(broker.cluster(), 1).await;
    let group = format!("{}.default.workers", site.name);
    site.cluster.deny_group(&group, &site.topic).await;
    site.configure(&(SERVER.to_owned() + &hook(&Endpoint::accepting().await, "")));
    let worker = site.worker();
    let api = Api::listening(&worker).await;
    eventually("the refusal", async || {
        let readiness = api.get("/readyz").await.expect(503);
        readiness
            .body
            .contains("authorization failed")
            .then_some(())
    })
    .await;
}

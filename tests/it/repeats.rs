//! Neither a restart nor a producer that sends an event again makes a delivery twice.

use serde_json::{Value, json};

use crate::delivery::{accepted_numbers, assert_once_in_order, hook, numbered, webhook};
use crate::parking::until_parked;
use crate::support::*;

fn mail_to_the_people_in_the_event(relay: &Relay) -> String {
    relay.sink()
        + "[[routes]]\ntype = '#'\nto = 'mail'\nwith = { to = '{{data.people}}', subject = 's', text = 't' }\n"
}

fn to_people(count: usize) -> Value {
    let people: Vec<_> = (0..count).map(|n| format!("p{n}@example.com")).collect();
    event("newsletter", "t", json!({ "people": people }))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_mail_to_many_is_not_sent_again_for_one_who_is_greylisted() {
    let relay = Relay::start(|to| {
        Some(if to == "p0@example.com" {
            "450 4.2.0 greylisted"
        } else {
            "250 ok"
        })
    })
    .await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&mail_to_the_people_in_the_event(&relay));
    site.produce([("", to_people(2000))]).await;

    let mut worker = site.worker();
    until("some mail", || relay.answered_count() > 500).await;
    assert!(worker.end("TERM").await.success());
    let mut worker = site.worker();
    until("more mail", || relay.answered_count() > 1000).await;
    worker.logs("the worker is running").await;
    worker.signal("HUP");
    until("all mail", || relay.accepted().len() >= 1999).await;
    until_parked(&site, 1).await;
    assert!(worker.end("TERM").await.success());

    let mut recipients = relay.accepted();
    recipients.sort();
    recipients.dedup();
    assert_eq!((relay.accepted().len(), recipients.len()), (1999, 1999));
}

#[tokio::test]
async fn the_dead_letters_of_many_recipients_share_their_event() {
    let refusing = Relay::start(|_| Some("550 5.1.1 no such user")).await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&mail_to_the_people_in_the_event(&refusing));
    let event = to_people(500);
    site.produce([("", &event)]).await;
    site.drain().await;
    let records = site.cluster.read(&format!("{}.dead", site.name));
    let sizes = records
        .iter()
        .map(|record| rdkafka::Message::payload(record).unwrap().len());
    assert!(sizes.sum::<usize>() < 500 * event.to_string().len() / 5);

    let relay = Relay::start(|_| Some("250 ok")).await;
    site.configure(&mail_to_the_people_in_the_event(&relay));
    site.run(&["dead", "replay"]).await.succeeded();
    assert_eq!(relay.accepted().len(), 500);
}

#[tokio::test]
async fn an_event_that_is_sent_again_is_suppressed_across_a_restart_unless_the_sink_says_otherwise()
{
    let (endpoint, eager) = (Endpoint::accepting().await, Endpoint::accepting().await);
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&format!(
        "{SERVER}{}{}[sinks.audit]\nkind = 'audit'\n[[routes]]\ntype = '#'\nto = ['audit', 'eager']",
        hook(&endpoint, ""),
        webhook("eager", &eager, "suppress_repeats = false")
    ));
    site.produce(numbered(0..10, 2).chain(numbered(5..15, 2)))
        .await;
    site.drain().await;
    site.produce(numbered(0..20, 2)).await;
    let mut worker = site.worker();
    let api = Api::of(&worker).await;
    api.until_metric("repeats_suppressed_total", "hook", 15.0)
        .await;
    let posted = event("posted", "t", Value::Null);
    api.publish(&[], posted.clone()).await.expect(202);
    let again = api.publish(&[], posted).await.expect(202);
    let status = api.settled(&again.status_path()).await;
    let recipients = status["recipients"].as_array().unwrap();
    assert!(
        recipients
            .iter()
            .any(|to| to["sink"] == "hook" && to["state"] == "suppressed"),
        "{status}"
    );
    until("every copy", || eager.accepted_count() == 42).await;
    assert!(worker.end("TERM").await.success());
    site.drain().await;
    assert_eq!(endpoint.accepted_count(), 21);
    assert_eq!(site.activity("eventfan.delivery.suppressed").len(), 21);
    assert!(
        site.run(&["audit", "show", "7"])
            .await
            .stdout
            .contains("suppressed")
    );
}

#[tokio::test]
async fn an_event_is_no_repeat_if_its_id_was_used_since_or_the_routes_have_changed() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&(hook(&endpoint, "") + "when = 'data != 3'"));
    site.produce([1, 2, 1, 3].map(|data| ("key", event("same", "t", data.into()))))
        .await;
    site.drain().await;
    site.configure(&hook(&endpoint, ""));
    site.produce([("key", event("same", "t", 3.into()))]).await;
    site.drain().await;
    let data: Vec<_> = endpoint
        .accepted()
        .iter()
        .map(|request| request.json()["data"].clone())
        .collect();
    assert_eq!(data, [1, 2, 1, 3]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_worker_that_takes_partitions_over_knows_their_repeats() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 4).await;
    site.configure(&hook(&endpoint, ""));
    site.produce(numbered(0..5000, 100)).await;
    let mut first = site.worker();
    until("the originals", || endpoint.accepted_count() == 5000).await;
    let second = site.worker();
    second.logs("the worker is running").await;
    site.produce(numbered(0..2500, 100)).await;
    assert!(first.end("TERM").await.success());
    site.produce(numbered(2500..5100, 100)).await;
    until("the new events", || endpoint.accepted_count() >= 5100).await;
    assert_once_in_order(accepted_numbers(&endpoint), 0..5100, 100);
}

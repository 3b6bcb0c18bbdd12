//! Queues as inputs.

use amqprs::channel::{QueueDeclareArguments, QueueDeleteArguments};
use amqprs::{BasicProperties, FieldTable};
use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use serde_json::json;

use super::service::{Service, port, unique, url};
use crate::delivery::accepted_numbers;
use crate::support::{Api, Cluster, Endpoint, SERVER, Site, event, eventually, until};

fn config(queue: &str, input: &str, hook: &Endpoint) -> String {
    format!(
        "{SERVER}
        [inputs.orders]
        kind = 'amqp'
        url = '{}'
        queue = '{queue}'
        {input}
        [sinks.hook]
        kind = 'webhook'
        url = '{}'
        [[routes]]
        type = '#'
        to = 'hook'",
        url(port()),
        hook.url
    )
}

fn headers(pairs: &[(&str, &str)]) -> BasicProperties {
    let mut table = FieldTable::new();
    for (name, value) in pairs {
        table.insert((*name).try_into().unwrap(), (*value).into());
    }
    BasicProperties::default().with_headers(table).finish()
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn cloudevents_and_plain_json_join_the_stream_and_the_rest_are_dead_letters() {
    let (service, queue) = (Service::connect(port()).await, unique("orders"));
    let (site, hook) = (
        Site::new(Cluster::real(), 1).await,
        Endpoint::accepting().await,
    );
    let input =
        "type = 'shop.{{message.headers.kind}}'\nsource = '/shop'\nsubject = '{{data.order}}'";
    site.configure(&config(&queue, input, &hook));
    service.declare(&queue).await;
    let structured = event("structured", "a", json!({}));
    let binary = [
        ("cloudEvents_specversion", "1.0"),
        ("cloudEvents_id", "binary"),
        ("ce-source", "/s"),
        ("cloudEvents:type", "b"),
    ];
    service
        .send(&queue, &mut headers(&[]), structured.to_string())
        .await;
    service
        .send(
            &queue,
            headers(&binary).with_content_type("text/plain"),
            "hello",
        )
        .await;
    service
        .send(
            &queue,
            headers(&[("kind", "paid")]).with_message_id("plain"),
            r#"{"order":7, "sum":1.10}"#,
        )
        .await;
    for _twin in 0..2 {
        service
            .send(
                &queue,
                &mut headers(&[("kind", "viewed")]),
                r#"{"order":8}"#,
            )
            .await;
    }
    service.send(&queue, &mut headers(&[]), b"\xff\xfe").await;
    service
        .send(&queue, &mut headers(&[]), r#"{"order":9}"#)
        .await;
    service
        .send(
            &queue,
            &mut headers(&[]),
            event(1, "eventfan.approval.approved", json!({})).to_string(),
        )
        .await;
    eventually("the messages", async || {
        (service.declare(&queue).await == 8).then_some(())
    })
    .await;

    site.drain().await;

    let (mut ids, requests) = (hook.accepted_ids(), hook.accepted());
    let by_id = |id: &str| {
        requests
            .iter()
            .find(|request| request.id() == id)
            .unwrap()
            .json()
    };
    assert_eq!(by_id("structured"), structured);
    assert_eq!(by_id("binary")["data"], "hello");
    let plain = by_id("plain");
    assert_eq!(
        json!([plain["type"], plain["source"], plain["subject"]]),
        json!(["shop.paid", "/shop", "7"])
    );
    assert_eq!(plain["data"]["sum"].to_string(), "1.10");
    ids.sort();
    ids.dedup();
    assert_eq!((ids.len(), service.declare(&queue).await), (5, 0));

    let letters = site.json(&["dead", "list"]).await;
    assert_eq!(letters.len(), 3);
    assert!(
        letters
            .iter()
            .any(|letter| letter["record"]["value"] == json!({ "base64": "//4=" }))
    );
    for cause in [
        "UTF-8",
        "`message.headers.kind` is missing",
        "eventfan's own",
        &queue,
    ] {
        assert!(
            json!(letters).to_string().contains(cause),
            "{cause} in {letters:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn what_the_topic_will_not_take_is_refused_and_blocks_nothing() {
    let (service, queue, small) = (
        Service::connect(port()).await,
        unique("large"),
        unique("small"),
    );
    let (site, hook) = (
        Site::new(Cluster::real(), 1).await,
        Endpoint::accepting().await,
    );
    let topic = NewTopic::new(&small, 1, TopicReplication::Fixed(1));
    site.cluster
        .admin()
        .create_topics([&topic], &AdminOptions::new())
        .await
        .unwrap();
    let site = Site {
        topic: small.clone(),
        ..site
    };
    site.configure(&config(&queue, "type = 'a'", &hook));
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..1_500_000).map(|_| random.alphanumeric()).collect();
    service.declare(&queue).await;
    service
        .send(&queue, &mut headers(&[]), json!(noise).to_string())
        .await;
    service
        .send(&queue, headers(&[]).with_message_id("next"), "{}")
        .await;
    let worker = site.worker();
    let api = Api::of(&worker).await;

    api.publish(&[], event(1, "a", noise.into()))
        .await
        .expect_error(413, "larger than the Kafka topic allows");
    until("the next message", || hook.accepted_ids() == ["next"]).await;
    eventually("the letter", async || {
        api.get("/api/dead")
            .await
            .body
            .contains("larger than")
            .then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_sink_that_feeds_an_input_does_not_loop() {
    let (site, queue) = (Site::new(Cluster::real(), 1).await, unique("loop"));
    site.configure(&format!(
        "{SERVER}
        [inputs]
        back = {{ url = '{0}', queue = '{queue}', type = 'again', declare.queues = [{{ name = '{queue}' }}] }}
        [sinks]
        bus = {{ kind = 'amqp', url = '{0}', format = 'data' }}
        [[routes]]
        type = '#'
        to = 'bus'
        with.routing_key = '{queue}'",
        url(port())
    ));
    site.produce([("", event(1, "a", json!({})))]).await;
    let worker = site.worker();
    let api = Api::of(&worker).await;
    eventually("the loop's end", async || {
        api.get("/api/dead")
            .await
            .body
            .contains("in a loop")
            .then_some(())
    })
    .await;
    assert_eq!(site.cluster.read(&site.topic).len(), 9);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn one_worker_reads_a_queue_in_order_and_another_stands_by() {
    let (service, queue) = (Service::connect(port()).await, unique("ordered"));
    let (site, hook) = (
        Site::new(Cluster::real(), 3).await,
        Endpoint::accepting().await,
    );
    site.configure(&config(
        &queue,
        "type = 'step'\nid = '{{data}}'\n[[cases]]\ntype = 'step'\nkey = 'one'",
        &hook,
    ));
    service.declare(&queue).await;
    let mut first = site.worker();
    first.logs("reading from").await;
    let second = site.worker();
    second.logs("stands by").await;

    for number in 0..200 {
        if number == 100 {
            assert!(first.end("TERM").await.success());
        }
        service
            .send(&queue, &mut headers(&[]), number.to_string())
            .await;
    }
    until("every step", || hook.accepted_count() >= 200).await;
    assert_eq!(
        hook.accepted_ids(),
        (0..200)
            .map(|number| number.to_string())
            .collect::<Vec<_>>()
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_stream_is_read_once_from_where_it_was_left_by_one_worker_at_a_time() {
    let (service, stream) = (Service::connect(port()).await, unique("stream"));
    let (site, hook) = (
        Site::new(Cluster::real(), 1).await,
        Endpoint::accepting().await,
    );
    site.configure(&config(&stream, "", &hook));
    let declare = async || {
        let mut arguments = FieldTable::new();
        arguments.insert("x-queue-type".try_into().unwrap(), "stream".into());
        let declaration = QueueDeclareArguments::durable_client_named(&stream)
            .arguments(arguments)
            .finish();
        service.channel.queue_declare(declaration).await.unwrap();
    };
    let write = async |numbers: std::ops::Range<u64>| {
        for number in numbers {
            service
                .send(
                    &stream,
                    &mut BasicProperties::default(),
                    event(number, "t", json!({})).to_string(),
                )
                .await;
        }
    };
    declare().await;
    for numbers in [0..3, 3..6] {
        write(numbers).await;
        site.drain().await;
    }
    assert_eq!(hook.accepted_count(), 6);

    let mut workers = [site.worker(), site.worker()];
    until("one worker to stand by", || {
        workers
            .iter()
            .any(|worker| worker.log().contains("stands by"))
    })
    .await;
    write(6..9).await;
    until("the events", || hook.accepted_count() >= 9).await;
    for worker in &mut workers {
        worker.end("TERM").await;
    }

    service
        .channel
        .queue_delete(QueueDeleteArguments::new(&stream))
        .await
        .unwrap();
    declare().await;
    write(9..30).await;
    assert!(site.drain().await.stderr.contains("made anew"));
    let mut arrived = accepted_numbers(&hook);
    arrived.sort();
    assert_eq!(arrived, Vec::from_iter(0..30));
}

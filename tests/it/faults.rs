//! Three workers on three real Kafka brokers and OpenSearch, while everything around them fails in turn.
//!
//! `EVENTFAN_FAULT_EVENTS` and `EVENTFAN_FAULT_ROUNDS` set the size; `scripts/fault-run` is the long run.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::StatusCode;
use parking_lot::Mutex;
use rdkafka::admin::{AdminOptions, NewPartitions};
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::*;

const KEYS: u64 = 1000;
/// The flaky endpoint refuses every event whose number divides by this.
const PLANTED: u64 = 2500;
/// It fails every event of one in this many keys, until all faults are over. Those are parked through all of them.
const BAD_KEYS: u64 = 100;
const KAFKA_SETTINGS: &str =
    "default.replication.factor=3\nmin.insync.replicas=2\noffsets.topic.replication.factor=3";
const OUTAGE: Duration = Duration::from_secs(3);
/// That of the sink `limited`, which is behind all through the run.
const RATE: usize = 20;
/// Each rolling deploy routes a new type, and gets this many events of it after each worker's start.
const ADDED_EVENTS: u64 = 300;

#[derive(Debug, Clone, Copy)]
enum Fault {
    /// The worker's mirror of what is parked goes with it, since that is an unnamed file.
    Kill,
    StopPastTimeout,
    RollingRestart,
    /// It adds a sink, and a route for a new type to that sink and to an old one.
    RollingDeploy,
    /// Its partitions get other leaders.
    BrokerRestart(usize),
    AddedPartitions,
    SearchDown,
    SearchWriteBlocked,
    Endpoint(Answer),
}

#[derive(Debug, Clone, Copy)]
enum Answer {
    Hang,
    Reset,
    Status(u16),
}

const ROUND: [Fault; 16] = [
    Fault::Kill,
    Fault::Endpoint(Answer::Status(500)),
    Fault::StopPastTimeout,
    Fault::BrokerRestart(1),
    Fault::SearchWriteBlocked,
    Fault::Endpoint(Answer::Hang),
    Fault::RollingRestart,
    Fault::AddedPartitions,
    Fault::RollingDeploy,
    Fault::Endpoint(Answer::Status(401)),
    Fault::BrokerRestart(0),
    Fault::Endpoint(Answer::Reset),
    Fault::SearchDown,
    Fault::BrokerRestart(2),
    Fault::Endpoint(Answer::Status(429)),
    Fault::Kill,
];

#[derive(Default)]
struct Receiver {
    refuses_planted: bool,
    fails_bad_keys: bool,
    fault: Option<Answer>,
    seen: Vec<bool>,
    latest: HashMap<String, u64>,
    distinct: u64,
    repeats: u64,
    out_of_order: u64,
}

type Shared = Arc<Mutex<Receiver>>;

#[derive(Deserialize)]
struct Arrival {
    id: String,
    subject: String,
}

async fn receive(State(receiver): State<Shared>, body: String) -> StatusCode {
    let fault = receiver.lock().fault;
    match fault {
        Some(Answer::Hang) => std::future::pending().await,
        // Unwinding drops the connection without an answer.
        Some(Answer::Reset) => std::panic::resume_unwind(Box::new(())),
        Some(Answer::Status(status)) => return StatusCode::from_u16(status).unwrap(),
        None => {}
    }
    let (arrival, mut receiver): (Arrival, _) =
        (serde_json::from_str(&body).unwrap(), receiver.lock());
    let number: u64 = arrival.id.parse().unwrap();
    if receiver.refuses_planted && number.is_multiple_of(PLANTED) {
        return StatusCode::BAD_REQUEST;
    }
    if receiver.fails_bad_keys && number % BAD_KEYS == 1 {
        return StatusCode::INTERNAL_SERVER_ERROR;
    }
    if std::mem::replace(&mut receiver.seen[number as usize], true) {
        receiver.repeats += 1;
    } else {
        receiver.distinct += 1;
        receiver.out_of_order +=
            u64::from(receiver.latest.insert(arrival.subject, number) > Some(number));
    }
    StatusCode::OK
}

async fn receiver(events: u64, is_flaky: bool) -> (String, Shared) {
    let shared = Shared::new(Mutex::new(Receiver {
        refuses_planted: is_flaky,
        fails_bad_keys: is_flaky,
        seen: vec![false; events as usize],
        ..Receiver::default()
    }));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(
            listener,
            axum::Router::new()
                .fallback(receive)
                .with_state(shared.clone()),
        )
        .into_future(),
    );
    (url, shared)
}

struct Run {
    workers: Vec<Process>,
    site: Site,
    brokers: [OwnServer; 3],
    search: OwnServer,
    indices: String,
    flaky: Shared,
    partitions: u64,
    config: String,
    /// The receiver of the old sink that deploys add routes to, and of the sinks that they add.
    added: Endpoint,
    deploys: u64,
}

impl Run {
    /// Keys name the partition count, since Kafka keeps no order for a key that moves to a new partition.
    async fn produce(&self, numbers: std::ops::Range<u64>) {
        let producer: FutureProducer = self
            .site
            .cluster
            .client()
            .set("enable.idempotence", "true")
            .create()
            .unwrap();
        let mut acknowledgements = Vec::new();
        for number in numbers {
            let key = format!("{}-{}", self.partitions, number % KEYS);
            let mut event = event(number, "shop.order", json!({ "amount": number % 977 }));
            event["subject"] = key.clone().into();
            let value = event.to_string();
            let record = FutureRecord::to(&self.site.topic)
                .key(&key)
                .payload(&value)
                .partition((number % KEYS % self.partitions) as i32);
            acknowledgements.push(producer.send_result(record).unwrap());
        }
        producer
            .send(
                FutureRecord::to(&self.site.topic)
                    .key("bad")
                    .payload("{unreadable"),
                PATIENCE,
            )
            .await
            .unwrap();
        for acknowledgement in acknowledgements {
            acknowledgement.await.unwrap().unwrap();
        }
    }

    async fn inject(&mut self, fault: Fault, victim: usize) {
        match fault {
            Fault::Kill => {
                self.workers[victim].end("KILL").await;
                self.workers[victim] = self.site.worker();
                sleep(OUTAGE).await;
            }
            Fault::StopPastTimeout => {
                self.workers[victim].signal("STOP");
                sleep(3 * OUTAGE).await;
                self.workers[victim].signal("CONT");
            }
            Fault::RollingRestart => {
                for worker in &mut self.workers {
                    assert!(worker.end("TERM").await.success());
                    *worker = self.site.worker();
                    worker.logs("the worker is running").await;
                }
            }
            Fault::RollingDeploy => self.deploy().await,
            Fault::BrokerRestart(broker) => {
                self.brokers[broker].stop().await;
                self.brokers[broker].resume().await;
            }
            Fault::AddedPartitions => {
                self.partitions += 2;
                let more = NewPartitions::new(&self.site.topic, self.partitions as usize);
                self.site
                    .cluster
                    .admin()
                    .create_partitions([&more], &AdminOptions::new())
                    .await
                    .unwrap()
                    .remove(0)
                    .unwrap();
                self.site
                    .cluster
                    .await_leaders(&self.site.topic, self.partitions as i32)
                    .await;
            }
            Fault::SearchDown => {
                self.search.stop().await;
                self.search.resume().await;
            }
            Fault::SearchWriteBlocked => {
                for blocked in [true, false] {
                    let request = reqwest::Client::new().put(format!("{}/_settings", self.indices));
                    request
                        .json(&json!({ "index.blocks.write": blocked }))
                        .send()
                        .await
                        .unwrap()
                        .error_for_status()
                        .unwrap();
                    sleep(OUTAGE * u32::from(blocked)).await;
                }
            }
            Fault::Endpoint(answer) => {
                self.flaky.lock().fault = Some(answer);
                sleep(OUTAGE).await;
                self.flaky.lock().fault = None;
            }
        }
    }

    /// As Kubernetes does it: each old worker is stopped once a new one is ready.
    async fn deploy(&mut self) {
        let name = format!("added{}", self.deploys);
        self.config += &format!(
            "\n[sinks.{name}]\nkind = 'webhook'\nurl = '{}/{name}'\n[[routes]]\ntype = '{name}'\nto = ['grown', '{name}']",
            self.added.url
        );
        self.site.configure(&self.config);
        let first = self.deploys * 3 * ADDED_EVENTS;
        for (place, old) in (0..).zip(&mut self.workers) {
            let new = self.site.worker();
            new.logs("the worker is running").await;
            let start = first + place * ADDED_EVENTS;
            let events = (start..start + ADDED_EVENTS)
                .map(|number| (number, event(number, &name, json!({}))));
            self.site.produce(events).await;
            assert!(old.end("TERM").await.success());
            *old = new;
        }
        self.deploys += 1;

        // A crash that came before their commits could rightly repeat them.
        eventually("the new type's commits", async || {
            let rows = self.site.json(&["status"]).await;
            let mut added = rows
                .iter()
                .filter(|row| row["sink"] == "grown" || row["sink"] == name);
            added.all(|row| row["lag"] == 0).then_some(())
        })
        .await;
    }

    /// Waits until every console shows the states and numbers of workers that `status` does. Gives how often one had
    /// not within 3 s, although `status` still said the same afterwards.
    async fn count_late_consoles(&self) -> usize {
        let summary = |sinks: &[Value]| {
            Vec::from_iter(
                sinks
                    .iter()
                    .map(|sink| json!([sink["state"], sink["workers"]])),
            )
        };
        let mut consoles = Vec::new();
        for worker in &self.workers {
            consoles.push(Api::of(worker).await);
        }
        let mut late = 0;
        let mut unmatched = None;
        eventually("the consoles to agree", async || {
            let wanted = summary(&self.site.run(&["status", "--json"]).await.json_lines());
            late += usize::from(unmatched.as_ref() == Some(&wanted));
            let agreeing = consoles.iter().map(|console| {
                eventually("the console", async || {
                    let shown = console.get("/api/status").await.json();
                    (summary(shown["sinks"].as_array()?) == wanted).then_some(())
                })
            });
            let agreed =
                tokio::time::timeout(Duration::from_secs(3), futures::future::join_all(agreeing))
                    .await;
            unmatched = Some(wanted);
            agreed.ok()
        })
        .await;
        late
    }

    async fn documents(&self) -> u64 {
        let reply = reqwest::get(format!("{}/_count?q=type:shop.order", self.indices))
            .await
            .unwrap();
        reply.json::<Value>().await.unwrap()["count"]
            .as_u64()
            .unwrap_or(0)
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn nothing_is_lost_repeated_in_the_history_or_reordered_through_faults() {
    let size = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (events, faults) = (
        size("EVENTFAN_FAULT_EVENTS", 26_000),
        size("EVENTFAN_FAULT_ROUNDS", 1) * ROUND.len() as u64,
    );
    let (kafka, search) = tokio::join!(
        OwnServer::start_with("kafka", 3200, KAFKA_SETTINGS),
        OwnServer::start("opensearch", 3200)
    );
    let (second, third) = tokio::join!(kafka.add_broker(5100), kafka.add_broker(5200));
    let brokers = [kafka, second, third];
    let addresses = brokers
        .each_ref()
        .map(|broker| format!("127.0.0.1:{}", broker.port(9092)));
    let site = Site::new(Cluster::at(&addresses.join(",")), 4).await;
    let ((steady_url, steady), (flaky_url, flaky)) =
        (receiver(events, false).await, receiver(events, true).await);
    let store = format!("http://127.0.0.1:{}", search.port(9200));
    let (limited, arrivals) = Arrivals::endpoint().await;
    let added = Endpoint::accepting().await;
    let (limited_url, added_url) = (&limited.url, &added.url);
    let config = format!(
        "properties.session.timeout.ms = 6000
         {SERVER}
         [store]\nurl = '{store}'
         [sinks]
         audit = {{ kind = 'audit' }}
         steady = {{ kind = 'webhook', url = '{steady_url}' }}
         flaky = {{ kind = 'webhook', url = '{flaky_url}', timeout = '2s' }}
         limited = {{ kind = 'webhook', url = '{limited_url}', rate = {RATE} }}
         grown = {{ kind = 'webhook', url = '{added_url}/grown' }}
         [[routes]]\ntype = 'shop.#'\nto = ['audit', 'steady', 'flaky', 'limited']
         [[routes]]\ntype = 'never'\nto = 'grown'"
    );
    site.configure(&config);
    let (workers, indices) = (
        vec![site.worker(), site.worker(), site.worker()],
        format!("{store}/{}-audit-*", site.name),
    );
    let mut run = Run {
        workers,
        site,
        brokers,
        search,
        indices,
        flaky: flaky.clone(),
        partitions: 4,
        config,
        added,
        deploys: 0,
    };

    let began = Instant::now();
    let mut late = 0;
    for (step, fault) in (0..faults).zip(ROUND.into_iter().cycle()) {
        // Each fault strikes while its share of the events is under way.
        let share = events * step / faults..events * (step + 1) / faults;
        run.produce(share.clone()).await;
        until("the share's first deliveries", || {
            steady.lock().distinct > share.start
        })
        .await;
        if let Fault::SearchWriteBlocked = fault {
            eventually("an index to block", async || {
                (run.documents().await > 0).then_some(())
            })
            .await;
        }
        println!("{:>4} s  {fault:?}", began.elapsed().as_secs());
        run.inject(fault, step as usize % 3).await;
        late += run.count_late_consoles().await;
    }
    println!("after {faults} faults, the consoles were late {late} times");
    // Servers that start beside the test can hold up its receiver for a moment, which bunches up arrivals.
    let [in_one, in_five, in_ten] =
        [1, 5, 10].map(|seconds| arrivals.most_in(Duration::from_secs(seconds)));
    println!("at {RATE}/s, at most {in_one} calls in 1 s, {in_five} in 5 s and {in_ten} in 10 s");
    assert!(in_ten <= 11 * RATE);
    run.site
        .run(&["skip", "limited", "--until", "now"])
        .await
        .succeeded();
    let parked = run.site.json(&["parked", "list"]).await.len();
    println!("{parked} deliveries are parked");
    assert!(parked > 0);
    flaky.lock().fails_bad_keys = false;
    let mut lowest_lag = u64::MAX;
    while lowest_lag > 0 {
        let lag = async || {
            run.site.run(&["parked", "retry"]).await.succeeded();
            run.site
                .json(&["status"])
                .await
                .iter()
                .map(|sink| sink["lag"].as_u64().unwrap() + sink["parked"].as_u64().unwrap())
                .sum::<u64>()
        };
        sleep(Duration::from_secs(1)).await;
        lowest_lag = eventually("the lag to fall", async || {
            Some(lag().await).filter(|lag| *lag < lowest_lag)
        })
        .await;
    }
    for worker in &mut run.workers {
        assert!(worker.end("TERM").await.success());
    }

    let planted = events.div_ceil(PLANTED);
    for (name, receiver, expected) in [
        ("steady", steady, events),
        ("flaky", flaky, events - planted),
    ] {
        let Receiver {
            distinct,
            repeats,
            out_of_order,
            ..
        } = *receiver.lock();
        println!(
            "{name}: {} lost, {out_of_order} first deliveries out of order, {repeats} repeats",
            expected - distinct
        );
        assert_eq!((distinct, out_of_order), (expected, 0), "{name}");
    }
    let mut of_deploys: Vec<_> = run
        .added
        .answered()
        .iter()
        .map(|request| (request.uri.clone().to_string(), request.id()))
        .collect();
    let received = of_deploys.len() as u64;
    of_deploys.sort();
    of_deploys.dedup();
    let expected = run.deploys * 3 * ADDED_EVENTS * 2;
    println!(
        "{} deploys: {received} deliveries of their new types, for {expected}",
        run.deploys
    );
    assert_eq!((received, of_deploys.len() as u64), (expected, expected));
    // None is missing, so any document beyond that number would be a duplicate.
    run.site.run(&["audit", "verify"]).await.succeeded();
    assert_eq!(run.documents().await, events);
    let mut letters = run.site.json(&["dead", "list"]).await;
    // The skip makes a dead letter of anything that a stop had left parked for that sink.
    letters.retain(|letter| letter["sink"] != "limited");
    let is_planted = |letter: &&Value| {
        letter["sink"] == "flaky"
            && letter["event"]["id"]
                .as_str()
                .unwrap()
                .parse::<u64>()
                .unwrap()
                .is_multiple_of(PLANTED)
    };
    let unreadable = letters
        .iter()
        .filter(|letter| letter["record"]["value"] == "{unreadable")
        .count() as u64;
    assert_eq!(
        (
            letters.iter().filter(is_planted).count() as u64,
            unreadable,
            letters.len() as u64
        ),
        (planted, faults, planted + faults)
    );
    println!(
        "{events} events, {faults} faults, {} s: one audit document each, and only the {} planted dead letters",
        began.elapsed().as_secs(),
        letters.len()
    );
}

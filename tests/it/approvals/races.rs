//! An approval is decided once, whoever races and whatever crashes. `EVENTFAN_APPROVALS=1000` gives the full size.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::http::StatusCode;
use eventfan_stand_ins::{Manager, StandIns};
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Store, TOKEN, delete_indices, logged, request, shipped_config, size};
use crate::support::{Cluster, Endpoint, Process, Site, eventually};

const ROUTES: &str = r##"
[[routes]]
type = "#.ContractCreatedEvent"
to = "signup"
[[routes]]
type = "#.ContractApprovalEvent"
to = "signup"
with = { settle = "data.approved" }
"##;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn on_three_workers_and_a_search_engine() {
    decided_once(Store::Search, 3).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn on_one_worker_and_sqlite() {
    decided_once(Store::Sqlite, 1).await;
}

struct Race {
    site: Site,
    stand_ins: StandIns,
    rules: Endpoint,
    /// Of the workers that are up.
    addresses: Mutex<Vec<Option<String>>>,
    client: reqwest::Client,
}

async fn decided_once(store: Store, workers: usize) {
    let count = size("EVENTFAN_APPROVALS", 40);
    let race = Race {
        site: Site::new(Cluster::real(), 6).await,
        stand_ins: StandIns::start(Manager::default()).await.unwrap(),
        rules: Endpoint::start(|_| async { StatusCode::ACCEPTED }).await,
        addresses: Mutex::new(vec![None; workers]),
        client: reqwest::Client::builder()
            .timeout(Duration::from_secs(30))
            .build()
            .unwrap(),
    };
    let (site, apiman) = (&race.site, &race.stand_ins.apiman);
    let config = shipped_config(site, store, &race.stand_ins, &race.rules.url);
    // With no step after it, the service's answer is the decision.
    let [people_step, calls, routes] = [
        "# Then one of those",
        "[sinks.signup.on_approved]",
        "[[routes]]",
    ]
    .map(|start| config.find(start).unwrap());
    site.write(
        "eventfan.toml",
        &[&config[..people_step], &config[calls..routes], ROUTES].concat(),
    );
    let mut processes = Vec::new();
    for place in 0..workers {
        processes.push(race.start_worker(place).await);
    }

    // Each request comes twice, on different partitions, so that workers race to open it.
    let requests: Vec<_> = (0..count)
        .map(|contract| request(contract, "Free"))
        .collect();
    requests
        .iter()
        .for_each(|request| apiman.lock().request(&request["data"]));
    site.produce(requests.iter().flat_map(|request| [request; 2]).enumerate())
        .await;
    let (decided, is_over) = (Mutex::new(HashMap::new()), AtomicBool::new(false));
    let deciding = async {
        let decide = async |contract| {
            let winner = race.decide_both_ways(contract).await;
            decided.lock().insert(contract, winner);
        };
        futures::stream::iter(0..count)
            .for_each_concurrent(4, decide)
            .await;
    };
    let killing = async {
        for fifth in 1..5 {
            while decided.lock().len() < count * fifth / 5 {
                sleep(Duration::from_millis(5)).await;
            }
            let place = fifth % workers;
            processes[place].end("KILL").await;
            race.addresses.lock()[place] = None;
            processes[place] = race.start_worker(place).await;
        }
    };
    let racing = async {
        tokio::join!(deciding, killing);
        is_over.store(true, Relaxed);
    };
    tokio::join!(racing, race.trouble_apiman(&is_over));

    let all_applied = async || {
        let applied = site
            .json(&["approvals", "list", "--state", "applied"])
            .await;
        sleep(Duration::from_millis(500)).await;
        (applied.len() == count).then_some(applied)
    };
    let approvals = eventually("every approval to be applied", all_applied).await;
    site.drain().await;

    let mut announced: HashMap<String, HashSet<String>> = HashMap::new();
    for event in ["approved", "rejected"]
        .iter()
        .flat_map(|kind| site.activity(&format!("eventfan.approval.{kind}")))
    {
        announced
            .entry(event["case"].as_str().unwrap().into())
            .or_default()
            .insert(event["id"].to_string());
    }
    let actions = apiman.lock().actions.clone();
    for approval in &approvals {
        let contract = approval["event"]["data"]["contractId"].as_str().unwrap();
        let status = if approval["decision"] == "approve" {
            "Created"
        } else {
            "Rejected"
        };
        let calls: Vec<_> = actions
            .iter()
            .filter(|(body, _)| body["contractId"] == contract)
            .collect();
        assert!(
            calls.iter().all(|(body, _)| body["status"] == status),
            "{calls:?} for {approval}"
        );
        assert_eq!(
            calls
                .iter()
                .filter(|(_, result)| result.is_success())
                .count(),
            1,
            "{calls:?}"
        );
        assert_eq!(
            announced[approval["case"].as_str().unwrap()].len(),
            1,
            "{approval}"
        );
        if let Some(winner) = decided.lock()[&contract.parse().unwrap()] {
            assert_eq!(approval["decision"], winner);
        }
    }
    drop(processes);
    delete_indices(site).await;
}

impl Race {
    async fn start_worker(&self, place: usize) -> Process {
        let process = self.site.worker();
        let address = logged(&process, "address").await;
        self.addresses.lock()[place] = Some(address);
        process
    }

    /// The service's callback and an operator disagree at the same moment. Gives the decision that was acknowledged.
    async fn decide_both_ways(&self, contract: usize) -> Option<&'static str> {
        let mention = format!("\"case\":\"contract/{contract}\"");
        let find = async || {
            self.rules
                .answered()
                .into_iter()
                .find(|ask| memchr::memmem::find(&ask.body, mention.as_bytes()).is_some())
        };
        let ask = eventually("the rules to be asked", find).await.json();
        let callback = url::Url::parse(ask["data"]["callback_url"].as_str().unwrap()).unwrap();
        let [service, operator] = if contract.is_multiple_of(2) {
            ["approve", "reject"]
        } else {
            ["reject", "approve"]
        };
        let api = format!(
            "/api/approvals/{}/{operator}",
            ask["data"]["approval"]["id"].as_str().unwrap()
        );
        match tokio::join!(
            self.post(contract, callback.path(), json!({ "decision": service })),
            self.post(
                contract + 1,
                &api,
                json!({ "overrule": true, "reason": "To race the service" })
            )
        ) {
            (true, true) => panic!("both decisions on contract {contract} were taken"),
            (true, false) => Some(service),
            (false, true) => Some(operator),
            (false, false) => None,
        }
    }

    /// Tries the workers in turn until one answers, and says whether it took the decision.
    async fn post(&self, mut turn: usize, path: &str, body: Value) -> bool {
        let attempt = async || {
            turn += 1;
            let address = self
                .addresses
                .lock()
                .iter()
                .cycle()
                .nth(turn % 6)
                .cloned()??;
            let response = self
                .client
                .post(format!("http://{address}{path}"))
                .bearer_auth(TOKEN)
                .json(&body)
                .send()
                .await;
            Some(response.ok()?.status()).filter(|status| !status.is_server_error())
        };
        let status = eventually("a worker to answer", attempt).await;
        assert!(
            [StatusCode::OK, StatusCode::CONFLICT].contains(&status),
            "{status}"
        );
        status.is_success()
    }

    /// Takes Apiman away, loses its replies, and echoes some decisions, until the race is over.
    async fn trouble_apiman(&self, is_over: &AtomicBool) {
        let (mut random, mut echoed) = (fastrand::Rng::with_seed(5), 0);
        while !is_over.load(Relaxed) {
            let outbox = {
                let mut apiman = self.stand_ins.apiman.lock();
                (apiman.is_down, apiman.loses_replies) = (random.u8(..4) == 0, random.u8(..3) == 0);
                apiman.outbox[echoed..].to_vec()
            };
            echoed += outbox.len();
            self.site
                .produce(
                    outbox
                        .iter()
                        .filter(|_| random.bool())
                        .map(|event| ("", event)),
                )
                .await;
            sleep(Duration::from_millis(100)).await;
        }
        let mut apiman = self.stand_ins.apiman.lock();
        (apiman.is_down, apiman.loses_replies) = (false, false);
    }
}

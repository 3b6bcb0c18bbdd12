//! The sink on a real SQLite store, with scripted sinks in place of mail, services and the management API.

mod bench;
mod contract;

use bench::{Bench, reply, request};
use eventfan_approval::{
    Actor, Answer, Approval, ApprovalError, Decision, Filter, Refusal, Standing, State,
};
use eventfan_core::{Failure, Sink, testkit};
use serde_json::{Value, json};

fn say(decision: Decision) -> Answer {
    Answer {
        decision,
        reason: "because".into(),
    }
}

fn plan(steps: Value) -> Value {
    let tell = |word| json!({ "call": "api", "with": { "say": word } });
    json!({ "steps": steps, "on_approved": tell("yes"), "on_rejected": tell("no") })
}

fn ask_people() -> Value {
    json!([{ "ask": "mail", "people": "['ann@x', 'bob@x', 'req@x']" }])
}

#[tokio::test]
async fn a_rule_decides_and_the_call_is_made_before_the_delivery_ends() {
    let steps = json!([
        { "when": "data.plan == 'Free'", "decide": "approve" },
        { "decide": "reject", "reason": "{{data.plan}} is closed" },
    ]);
    let bench = Bench::new(plan(steps));
    bench.open("Gold").await;
    bench.open("Gold").await;
    let [(with, delivery)] = &bench.api.calls()[..] else {
        panic!("not one call")
    };
    assert_eq!(with["say"], "no");
    assert_eq!(
        delivery.scope.variable("approval").unwrap()["reason"],
        "Gold is closed"
    );
    assert_eq!(bench.announced(), "opened rejected applied");
    for event in bench.worker.emitted.lock().iter() {
        assert_eq!(event.to_value()["data"]["event"], request("Gold"));
    }
    // The sink's poll may be looking at the approval just now.
    let idle = async {
        while !bench.sink.is_idle().await {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), idle)
        .await
        .expect("no work is left");
}

#[tokio::test]
async fn a_service_answers_by_callback_and_then_people_by_link() {
    let bench = Bench::new(plan(json!([{ "ask": "rules" }, ask_people()[0]])));
    bench.rules.then(reply(202, json!(null)));
    bench.open("Gold").await;
    let ask = bench.rules.calls()[0].1.event().to_value();
    assert_eq!(
        (&ask["type"], &ask["data"]["event"]),
        (&json!("eventfan.approval.ask"), &request("Gold"))
    );
    let callback = ask["data"]["callback_url"].as_str().unwrap();
    bench.vote(callback, &say(Decision::Approve)).await.unwrap();

    bench.until(|| bench.mail.calls().len() == 2).await;
    let link = bench.link_of("bob@x");
    bench.vote(&link, &say(Decision::Approve)).await.unwrap();
    assert_eq!(
        bench.vote(&link, &say(Decision::Reject)).await,
        Err(Refusal::Answered)
    );
    bench.until(|| bench.announced().ends_with("applied")).await;
    assert_eq!(
        bench.approvals.show("case").await.unwrap().summary.deciders,
        ["rules", "bob@x"]
    );
    let emitted = format!("{:?}", bench.worker.emitted.lock());
    assert!(
        [callback, &link]
            .iter()
            .all(|url| !emitted.contains(url.rsplit('/').next().unwrap()))
    );
}

#[tokio::test]
async fn neither_a_status_key_nor_a_wrong_token_opens_a_ticket() {
    let bench = Bench::new(plan(ask_people()));
    bench.open("Gold").await;
    let summary = bench.approvals.show("case").await.unwrap().summary;
    let key = summary.status_url.rsplit('/').next().unwrap();
    assert_eq!(
        bench.approvals.status(&summary.id, key).await.unwrap(),
        summary
    );
    assert!(matches!(
        bench.approvals.status(&summary.id, "").await,
        Err(ApprovalError::NotFound)
    ));
    assert!(matches!(
        bench.approvals.ticket(&summary.id, key).await,
        Err(ApprovalError::NotFound)
    ));
    assert!(matches!(
        bench.approvals.ticket("../x", key).await,
        Err(ApprovalError::NotFound)
    ));
}

#[tokio::test]
async fn of_racing_opposite_answers_one_is_taken() {
    let bench = Bench::new(plan(ask_people()));
    bench.open("Gold").await;
    let (ann, bob, yes, no) = (
        bench.link_of("ann@x"),
        bench.link_of("bob@x"),
        say(Decision::Approve),
        say(Decision::Reject),
    );
    let cy = Actor::named("cy");
    let (by_ann, by_bob, by_api) = tokio::join!(
        bench.vote(&ann, &yes),
        bench.vote(&bob, &no),
        bench.approvals.overrule("case", &cy, &no)
    );
    assert_eq!(
        [by_ann.is_ok(), by_bob.is_ok(), by_api.is_ok()]
            .iter()
            .filter(|taken| **taken)
            .count(),
        1
    );
    bench.until(|| bench.announced().ends_with("applied")).await;
    assert_eq!(bench.api.calls().len(), 1);
}

#[tokio::test]
async fn a_reply_that_is_no_answer_stalls_until_it_is_retried() {
    let bench = Bench::new(plan(json!([{ "ask": "rules" }])));
    bench.rules.then(reply(200, json!({ "decision": "maybe" })));
    bench
        .rules
        .then(reply(200, json!({ "decision": "approve", "reason": null })));
    bench.open("Gold").await;
    assert_eq!(bench.announced(), "opened asked stalled");
    bench.approvals.retry("case", "op").await.unwrap();
    bench
        .until(|| {
            bench
                .announced()
                .ends_with("retried voted approved applied")
        })
        .await;
}

#[tokio::test]
async fn a_condition_that_fails_skips_nothing() {
    let bench = Bench::new(plan(
        json!([{ "when": "data.risk > 5", "decide": "reject" }, { "decide": "approve" }]),
    ));
    bench.open("Gold").await;
    let summary = bench.approvals.show("case").await.unwrap().summary;
    assert_eq!(summary.state, State::Pending);
    assert!(
        summary
            .problem
            .starts_with("step 1: condition `data.risk > 5`"),
        "{}",
        summary.problem
    );
    for state in ["stalled", "pending"] {
        let filter = Filter {
            states: vec![state.parse().unwrap()],
            limit: 10,
            ..Filter::default()
        };
        assert_eq!(
            bench.approvals.list(&filter).await.unwrap().approvals.len(),
            1,
            "{state}"
        );
    }
    let retried = bench.approvals.retry("case", "op").await.unwrap();
    assert!(
        retried
            .history
            .last()
            .unwrap()
            .note
            .contains("keeps the steps that it began with")
    );
}

#[tokio::test]
async fn the_state_is_read_back_around_a_call() {
    let holds = |status: &str| reply(200, json!({ "status": status }));
    for (reads, call, calls, state) in [
        (
            vec![holds("waiting"), holds("yes")],
            Failure::retry("timed out"),
            1,
            State::Applied,
        ),
        (
            vec![holds("waiting"), holds("yes")],
            Failure::reject("409"),
            1,
            State::Superseded,
        ),
        (
            vec![holds("gone")],
            Failure::retry("500"),
            0,
            State::Superseded,
        ),
        (
            vec![holds("waiting"), holds("waiting")],
            Failure::reject("422"),
            1,
            State::Failed,
        ),
    ] {
        let mut plan = plan(json!([{ "decide": "approve" }]));
        plan["on_approved"]["read_back"] = json!({
            "call": "rules", "applied": "response.body.status == 'yes'", "superseded": "response.body.status == 'gone'",
        });
        let bench = Bench::new(plan);
        reads.into_iter().for_each(|read| bench.rules.then(read));
        bench.api.then(Err(call));
        bench.open("Gold").await;
        assert_eq!(bench.api.calls().len(), calls);
        let filter = Filter {
            states: vec![Standing::In(state)],
            limit: 10,
            ..Filter::default()
        };
        assert_eq!(
            bench.approvals.list(&filter).await.unwrap().approvals.len(),
            1,
            "{state}"
        );
    }
}

#[tokio::test]
async fn an_approval_finishes_by_the_steps_it_began_with() {
    let mut bench = Bench::new(plan(ask_people()));
    bench.open("Gold").await;
    bench.restart(json!({ "steps": [{ "decide": "reject" }] }));
    bench
        .vote(&bench.link_of("ann@x"), &say(Decision::Approve))
        .await
        .unwrap();
    bench.until(|| bench.api.calls().len() == 1).await;
    assert_eq!(bench.api.calls()[0].0["say"], "yes");
}

#[tokio::test]
async fn the_deadline_fires_with_nobody_looking() {
    let bench = Bench::new(json!({ "deadline": "300ms" }));
    bench.open("Gold").await;
    bench.until(|| bench.announced() == "opened expired").await;
}

#[tokio::test]
async fn activity_and_a_settlement_with_no_case_are_refused() {
    let bench = Bench::new(json!({}));
    let mut delivery = testkit::delivery(request("Gold"));
    let settle = eventfan_core::settings::read(&json!({ "settle": "true" })).unwrap();
    assert!(
        bench
            .sink
            .deliver(&settle, &delivery)
            .await
            .unwrap_err()
            .cause
            .contains("[[cases]]")
    );
    delivery.is_activity = true;
    assert!(
        bench
            .sink
            .deliver(&Default::default(), &delivery)
            .await
            .unwrap_err()
            .cause
            .contains("loop")
    );
}

#[test]
fn config_faults_name_their_place() {
    for (step, error) in [
        (json!({}), "steps.0: give a step either"),
        (
            json!({ "ask": "mail", "need": 2 }),
            "steps.0.need: `need` goes with `people`",
        ),
        (
            json!({ "ask": "mail", "people": "a b" }),
            "steps.0.people: the condition",
        ),
        (
            json!({ "ask": "mail", "remind": ["8d"] }),
            "steps.0.remind: this comes no sooner",
        ),
        (
            json!({ "ask": "signup" }),
            "steps.0: an approval cannot call itself",
        ),
    ] {
        let worker = std::sync::Arc::new(testkit::TestWorker::default());
        let found = worker
            .add::<Approval>("signup", &json!({ "steps": [step] }))
            .err()
            .unwrap()
            .to_string();
        assert!(found.starts_with(error), "{found}");
    }
}

#[tokio::test]
async fn a_failure_keeps_no_part_of_a_token_that_it_quotes() {
    let bench = Bench::new(plan(ask_people()));
    bench.open("Gold").await;
    let link = bench.link_of("ann@x");
    let masked = format!("{}/[token]", link.rsplit_once('/').unwrap().0);
    assert_eq!(
        Failure::reject(format!("{link}, {}", &link[..link.len() - 3])).cause,
        format!("{masked}, {masked}")
    );
}

#[tokio::test]
async fn a_waiting_call_is_withdrawn_once_it_is_not_needed() {
    let bench = Bench::new(plan(json!([])));
    bench.open("Gold").await;
    *bench.api.is_busy.lock() = true;
    bench
        .approvals
        .answer_as("case", &Actor::named("ann"), &say(Decision::Reject))
        .await
        .unwrap();
    bench.until(|| bench.api.calls().len() == 1).await;
    let withdrawn = bench.api.calls()[0].1.withdrawn.clone().unwrap();
    assert!(!withdrawn.is_cancelled());
    let settlement = bench.settle().await;
    bench
        .until(|| withdrawn.is_cancelled() && bench.announced().ends_with("superseded"))
        .await;
    assert_eq!(
        bench.worker.emitted.lock().last().unwrap().to_value()["data"]["settlement"],
        settlement
    );
}

#[tokio::test]
async fn a_call_that_had_no_effect_gets_no_credit_for_a_later_decision() {
    let mut plan = plan(json!([{ "decide": "approve" }]));
    plan["on_approved"]["read_back"] = json!({ "call": "rules", "applied": "false" });
    let bench = Bench::new(plan);
    let reply = reply(500, json!(null)).unwrap().reply.map(Box::new);
    bench.api.then(Err(Failure {
        reply,
        ..Failure::reject("500")
    }));
    bench.open("Gold").await;
    bench.settle().await;
    let summary = bench.approvals.show("case").await.unwrap().summary;
    assert_eq!(
        (summary.state, summary.deciders),
        (State::Superseded, vec!["priya".into()])
    );
}

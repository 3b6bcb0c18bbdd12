//! The state machine on virtual time.

use std::collections::HashSet;

use chrono::DateTime;
use eventfan_core::{Failure, settings};
use serde_json::{Value, json};

use super::state::Time;
use super::*;
use crate::links;
use crate::links::Signer;

const HOUR: i64 = 3600;

fn at(seconds: i64) -> Time {
    DateTime::from_timestamp(1_800_000_000 + seconds, 0).unwrap()
}

fn say(decision: Decision) -> Answer {
    Answer {
        decision,
        reason: String::new(),
    }
}

fn request() -> Request {
    request_with("id", "1")
}

fn request_with(member: &str, value: &str) -> Request {
    let mut event = json!({ "specversion": "1.0", "id": "1", "source": "/a", "type": "t" });
    event[member] = value.into();
    Request {
        id: "1".into(),
        event: event.to_string(),
        requesters: vec!["Req@example.com".into()],
        hops: 0,
    }
}

fn blank(mut plan: Value) -> Record {
    plan["on_approved"] = json!({ "call": "api" });
    plan["on_rejected"] = json!({ "call": "api" });
    Record::new(
        "id",
        "signup",
        Some("case"),
        &settings::read::<crate::Config>(&plan).unwrap().plan(),
        String::new(),
        at(0),
    )
}

/// An approval whose first step found these people.
fn asking(plan: Value, people: &[&str]) -> Record {
    let mut record = blank(plan);
    record.open(&request(), at(0));
    found(&mut record, people, 0);
    work(&mut record, 0, |_| Ok(Progress::Asked(None)));
    record
}

fn found(record: &mut Record, people: &[&str], time: i64) {
    let people: Vec<String> = people.iter().map(ToString::to_string).collect();
    work(record, time, |_| {
        Ok(Progress::ToAsk {
            step: 0,
            people: people.clone(),
        })
    });
}

/// Does what is due, once, and gives the jobs other than announcements.
fn work(
    record: &mut Record,
    time: i64,
    result: impl Fn(&Job) -> Result<Progress, Failure>,
) -> Vec<Job> {
    record.tick(at(time));
    let announced = Progress::Announced(record.history.len());
    let tasks = record.claim("worker", &Signer::new(), at(time));
    for task in &tasks {
        let result = if task.job == Job::Announce {
            Ok(announced.clone())
        } else {
            result(&task.job)
        };
        record.finish(
            &TaskResult {
                task: task.clone(),
                result,
            },
            at(time),
        );
    }
    tasks
        .into_iter()
        .map(|task| task.job)
        .filter(|job| *job != Job::Announce)
        .collect()
}

fn kinds(record: &Record) -> String {
    record
        .history
        .iter()
        .map(|change| &*change.kind)
        .collect::<Vec<_>>()
        .join(" ")
}

fn people_plan(extra: Value) -> Value {
    let mut step = json!({ "ask": "mail", "people": "[]", "need": 2 });
    step.as_object_mut()
        .unwrap()
        .extend(extra.as_object().unwrap().clone());
    json!({ "deadline": "3d", "steps": [step] })
}

fn approved() -> Record {
    let mut record = blank(json!({}));
    record.open(&request(), at(0));
    work(&mut record, 0, |_| Ok(Progress::NoStepLeft));
    record
        .answer_as(&Actor::named("ann"), &say(Decision::Approve), at(0))
        .unwrap();
    record
}

#[test]
fn a_quorum_is_of_different_people_and_never_the_requester() {
    let mut record = asking(
        people_plan(json!({})),
        &[
            "ann@x",
            "ANN@x",
            "R <req@example.com> (de)",
            "bob@x",
            "cy@x",
        ],
    );
    assert_eq!(record.waiting_for(), ["ann@x", "bob@x", "cy@x"]);
    assert_eq!(
        record.overrule(
            &Actor::named("req@example.com"),
            &say(Decision::Approve),
            at(1)
        ),
        Err(Refusal::OwnRequest)
    );
    record
        .vote(0, "ann@x", &say(Decision::Approve), at(1))
        .unwrap();
    assert_eq!(
        record.vote(0, "ann@x", &say(Decision::Reject), at(2)),
        Err(Refusal::Answered)
    );
    assert_eq!(record.state, State::Pending);
    record
        .vote(0, "bob@x", &say(Decision::Approve), at(3))
        .unwrap();
    assert_eq!(record.deciders, ["ann@x", "bob@x"]);
    assert_eq!(
        record.vote(0, "cy@x", &say(Decision::Reject), at(4)),
        Err(Refusal::Closed(State::Approved))
    );
}

#[test]
fn one_rejection_is_a_veto() {
    let mut record = asking(people_plan(json!({})), &["ann@x", "bob@x", "cy@x"]);
    record
        .vote(0, "ann@x", &say(Decision::Approve), at(1))
        .unwrap();
    record
        .vote(0, "bob@x", &say(Decision::Reject), at(2))
        .unwrap();
    assert_eq!(
        (record.state, &record.deciders[..]),
        (State::Rejected, &["bob@x".to_owned()][..])
    );
}

#[test]
fn an_answer_to_an_earlier_step_does_not_count_in_a_later_one() {
    let step = json!({ "ask": "mail", "people": "[]" });
    let mut record = asking(json!({ "steps": [step, step] }), &["ann@x", "bob@x"]);
    record
        .vote(0, "ann@x", &say(Decision::Approve), at(1))
        .unwrap();
    work(&mut record, 1, |_| {
        Ok(Progress::ToAsk {
            step: 1,
            people: vec!["bob@x".into()],
        })
    });
    assert_eq!(
        record.vote(0, "bob@x", &say(Decision::Approve), at(2)),
        Err(Refusal::StepOver)
    );
}

#[test]
fn with_no_step_to_approve_it_stays_pending() {
    let mut record = blank(json!({}));
    record.open(&request(), at(0));
    work(&mut record, 0, |_| Ok(Progress::NoStepLeft));
    assert_eq!(
        (record.state, record.due()),
        (State::Pending, Some(at(7 * 24 * HOUR)))
    );
}

#[test]
fn reminds_the_silent_then_escalates_then_expires_without_a_call() {
    let plan = people_plan(
        json!({ "remind": ["1h", "2h"], "escalate": { "after": "1d", "people": "[]" } }),
    );
    let mut record = asking(plan, &["ann@x", "bob@x"]);
    assert_eq!(record.due(), Some(at(HOUR)));
    record
        .vote(0, "ann@x", &say(Decision::Approve), at(1))
        .unwrap();
    let ask = |person: &str, reminder, escalated| Job::Ask {
        step: 0,
        person: person.into(),
        reminder,
        escalated,
    };
    assert_eq!(
        work(&mut record, 3 * HOUR, |_| Ok(Progress::Asked(None))),
        [ask("bob@x", true, false)]
    );
    assert_eq!(record.due(), Some(at(24 * HOUR)));
    found(&mut record, &["bob@x", "boss@x"], 24 * HOUR);
    assert_eq!(
        work(&mut record, 24 * HOUR, |_| Ok(Progress::Asked(None))),
        [ask("boss@x", false, true)]
    );
    assert_eq!(work(&mut record, 72 * HOUR, |_| unreachable!()), []);
    assert_eq!(
        (kinds(&record).as_str(), record.due()),
        ("opened asked voted reminded escalated expired", None)
    );
}

#[test]
fn the_deadline_rejects_only_if_told_to() {
    let mut record = blank(json!({ "deadline": "1h", "on_deadline": "reject" }));
    record.open(&request(), at(0));
    assert_eq!(
        work(&mut record, HOUR, |_| Ok(Progress::Applied)),
        [Job::Apply { sent: false }]
    );
    assert_eq!(kinds(&record), "opened expired rejected applied");
}

#[test]
fn too_few_people_is_announced_and_escalated_at_once() {
    let mut record = blank(people_plan(
        json!({ "escalate": { "after": "1d", "people": "[]" } }),
    ));
    record.open(&request(), at(0));
    found(&mut record, &["req@example.com"], 0);
    found(&mut record, &["ann@x", "bob@x"], 0);
    assert_eq!(
        (kinds(&record).as_str(), record.shortage()),
        ("opened understaffed escalated", None)
    );

    work(&mut record, 0, |job| {
        if job.asks("ann@x") {
            Err(Failure::reject("550"))
        } else {
            Ok(Progress::Asked(None))
        }
    });
    assert_eq!(
        record.shortage().unwrap(),
        "step 1 needs 2 to approve, and the ask to 1 of 2 failed"
    );
}

#[test]
fn a_failed_ask_is_not_a_lack_of_people() {
    let mut record = blank(people_plan(json!({ "need": 1 })));
    record.open(&request(), at(0));
    found(&mut record, &["ann@x"], 0);
    work(&mut record, 0, |_| {
        Err(Failure::reject("the template is faulty"))
    });
    assert_eq!(kinds(&record), "opened asked stalled");
}

#[test]
fn a_settlement_gives_the_answer_that_reading_back_could_not() {
    let mut record = approved();
    work(&mut record, 0, |_| Ok(Progress::Superseded));
    for time in [1, 2] {
        record.settle("priya", &say(Decision::Reject), "{}", at(time));
    }
    assert_eq!(kinds(&record), "opened approved superseded superseded");
    assert_eq!(
        record.notices.last().unwrap().approval.decision,
        Some(Decision::Reject)
    );
}

#[test]
fn requests_with_one_id_differ_by_all_but_their_time() {
    let mut record = blank(json!({}));
    for (member, value) in [
        ("time", "2025-01-01T00:00:00Z"),
        ("time", "2026-01-01T00:00:00Z"),
        ("source", "/b"),
    ] {
        assert_eq!(
            record.open(&request_with(member, value), at(0)),
            Opening::Taken
        );
    }
    for member in ["type", "subject", "data"] {
        assert_eq!(
            record.open(&request_with(member, "other"), at(0)),
            Opening::Conflict("1".into())
        );
    }
    assert_eq!(kinds(&record), "opened duplicate");
}

#[test]
fn a_stored_plan_keeps_its_keys_and_passes_over_new_ones() {
    let mut stored = json!(blank(json!({ "key": "{{id}}" })));
    let keys: Vec<_> = stored["plan"].as_object().unwrap().keys().collect();
    let of_format_1 = [
        "deadline",
        "give_up_after",
        "on_approved",
        "on_deadline",
        "on_rejected",
        "requester",
        "steps",
    ];
    assert!(
        keys.len() == 7 && keys.iter().all(|key| of_format_1.contains(&key.as_str())),
        "{keys:?}"
    );
    stored["plan"]["later"] = true.into();
    stored["plan"]["on_approved"]["later"] = true.into();
    assert_eq!(
        serde_json::from_value::<Record>(stored).unwrap(),
        blank(json!({}))
    );
}

#[test]
fn a_settlement_may_overtake_its_request() {
    let mut record = blank(json!({}));
    record.settle("priya", &say(Decision::Reject), "{}", at(0));
    assert_eq!((record.due(), record.history.len()), (None, 0));
    record.open(&request(), at(1));
    record.open(&request(), at(2));
    assert_eq!(work(&mut record, 2, |_| unreachable!()), []);
    assert_eq!(
        (kinds(&record).as_str(), record.history[1].actor.as_deref()),
        ("opened superseded", Some("priya"))
    );
}

#[test]
fn another_request_in_the_case_is_announced_once() {
    let mut record = approved();
    for id in ["1", "2", "2"] {
        record.open(&request_with("id", id), at(1));
    }
    assert_eq!(
        (kinds(&record).as_str(), record.request),
        ("opened approved duplicate", Some(request()))
    );
}

#[test]
fn only_our_own_decision_after_our_own_call_is_an_echo() {
    for (is_sent, heard, state, decider) in [
        (true, Decision::Approve, State::Applied, "ann"),
        (true, Decision::Reject, State::Superseded, "there"),
        (false, Decision::Approve, State::Superseded, "there"),
    ] {
        let mut record = approved();
        if is_sent {
            record.claim("worker", &Signer::new(), at(0));
        }
        record.settle("there", &say(heard), "{}", at(1));
        assert_eq!(
            (record.state, record.deciders.join(",")),
            (state, decider.into())
        );
    }
}

#[test]
fn an_outage_is_outlasted_but_a_lasting_error_fails_and_can_be_retried() {
    let mut record = approved();
    for day in [0, 5, 10] {
        assert_eq!(
            work(&mut record, day * 24 * HOUR, |_| Err(Failure::unavailable(
                "503"
            )))
            .len(),
            1
        );
    }
    work(&mut record, 241 * HOUR, |_| Err(Failure::retry("500")));
    assert_eq!(
        record.retry("op", at(241 * HOUR)),
        Err(Refusal::NothingFailed(State::Approved))
    );
    work(&mut record, 265 * HOUR, |_| Err(Failure::retry("500")));
    assert_eq!(
        (record.state, record.summary().problem),
        (State::Failed, "500".into())
    );
    record.retry("op", at(300 * HOUR)).unwrap();
    work(&mut record, 300 * HOUR, |_| Ok(Progress::Applied));
    assert_eq!(kinds(&record), "opened approved failed retried applied");
}

#[test]
fn a_task_passes_on_when_its_lease_ends_and_counts_as_sent() {
    let mut record = approved();
    let signer = Signer::new();
    let first = record.claim("dead", &signer, at(0));
    record.renew(
        "dead",
        &first.iter().map(|task| task.id).collect::<HashSet<_>>(),
        at(10),
    );
    assert_eq!(record.claim("next", &signer, at(24)), []);
    assert_eq!(
        record.claim("next", &signer, at(25))[1].job,
        Job::Apply { sent: true }
    );
    record.finish(
        &TaskResult {
            task: first[1].clone(),
            result: Err(Failure::reject("late")),
        },
        at(26),
    );
    assert_eq!(record.state, State::Approved);
}

#[test]
fn asking_again_keeps_earlier_links_and_stores_no_token() {
    let mut record = blank(people_plan(json!({ "need": 1 })));
    record.open(&request(), at(0));
    found(&mut record, &["ann@x"], 0);
    let signers = [Signer::new(), Signer::new()];
    for attempt in 0..10 {
        record.claim(
            &attempt.to_string(),
            &signers[attempt % 2],
            at(attempt as i64 * 60),
        );
    }
    assert_eq!(record.grants.len(), 2);
    for token in signers.map(|signer| signer.token("id", 0, "ann@x")) {
        assert_eq!(
            record.grant(&links::digest(&token)).unwrap().person,
            "ann@x"
        );
        assert!(!serde_json::to_string(&record).unwrap().contains(&token));
    }
}

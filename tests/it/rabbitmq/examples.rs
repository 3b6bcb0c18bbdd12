//! The two examples in `config/`, as shipped but for their name, topic and port.

use amqprs::channel::QueueDeleteArguments;
use serde_json::{Value, json};

use super::service::{Inbox, Service, port, unique, url};
use crate::support::{Answered, Api, Cluster, Endpoint, Process, SERVER, Site, event, until};

const WAIT: (&str, &str) = ("prefer", "wait=100");

async fn start(config: &str, name: &str) -> (Site, Process, Api) {
    let site = Site::new(Cluster::real(), 3).await;
    let config = (config.replace(&format!("\"{name}.events\""), &format!("'{}'", site.topic)))
        .replace(
            &format!("name = \"{name}\""),
            &format!("name = '{}'", site.name),
        )
        .replace("[server]", "[server]\nlisten = '127.0.0.1:0'");
    site.write("eventfan.toml", &config);
    let worker = site.spawn(site.command(&["run"]).env("API_TOKEN", "admin-token"));
    let api = Api::of(&worker).await;
    (site, worker, api)
}

/// Without what an earlier run left.
async fn listen_afresh(service: &Service, queue: &str) -> Inbox {
    service
        .channel
        .queue_delete(QueueDeleteArguments::new(queue))
        .await
        .unwrap();
    service.listen(queue).await
}

/// Posts plain JSON in binary mode, as the examples' comments do.
async fn call(api: &Api, ty: &str, extra: &[(&str, &str)], data: &Value) -> Answered {
    let id = unique("call");
    let attributes = [
        ("ce-specversion", "1.0"),
        ("ce-id", &id),
        ("ce-source", "/test"),
        ("ce-type", ty),
    ];
    api.publish(
        &[
            &attributes[..],
            &[("content-type", "application/json")],
            extra,
        ]
        .concat(),
        data,
    )
    .await
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn card_transactions() {
    let service = Service::connect(port()).await;
    let mut creates = listen_afresh(&service, "create.transaction").await;
    let mut cancels = listen_afresh(&service, "cancel.transaction").await;
    let mut fetches = listen_afresh(&service, "fetch.transaction").await;
    let mut effects = listen_afresh(&service, "save.transaction.side.effect.event").await;
    let (_site, _worker, api) =
        start(include_str!("../../../config/transactions.toml"), "cards").await;
    let (create, cancel) = (
        json!({ "transactionId": "t-1", "cents": 1250 }),
        json!({ "transactionId": "t-1", "why": "fraud" }),
    );

    call(&api, "com.example.transaction.create", &[], &create)
        .await
        .expect(202);
    let one_way = call(&api, "com.example.transaction.cancel", &[WAIT], &cancel)
        .await
        .expect(202);
    assert_eq!(
        one_way.json()["state"],
        "done",
        "a queue that does not answer is not waited for"
    );
    assert_eq!(
        [creates.next().await.json(), cancels.next().await.json()],
        [create.clone(), cancel.clone()]
    );
    assert_eq!(
        [effects.next().await.json(), effects.next().await.json()],
        [create, cancel]
    );

    let fetch = json!({ "transactionId": "t-1" });
    let (fetched, ()) = tokio::join!(
        call(&api, "com.example.transaction.fetch", &[WAIT], &fetch),
        async {
            let request = fetches.next().await;
            service
                .answer(
                    &request,
                    json!({ "id": request.json()["transactionId"], "state": "cancelled" })
                        .to_string(),
                )
                .await;
        }
    );
    assert_eq!(
        fetched.expect(200).json(),
        json!({ "id": "t-1", "state": "cancelled" })
    );
    let unkeyed = call(&api, "com.example.transaction.refund", &[WAIT], &fetch)
        .await
        .expect(202);
    assert_eq!(unkeyed.json()["recipients"], json!([]));
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn health_data_assessment() {
    let service = Service::connect(port()).await;
    let mut assessor = listen_afresh(&service, "health_data_assessor").await;
    let mut collector = listen_afresh(&service, "evidence_collector").await;
    let mut printer = listen_afresh(&service, "pdf_generator").await;
    let (site, _worker, api) =
        start(include_str!("../../../config/health-data.toml"), "health").await;
    let claim = json!({ "contention": "hypertension", "systolic": 164 });

    let (assessed, ()) = tokio::join!(
        call(&api, "com.example.health.assess", &[WAIT], &claim),
        async {
            let request = assessor.next().await;
            assert_eq!(request.json(), claim);
            assert_eq!(
                Some(&request.header("X-Reply-To").to_string()),
                request.properties.reply_to()
            );
            service
                .answer(&request, r#"{"diagnosis": "stage 2"}"#)
                .await;
        }
    );
    assert_eq!(assessed.headers["content-type"], "application/json");
    assert_eq!(assessed.expect(200).body, r#"{"diagnosis": "stage 2"}"#);

    let path = call(&api, "com.example.claim.submitted", &[], &claim)
        .await
        .expect(202)
        .status_path();
    let requests = [
        assessor.next().await,
        collector.next().await,
        printer.next().await,
    ];
    assert_eq!(api.get(&path).await.json()["state"], "pending");
    for (number, request) in requests.iter().enumerate().rev() {
        service.answer(request, number.to_string()).await;
    }
    let status = api.settled(&path).await;
    let replies: Vec<_> = status["recipients"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| json!([one["route"], one["reply"]]))
        .collect();
    assert_eq!(
        json!(replies),
        json!([["assessment", 0], ["evidence", 1], ["summary", 2]])
    );
    assert!(
        !json!(site.activity("eventfan.delivery.done"))
            .to_string()
            .contains("stage 2")
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn lookups_and_approvals_ask_a_queue() {
    let (service, [customers, rules]) = (
        Service::connect(port()).await,
        ["customers", "rules"].map(unique),
    );
    let (mut lookups, mut questions) = (
        service.listen(&customers).await,
        service.listen(&rules).await,
    );
    let (site, shop) = (
        Site::new(Cluster::real(), 1).await,
        Endpoint::accepting().await,
    );
    site.configure(&format!(
        "{SERVER}
        [lookups]
        customer = {{ call = 'bus', with = {{ routing_key = '{customers}', format = 'data' }} }}
        [sinks]
        bus = {{ kind = 'amqp', url = '{}' }}
        shop = {{ kind = 'webhook', url = '{}' }}
        [sinks.refund]
        kind = 'approval'
        steps = [{{ ask = 'bus', with = {{ routing_key = '{rules}' }} }}]
        on_approved = {{ call = 'shop' }}
        [[routes]]
        type = 'refund'
        when = 'lookups.customer.known'
        to = 'refund'",
        url(port()),
        shop.url
    ));
    site.produce([("", event(1, "refund", json!({ "customer": 7 })))])
        .await;
    let _worker = site.worker();

    service
        .answer(&lookups.next().await, r#"{"known": true}"#)
        .await;
    let question = questions.next().await;
    assert_eq!(question.json()["type"], "eventfan.approval.ask");
    service
        .answer(&question, r#"{"decision": "approve"}"#)
        .await;
    until("the decision's call", || shop.accepted_count() == 1).await;
}

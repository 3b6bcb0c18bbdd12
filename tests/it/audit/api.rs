use serde_json::{Value, json};

use super::Shop;
use crate::support::{Cluster, free_port};

#[tokio::test]
async fn serves_those_who_may_read() {
    let address = format!("127.0.0.1:{}", free_port());
    let server = format!(
        "[server]\nlisten = '{address}'
        tokens.ann = {{ token = 'token-of-ann-0123456789', can = ['read'] }}
        tokens.bot = {{ token = 'token-of-bot-0123456789', can = ['publish'] }}"
    );
    let shop = Shop::new(Cluster::mock(), &server).await;
    let worker = shop.worker();
    worker.logs("listening on").await;
    let ask = async |who: &str, question: &str| {
        let request = reqwest::Client::new().get(format!("http://{address}/api/audit/{question}"));
        let answer = request
            .bearer_auth(format!("token-of-{who}-0123456789"))
            .send()
            .await
            .unwrap();
        (
            answer.status().as_u16(),
            answer.json::<Value>().await.unwrap(),
        )
    };
    let get = async |question: &str| ask("ann", question).await.1;

    for question in ["search", "counts", "histogram", "timeline?of=1"] {
        assert_eq!(
            [
                ask("nobody", question).await.0,
                ask("bot", question).await.0
            ],
            [401, 403]
        );
    }

    let first = get("search?type=order.*&type=none&text=&limit=1").await;
    assert_eq!(
        first["hits"][0]["event"]["data"]["total"].to_string(),
        "1.10"
    );
    assert_eq!(first["hits"][0]["case"], "order/2");
    let second = get(&format!(
        "search?type=order.*&limit=1&after={}",
        first["next"].as_str().unwrap()
    ))
    .await;
    assert_eq!(
        [&second["hits"][0]["event"]["id"], &second["next"]],
        [&json!("1"), &Value::Null]
    );
    assert_eq!(
        get("search?text=jos%C3%A9&where=data.order%3D1").await["hits"],
        second["hits"]
    );

    assert_eq!(
        get("counts?activity=false").await,
        json!({ "total": 2, "counts": [{ "key": "order.placed", "count": 2 }] })
    );
    assert_eq!(
        get("counts?by=day&case=order/1&activity=false").await["counts"][0]["key"],
        "2025-03-01T00:00:00Z"
    );
    let histogram = get("histogram?activity=false&interval=1h").await;
    assert_eq!(
        [
            &histogram["interval_seconds"],
            &histogram["counts"][1]["key"]
        ],
        [&json!(3600), &json!("2025-03-02T09:00:00Z")]
    );
    let timeline = get("timeline?of=order/1").await;
    let steps = timeline["steps"].as_array().unwrap();
    assert!(
        steps
            .iter()
            .any(|step| step["detail"] == "order.placed to crm")
    );

    for (question, status, expected) in [
        ("search?tpye=a", 400, "did you mean `type`?"),
        ("search?limit=0", 400, "limit: expected 1 to"),
        ("search?after=x", 400, "after: expected"),
        ("counts?since=soon", 400, "since: `soon` is not a time"),
        ("histogram?interval=0s", 400, "interval: expected"),
        ("timeline?of=nothing", 404, "no such case"),
    ] {
        let answer = ask("ann", question).await;
        assert!(
            answer.0 == status && answer.1["error"].to_string().contains(expected),
            "{question}: {answer:?}"
        );
    }
}

//! What only the search engine has: indices and typed fields.

use eventfan_core::store::{Fields, Query};
use eventfan_core::{FailureKind, settings};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Indices, append, dated, engine, engine_url, entry, ids};

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn wild_clocks_share_an_index() {
    let indices = Indices::new();
    let store = indices.store(json!({ "url": engine_url() }));
    let years = (1..2000)
        .step_by(50)
        .chain((2040..9999).step_by(50))
        .chain([2018, 2025]);
    let mut entries: Vec<_> = years
        .map(|year| dated("1", &format!("{year:04}-03-01T00:00:00Z")))
        .collect();
    entries.push(dated("1", "soon"));
    append(&*store, &entries).await;
    let listed = engine(
        Method::GET,
        &format!("{}-*/_alias", indices.name),
        Value::Null,
    )
    .await;
    let names: Vec<_> = listed
        .as_object()
        .unwrap()
        .keys()
        .map(|name| &name[indices.name.len()..])
        .collect();
    assert_eq!(
        names,
        ["-audit-v1-2018", "-audit-v1-2025.03", "-audit-v1-undated"]
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn typed_fields_aggregate_and_never_cost_an_event() {
    let indices = Indices::new();
    let store = indices.store(json!({ "url": engine_url() }));
    let fields = json!({ "number": "data.v", "integer": "data.v", "date": "data.v", "boolean": "data.v", "keyword": "data.v" });
    let fields: Fields = settings::read(&fields).unwrap();
    let values = [
        "9.5",
        r#""100""#,
        "[1,2]",
        "1e400",
        r#""NaN""#,
        "true",
        "null",
        r#"{"a":1}"#,
        r#""2025-03-01""#,
    ];
    let entries = values.map(|value| entry("1", "t", &format!(r#""data":{{"v":{value}}}"#)));
    assert!(
        store
            .append(&entries, &fields)
            .await
            .iter()
            .all(Result::is_ok)
    );
    store.refresh().await.unwrap();

    let of =
        |function: &str, kind| json!({ function: { "field": format!("fields.{kind}.data_v") } });
    let aggs = json!({
        "number": of("sum", "number"), "integer": of("sum", "integer"), "date": of("max", "date"),
        "boolean": of("value_count", "boolean"), "keyword": of("value_count", "keyword"),
    });
    let found = engine(
        Method::POST,
        &format!("{}-*/_search", indices.name),
        json!({ "aggs": aggs }),
    )
    .await;
    assert_eq!(found["hits"]["total"]["value"], values.len());
    let results = ["number", "integer", "date", "boolean", "keyword"]
        .map(|kind| found["aggregations"][kind]["value"].as_f64());
    assert_eq!(
        results,
        [112.5, 103.0, 1_740_787_200_000.0, 1.0, 8.0].map(Some)
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_write_block_holds_back_only_its_own_events() {
    let indices = Indices::new();
    let store = indices.store(json!({ "url": engine_url() }));
    append(&*store, &[dated("a", "2025-03-01T00:00:00Z")]).await;
    let block = async |name: &str, on: bool| {
        let path = format!("{}-audit-v1-2025.03/_settings", indices.name);
        engine(
            Method::PUT,
            &path,
            json!({ format!("index.blocks.{name}"): on }),
        )
        .await
    };
    let entries = [
        dated("b", "2025-03-02T00:00:00Z"),
        dated("c", "2025-04-01T00:00:00Z"),
    ];
    for name in ["write", "read_only_allow_delete"] {
        block(name, true).await;
        let outcomes = store.append(&entries, &Fields::default()).await;
        block(name, false).await;
        let failure = outcomes[0].as_ref().unwrap_err();
        assert_eq!(failure.kind, FailureKind::Unavailable);
        assert!(
            failure.cause.contains("cluster_block_exception"),
            "{failure}"
        );
        assert!(outcomes[1].is_ok());
    }
    append(&*store, &entries).await;
    assert_eq!(ids(&*store, Query::default()).await, "c b a");
}

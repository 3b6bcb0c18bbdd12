use chrono::{DateTime, Utc};
use eventfan_core::store::{Document, DocumentQuery, Store};
use futures::future::join_all;

on_both_stores!(one_of_many_racers_wins, lists_pages_counts_and_expires);

fn at(second: i64) -> DateTime<Utc> {
    DateTime::from_timestamp(1_700_000_000 + second, 5_000_000).unwrap()
}

fn document(id: &str, state: &str, created: i64, due: Option<i64>) -> Document {
    let (owner, body) = ("signup".into(), r#"{"v":1.10}"#.into());
    Document {
        id: id.into(),
        owner,
        state: state.into(),
        created: at(created),
        due: due.map(at),
        body,
    }
}

async fn one_of_many_racers_wins(store: &dyn Store) {
    assert_eq!(store.get("things", "a-1").await.unwrap(), None);
    let mut expected = None;
    for round in 0..2 {
        let rivals: Vec<_> = (0..8)
            .map(|rival| document("a-1", "open", round, Some(rival)))
            .collect();
        let outcomes = join_all(
            rivals
                .iter()
                .map(|rival| store.put("things", rival, expected)),
        )
        .await;
        let won =
            |(rival, outcome): (Document, Result<Option<_>, _>)| Some((rival, outcome.unwrap()?));
        let winners: Vec<_> = rivals.into_iter().zip(outcomes).filter_map(won).collect();
        assert_eq!(
            winners,
            [store.get("things", "a-1").await.unwrap().unwrap()]
        );
        expected = Some(winners[0].1);
    }
    for absent in ["b", "", "..", "a-1?x", "../_search"] {
        assert_eq!(store.get("things", absent).await.unwrap(), None);
    }
}

async fn lists_pages_counts_and_expires(store: &dyn Store) {
    let all = DocumentQuery {
        limit: 10,
        fresh: true,
        ..DocumentQuery::default()
    };
    let ids = async |query| {
        let listed = store.list("things", &query).await.unwrap();
        listed
            .into_iter()
            .map(|(document, _)| document.id)
            .collect::<String>()
    };
    assert_eq!(ids(all.clone()).await, "");
    assert_eq!(store.tally("things", &all).await.unwrap(), 0);
    store.remove_due("things", at(0)).await.unwrap();

    let foreign = Document {
        owner: "other".into(),
        ..document("d", "open", 3, Some(90))
    };
    for new in [
        document("a", "open", 1, Some(20)),
        document("b", "done", 2, None),
        document("c", "open", 2, Some(10)),
        foreign,
    ] {
        store.put("things", &new, None).await.unwrap().unwrap();
    }
    assert_eq!(ids(all.clone()).await, "dcba");
    assert_eq!(
        ids(DocumentQuery {
            after: Some((at(2), "c".into())),
            limit: 1,
            ..all.clone()
        })
        .await,
        "b"
    );
    assert_eq!(
        ids(DocumentQuery {
            due_by: Some(at(20)),
            ..all.clone()
        })
        .await,
        "ca"
    );
    let open = DocumentQuery {
        owner: Some("signup".into()),
        states: vec!["open".into()],
        limit: 1,
        ..all.clone()
    };
    assert_eq!(store.tally("things", &open).await.unwrap(), 2);

    store.remove_due("things", at(10)).await.unwrap();
    assert_eq!(ids(all).await, "dba");
}

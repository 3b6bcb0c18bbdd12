use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use eventfan_core::store::{Entry, Group, Grouping, Query, Store, Term};
use eventfan_core::{Pattern, Position};

use crate::support::{append, dated, entry, ids};

on_both_stores!(
    odd_events_come_back_once_and_unchanged,
    finds_words_and_addresses,
    finds_exact_values,
    type_patterns_mean_what_they_do_in_routes,
    pages_through_simultaneous_events,
    sorts_filters_and_counts_by_time,
    removes_only_what_is_old,
);

fn time(text: &str) -> DateTime<Utc> {
    text.parse().unwrap()
}

fn having(term: Term) -> Query {
    Query {
        terms: vec![vec![term]],
        ..Query::default()
    }
}

/// Entries with these data, named 0, 1, 2 and so on, the newest first.
fn with_data(data: &[impl AsRef<str>]) -> Vec<Entry> {
    let members = |place, data: &str| {
        format!(
            r#""time":"2025-03-01T10:00:{:02}Z","data":{data}"#,
            59 - place
        )
    };
    data.iter()
        .enumerate()
        .map(|(place, data)| entry(&place.to_string(), "t", &members(place, data.as_ref())))
        .collect()
}

async fn odd_events_come_back_once_and_unchanged(store: &dyn Store) {
    let many_keys: Vec<_> = (0..5000).map(|key| format!(r#""k{key}":{key}"#)).collect();
    let mut entries = with_data(&[
        r#"{"a":1}"#,
        r#"{"a":{"b":"x"},"a.b":[1,"2",null,[true],{}],"":{"":""},".":0}"#,
        r#"{"a":1,"a":"twice"}"#,
        "{\r\n\t\"pretty\" : [ 1.10 , -0 , 1e400 ]\n}",
        r#"{"quo\"te\\":"\u0000 \ud800 \ud83d\ude00 \n \/ 😀 \u2028"}"#,
        r#""text""#,
        "null",
        "[]",
        &format!("{{{}}}", many_keys.join(",")),
        &format!(r#"{{"{0}":"{0}","long":"{0}"}}"#, "é".repeat(40_000)),
        &"9".repeat(2000),
        &format!("{}1{}", r#"{"d":"#.repeat(99), "}".repeat(99)),
    ]);
    entries.extend([
        entry("binary", "t", r#""data_base64":"AP8=","odd\"name":1"#),
        entry(
            "bad-time",
            "t",
            r#""time":"yesterday","subject":{"odd":true}"#,
        ),
        entry(&"i".repeat(40_000), &"t".repeat(40_000), r#""time":17"#),
    ]);
    entries[0].case = Some("a \"case\"\n".into());
    entries[0].position = Some(Position {
        topic: "orders".into(),
        partition: 2,
        offset: 7,
        timestamp: None,
    });
    assert!(
        store
            .fetch(&entries)
            .await
            .unwrap()
            .iter()
            .all(Option::is_none)
    );

    append(store, &[&entries[..], &entries[..2]].concat()).await;
    append(store, &entries).await;

    let found = store.search(&Query::default(), None, 100).await.unwrap();
    assert_eq!(found.len(), entries.len());
    let fetched: Vec<_> = store
        .fetch(&entries)
        .await
        .unwrap()
        .into_iter()
        .map(Option::unwrap)
        .collect();
    for (entry, hit) in entries.iter().zip(&fetched) {
        assert_eq!(hit.json, entry.event.json());
        assert!(found.contains(hit));
    }
    assert_eq!(
        (fetched[0].case.as_deref(), fetched[0].position.as_deref()),
        (Some("a \"case\"\n"), Some("orders/2@7"))
    );
    assert_eq!(
        ids(store, having(Term::value("data.k4999", "4999"))).await,
        "8"
    );
    assert_eq!(
        ids(store, having(Term::value("data.long", "é".repeat(40_000)))).await,
        "9"
    );
    assert_eq!(
        ids(store, having(Term::value("data.long", "é".repeat(39_999)))).await,
        ""
    );
}

async fn finds_words_and_addresses(store: &dyn Store) {
    let data = [
        r#"{"name":"José Müller","mail":"Ann@Example.com"}"#,
        r#"{"name":"Jose\u0301 Strau\u00df","note":"write to <mary.ann@example.com>.\nSoon"}"#,
        r#"{"name":"Łukasz Søren","city":"東京都","order":1041,"ref":"AB-12 OR x"}"#,
    ];
    append(store, &with_data(&data)).await;
    for (text, expected) in [
        ("jose", "0 1"),
        ("JOSÉ muller", "0"),
        ("strauss soon", "1"),
        ("lukasz soren 1041", "2"),
        ("東京", "2"),
        ("京東", ""),
        ("ann@example.com", "0"),
        ("<Mary.Ann@example.com>", "1"),
        ("@example.com", "0 1"),
        ("ann", "0 1"),
        ("ab-12", "2"),
        ("12-ab", ""),
        ("shop", "0 1 2"),
        ("name", ""),
        // The engines' own syntax is just text.
        ("jose OR lukasz", ""),
        ("OR", "2"),
        ("jos*", ""),
        ("*", ""),
        ("\"jose\\", "0 1"),
        ("words:jose", ""),
        ("x\")OR(\"jose", ""),
        ("'};--\0", ""),
    ] {
        let terms = text
            .split(' ')
            .map(|word| vec![Term::Word(word.into())])
            .collect();
        assert_eq!(
            ids(
                store,
                Query {
                    terms,
                    ..Query::default()
                }
            )
            .await,
            expected,
            "searching for {text}"
        );
    }
}

async fn finds_exact_values(store: &dyn Store) {
    let mut entries = with_data(&[
        r#"{"user":{"name":"Ann Lee"},"items":[{"sku":"a"},{"sku":"b","n":[1,2]}],"after":true}"#,
        r#"{"user":{"name":"ann lee"},"say":"\"a=b\"\n","empty":{},"after":null}"#,
    ]);
    entries[1].case = Some("order/1".into());
    entries[1].is_activity = true;
    entries.push(entry(
        "forger",
        "t",
        r##""#case":"order/1","case":"order/1","#activity":true"##,
    ));
    append(store, &entries).await;
    for (term, expected) in [
        (Term::value("data.user.name", "Ann Lee"), "0"),
        (Term::value("data.user.name", "Ann"), ""),
        (Term::value("data.items.sku", "b"), "0"),
        (Term::value("data.items.n", "2"), "0"),
        (Term::value("data.after", "true"), "0"),
        (Term::value("data.after", "null"), "1"),
        (Term::value("data.say", "\"a=b\"\n"), "1"),
        (Term::value("id", "forger"), "forger"),
        (Term::Case("order/1".into()), "1"),
        (Term::Activity(true), "1"),
        (Term::Activity(false), "forger 0"),
    ] {
        assert_eq!(
            ids(store, having(term.clone())).await,
            expected,
            "searching for {term:?}"
        );
    }
    let terms = vec![
        vec![Term::value("id", "0"), Term::value("id", "1")],
        vec![Term::Word("lee".into())],
    ];
    assert_eq!(
        ids(
            store,
            Query {
                terms,
                ..Query::default()
            }
        )
        .await,
        "0 1"
    );
}

async fn type_patterns_mean_what_they_do_in_routes(store: &dyn Store) {
    let types = [
        "a",
        "a.b",
        "a.b.c",
        "a.c",
        "ab",
        "a..b",
        "b.a.b",
        "x+(y)~@.d",
        "xx(y)~@.d",
    ];
    append(store, &types.map(|ty| entry("1", ty, r#""data":1"#))).await;
    for pattern in [
        "#",
        "#.#",
        "*",
        "a",
        "a.#",
        "#.b",
        "a.*",
        "a.#.c",
        "*.*.b",
        "#.a.#.b",
        "x+(y)~@.*",
        "none",
    ] {
        let pattern: Pattern = pattern.parse().unwrap();
        let mut expected: Vec<_> = types
            .iter()
            .filter(|ty| pattern.matches(ty))
            .map(|&ty| (Group::Type(ty.into()), 1))
            .collect();
        expected.sort();
        let query = Query {
            types: vec![pattern.clone()],
            ..Query::default()
        };
        assert_eq!(
            store.count(&query, Grouping::Type).await.unwrap(),
            expected,
            "counting {pattern}"
        );
    }
}

async fn pages_through_simultaneous_events(store: &dyn Store) {
    let entries: Vec<_> = (0..300)
        .map(|id| dated(&id.to_string(), "2025-03-01T10:00:00Z"))
        .collect();
    append(store, &entries).await;
    append(store, &[dated("next", "2025-03-01T10:00:00.000001Z")]).await;
    for query in [
        Query {
            until: Some(time("2025-03-01T10:00:00.001Z")),
            ..Query::default()
        },
        having(Term::Word("paid".into())),
    ] {
        let (mut keys, mut after) = (Vec::new(), None);
        while let page @ [.., last] = &store.search(&query, after, 70).await.unwrap()[..] {
            keys.extend(page.iter().map(|hit| hit.key.clone()));
            after = Some(last.cursor);
        }
        assert_eq!(keys.len(), 301);
        assert_eq!(
            keys.iter().collect::<std::collections::HashSet<_>>().len(),
            301
        );
    }
}

async fn sorts_filters_and_counts_by_time(store: &dyn Store) {
    assert_eq!(
        store
            .count(&Query::default(), Grouping::Type)
            .await
            .unwrap(),
        []
    );
    let before = Utc::now();
    let entries = [
        dated("c", "2025-03-01T00:00:00.000002Z"),
        dated("b", "2025-03-01T02:00:00.000001+02:00"),
        dated("far", "9999-12-31T23:59:59Z"),
        dated("a", "2025-02-28T23:59:59.999Z"),
        dated("zero", "0001-01-01T00:00:00Z"),
        dated("epoch", "1970-01-01T00:00:02.025Z"),
    ];
    append(store, &entries).await;
    let (all, march) = (Query::default(), Some(time("2025-03-01T00:00:00Z")));
    assert_eq!(ids(store, all.clone()).await, "far c b a epoch zero");
    assert_eq!(
        ids(
            store,
            Query {
                since: march,
                ..all.clone()
            }
        )
        .await,
        "far c b"
    );
    assert_eq!(
        ids(
            store,
            Query {
                until: march,
                ..having(Term::Word("paid".into()))
            }
        )
        .await,
        "a epoch zero"
    );
    assert_eq!(
        ids(
            store,
            Query {
                stored_since: Some(before),
                until: march,
                ..all.clone()
            }
        )
        .await,
        "a epoch zero"
    );
    assert_eq!(
        ids(
            store,
            Query {
                stored_since: Some(before + TimeDelta::hours(1)),
                ..all.clone()
            }
        )
        .await,
        ""
    );

    let days = [
        ("0001-01-01", 1),
        ("1970-01-01", 1),
        ("2025-02-28", 1),
        ("2025-03-01", 2),
        ("9999-12-31", 1),
    ];
    let days = days.map(|(day, count)| (Group::Time(time(&format!("{day}T00:00:00Z"))), count));
    assert_eq!(
        store
            .count(&all, Grouping::Time(Duration::from_secs(86_400)))
            .await
            .unwrap(),
        days
    );
}

async fn removes_only_what_is_old(store: &dyn Store) {
    store.remove_before(Utc::now()).await.unwrap();
    let entries = [
        dated("future", "9000-01-01T00:00:00Z"),
        dated("kept", "2024-03-15T00:00:00Z"),
        dated("day-before", "2024-03-14T23:59:59Z"),
        dated("month-before", "2024-02-01T00:00:00Z"),
        dated("ancient", "1995-01-01T00:00:00Z"),
        dated("unset-clock", "1970-01-01T00:00:00Z"),
    ];
    append(store, &entries).await;
    store
        .remove_before(time("2024-03-15T00:00:00Z"))
        .await
        .unwrap();
    assert_eq!(
        ids(store, having(Term::Word("paid".into()))).await,
        "future kept unset-clock"
    );
    store
        .remove_before(Utc::now() + TimeDelta::seconds(1))
        .await
        .unwrap();
    assert_eq!(ids(store, Query::default()).await, "");
}

//! Patterns, conditions, templates and events, as a sink sees them.

mod scanning;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use cloudevents::AttributesReader;
use eventfan_core::activity::Activity;
use eventfan_core::{
    Condition, Event, Failure, JsonTemplate, Lookups, Pattern, Scope, Template, escape,
};
use eventfan_json as json;
use futures::executor::block_on;
use serde_json::{Value, json};

const EVENT: &str = r#"{"specversion":"1.0","id":"1","source":"/shop","type":"shop.order","tenant":"north",
    "data":{"price":10.50,"big":340282366920938463463374607431768211,"count":3,"name":"<Zoë>","none":null,"half":"\ud800",
    "items":[{"sku":"A"},{"sku":"B"}]}}"#;

fn scope() -> Scope {
    Scope::new(Event::parse(EVENT).unwrap())
}

fn render(source: &str) -> Result<String, String> {
    Template::compile(source, escape::html)?
        .render_at_hand(&scope())
        .map_err(|failure| failure.cause)
}

#[test]
fn patterns_agree_with_their_definition() {
    fn fits(pattern: &[&str], words: &[&str]) -> bool {
        match pattern.split_first() {
            None => words.is_empty(),
            Some((&"#", rest)) => (0..=words.len()).any(|taken| fits(rest, &words[taken..])),
            Some((first, rest)) => {
                words
                    .first()
                    .is_some_and(|word| [*word, "*"].contains(first))
                    && fits(rest, &words[1..])
            }
        }
    }
    let all = |alphabet: &[&'static str]| {
        let longer = |shorter: &Vec<Vec<_>>| {
            shorter
                .iter()
                .flat_map(|words| alphabet.iter().map(|word| [&words[..], &[*word]].concat()))
                .collect()
        };
        std::iter::successors(Some(vec![vec![]]), |shorter| Some(longer(shorter)))
            .skip(1)
            .take(4)
            .flatten()
            .collect::<Vec<_>>()
    };
    for pattern in all(&["a", "b", "*", "#"]) {
        let compiled: Pattern = pattern.join(".").parse().unwrap();
        for words in all(&["a", "b"]) {
            assert_eq!(
                compiled.matches(&words.join(".")),
                fits(&pattern, &words),
                "{pattern:?} on {words:?}"
            );
        }
    }
}

#[test]
fn conditions_see_attributes_and_data() {
    for source in [
        "type == 'shop.order' && tenant == 'north' && subject == null && !has(event.region)",
        "data.count + 1 == 4 && data.price > 10 && data['name'].lowerAscii().matches('^<zo')",
        "data.items.exists(item, item.sku == 'B') && size(data) == 7",
        "!has(data.coupon) && data.?coupon.orValue('none') == 'none' && has(data.none)",
    ] {
        assert!(
            block_on(Condition::compile(source).unwrap().test(&scope())).unwrap(),
            "{source}"
        );
    }
    for (source, cause) in [
        ("data.coupon == 1", "`coupon` is missing"),
        ("data.count", "not true or false"),
    ] {
        assert!(
            block_on(Condition::compile(source).unwrap().test(&scope()))
                .unwrap_err()
                .cause
                .contains(cause)
        );
    }
}

#[derive(Default)]
struct Counting(AtomicUsize);

#[async_trait::async_trait]
impl Lookups for Counting {
    async fn fetch(&self, name: &str, _: &Scope) -> Result<Arc<Value>, Failure> {
        self.0.fetch_add(1, SeqCst);
        Ok(Arc::new(json!({ "name": name })))
    }
}

#[test]
fn a_lookup_is_fetched_only_if_the_rest_does_not_decide() {
    let (lookups, mut scope) = (Arc::new(Counting::default()), scope());
    scope.lookups = Some(lookups.clone());
    let test = |source| {
        (
            block_on(Condition::compile(source).unwrap().test(&scope)).unwrap(),
            lookups.0.load(SeqCst),
        )
    };
    assert_eq!(
        test("data.count == 0 && lookups.user.name == 'user'"),
        (false, 0)
    );
    assert_eq!(
        test("data.count == 3 && lookups['org-members'].name == 'org-members'"),
        (true, 1)
    );
    assert!(
        Condition::compile("lookups[id].ok").is_err()
            && render("{{#with lookups}}{{user}}{{/with}}").is_err()
    );
}

#[test]
fn templates_keep_digits_and_always_escape() {
    assert_eq!(
        render("{{data.price}} {{data.big}} {{{data.name}}}").unwrap(),
        "10.50 340282366920938463463374607431768211 &lt;Zoë&gt;"
    );
    assert_eq!(
        render("{{#each data.items}}{{sku}}{{../id}}{{@root.tenant}} {{/each}}").unwrap(),
        "A1north B1north "
    );
    assert_eq!(
        render(
            "{{#if (eq data.price 10.5)}}a{{/if}}{{#ne data.count 3.0}}b{{else}}c{{/ne}}{{eq id 1}}"
        )
        .unwrap(),
        "acfalse"
    );
    assert!(render("{{data.half}}").unwrap().starts_with('\u{fffd}'));
}

#[test]
fn templates_never_print_a_blank() {
    for field in ["data.absent", "data.none", "data.items"] {
        assert!(
            render(&format!("{{{{{field}}}}}"))
                .unwrap_err()
                .contains(field)
        );
    }
}

#[test]
fn a_single_expression_keeps_its_json_type() {
    let table = json!({ "n": "{{data.price}}", "text": "{{data.count}}x", "list": ["{{data.items}}", "{{data.none}}", 1] });
    let rendered = block_on(JsonTemplate::try_from(table).unwrap().render(&scope())).unwrap();
    assert_eq!(
        rendered,
        json::to_value(r#"{"n":10.50,"text":"3x","list":[[{"sku":"A"},{"sku":"B"}],null,1]}"#)
    );
}

#[test]
fn events_convert_to_and_from_the_sdk() {
    let ours = Event::parse(&EVENT.replace(r"\ud800", "")).unwrap();
    let theirs = cloudevents::Event::try_from(&ours).unwrap();
    assert_eq!((theirs.id(), theirs.ty()), ("1", "shop.order"));
    assert_eq!(
        Event::try_from(&theirs).unwrap().to_value(),
        ours.to_value()
    );
}

#[test]
fn the_sdk_reads_activity() {
    let time = "2027-01-02T03:04:05.678Z".parse().unwrap();
    for case in [None, Some("contract/\"1\"")] {
        let activity = Activity {
            kind: "delivery.done",
            id: "1".into(),
            time,
            case,
            data: json!({ "sink": "mail" }),
        };
        let event = cloudevents::Event::try_from(&activity.into_event("acme")).unwrap();
        assert_eq!(
            (event.ty(), event.source().as_str()),
            ("eventfan.delivery.done", "/eventfan/acme")
        );
        assert_eq!((event.id(), event.time()), ("1", Some(&time)));
        assert_eq!(
            event.extension("case").map(ToString::to_string).as_deref(),
            case
        );
        assert_eq!(event.data(), Some(&json!({ "sink": "mail" }).into()));
    }
}

//! Our JSON scanner and writer against serde_json.

use eventfan_core::Event;
use eventfan_json as json;
use eventfan_json::{Detail, Kind, Node, Object};
use fastrand::Rng;
use serde::de::IgnoredAny;
use serde_json::Value;

const LETTERS: [&str; 12] = [
    "a",
    "plain words ",
    "é",
    "😀",
    "\\\"",
    "\\\\",
    "\\n",
    "\\/",
    "\\u00e9",
    "\\ud83d\\ude00",
    "{",
    ":",
];
const SCALARS: [&str; 10] = [
    "0", "-0", "12", "-3.50", "1e9", "2.5E-3", "1e+400", "true", "false", "null",
];
const DAMAGE: [&str; 20] = [
    "", "\"", "\\", "{", "}", "[", "]", ",", ":", "0", "-", ".", "e", "+", "u", " ", "\n", "\0",
    "\u{1f}", "é",
];

fn space(rng: &mut Rng) -> &'static str {
    ["", "", "", " ", "\r\n\t"][rng.usize(..5)]
}

fn string(rng: &mut Rng) -> String {
    let length = [rng.usize(..4), rng.usize(..60)][rng.usize(..8) / 7];
    format!(
        "\"{}\"",
        (0..length)
            .map(|_| LETTERS[rng.usize(..LETTERS.len())])
            .collect::<String>()
    )
}

fn value(rng: &mut Rng, depth: usize) -> String {
    let items = 0..rng.usize(..5);
    let text = match rng.u8(..if depth == 0 { 2 } else { 5 }) {
        0 => SCALARS[rng.usize(..SCALARS.len())].into(),
        1 => string(rng),
        2 => format!(
            "[{}{}]",
            items
                .map(|_| value(rng, depth - 1))
                .collect::<Vec<_>>()
                .join(","),
            space(rng)
        ),
        _ => {
            let member = |_| {
                format!(
                    "{}{}{}:{}",
                    space(rng),
                    string(rng),
                    space(rng),
                    value(rng, depth - 1)
                )
            };
            format!(
                "{{{}{}}}",
                items.map(member).collect::<Vec<_>>().join(","),
                space(rng)
            )
        }
    };
    format!("{}{text}{}", space(rng), space(rng))
}

#[test]
fn json_is_read_as_serde_reads_it() {
    for seed in 0..3000 {
        let text = value(&mut Rng::with_seed(seed), 3);
        let expected: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(json::to_value(&text), expected, "seed {seed}");
        let members = json::members(&text).ok().map(|members| {
            members
                .iter()
                .map(|(name, value)| (&**name, serde_json::from_str::<Value>(value).unwrap()))
                .collect()
        });
        assert_eq!(
            members,
            expected.is_object().then_some(expected),
            "seed {seed}"
        );
    }
}

/// Builds the tree again from an outline, up to the bracket that closes this level.
fn members_in(json: &str, nodes: &mut std::slice::Iter<Node>) -> Vec<(String, Value)> {
    let mut members = Vec::new();
    while let Some(Node { key, value }) = nodes.next().filter(|node| node.value.kind != Kind::Close)
    {
        let value = match (value.kind, value.text(json)) {
            (Kind::Open, bracket) if bracket == "{" => {
                members_in(json, nodes).into_iter().collect()
            }
            (Kind::Open, _) => {
                let elements = members_in(json, nodes);
                assert!(elements.iter().all(|(key, _)| key.is_empty()));
                elements.into_iter().map(|(_, element)| element).collect()
            }
            (Kind::PlainString | Kind::EscapedString, text) => text.into(),
            (_, text) => serde_json::from_str(&text).unwrap(),
        };
        members.push((key.text(json).into(), value));
    }
    members
}

#[test]
fn an_outline_holds_the_whole_event() {
    for seed in 0..3000 {
        let data = value(&mut Rng::with_seed(seed), 3);
        let text =
            format!(r#"{{"specversion":"1.0","id":"1","data":{data},"source":"/","type":"t"}}"#);
        let expected: Value = serde_json::from_str(&text).unwrap();
        for detail in [Detail::Members, Detail::Outline] {
            let event = Event::from_object(Object::read(&text, detail).unwrap()).unwrap();
            let found: Value = members_in(&text, &mut event.outline().iter())
                .into_iter()
                .collect();
            assert_eq!(found, expected, "seed {seed}");
            assert_eq!(event.size() > text.len(), detail == Detail::Outline);
        }
    }
}

#[test]
fn a_large_event_holds_no_outline_until_it_is_asked() {
    let text = format!(
        r#"{{"specversion":"1.0","id":"1","source":"/","type":"t","data":[{}0]}}"#,
        "0,".repeat(99_999)
    );
    let event = Event::from_object(Object::read(&text, Detail::Outline).unwrap()).unwrap();
    assert_eq!(
        (event.size(), event.outline().len()),
        (text.len(), 4 + 2 + 100_000)
    );
}

#[test]
fn damaged_json_is_refused_as_serde_refuses_it() {
    let mut refused = 0;
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let whole = value(rng, 3);
        for _ in 0..10 {
            let start = whole.floor_char_boundary(rng.usize(..=whole.len()));
            let end = whole.floor_char_boundary(start + [0, 1, whole.len()][rng.usize(..7) / 3]);
            let text = [
                &whole[..start],
                DAMAGE[rng.usize(..DAMAGE.len())],
                &whole[end..],
            ]
            .concat();
            let expected = serde_json::from_str::<IgnoredAny>(&text)
                .map(drop)
                .map_err(|error| error.to_string());
            assert_eq!(
                json::validate(&text).map_err(|error| error.to_string()),
                expected,
                "seed {seed}: {text}"
            );
            let is_object = expected.is_ok() && text.trim_start().starts_with('{');
            assert_eq!(
                json::members(&text).is_ok(),
                is_object,
                "seed {seed}: {text}"
            );
            refused += usize::from(expected.is_err());
        }
    }
    assert!(
        (10_000..25_000).contains(&refused),
        "{refused} of 30,000 were refused"
    );
}

#[test]
fn every_escape_reads_as_its_character() {
    assert_eq!(
        json::text_of(r#""\b\f\n\r\t\/\\n\"""#),
        "\u{8}\u{c}\n\r\t/\\n\""
    );
    assert_eq!(
        json::text_of(r#""\ud83d\u0041\ude00\ud83d\ude00\ud83d""#),
        "?A?😀?".replace('?', "\u{fffd}\u{fffd}\u{fffd}")
    );
}

#[test]
fn one_line_hides_no_damage() {
    assert_eq!(
        json::one_line("{\"a b\": [1,\r\n 2]}\n"),
        r#"{"a b":[1,2]}"#
    );
    assert_eq!(json::one_line("{\"a\":1}\ngarbage"), r#"{"a":1} garbage"#);
}

#[test]
fn any_depth_is_walked_without_the_stack() {
    let text = format!(
        "{{\"a\":{}1{}}}",
        "[{\"b\":".repeat(100_000),
        "}]".repeat(100_000)
    );
    let object = Object::read(&text, Detail::Outline).unwrap();
    assert_eq!((object.members().len(), object.depth()), (1, 200_001));
    assert_eq!(json::depth(&text), Some(200_001));
}

#[test]
fn quoted_text_reads_back() {
    let everything: String = ('\0'..'\u{900}')
        .chain(['😀'])
        .chain(['\u{1f}'; 600])
        .chain(['"'; 600])
        .collect();
    let random = (0..2000).map(|seed| {
        let mut rng = Rng::with_seed(seed);
        let kinds = rng.usize(1..=8);
        (0..rng.usize(..200))
            .map(|_| ['a', 'é', '"', '\\', '\n', '\r', '\t', '\0'][rng.usize(..kinds)])
            .collect()
    });
    for text in random.chain([everything]) {
        let mut quoted = b"[".to_vec();
        json::push_quoted(&mut quoted, &text);
        quoted.push(b']');
        assert_eq!(
            serde_json::from_slice::<[String; 1]>(&quoted).unwrap(),
            [text]
        );
    }
}

//! Template folders: those that ship, and a user's own.

use std::fs;

use eventfan_core::{AnySink, testkit};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Route, event, offline, repository, sink};

fn folder(files: &[(&str, &str)]) -> TempDir {
    let root = TempDir::new().unwrap();
    for (file, text) in files {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}

#[tokio::test]
async fn the_nearest_translation_is_chosen_for_each_part_and_partial() {
    let root = folder(&[
        ("hi/subject.hbs", "\u{feff}Hello\r\n"),
        ("hi/subject.de.hbs", "Hallo"),
        ("hi/subject.de-CH.hbs", "Grüezi"),
        ("hi/text.hbs", "{{> bye}}"),
        ("partials/bye.hbs", "Bye {{number 1.5}}\r\r\n"),
        ("partials/bye.de.hbs", "Tschüss {{number 1.5}}"),
    ]);
    let with = json!({ "template": "hi", "locale": "{{data}}" });
    let route = Route::over(root.path(), offline(), with);
    for (locale, subject, text) in [
        (json!("de_CH"), "Grüezi", "Tschüss 1,5\n"),
        (json!("DE-de"), "Hallo", "Tschüss 1,5\n"),
        (json!("fr"), "Hello", "Bye 1.5\n"),
        (json!(null), "Hello", "Bye 1.5\n"),
    ] {
        let mail = route.preview(&event(locale)).await.unwrap();
        assert_eq!(
            (&mail["subject"], &mail["text"]),
            (&json!(subject), &json!(text))
        );
    }
    let own_locale = event(json!("fr")).to("b@x.example (de)".into());
    assert_eq!(
        route.preview(&own_locale).await.unwrap()["subject"],
        "Hallo"
    );
}

#[tokio::test]
async fn only_html_is_escaped_and_a_missing_field_is_named() {
    let root = folder(
        &["hi/subject.hbs", "hi/text.hbs", "hi/html.hbs"].map(|file| (file, "{{{data.name}}}")),
    );
    let route = Route::over(root.path(), offline(), json!({ "template": "hi" }));
    let mail = route
        .preview(&event(json!({ "name": "<b>" })))
        .await
        .unwrap();
    assert_eq!(
        [&mail["subject"], &mail["text"], &mail["html"]],
        ["<b>", "<b>\n", "&lt;b&gt;\n"]
    );
    let failure = route.preview(&event(json!({}))).await.unwrap_err();
    assert_eq!(failure.cause, "hi/subject.hbs: `data.name` is missing");
}

#[test]
fn a_broken_folder_is_refused_at_start_up() {
    let root = folder(&[
        ("bare/subject.hbs", "Hi"),
        ("void/text.hbs", ""),
        ("torn/subject.hbs", "Hi"),
        ("torn/text.hbs", "a\n{{#if x}}"),
    ]);
    let sink = sink(root.path(), offline());
    for (template, expected) in [
        ("bar", "did you mean `bare`?"),
        ("bare", "needs subject.hbs, and text.hbs or html.hbs"),
        ("void", "void/text.hbs: the template is empty"),
        ("torn", "torn/text.hbs: the template has an error at line"),
    ] {
        let error = sink
            .prepare_with(&json!({ "template": template }))
            .unwrap_err();
        assert!(error.message.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn every_shipped_template_renders_the_sample_story_in_both_languages() {
    let story = fs::read_to_string(repository().join("config/apiman.jsonl")).unwrap();
    let approval = json!({
        "id": "a1", "case": "contract/1041", "reason": null, "problem": "HTTP 403", "deciders": ["priya"], "need": 2,
        "deadline": "2025-03-06T08:42:07Z", "link": "https://example.com/l", "status_url": "https://example.com/s",
        "reminder": true, "escalated": false,
    });
    for entry in fs::read_dir(repository().join("templates")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let (ty, is_activity) = match &*name {
            "partials" => continue,
            "account-signup" => ("AccountSignup", false),
            "client-status" => ("ClientVersionStatus", false),
            "contract-decided" => ("ContractApproval", false),
            "contract-requested" | "approve-contract" => ("ContractCreated", false),
            "approval-ask" => ("Event", false),
            _ => ("ContractCreated", true),
        };
        let route = Route::new(offline(), json!({ "template": name }));
        for line in story.lines().filter(|line| line.contains(ty)) {
            let original: Value = serde_json::from_str(line).unwrap();
            let mut delivery = testkit::delivery(line);
            delivery.scope = delivery.scope.with("approval", approval.clone());
            let delivery = if is_activity {
                event(json!({ "approval": approval, "event": original }))
            } else {
                delivery
            };
            let mail = async |locale| {
                route
                    .preview(&delivery.to(format!("a@x.example ({locale})")))
                    .await
                    .expect(&name)
            };
            let (english, german) = (mail("en").await, mail("de").await);
            for part in ["subject", "text", "html"] {
                assert_ne!(
                    english[part], german[part],
                    "{name}: the {part} is translated"
                );
            }
            assert!(
                german["html"]
                    .as_str()
                    .unwrap()
                    .contains(r#"<html lang="de">"#)
            );
        }
    }
}

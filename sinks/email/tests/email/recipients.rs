//! Who gets a mail, and what an event's values can do to its headers: nothing.

use eventfan_core::AnySink;
use mail_parser::MessageParser;
use serde_json::{Value, json};

use crate::scripted::Scripted;
use crate::{Route, event, note_to, offline, relay};

async fn recipients(to: Value, data: Value) -> Result<Vec<String>, String> {
    let route = Route::new(offline(), note_to(to));
    route
        .sink
        .split(&route.with, &event(data))
        .await
        .map(Option::unwrap)
        .map_err(|failure| failure.cause)
}

#[tokio::test]
async fn recipients_come_from_templates_lists_and_expressions() {
    let data = json!({
        "all": ["a@x.example", "b@x.example"],
        "people": [{ "email": "a@x.example", "name": "Ann", "locale": "de_DE" }, { "email": "c@x.example" }],
    });
    for (to, expected) in [
        (json!("{{data.all}}"), vec!["a@x.example", "b@x.example"]),
        (
            json!(["A@X.example", "data.all"]),
            vec!["A@X.example", "b@x.example"],
        ),
        (
            json!("data.people.map(p, p.email)"),
            vec!["a@x.example", "c@x.example"],
        ),
        (
            json!("{{data.people}}"),
            vec!["Ann <a@x.example> (de_DE)", "c@x.example"],
        ),
    ] {
        assert_eq!(recipients(to, data.clone()).await.unwrap(), expected);
    }
    assert_eq!(
        recipients(json!("{{data}}"), json!([])).await.unwrap_err(),
        "`to` names nobody"
    );
    assert_eq!(
        recipients(json!("{{data.email}}"), json!({}))
            .await
            .unwrap_err(),
        "to: `data.email` is missing"
    );
}

#[tokio::test]
async fn a_bad_entry_fails_alone_and_adds_no_recipient() {
    let server = Scripted::start().await;
    let bad = [
        "a@x.example, b@x.example",
        "a@x.example\r\nBcc: <b@x.example>",
        "a@x.example, B <b@x.example>",
        "",
    ];
    let route = Route::new(
        relay(&server.url),
        note_to(json!(["{{data.gone}}", "data.bad", "ok@x.example"])),
    );
    let mut verdicts = route.deliver(&event(json!({ "bad": bad }))).await;

    verdicts.pop().unwrap().unwrap();
    assert_eq!(
        verdicts.remove(0).unwrap_err().cause,
        "to: `data.gone` is missing"
    );
    assert_eq!(verdicts.len(), bad.len());
    assert!(verdicts.into_iter().all(|verdict| {
        verdict
            .unwrap_err()
            .cause
            .ends_with("is not one email address")
    }));
    assert_eq!(server.mails.lock().len(), 1);
}

#[tokio::test]
async fn a_value_arrives_as_the_text_it_was() {
    let server = Scripted::start().await;
    let with = json!({ "to": "{{data}} <ok@x.example>", "subject": "{{data}}", "text": "{{data}}", "html": "<p>{{data}}" });
    let route = Route::new(relay(&server.url), with);
    let long = "語".repeat(150);
    for value in [
        "Hi\r\nBcc: b@x.example",
        "\"A\\\" <b@x.example>, (B)",
        "=?utf-8?q?other?=",
        "a\r\n.\r\nQUIT",
        "محمد",
        &long,
    ] {
        route.send(json!(value)).await.unwrap();
        let raw = server.mails.lock().pop().unwrap();
        assert!(raw.is_ascii() && raw.lines().all(|line| line.len() <= 998));
        let mail = MessageParser::new().parse(&raw).unwrap();
        let to: Vec<_> = mail
            .to()
            .unwrap()
            .mailboxes()
            .map(|to| (to.name(), to.address()))
            .collect();
        let on_one_line = value.replace("\r\n", " ");
        assert_eq!(to, [(Some(&*on_one_line), Some("ok@x.example"))]);
        assert_eq!((mail.subject(), mail.bcc()), (Some(&*on_one_line), None));
        assert_eq!(mail.body_text(0).unwrap().trim_end(), value);
        assert!(!mail.body_html(0).unwrap().contains("<b@"));
    }
}

#[tokio::test]
async fn a_repeat_keeps_its_id_and_a_case_keeps_its_thread() {
    let server = Scripted::start().await;
    let route = Route::new(relay(&server.url), note_to("{{data}}@x.example"));
    for (name, case) in [
        ("a", "order/1"),
        ("a", "order/1"),
        ("b", "order/1"),
        ("c", "order/2\r\n"),
    ] {
        let mut delivery = event(json!(name));
        delivery.scope.case = Some(case.into());
        route.deliver(&delivery).await.remove(0).unwrap();
    }
    let raw = server.mails.lock();
    let mails: Vec<_> = raw
        .iter()
        .map(|raw| MessageParser::new().parse(raw).unwrap())
        .collect();
    let ids: Vec<_> = mails
        .iter()
        .map(|mail| mail.message_id().unwrap())
        .collect();
    let threads: Vec<_> = mails
        .iter()
        .map(|mail| mail.references().unwrap().iter().next().unwrap())
        .collect();
    assert!(ids[0] == ids[1] && ids[1] != ids[2] && ids[0].ends_with("@example.com"));
    assert!(threads[0] == threads[2] && threads[2] != threads[3]);
}

//! `init`, `check`, `test`, `explain` and `schema`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Cluster, Endpoint, Finished, Site, event, eventfan, free_port};

async fn run(dir: &TempDir, arguments: &[&str]) -> Finished {
    Finished::of(&mut eventfan(dir.path(), arguments)).await
}

/// Apiman's sample events and templates, with a small config for them.
pub async fn initialised() -> TempDir {
    let dir = TempDir::new().unwrap();
    assert!(
        run(&dir, &["init", "--apiman"])
            .await
            .succeeded()
            .stdout
            .contains("templates/partials/brand.hbs")
    );
    fs::write(
        dir.path().join("eventfan.toml"),
        include_str!("../data/portal/eventfan.toml"),
    )
    .unwrap();
    fs::write(
        dir.path().join("eventfan.test.toml"),
        include_str!("../data/portal/eventfan.test.toml"),
    )
    .unwrap();
    dir
}

fn edit(file: &Path, change: impl FnOnce(String) -> String) {
    fs::write(file, change(fs::read_to_string(file).unwrap())).unwrap();
}

#[tokio::test]
async fn init_writes_a_config_that_passes_its_tests_and_overwrites_nothing() {
    let dir = TempDir::new().unwrap();
    run(&dir, &["init"]).await.succeeded();
    run(&dir, &["check"]).await.succeeded();
    assert!(
        run(&dir, &["test"])
            .await
            .succeeded()
            .stdout
            .ends_with("3 passed\n")
    );
    let explained = run(&dir, &["explain", "events.jsonl"])
        .await
        .succeeded()
        .stdout;
    assert!(
        explained.contains("Your order A-1") && !explained.contains("apiman"),
        "{explained}"
    );

    fs::create_dir(dir.path().join("templates/partials")).unwrap();

    let brand = dir.path().join("templates/partials/brand.hbs");
    fs::write(&brand, "Acme").unwrap();
    assert!(
        run(&dir, &["init"])
            .await
            .stderr
            .contains("eventfan.toml exists already")
    );
    run(&dir, &["init", "--apiman", "--config", "apiman.toml"])
        .await
        .succeeded();
    assert_eq!(fs::read_to_string(brand).unwrap(), "Acme");

    run(&dir, &["test", "--config", "apiman.toml"])
        .await
        .succeeded();
}

#[tokio::test]
async fn a_failing_case_shows_a_diff() {
    let dir = initialised().await;
    edit(
        &dir.path().join("templates/account-signup/subject.hbs"),
        |text| text.replace("Welcome", "Hello"),
    );
    edit(&dir.path().join("eventfan.toml"), |text| {
        text.replace("when = \"data.approvalRequired\"", "when = 'false'")
    });
    edit(&dir.path().join("eventfan.test.toml"), |text| {
        text.replace("expect = [{ sink = \"audit\" }]", "expect = []")
    });

    let Finished {
        code,
        stdout,
        stderr,
    } = run(&dir, &["test"]).await;
    assert_eq!((code, &*stderr), (Some(1), "error: 3 of 3 tests failed\n"));
    for expected in [
        "- subject: \"Welcome, Ada\"\n    + subject: \"Hello, Ada\"",
        "- sink: \"review\"",
        "+ sink: \"audit\"",
    ] {
        assert!(stdout.contains(expected), "{stdout}");
    }
}

#[tokio::test]
async fn a_fault_in_a_case_or_template_is_named_by_its_place() {
    let dir = initialised().await;
    fs::write(
        dir.path().join("more.toml"),
        "[[test]]\nname = 'a'\nevent.type = 't'\nexpect = [{ sink = 'mial' }]",
    )
    .unwrap();
    let fault = run(&dir, &["test", "more.toml"]).await.stderr;
    assert!(
        fault.contains("more.toml:4:") && fault.contains("did you mean `mail`?"),
        "{fault}"
    );

    fs::write(
        dir.path().join("templates/approve-contract/text.de.hbs"),
        "{{dtae time}}",
    )
    .unwrap();
    let Finished { code, stderr, .. } = run(&dir, &["check"]).await;
    assert!(
        code == Some(2)
            && stderr.contains("text.de.hbs: unknown helper `dtae`; did you mean `date`?"),
        "{stderr}"
    );

    let dir = initialised().await;
    edit(&dir.path().join("eventfan.toml"), |text| {
        text.replace(r#", to = "{{data.emailAddress}}""#, "")
    });
    assert!(
        run(&dir, &["check"])
            .await
            .stderr
            .contains("routes.1.with: add the key `to`")
    );
}

#[tokio::test]
async fn explain_gives_each_routes_reason_and_the_mail() {
    let dir = initialised().await;
    let explained = run(&dir, &["explain", "events.jsonl", "--json"])
        .await
        .succeeded()
        .json_lines();
    let request = &explained[1];
    assert_eq!(request["case"], "contract/1041");
    let matches: Vec<_> = request["routes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|route| &route["matches"])
        .collect();
    assert_eq!(matches, [true, false, true, true, false]);
    assert_eq!(
        request["routes"][1]["why"],
        "the type is not `#.AccountSignupEvent`"
    );
    assert_eq!(
        request["deliveries"][1]["subject"],
        "Ihre Anfrage für Invoices 2.0"
    );

    let text = run(&dir, &["explain", "events.jsonl", "--html", "out"])
        .await
        .succeeded()
        .stdout;
    assert!(text.contains("| Guten Tag Jürgen Müller,"), "{text}");
    assert!(
        fs::read_to_string(dir.path().join("out/2-2.html"))
            .unwrap()
            .contains("<h1>Ihre Anfrage ist eingegangen")
    );

    edit(&dir.path().join("events.jsonl"), |text| {
        text.replace("\"apiId\"", "\"api\"")
    });
    let Finished { code, stdout, .. } = run(&dir, &["explain", "events.jsonl"]).await;
    assert!(
        code == Some(1) && stdout.contains("`data.apiId` is missing"),
        "{stdout}"
    );
}

#[tokio::test]
async fn explain_makes_only_the_lookups_and_shows_no_secret() {
    let (site, api) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::start(async |_| r#"{"tier":"gold"}"#).await,
    );
    site.configure(&format!(
        "[sinks.api]\nkind = 'webhook'\nurl = '{}'\n
        [lookups.customer]\ncall = 'api'\nwith = {{ method = 'GET', path = '/customer' }}\n
        [[routes]]\ntype = '#'\nto = 'api'\nwith.json = {{ tier = '{{{{lookups.customer.tier}}}}', key = '${{KEY:-hunter+2/\"}}' }}\nwith.query.key = '${{KEY:-hunter+2/\"}}'",
        api.url
    ));
    site.write("event.json", &event(1, "order", json!({})).to_string());
    let body = async |more: &[&str]| {
        site.json(&[&["explain", "event.json"], more].concat())
            .await[0]["deliveries"][0]["body"]
            .take()
    };
    assert_eq!(
        body(&[]).await,
        json!({ "tier": "gold", "key": "[secret]" })
    );
    assert_eq!(
        body(&["--lookup", r#"customer={"tier":"tin"}"#]).await["tier"],
        "tin"
    );
    assert!(
        !site
            .run(&["explain", "event.json"])
            .await
            .succeeded()
            .stdout
            .contains("hunter")
    );
    assert_eq!(
        api.answered()
            .iter()
            .map(|request| request.method.as_str())
            .collect::<Vec<_>>(),
        ["GET"; 2]
    );
}

#[tokio::test]
async fn check_live_tries_every_connection_and_lists_permissions() {
    let (site, up) = (
        Site::new(Cluster::mock(), 2).await,
        Endpoint::accepting().await,
    );
    site.configure(&format!(
        "[sinks.up]\nkind = 'webhook'\nurl = '{}'\n
        [sinks.down]\nkind = 'email'\nurl = 'smtp://127.0.0.1:{}'\nfrom = 'a@example.com'\n
        [[routes]]\ntype = '#'\nto = 'up'",
        up.url,
        free_port()
    ));
    site.run(&["check"]).await.succeeded();
    assert!(up.answered().is_empty());

    let live = site.run(&["check", "--live", "--json"]).await;
    let lines = live.json_lines();
    let checks: Value = lines
        .iter()
        .filter_map(|line| Some((line["check"].as_str()?, line["ok"].clone())))
        .collect();
    let expected = json!({ "eventfan.toml": true, "kafka": true, "store": true, "sink down": false, "sink up": true });
    assert_eq!((live.code, checks), (Some(1), expected), "{}", live.stdout);
    assert!(
        lines
            .iter()
            .any(|line| line["on"] == "Kafka group" && line["name"] == format!("{}.up", site.name))
    );
}

#[tokio::test]
async fn the_schema_gives_each_kind_its_own_keys() {
    let schema: Value =
        serde_json::from_str(&run(&TempDir::new().unwrap(), &["schema"]).await.stdout).unwrap();
    let kinds = schema["properties"]["sinks"]["additionalProperties"]["anyOf"]
        .as_array()
        .unwrap();
    let email = kinds
        .iter()
        .find(|kind| kind["properties"]["kind"]["enum"] == json!(["email"]))
        .unwrap();
    assert_eq!(
        ["from", "timeout", "secret"].map(|key| email["properties"].get(key).is_some()),
        [true, true, false]
    );
    assert_eq!(email["additionalProperties"], false);
    let paused = &email["properties"]["paused"];
    assert_eq!(paused["type"], json!(["boolean", "string"]));
    assert_eq!(paused["pattern"], r"\$\{");
    assert_eq!(
        schema.to_string().matches("$ref").count(),
        schema.to_string().matches("#/definitions/with").count()
    );
}

const REFUNDS: &str = r#"
[sinks.mail]
kind = "email"
url = "smtp://127.0.0.1:1"
from = "shop@example.com"
[sinks.shop]
kind = "webhook"
url = "http://127.0.0.1:1"
[sinks.refunds]
kind = "approval"
steps = [{ ask = "mail", people = "data.team", need = 2, with = { subject = "Pay {{data.id}}?", text = "{{approval.link}}" } }]
on_approved = { call = "shop", with = { path = "/pay/{{data.id}}", json.by = "{{approval.deciders}}" } }
[[routes]]
type = "refund"
to = "refunds"
"#;

#[tokio::test]
async fn explain_renders_an_approvals_calls_and_finds_their_typos() {
    let site = Site::new(Cluster::mock(), 1).await;
    let data = json!({ "id": 7, "requester": "a@example.com", "team": ["a@example.com", "b@example.com", "c@example.com"] });
    site.write("event.json", &event(1, "refund", data).to_string());
    site.configure(REFUNDS);
    let shown = site.json(&["explain", "event.json"]).await[0]["deliveries"][0].take();
    let (step, others) = (
        &shown["steps"][0],
        json!(["b@example.com", "c@example.com"]),
    );
    assert_eq!(
        (&step["people"], &step["need"], &step["call"]["subject"]),
        (&others, &json!(2), &json!("Pay 7?"))
    );
    assert_eq!(
        (
            &shown["on_approved"]["path"],
            &shown["on_approved"]["body"]["by"]
        ),
        (&json!("/pay/7"), &others)
    );

    for (right, place) in [
        ("Pay {{data.id}}", "step 1"),
        ("/pay/{{data.id}}", "on_approved"),
    ] {
        site.configure(&REFUNDS.replace(right, &right.replace("id", "ID")));
        let Finished { code, stdout, .. } = site.run(&["explain", "event.json"]).await;
        assert!(
            code == Some(1) && stdout.contains(place) && stdout.contains("`data.ID` is missing"),
            "{stdout}"
        );
    }
}

#[tokio::test]
async fn status_and_dead_say_what_they_know_on_a_broker_that_lists_no_groups() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(REFUNDS);
    let rows = site.json(&["status"]).await;
    assert_eq!(
        rows.iter().map(|row| &row["state"]).collect::<Vec<_>>(),
        ["called", "unknown", "called"]
    );
    assert_eq!(
        (&rows[1]["workers"], &rows[1]["approvals"]),
        (&Value::Null, &json!({ "pending": 0, "failed": 0 }))
    );

    assert!(
        site.run(&["dead", "replay", "--dry-run"])
            .await
            .stdout
            .ends_with("Would replay 0.\n")
    );
    assert!(site.json(&["dead", "drop", "--dry-run"]).await.is_empty());
    assert!(
        site.run(&["dead", "show", "abc"])
            .await
            .stderr
            .contains("found no dead letter whose id starts with `abc`")
    );
    assert_eq!(
        site.run(&["dead", "list", "--sink", "shpo"]).await.code,
        Some(2)
    );
}

#[tokio::test]
async fn a_reload_names_the_keys_that_take_a_restart() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(REFUNDS);
    let worker = site.worker();
    worker.logs("listening on").await;
    let changed = REFUNDS
        .replace("need = 2", "need = 3")
        .replace("http://127.0.0.1:1", "http://127.0.0.1:1/hidden");
    site.configure(&changed.replace("kind = \"email\"", "kind = 'email'\npaused = true"));
    worker.signal("HUP");
    worker
        .logs("until a restart: sinks.refunds.steps, sinks.shop.url")
        .await;
    assert!(!worker.log().contains("hidden"));
}

/// Runs one case, named `n`, on a config.
async fn test_case(config: &str, case: &str) -> Finished {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(config);
    site.write(
        "eventfan.test.toml",
        &format!("[[test]]\nname = 'n'\n{case}"),
    );
    site.run(&["test"]).await
}

#[tokio::test]
async fn a_case_holds_a_sequence_of_events_and_suppresses_repeats() {
    let config = "[sinks.hook]\nkind = 'webhook'\nurl = 'http://127.0.0.1:1'\n\
        [[cases]]\ntype = '#'\nkey = 'of/{{type}}'\n[[routes]]\ntype = '#'\nto = 'hook'";
    let events = "events = [{ type = 'a' }, { type = 'a', id = '1' }, { type = 'b' }]";
    let expecting = |second: usize| {
        format!(
            "{events}\nexpect = [{{ sink = 'hook', caused_by = 1 }}, \
             {{ sink = 'hook', caused_by = {second}, case = 'of/b', body.id = '3' }}]"
        )
    };
    test_case(config, &expecting(3)).await.succeeded();
    let wrong = test_case(config, &expecting(2)).await;
    assert!(wrong.stdout.contains("+ caused_by: 3"), "{wrong:?}");

    for (case, hint) in [
        (
            "events = []",
            "test.toml:3:1: test.0.events: give at least one",
        ),
        (
            "events = [{ type = 'a' }, 5]",
            "test.toml:3:27: test.0.events.1: expected a table",
        ),
        ("", "give either `event` or `events`"),
    ] {
        let run = test_case(config, &format!("{case}\nexpect = []")).await;
        assert!(run.code == Some(2) && run.stderr.contains(hint), "{run:?}");
    }
}

#[tokio::test]
async fn a_case_fails_on_a_lookup_that_is_not_given_or_too_few_people() {
    let config = REFUNDS.replace("data.team", "lookups.team") + "[lookups.team]\ncall = 'shop'";
    let request = "event = { type = 'refund', data.id = 7 }\nexpect = [{ sink = 'refunds' }]\n";
    let with_team = |team: &str| format!("{request}lookups.team = {team}");
    test_case(&config, &with_team("['a@example.com', 'b@example.com']"))
        .await
        .succeeded();

    let no_reply = test_case(&config, request).await;
    let names_it = no_reply.stdout.contains("give its reply as `lookups.team`");
    assert!(no_reply.code == Some(1) && names_it, "{no_reply:?}");

    let alone = with_team("['a@example.com']");
    let too_few = test_case(&config, &alone).await;
    let says_so = too_few.stdout.contains("1 can be asked");
    assert!(too_few.code == Some(1) && says_so, "{too_few:?}");
    let expected = "'refunds', steps = [{ problem.contains = '1 can be asked' }]";
    test_case(&config, &alone.replace("'refunds'", expected))
        .await
        .succeeded();
}

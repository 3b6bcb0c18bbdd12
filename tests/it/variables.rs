//! A command needs only the variables that it uses.

use serde_json::json;

use crate::support::{Cluster, Endpoint, Finished, Site, event};

const MASK_KEY: (&str, &str) = ("MASK_KEY", "sixteen-characters");

/// No variable here has a value.
const SECRETS: &str = r##"
[server.tokens.admin]
token = "${ADMIN_TOKEN}"
can = "read"
[inputs.queue]
url = "${INPUT_URL}"
queue = "q"
[sinks.audit]
kind = "audit"
mask = { hash = "data.email", key = "${MASK_KEY}" }
[sinks.mail]
kind = "email"
url = "smtp://shop:${SMTP_PASSWORD}@127.0.0.1:1"
from = "shop@example.com"
[sinks.bus]
kind = "amqp"
url = "${BUS_URL}"
[sinks.crm]
kind = "webhook"
url = "${CRM_URL}"
secret = "${file:absent.txt}"
auth.token = "${CRM_TOKEN}"
concurrency = "${CRM_CALLS}"
[sinks.odd]
kind = "webhook"
url = "http://127.0.0.1:1"
format = "${ODD_FORMAT}"
[[routes]]
type = "#"
to = "audit"
[[routes]]
type = "order"
to = "crm"
with.json = { id = "{{data.id}}", key = "${CRM_KEY}" }
[[routes]]
type = "order"
to = "mail"
with = { to = "{{data.email}}", subject = "Order {{data.id}}", text = "Thanks" }
[[routes]]
type = "alert"
to = "mail"
with = { to = "${OPERATOR}", subject = "Alert", text = "Look" }
[[routes]]
type = "large"
when = "data.sum > ${LIMIT}"
to = "bus"
[[routes]]
type = "odd"
to = "odd"
"##;

async fn site_with(config: &str) -> Site {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(config);
    site
}

fn assert_lacks(run: &Finished, variable: &str) {
    let names_it = run.stderr.contains(&format!("{variable} is not set"));
    assert!(run.code == Some(2) && names_it, "{run:?}");
}

#[tokio::test]
async fn kafkas_commands_need_no_secret_of_a_sink_or_the_store() {
    let review = "[sinks.review]\nkind = 'approval'\n[store]\nurl = '${STORE_URL}'";
    let site = site_with(&format!("{SECRETS}{review}")).await;
    site.write("event.json", &event(1, "order", json!({})).to_string());
    site.run(&["send", "event.json"]).await.succeeded();
    let rows = site.json(&["status"]).await;
    let row = |sink: &str| rows.iter().find(|row| row["sink"] == sink).unwrap();
    assert_eq!(row("crm")["lag"], 1);
    assert_eq!(
        row("review")["approvals"],
        json!({ "pending": null, "failed": null })
    );
    assert!(site.json(&["dead", "list"]).await.is_empty());
    assert!(site.json(&["parked", "list"]).await.is_empty());

    assert_lacks(&site.run(&["check"]).await, "INPUT_URL");
    assert_lacks(&site.run(&["run"]).await, "INPUT_URL");
    assert_lacks(&site.run(&["dead", "drop", "--all"]).await, "MASK_KEY");
    site.configure("activity_topic = '${ACTIVITY}'");
    assert_lacks(&site.run(&["status"]).await, "ACTIVITY");
}

#[tokio::test]
async fn an_auditor_needs_only_the_store_and_the_key_of_hashes() {
    let site = site_with(
        "[sinks.audit]\nkind = 'audit'\nmask = { hash = 'data.email', key = '${MASK_KEY}' }\n\
         [[routes]]\ntype = '#'\nto = 'audit'",
    )
    .await;
    let with_key =
        async |arguments: &[&str]| Finished::of(site.command(arguments).envs([MASK_KEY])).await;
    let order = event(1, "order", json!({ "email": "ada@example.com" }));
    site.produce([("", order)]).await;
    with_key(&["run", "--drain"]).await.succeeded();

    let kafka = "[kafka]\nbrokers = '${BROKERS}'\ntopics = '${TOPICS}'";
    let config = format!("name = '{}'\n{kafka}{SECRETS}", site.name);
    site.write("eventfan.toml", &config);
    let search = ["audit", "search", "ada@example.com", "--json"];
    assert_eq!(with_key(&search).await.succeeded().json_lines().len(), 1);
    with_key(&["audit", "show", "1"]).await.succeeded();
    assert_lacks(&site.run(&search).await, "MASK_KEY");

    site.write("eventfan.toml", &config.replace("hash =", "drop ="));
    site.run(&["audit", "show", "1"]).await.succeeded();
    site.write(
        "eventfan.toml",
        &format!("{config}[store]\npath = '${{STORE}}'"),
    );
    assert_lacks(&with_key(&search).await, "STORE");
}

#[tokio::test]
async fn a_test_case_fails_only_on_a_variable_that_decides_its_deliveries() {
    let site = site_with("").await;
    let servers =
        "[kafka]\nbrokers = '${BROKERS}'\ntopics = '${TOPICS}'\n[store]\nurl = '${STORE_URL}'";
    site.write("eventfan.toml", &format!("{servers}{SECRETS}"));
    site.write(
        "eventfan.test.toml",
        r#"[[test]]
        name = "order"
        event = { type = "order", data = { id = 7, email = "ada@example.com" } }
        expect = [
          { sink = "audit", event = { not_contains = "ada@example.com" } },
          { sink = "crm", body = { id = 7, key = "${CRM_KEY}" } },
          { sink = "mail", subject = "Order 7" },
        ]"#,
    );
    site.run(&["test"]).await.succeeded();

    for (ty, variable) in [
        ("alert", "OPERATOR"),
        ("large", "LIMIT"),
        ("odd", "ODD_FORMAT"),
    ] {
        let case =
            format!("[[test]]\nname = 'n'\nevent.type = '{ty}'\nexpect = [{{ sink = 'audit' }}]");
        site.write("eventfan.test.toml", &case);
        let run = site.run(&["test"]).await;
        let names_it = run.stdout.contains(&format!("{variable} is not set"));
        assert!(run.code == Some(1) && names_it, "{run:?}");
    }

    let with_typo = SECRETS.replace("auth.token", "atuh.token = 'x'\nauth.token");
    site.write("eventfan.toml", &format!("{servers}{with_typo}"));
    assert!(
        site.run(&["test"])
            .await
            .stderr
            .contains("did you mean `auth`?")
    );
}

#[tokio::test]
async fn explain_makes_no_lookup_that_lacks_a_secret() {
    let api = Endpoint::start(async |_| "gold").await;
    for (in_sink, in_lookup) in [
        ("auth.token = '${KEY}'", ""),
        ("", "with.query.key = '${KEY}'"),
    ] {
        let site = site_with(&format!(
            "[sinks.api]\nkind = 'webhook'\nurl = '{}'\n{in_sink}\n\
             [lookups.tier]\ncall = 'api'\n{in_lookup}\n\
             [[routes]]\ntype = '#'\nto = 'api'\nwith.text = '{{{{lookups.tier}}}}'",
            api.url
        ))
        .await;
        site.write("event.json", &event(1, "order", json!({})).to_string());
        let run = site.run(&["explain", "event.json"]).await;
        assert!(
            run.code == Some(1) && run.stdout.contains("KEY is not set"),
            "{run:?}"
        );
        site.run(&["explain", "event.json", "--lookup", "tier=1"])
            .await
            .succeeded();
    }
    assert!(api.answered().is_empty());
}

//! Faults in a config stop the start, with file, line and a likely fix.

use tempfile::TempDir;

use crate::support::*;

const BASE: &str = "[kafka]\nbrokers = '127.0.0.1:1'\ntopics = ['in']\n[sinks.hook]\nkind = 'webhook'\nurl = 'http://127.0.0.1:1'\n";

async fn start(config: &str) -> Finished {
    let dir = TempDir::new().unwrap();
    std::fs::write(dir.path().join("eventfan.toml"), config).unwrap();
    let variables = [("PASSWORD", "hunter2-hunter2"), ("EMPTY", "")];
    Finished::of(eventfan(dir.path(), &["run"]).envs(variables)).await
}

#[tokio::test]
async fn each_fault_is_placed_and_explained() {
    let route = |rest: &str| format!("[[routes]]\ntype = '#'\nto = 'hook'\n{rest}");
    let cases = [
        ("secrett = 'x'".into(), 7, "did you mean `secret`?"),
        ("concurency = 3".into(), 7, "did you mean `concurrency`?"),
        ("concurrency = '${PASSWORD}'".into(), 7, "sinks.hook.concurrency: expected"),
        ("paused = '${PASSWORD}'".into(), 7, "expected true or false; check the value of PASSWORD"),
        ("colour = 3".into(), 7, "batch, concurrency, escape"),
        ("secret = '${EMPTY}'".into(), 7, "EMPTY is empty"),
        ("[[routes]]\ntype = '${EMPTY}'\nto = 'hook'".into(), 8, "for an empty list, write ${EMPTY:-}"),
        ("timeout = 'soon'".into(), 7, "write it like 30s"),
        ("rate = 0".into(), 7, "write it like 50"),
        ("secret = '${NOT_SET_ANYWHERE}'".into(), 7, "NOT_SET_ANYWHERE is not set"),
        ("secret = '${file:absent.txt}'".into(), 7, "cannot read absent.txt"),
        ("secret = \"hunter2-hunter2".into(), 7, "string"),
        ("[sinks.other]\nkind = 'webhok'".into(), 8, "did you mean `webhook`?"),
        ("[sinks.other]\nkind = 'webhook'".into(), 7, "add the key `url`"),
        ("[[route]]".into(), 7, "did you mean `routes`?"),
        ("[[routes]]\ntype = '#'\nto = ['hook', 'hoook']".into(), 9, "did you mean `hook`?"),
        ("[[routes]]\ntype = 'a.b*'\nto = 'hook'".into(), 8, "stand alone between dots"),
        (route("when = 'data.a = 1'"), 10, "compare with `==`"),
        (route("when = 'dta.a'"), 10, "did you mean `data`?"),
        (route("when = 'type.startswith(\"a\")'"), 10, "did you mean `startsWith`?"),
        (route("when = 'id.matches(\"(\")'"), 10, "unclosed group"),
        (route("when = 'lookups.user.ok'"), 10, "unknown lookup `user`"),
        (route("[routes.with]\nmethod = 'PUT'\npath = '/{{data.a'"), 12, "check its braces"),
        (route("with.json = { a = '{{defalt data.a 1}}' }"), 10, "did you mean `default`?"),
        ("[kafka.properties]\n'enable.auto.commit' = true".into(), 8, "to keep its guarantees"),
        ("[kafka.properties]\n'sasl.pasword' = '${PASSWORD}'".into(), 8, "No such configuration property"),
        ("[sinks.mail]\nkind = 'email'\nurl = 'smtp://localhost'\nfrom = 'a@example.com'\n[[routes]]\ntype = '#'\nto = 'mail'\nwith = { template = 'nope', to = 'b@example.com' }".into(), 14, "nope"),
    ];
    for (addition, line, hint) in cases {
        let run = start(&format!("{BASE}{addition}\n")).await;
        let is_helpful =
            run.stderr.contains(&format!("eventfan.toml:{line}:")) && run.stderr.contains(hint);
        assert!(
            run.code == Some(2) && is_helpful && !run.stderr.contains("hunter2"),
            "{addition}\n{run:?}"
        );
    }
}

#[tokio::test]
async fn references_are_resolved_inside_strings_after_parsing() {
    let body = "${ODD} ${file:path.txt} ${NOT_SET_ANYWHERE:-else} $${ODD} ${{data.price}}";
    let (site, endpoint) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    site.configure(&(crate::delivery::hook(&endpoint, "") + &format!("with.text = '{body}'")));
    site.write("path.txt", "from-file\r\n");
    site.produce([("", event(1, "a", serde_json::json!({ "price": 5 })))])
        .await;
    Finished::of(site.command(&["run", "--drain"]).env("ODD", "a\"b\n[x]"))
        .await
        .succeeded();
    assert_eq!(
        endpoint.accepted()[0].body,
        "a\"b\n[x] from-file else ${ODD} $5"
    );
}

#[tokio::test]
async fn a_reference_gives_the_type_that_its_key_takes() {
    let site = Site::new(Cluster::mock(), 1).await;
    let endpoint = Endpoint::accepting().await;
    site.configure(&format!(
        "[sinks.hook]\nkind = 'webhook'\nurl = '{}'\n\
         concurrency = '${{N}}'\nmax_reply = '${{N}}'\npaused = '${{PAUSED:-false}}'\n\
         headers = {{ x-pin = '${{N}}', x-types = '${{TYPES}}' }}\n\
         [[routes]]\ntype = '${{TYPES}}'\nto = 'hook'\nwith.json.pin = '${{N}}'",
        endpoint.url
    ));
    let events = ["a", "b", "c"].map(|ty| ("", event(ty, ty, serde_json::json!({}))));
    site.produce(events).await;
    let variables = [("N", "123"), ("TYPES", "a, c")];
    let mut run = site.command(&["run", "--drain"]);
    Finished::of(run.envs(variables)).await.succeeded();

    let requests = endpoint.accepted();
    assert_eq!(requests.len(), 2);
    assert_eq!(requests[0].body, r#"{"pin":"123"}"#);
    assert_eq!(requests[0].headers["x-pin"], "123");
    assert_eq!(requests[0].headers["x-types"], "a, c");
}

#[tokio::test]
async fn a_reference_gives_a_list_in_a_with_table_too() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(
        "[sinks.mail]\nkind = 'email'\nurl = 'smtp://127.0.0.1:1'\nfrom = 'a@example.com'\n\
         [[routes]]\ntype = '#'\nto = 'mail'\nwith = { to = '${TO}', subject = 's', text = 't' }",
    );
    site.write(
        "event.json",
        &event(1, "a", serde_json::json!({})).to_string(),
    );
    for (to, mails) in [
        ("jo@example.com,al@example.com", 2),
        (r#"["Jo <jo@example.com>", "al@example.com"]"#, 2),
        (r#""Doe, Jo" <jo@example.com>"#, 1),
    ] {
        let mut explain = site.command(&["explain", "event.json", "--json"]);
        let explained = Finished::of(explain.env("TO", to)).await.succeeded();
        let deliveries = &explained.json_lines()[0]["deliveries"];
        assert_eq!(deliveries.as_array().unwrap().len(), mails, "{to}");
    }
}

//! Links, the API and the command line, under `dev`, with a config that has every kind of sink and no read-back.

use eventfan_stand_ins::{Manager, StandIns};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::{TOKEN, link_in, link_templates, logged, request};
use crate::support::{Cluster, Finished, Process, Site, eventually};

const SECRETS: [(&str, &str); 2] = [
    ("RULES_SECRET", "whsec_c2VjcmV0LW9mLXRoZS1ydWxlcy1zZXJ2aWNl"),
    ("APIMAN_SECRET", "client-secret"),
];

struct Dev {
    site: Site,
    stand_ins: StandIns,
    url: String,
    token: String,
    _process: Process,
}

impl Dev {
    async fn playing(request: &Value, mut apiman: Manager) -> Self {
        apiman.request(&request["data"]);
        let (site, stand_ins) = (
            Site::new(Cluster::mock(), 1).await,
            StandIns::start(apiman).await.unwrap(),
        );
        let mut config =
            include_str!("../../data/every-sink.toml").replace("127.0.0.1:8080", "127.0.0.1:0");
        for host in ["rules", "apiman", "sso"] {
            config = config.replace(&format!("https://{host}.example.com"), &stand_ins.url);
        }
        site.write("eventfan.toml", &config);
        site.write("request.json", &request.to_string());
        link_templates(&site);
        let process = site.spawn(
            site.command(&["dev", "request.json", "--json"])
                .envs(SECRETS),
        );
        let url = logged(&process, "console")
            .await
            .split("/#")
            .next()
            .unwrap()
            .to_owned();
        Self {
            token: logged(&process, "token").await,
            site,
            stand_ins,
            url,
            _process: process,
        }
    }

    async fn get(&self, path: &str) -> Value {
        let (_, body) = answer(
            Client::new()
                .get(format!("{}{path}", self.url))
                .bearer_auth(&self.token),
        )
        .await;
        serde_json::from_str(&body).unwrap()
    }

    async fn post(&self, path: &str) -> u16 {
        let overruling = json!({ "overrule": true, "reason": "Nobody else is in" });
        answer(
            Client::new()
                .post(format!("{}{path}", self.url))
                .bearer_auth(&self.token)
                .json(&overruling),
        )
        .await
        .0
    }

    async fn link_of(&self, person: &str) -> Option<String> {
        let mailbox = self.get("/api/mailbox").await;
        let mut theirs = mailbox["messages"]
            .as_array()?
            .iter()
            .filter(|mail| mail["to"][0] == person);
        theirs.find_map(|mail| link_in(mail["text"].as_str()?))
    }

    async fn approval(&self, state: &str) -> Value {
        eventually(state, async || {
            self.get(&format!("/api/approvals?state={state}")).await["approvals"]
                .get(0)
                .cloned()
        })
        .await
    }
}

async fn answer(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

async fn click(link: &str, decision: &str) -> (u16, String) {
    answer(
        Client::new()
            .post(link)
            .form(&[("decision", decision), ("reason", "<i>fine</i>")]),
    )
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn two_people_approve_by_their_links() {
    let mut request = request(7, "Gold");
    request["data"]["user"] = json!({ "fullName": "<script>x</script>", "email": "Tom.Reyes@example.com", "locale": "en" });
    let dev = Dev::playing(
        &request,
        Manager {
            knows_caller: true,
            ..Manager::default()
        },
    )
    .await;
    let priya = dev.link_of("priya.nair@example.com").await.unwrap();
    let lena = dev.link_of("lena.berg@example.com").await.unwrap();

    assert_eq!(answer(Client::new().head(&priya)).await.0, 200);
    let (_, page) = answer(Client::new().get(format!("{priya}?decision=approve"))).await;
    assert!(
        page.contains("<form") && page.contains("&lt;script&gt;") && !page.contains("<script"),
        "{page}"
    );
    assert_eq!(click(&format!("{priya}0"), "approve").await.0, 404);
    assert_eq!(click(&priya, "maybe").await.0, 400);
    let pending = dev.approval("pending").await;
    assert_eq!(
        pending["waiting_for"],
        json!(["priya.nair@example.com", "lena.berg@example.com"])
    );

    for (decision, status) in [("approve", 200), ("approve", 200), ("reject", 409)] {
        let (found, page) = click(&priya, decision).await;
        assert_eq!(
            (found, page.contains("was not counted")),
            (status, status == 409)
        );
        assert!(
            page.contains("You approved")
                && page.contains("&lt;i&gt;fine")
                && !page.contains("<form"),
            "{page}"
        );
    }
    assert_eq!(
        dev.approval("pending").await["waiting_for"],
        json!(["lena.berg@example.com"])
    );
    assert_eq!(click(&lena, "approve").await.0, 200);
    assert_eq!(
        dev.approval("applied").await["deciders"],
        json!(["rules", "priya.nair@example.com", "lena.berg@example.com"])
    );
    assert!(dev.stand_ins.apiman.lock().contracts[&7].is_approved);

    let status = || Client::new().get(pending["status_url"].as_str().unwrap());
    assert!(answer(status()).await.1.contains("<h1>Approved"));
    let (_, shown) = answer(status().header("accept", "application/json")).await;
    assert!(
        shown.contains("\"state\":\"applied\"") && !shown.contains("priya"),
        "{shown}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_decision_that_the_api_refuses_is_listed_and_can_be_retried() {
    let dev = Dev::playing(&request(7, "Gold"), Manager::default()).await;
    let path = format!(
        "/api/approvals/{}",
        dev.approval("pending").await["id"].as_str().unwrap()
    );
    assert_eq!(
        answer(Client::new().post(format!("{}{path}/approve", dev.url)))
            .await
            .0,
        401
    );
    assert_eq!(dev.post(&format!("{path}/retry")).await, 409);
    assert_eq!(dev.post(&format!("{path}/reject")).await, 200);
    assert_eq!(dev.post(&format!("{path}/approve")).await, 409);
    assert!(
        dev.approval("failed").await["problem"]
            .as_str()
            .unwrap()
            .contains("422")
    );
    assert_eq!(
        click(
            &dev.link_of("priya.nair@example.com").await.unwrap(),
            "approve"
        )
        .await
        .0,
        409
    );

    dev.stand_ins.apiman.lock().knows_caller = true;
    let mut retry = dev.site.command(&[
        "approvals",
        "retry",
        "contract/7",
        "--config",
        ".eventfan-dev/eventfan.toml",
    ]);
    Finished::of(retry.envs(SECRETS)).await.succeeded();
    assert_eq!(dev.approval("applied").await["deciders"], json!(["dev"]));
    assert_eq!(dev.stand_ins.apiman.lock().deleted, [7]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_decides_under_the_name_of_a_token_that_may() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&format!(
        "[server]\nlisten = '127.0.0.1:0'\n\
         tokens.alice = {{ token = '{TOKEN}', can = 'decide' }}\n\
         tokens.bob = {{ token = 'token-of-bob', can = 'read' }}\n\
         tokens.'juergen.mueller' = {{ token = 'token-of-juergen', can = 'decide' }}\n\
         [sinks.signup]\nkind = 'approval'\n[[routes]]\ntype = '#'\nto = 'signup'"
    ));
    site.produce([("", request(7, "Gold"))]).await;
    site.drain().await;
    let pending = site
        .json(&["approvals", "list", "--state", "pending"])
        .await;
    let id = pending[0]["id"].as_str().unwrap();
    for (token, refusal) in [
        ("unknown", "not one of"),
        ("token-of-bob", "lacks the right"),
        ("token-of-juergen", "their own"),
    ] {
        let refused = site
            .run(&["approvals", "approve", id, "--token", token])
            .await;
        assert!(
            refused.code == Some(1) && refused.stderr.contains(refusal),
            "{refused:?}"
        );
    }
    site.run(&[
        "approvals",
        "approve",
        id,
        "--token",
        TOKEN,
        "--reason",
        "Known to us",
    ])
    .await
    .succeeded();
    site.drain().await;
    assert_eq!(
        site.activity("eventfan.approval.approved")[0]["data"]["actor"],
        "alice"
    );
    let shown = site
        .run(&["approvals", "show", id])
        .await
        .succeeded()
        .stdout;
    assert!(
        shown.contains("approved by alice") && shown.contains("Known to us"),
        "{shown}"
    );
}

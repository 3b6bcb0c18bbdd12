//! The sample story under the shipped config, on real Kafka, OpenSearch and Mailpit.

use eventfan_stand_ins::{Manager, StandIns};
use serde_json::{Value, json};

use super::{STORY, Store, delete_indices, link_in, link_templates, shipped_config};
use crate::support::{Cluster, Finished, Site, eventually, until};

async fn produce_with_kcat(site: &Site, lines: &[&str]) {
    site.write("part.jsonl", &(lines.join("\n") + "\n"));
    let mut kcat = tokio::process::Command::new("kcat");
    kcat.args([
        "-P",
        "-b",
        &site.cluster.brokers,
        "-t",
        &site.topic,
        "-l",
        "part.jsonl",
    ])
    .current_dir(site.dir.path());
    Finished::of(&mut kcat).await.succeeded();
}

pub async fn mailpit(path: &str) -> Value {
    reqwest::get(format!("http://127.0.0.1:8025/api/v1/{path}"))
        .await
        .unwrap()
        .json()
        .await
        .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn the_sample_story_yields_its_history_mail_and_management_calls() {
    let site = Site::new(Cluster::real(), 1).await;
    let stand_ins = StandIns::start(Manager::default()).await.unwrap();
    site.write(
        "eventfan.toml",
        &shipped_config(
            &site,
            Store::Search,
            &stand_ins,
            &format!("{}/rules", stand_ins.url),
        ),
    );
    link_templates(&site);
    let lines: Vec<&str> = STORY.lines().collect();
    let events: Vec<Value> = lines
        .iter()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    [1, 4]
        .iter()
        .for_each(|request| stand_ins.apiman.lock().request(&events[*request]["data"]));
    let mut worker = site.worker();

    // Priya approves between the request and Apiman's word of that.
    produce_with_kcat(&site, &lines[..2]).await;
    let search = format!("search?query=from:{}@example.com", site.name);
    let link = eventually("Priya's link", async || {
        let found = mailpit(&format!("{search} to:priya.nair")).await;
        link_in(
            mailpit(&format!("message/{}", found["messages"][0]["ID"].as_str()?)).await["Text"]
                .as_str()?,
        )
    })
    .await;
    let lena_was_asked = async || {
        mailpit(&format!("{search} to:lena.berg")).await["messages"]
            .get(0)
            .cloned()
    };
    eventually("Lena's mail", lena_was_asked).await;
    reqwest::Client::new()
        .post(&link)
        .form(&[("decision", "approve")])
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap();
    until("the approval in Apiman", || {
        stand_ins.apiman.lock().contracts[&1041].is_approved
    })
    .await;
    produce_with_kcat(&site, &lines[2..]).await;
    until("the rejection in Apiman", || {
        stand_ins.apiman.lock().deleted == [1057]
    })
    .await;
    assert!(worker.end("TERM").await.success());
    site.drain().await;

    let calls: Vec<_> = stand_ins
        .apiman
        .lock()
        .actions
        .iter()
        .map(|(body, status)| json!([body, status.as_u16()]))
        .collect();
    let approval = json!({ "contractId": "1041", "status": "Created", "autoPromote": true });
    let rejection = json!({ "contractId": "1057", "status": "Rejected", "rejectionReason": "Gold is for production clients." });
    assert_eq!(calls, [json!([approval, 204]), json!([rejection, 204])]);

    let heading = |mail: &Value| {
        format!(
            "{}: {}",
            mail["To"][0]["Address"].as_str().unwrap(),
            mail["Subject"].as_str().unwrap()
        )
    };
    let mut mails: Vec<_> = mailpit(&search).await["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(heading)
        .collect();
    mails.sort();
    assert_eq!(
        mails,
        [
            "juergen.mueller@example.com: Genehmigt: Ihre Anfrage für Invoices 2.0",
            "juergen.mueller@example.com: Ihre Anfrage für Invoices 2.0",
            "juergen.mueller@example.com: Welcome, Jürgen",
            "lena.berg@example.com: Approval needed: access to Invoices for ShopApp",
            "priya.nair@example.com: Approval needed: access to Invoices for ShopApp",
            "sam.okafor@example.com: Rejected: your request for Invoices 2.0",
            "sam.okafor@example.com: ReportBot 1.0 is now retired",
            "sam.okafor@example.com: Your request for Invoices 2.0",
        ]
    );

    let mut kept = site
        .json(&["audit", "search", "--type", "io.apiman.#"])
        .await;
    kept.sort_by_key(|event| event["id"].to_string());
    assert_eq!(kept, events);
    let decided = site
        .json(&[
            "audit",
            "search",
            "--type",
            "eventfan.approval.applied",
            "--case",
            "contract/1041",
        ])
        .await;
    assert_eq!(
        decided[0]["data"]["approval"]["deciders"],
        json!(["rules", "priya.nair@example.com"])
    );
    let timeline = site
        .run(&["audit", "show", "contract/1041", "--json"])
        .await
        .succeeded()
        .stdout;
    for secret in [
        link.rsplit('/').next().unwrap(),
        "stand-in-api-key",
        "user-password",
    ] {
        assert!(
            !timeline.contains(secret) && !worker.log().contains(secret),
            "{secret}"
        );
    }
    delete_indices(&site).await;
}

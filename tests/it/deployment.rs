//! eventfan's part of the files that deploy it, run without containers.

use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::approvals::{delete_indices, link_in, mailpit};
use crate::support::{Cluster, Finished, Site, eventfan, eventually, free_port, services};

#[tokio::test]
async fn the_kubernetes_manifest_holds_a_valid_config() {
    let lines = include_str!("../../deploy/kubernetes.yaml")
        .lines()
        .skip_while(|line| !line.ends_with(".toml: |"));
    let config: Vec<_> = lines.skip(1).take_while(|line| *line != "---").collect();
    let dir = TempDir::new().unwrap();
    std::fs::write(dir.path().join("eventfan.toml"), config.join("\n")).unwrap();
    Finished::of(
        eventfan(dir.path(), &["check"]).env("OPERATOR_TOKEN", "0123456789abcdef".repeat(4)),
    )
    .await
    .succeeded();
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn the_compose_services_tell_the_story_on_real_servers() {
    let site = Site::new(Cluster::real(), 1).await;
    let [apiman, console] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
    let mut compose = Command::new(services(0, &["which", "docker-compose"]).await);
    compose
        .args(["config", "--format", "json"])
        .current_dir(env!("CARGO_MANIFEST_DIR"));
    let mut resolved = Finished::of(&mut compose).await.succeeded().stdout;
    for (container, here) in [
        ("kafka:19092", "127.0.0.1:9092"),
        ("elasticsearch:9200", "127.0.0.1:9200"),
        ("mailpit:1025", "127.0.0.1:1025"),
        ("apiman:8090", &apiman),
        ("0.0.0.0:8090", &apiman),
        ("localhost:8080", &console),
        ("0.0.0.0:8080", &console),
    ] {
        assert!(resolved.contains(container), "{container}");
        resolved = resolved.replace(container, here);
    }
    let services = serde_json::from_str::<Value>(&resolved).unwrap()["services"].take();
    mount(&site, &services["eventfan"]);

    let _stand_ins = site.spawn(&mut container(&site, &services["apiman"]));
    let mut worker = site.spawn(&mut container(&site, &services["eventfan"]));
    Finished::of(&mut container(&site, &services["story"]))
        .await
        .succeeded();

    let mail = async |filter: &str| {
        let search = format!("search?query=from:{}@example.com {filter}", site.name);
        let found = eventually(filter, async || {
            mailpit(&search).await["messages"].get(0).cloned()
        })
        .await;
        mailpit(&format!("message/{}", found["ID"].as_str().unwrap())).await["Text"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let link = link_in(&mail("to:priya.nair").await).unwrap();
    let client = reqwest::Client::new();
    client
        .post(link)
        .form(&[("decision", "approve")])
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap();
    // Requesters are told only once Apiman has the decision.
    mail("to:juergen.mueller subject:Genehmigt").await;
    assert!(
        mail("to:sam.okafor subject:Rejected")
            .await
            .contains("Gold is for production clients.")
    );

    let token = services["eventfan"]["environment"]["EVENTFAN_TOKEN"]
        .as_str()
        .unwrap();
    eventually("both decisions in the history", async || {
        let url =
            format!("http://{console}/api/audit/counts?by=type&type=eventfan.approval.applied");
        let counts: Value = client
            .get(url)
            .bearer_auth(token)
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap();
        (counts["total"] == 2).then_some(())
    })
    .await;
    assert!(worker.end("TERM").await.success());
    delete_indices(&site).await;
}

/// Lays a service's volumes out in the site's folder, and gives the config the site's name and topic.
fn mount(site: &Site, service: &Value) {
    for volume in service["volumes"].as_array().unwrap() {
        let [source, target] = ["source", "target"].map(|end| volume[end].as_str().unwrap());
        let target = target.strip_prefix("/etc/eventfan/").unwrap();
        if target == "eventfan.toml" {
            let config = std::fs::read_to_string(source)
                .unwrap()
                .replace("apiman.events", &site.topic);
            site.write(
                target,
                &config.replace("name = \"apiman\"", &format!("name = '{}'", site.name)),
            );
        } else {
            std::os::unix::fs::symlink(source, site.dir.path().join(target)).unwrap();
        }
    }
}

/// What a service's container would run.
fn container(site: &Site, service: &Value) -> Command {
    let words = |key: &str| serde_json::from_value::<Vec<String>>(service[key].clone()).ok();
    let words = [
        words("entrypoint").unwrap_or(vec!["eventfan".into()]),
        words("command").unwrap(),
    ]
    .concat();
    let environment = service["environment"].as_object().unwrap();
    let binaries = Path::new(env!("CARGO_BIN_EXE_eventfan")).parent().unwrap();
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .envs(
            environment
                .iter()
                .map(|(name, value)| (name, value.as_str().unwrap())),
        )
        .env("MAIL_FROM", format!("{}@example.com", site.name))
        .env("PATH", format!("{}:/usr/bin:/bin", binaries.display()))
        .current_dir(site.dir.path())
        .kill_on_drop(true);
    command
}

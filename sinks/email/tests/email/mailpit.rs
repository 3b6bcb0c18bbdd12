//! Real SMTP, TLS and AUTH. Each test starts a Mailpit of its own, and reads the mail through its parser.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use eventfan_core::testkit::contract;
use eventfan_core::{Delivery, FailureKind};
use eventfan_email::Email;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{FROM, Route, note_to, relay, repository};

struct Mailpit {
    process: Child,
    smtp: String,
    api: String,
    _data: TempDir,
}

fn services(arguments: &[&str]) -> PathBuf {
    let output = Command::new(repository().join("scripts/services"))
        .args(arguments)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim().into()
}

impl Mailpit {
    /// With a `tls_flag`, it demands TLS and a login.
    async fn start(tls_flag: Option<&str>) -> Self {
        let (data, mut command) = (
            TempDir::new().unwrap(),
            Command::new(services(&["which", "mailpit"])),
        );
        if let Some(flag) = tls_flag {
            let certs = services(&["certs"]);
            command.arg(flag).env("MP_SMTP_AUTH", "shop:correct-horse");
            command
                .env("MP_SMTP_TLS_CERT", certs.join("server.pem"))
                .env("MP_SMTP_TLS_KEY", certs.join("server.key"));
        }
        let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [smtp, api] = free.map(|listener| listener.local_addr().unwrap().to_string());
        command.args([
            "--smtp",
            &smtp,
            "--listen",
            &api,
            "--smtp-disable-rdns",
            "--disable-version-check",
        ]);
        let process = command
            .arg("--database")
            .arg(data.path().join("mail.db"))
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let mailpit = Self {
            process,
            smtp,
            api,
            _data: data,
        };
        let deadline = Instant::now() + Duration::from_secs(60);
        while [&mailpit.smtp, &mailpit.api]
            .iter()
            .any(|address| std::net::TcpStream::connect(address).is_err())
        {
            assert!(Instant::now() < deadline, "Mailpit did not start");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        mailpit
    }

    async fn get(&self, path: &str) -> Value {
        reqwest::get(format!("http://{}/api/v1/{path}", self.api))
            .await
            .unwrap()
            .json()
            .await
            .unwrap()
    }
}

impl Drop for Mailpit {
    fn drop(&mut self) {
        self.process
            .kill()
            .and_then(|()| self.process.wait())
            .unwrap();
    }
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn keeps_the_sink_contract() {
    let mailpit = Mailpit::start(None).await;
    let with = json!({ "to": "a@x.example", "subject": "{{id}}", "text": "{{data.text}}" });
    let arrived = async |delivery: &Delivery| {
        mailpit
            .get("messages")
            .await
            .to_string()
            .contains(delivery.event().id())
    };
    contract::working::<Email>(
        &Arc::default(),
        relay(&format!("smtp://{}", mailpit.smtp)),
        with,
        arrived,
    )
    .await;
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn names_and_addresses_may_be_in_any_script() {
    let mailpit = Mailpit::start(None).await;
    let with = json!({ "to": "{{data.name}} <{{data.email}}>", "subject": "{{data.name}}", "text": "¡{{data.name}}!", "html": "<p>{{data.name}}" });
    let name = "山田, Jürgen & Ελένη — a name that is too long for one encoded word";
    let route = Route::new(relay(&format!("smtp://{}", mailpit.smtp)), with);
    route
        .send(json!({ "name": name, "email": "用户@bücher.example" }))
        .await
        .unwrap();

    let mail = mailpit.get("message/latest").await;
    assert_eq!(
        mail["To"],
        json!([{ "Name": name, "Address": "用户@xn--bcher-kva.example" }])
    );
    assert_eq!(
        mail["From"],
        json!({ "Name": "Büro", "Address": "shop@example.com" })
    );
    assert_eq!(
        (&mail["Subject"], &mail["Text"]),
        (&json!(name), &json!(format!("¡{name}!\r\n")))
    );
    assert_eq!(
        mail["HTML"],
        format!("<p>{}\r\n", name.replace('&', "&amp;"))
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn both_kinds_of_tls_need_a_trusted_relay_and_the_right_login() {
    let ca = std::fs::read_to_string(services(&["certs"]).join("ca.pem")).unwrap();
    for (scheme, flag) in [
        ("smtp", "--smtp-require-starttls"),
        ("smtps", "--smtp-require-tls"),
    ] {
        let mailpit = Mailpit::start(Some(flag)).await;
        for (login, ca, expected) in [
            ("shop:correct-horse@", Some(&ca), None),
            (
                "shop:wrong-horse@",
                Some(&ca),
                Some(FailureKind::Unavailable),
            ),
            ("", Some(&ca), Some(FailureKind::Unavailable)),
            ("shop:correct-horse@", None, Some(FailureKind::Unavailable)),
        ] {
            let config = json!({ "url": format!("{scheme}://{login}{}", mailpit.smtp), "from": FROM, "tls": { "ca": ca } });
            let verdict = Route::new(config, note_to("a@x.example"))
                .send(json!({}))
                .await;
            assert_eq!(
                verdict.as_ref().err().map(|failure| failure.kind),
                expected,
                "{scheme} {login} {verdict:?}"
            );
        }
        assert_eq!(mailpit.get("messages").await["total"], 1);
    }
}

//! Every config that the manual shows, or that ships in `config/`, loads.

use std::fs;
use std::path::{Path, PathBuf};

use eventfan::App;
use openssl::ec::{EcGroup, EcKey};
use openssl::{asn1::Asn1Time, hash::MessageDigest, nid::Nid, pkey::PKey, x509::X509};
use regex::Regex;
use serde_json::json;

use crate::support::{Finished, event, eventfan};
use crate::tooling::initialised;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files(folder: &str, extension: &str) -> impl Iterator<Item = PathBuf> {
    let all = fs::read_dir(Path::new(ROOT).join(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    all.filter(move |path| path.extension().is_some_and(|found| found == extension))
}

/// A likely value for each `${VARIABLE}` that has no default.
fn variables(config: &str) -> Vec<(String, &'static str)> {
    let by_name = [
        ("SMTP_URL", "smtp://localhost"),
        ("AMQP_URL", "amqp://localhost"),
        ("RABBITMQ_URL", "amqp://localhost"),
        ("URL", "https://example.com/path"),
        ("EMAIL", "someone@example.com"),
    ];
    let value = |name: &str| {
        let known = by_name.iter().find(|(ending, _)| name.ends_with(ending));
        known.map_or(
            "whsec_c2VjcmV0cyBhcmUgYXQgbGVhc3QgMzIgYnl0ZXMgbG9uZw==",
            |(_, value)| value,
        )
    };
    let references = Regex::new(r"\$\{(\w+)\}").unwrap();
    references
        .captures_iter(config)
        .map(|found| (found[1].to_owned(), value(&found[1])))
        .collect()
}

/// The config with its variables filled in, and its files replaced by a key, a certificate or a word.
fn filled(config: &str) -> String {
    let fill = |text: String, (name, value): (String, &str)| {
        text.replace(
            &format!("${{{name}}}"),
            &format!("{value}{}", unique_end(&name, value)),
        )
    };
    let config = variables(config).into_iter().fold(config.to_owned(), fill);
    let stand_in = |found: &regex::Captures| match &found[1] {
        name if name.contains("key") && name.contains('.') => "${file:test.key}",
        name if name.ends_with(".pem") || name.ends_with(".crt") => "${file:test.pem}",
        _ => "c2VjcmV0cyBhcmUgYXQgbGVhc3QgMzIgYnl0ZXMgbG9uZw==",
    };
    Regex::new(r"\$\{file:([^}]+)\}")
        .unwrap()
        .replace_all(&config, stand_in)
        .into()
}

/// No two callers may share a token.
fn unique_end<'a>(name: &'a str, value: &str) -> &'a str {
    if name.ends_with("TOKEN") && value.starts_with("whsec_") {
        name
    } else {
        ""
    }
}

fn write_certificate(dir: &Path) -> Result<(), openssl::error::ErrorStack> {
    let key = PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(
        Nid::X9_62_PRIME256V1,
    )?)?)?;
    let (mut certificate, now) = (X509::builder()?, Asn1Time::days_from_now(0)?);
    certificate.set_not_before(&now)?;
    certificate.set_not_after(&now)?;
    certificate.set_pubkey(&key)?;
    certificate.sign(&key, MessageDigest::sha256())?;
    fs::write(dir.join("test.pem"), certificate.build().to_pem()?).unwrap();
    fs::write(dir.join("test.key"), key.private_key_to_pem_pkcs8()?).unwrap();
    Ok(())
}

/// Loads a config as if it stood in `dir`, over a minimal `[kafka]`.
fn load(dir: &Path, config: &str) -> Result<(), eventfan::LoadError> {
    let mut table: toml::Table = filled(config).parse().unwrap();
    let kafka = table
        .entry("kafka")
        .or_insert(toml::Table::new().into())
        .as_table_mut()
        .unwrap();
    for key in ["brokers", "topics"] {
        kafka.entry(key).or_insert("example".into());
    }
    fs::write(dir.join("shown.toml"), table.to_string()).unwrap();
    App::load(&dir.join("shown.toml"), &crate::library::kinds()).map(drop)
}

#[tokio::test]
async fn every_config_in_the_manual_and_in_config_loads() {
    let dir = initialised().await;
    write_certificate(dir.path()).unwrap();
    let starters_mail = Path::new(ROOT).join("config/starter/templates/order-confirmation");
    std::os::unix::fs::symlink(
        starters_mail,
        dir.path().join("templates/order-confirmation"),
    )
    .unwrap();
    fs::create_dir(dir.path().join("teams")).unwrap();
    fs::write(dir.path().join("teams/empty.toml"), "").unwrap();
    let blocks = Regex::new(r"(?ms)^ *```toml\n(.*?)^ *```").unwrap();
    let mut shown = Vec::new();
    for page in files("docs", "md").chain(files(".", "md")) {
        let text = fs::read_to_string(&page).unwrap();
        shown.extend(
            blocks
                .captures_iter(&text)
                .map(|block| (page.clone(), block[1].to_owned())),
        );
    }
    let shipped =
        files("config", "toml").filter(|file| !file.to_string_lossy().ends_with(".test.toml"));
    shown.extend(shipped.map(|file| (file.clone(), fs::read_to_string(file).unwrap())));
    assert!(shown.len() > 10);

    let mut faults = Vec::new();
    for (file, text) in shown {
        if text.starts_with("[[test]]") {
            fs::write(dir.path().join("shown.test.toml"), text).unwrap();
            Finished::of(&mut eventfan(dir.path(), &["test", "shown.test.toml"]))
                .await
                .succeeded();
        } else {
            faults.extend(
                load(dir.path(), &text)
                    .err()
                    .map(|fault| format!("{}: {fault}", file.display())),
            );
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[tokio::test]
async fn the_chat_examples_keep_a_value_as_text() {
    let dir = tempfile::TempDir::new().unwrap();
    let data = json!({
        "approvalRequired": true, "user": { "fullName": "<!channel> [a](b)" },
        "apiId": "A", "apiVersion": "1", "planId": "P", "clientOrgId": "O", "clientId": "C",
    });
    fs::write(
        dir.path().join("event.json"),
        event(1, "ContractCreatedEvent", data).to_string(),
    )
    .unwrap();
    let body = async |name: &str| {
        let mut explain = eventfan(
            dir.path(),
            &[
                "explain",
                "event.json",
                "--json",
                "--config",
                &format!("{ROOT}/config/{name}.toml"),
            ],
        );
        explain.env(
            format!("{}_WEBHOOK_URL", name.to_uppercase()),
            "http://127.0.0.1",
        );
        Finished::of(&mut explain).await.succeeded().json_lines()[0]["deliveries"][0]["body"].take()
    };
    let slack = body("slack").await;
    assert_eq!(
        slack["text"],
        "&lt;!channel&gt; [a](b) asks for A 1 on the plan P, for O / C."
    );
    let run = &body("teams").await["attachments"][0]["content"]["body"][1]["inlines"][0];
    assert_eq!(
        [&run["type"], &run["text"]],
        ["TextRun", "<!channel> [a](b)"]
    );
}

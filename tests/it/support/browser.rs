//! Headless Chromium, driven through `chromedriver` on the `PATH`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{PATIENCE, eventually, free_port};

pub const ENTER: &str = "\u{e007}";
pub const TAB: &str = "\u{e004}";

pub struct Browser {
    http: reqwest::Client,
    session: String,
    _driver: Child,
    _profile: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let (port, profile) = (free_port(), TempDir::new().unwrap());
        let mut command = Command::new("chromedriver");
        command
            .arg(format!("--port={port}"))
            .env("TMPDIR", profile.path())
            .stdout(Stdio::null())
            .kill_on_drop(true);
        let driver = command.spawn().expect("chromedriver is installed");
        // Over a pipe, Chromium exits when its driver is killed.
        let flags = "--remote-debugging-pipe --headless --window-size=1280,900 --disable-gpu --disable-quic \
            --no-first-run --disable-background-networking --disable-component-update --disable-sync \
            --disable-dev-shm-usage";
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        let args: Vec<_> = flags
            .split(' ')
            .chain(is_root.then_some("--no-sandbox"))
            .collect();
        let wanted = json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": args } } } });

        let (http, url) = (
            reqwest::Client::new(),
            format!("http://127.0.0.1:{port}/session"),
        );
        let answer = eventually("chromedriver", async || {
            http.post(&url).json(&wanted).send().await.ok()
        })
        .await;
        let answer: Value = answer.json().await.unwrap();
        let id = answer["value"]["sessionId"]
            .as_str()
            .unwrap_or_else(|| panic!("no browser: {answer}"));
        Self {
            session: format!("{url}/{id}"),
            http,
            _driver: driver,
            _profile: profile,
        }
    }

    async fn post(&self, command: &str, body: Value) -> Result<Value, Value> {
        let response = self
            .http
            .post(format!("{}/{command}", self.session))
            .json(&body)
            .send()
            .await
            .unwrap();
        let is_success = response.status().is_success();
        let value = response.json::<Value>().await.unwrap()["value"].take();
        if is_success { Ok(value) } else { Err(value) }
    }

    async fn get(&self, command: &str) -> Value {
        let response = self
            .http
            .get(format!("{}/{command}", self.session))
            .send()
            .await
            .unwrap();
        response.json::<Value>().await.unwrap()["value"].take()
    }

    pub async fn open(&self, url: &str) {
        self.post("url", json!({ "url": url })).await.unwrap();
    }

    /// Opens a page of the console by its fragment, such as `#/dead`, and waits until the old page is gone.
    pub async fn go(&self, fragment: &str) {
        self.eval("void (window.leftPage = document.querySelector('.page'))")
            .await;
        self.eval(&format!("location.hash = {}", json!(fragment)))
            .await;
        self.until("document.querySelector('.page') != leftPage")
            .await;
    }

    pub async fn back(&self) {
        self.post("back", json!({})).await.unwrap();
    }

    /// The handle of the tab that is in use.
    pub async fn tab(&self) -> Value {
        self.get("window").await
    }

    pub async fn switch_to(&self, tab: &Value) {
        self.post("window", json!({ "handle": tab })).await.unwrap();
    }

    pub async fn open_tab(&self, url: &str) {
        let tab = self
            .post("window/new", json!({ "type": "tab" }))
            .await
            .unwrap();
        self.switch_to(&tab["handle"]).await;
        self.open(url).await;
    }

    /// Saves a picture of the screen, if `EVENTFAN_SCREENSHOTS` names a folder for it.
    pub async fn keep_screenshot(&self, name: &str) {
        let Some(folder) = std::env::var_os("EVENTFAN_SCREENSHOTS") else {
            return;
        };
        let encoded = self.get("screenshot").await;
        let picture = BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap();
        std::fs::write(Path::new(&folder).join(format!("{name}.png")), picture).unwrap();
    }

    /// The value of a JavaScript expression.
    pub async fn eval(&self, expression: &str) -> Value {
        self.post(
            "execute/sync",
            json!({ "script": format!("return {expression}"), "args": [] }),
        )
        .await
        .unwrap()
    }

    pub async fn until(&self, condition: &str) {
        eventually(condition, async || {
            (self.eval(condition).await == true).then_some(())
        })
        .await;
    }

    /// Waits until the page shows this text.
    pub async fn shows(&self, text: &str) {
        self.until(&format!(
            "document.body.innerText.includes({})",
            json!(text)
        ))
        .await;
    }

    /// Waits until an element is there and takes the command.
    async fn tell(&self, xpath: &str, command: &str, body: Value) {
        eventually(xpath, async || {
            let found = self.post("element", json!({ "using": "xpath", "value": xpath })).await.ok()?;
            // The driver would leave it under a phone's navigation bar.
            let centre = json!({ "script": "arguments[0].scrollIntoView({ block: 'center' })", "args": [found] });
            self.post("execute/sync", centre).await.ok()?;
            let id = found.as_object()?.values().next()?.as_str()?;
            self.post(&format!("element/{id}/{command}"), body.clone()).await.ok()
        })
        .await;
    }

    /// Clicks the last link, button or row with this text, so that a dialog's comes before the page's.
    pub async fn click(&self, text: &str) {
        let xpath = format!(
            "(//*[self::a or self::button or self::summary][contains(., '{text}')])[last()]"
        );
        self.tell(&xpath, "click", json!({})).await;
    }

    /// Picks the option with this text from a list.
    pub async fn choose(&self, text: &str) {
        self.tell(
            &format!("//option[contains(., '{text}')]"),
            "click",
            json!({}),
        )
        .await;
    }

    /// Replaces what the field with this label holds.
    pub async fn fill(&self, label: &str, keys: &str) {
        let xpath = format!("//label[starts-with(., '{label}')]/*[last()]");
        self.tell(&xpath, "clear", json!({})).await;
        self.tell(&xpath, "value", json!({ "text": keys })).await;
    }

    /// Presses keys, wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|ty| json!({ "type": ty, "value": key })));
        let keyboard =
            json!({ "type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>() });
        self.post("actions", json!({ "actions": [keyboard] }))
            .await
            .unwrap();
    }

    pub async fn become_a_phone(&self) {
        self.resize(360, 740).await;
    }

    pub async fn become_a_desktop(&self) {
        self.resize(1280, 900).await;
    }

    async fn resize(&self, width: u32, height: u32) {
        let screen =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.emulate("setDeviceMetricsOverride", screen).await;
    }

    pub async fn move_to_time_zone(&self, zone: &str) {
        self.emulate("setTimezoneOverride", json!({ "timezoneId": zone }))
            .await;
    }

    async fn emulate(&self, what: &str, parameters: Value) {
        let command = json!({ "cmd": format!("Emulation.{what}"), "params": parameters });
        self.post("goog/cdp/execute", command).await.unwrap();
    }

    /// Uncaught exceptions and breaches of the page's policy, since the last call.
    pub async fn script_errors(&self) -> Vec<Value> {
        let log = self
            .post("se/log", json!({ "type": "browser" }))
            .await
            .unwrap();
        let is_error = |entry: &&Value| entry["level"] == "SEVERE" && entry["source"] != "network";
        log.as_array()
            .unwrap()
            .iter()
            .filter(is_error)
            .cloned()
            .collect()
    }
}

impl Drop for Browser {
    /// Waits until Chromium has quit, or it would write its profile again after that is removed.
    fn drop(&mut self) {
        let session = self.session.clone();
        let quit = async move {
            reqwest::Client::new()
                .delete(session)
                .timeout(PATIENCE)
                .send()
                .await
                .map(drop)
        };
        let _ =
            std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(quit)).join();
    }
}

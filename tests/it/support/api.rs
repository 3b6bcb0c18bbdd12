//! A worker's HTTP server, as a caller sees it.

use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;

use super::{PATIENCE, Process, Site, eventually};

/// A `[server]` table on a free port. Each token is its name followed by `-token`.
pub const SERVER: &str = "
[server]
listen = '127.0.0.1:0'
tokens.admin = { token = 'admin-token', can = ['read', 'publish', 'decide', 'operate'] }
tokens.reader = { token = 'reader-token', can = 'read' }
tokens.shop = { token = 'shop-token', can = 'publish' }
";

/// Starts a worker on the site's config as it is now, and waits until it is ready. The first that is started leads.
pub async fn start(site: &Site) -> (Process, Api) {
    let worker = site.worker();
    let api = Api::of(&worker).await;
    (worker, api)
}

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub client: Client,
    token: String,
}

impl Api {
    /// Waits until the worker is ready, and then calls it as `admin`.
    pub async fn of(worker: &Process) -> Self {
        let api = Self::listening(worker).await;
        eventually("readiness", async || {
            (api.get("/readyz").await.status == 200).then_some(())
        })
        .await;
        api
    }

    pub async fn listening(worker: &Process) -> Self {
        let address = Self::logged(worker, "address").await;
        let client = Client::builder()
            .no_proxy()
            .timeout(PATIENCE)
            .build()
            .unwrap();
        Self {
            url: format!("http://{address}"),
            client,
            token: "admin-token".into(),
        }
    }

    /// Waits until the sink's first series of a metric, named without its `eventfan_`, has this value.
    pub async fn until_metric(&self, name: &str, sink: &str, wanted: f64) {
        let start = format!("eventfan_{name}{{sink=\"{sink}\"");
        eventually(&start, async || {
            let metrics = self.get("/metrics").await.body;
            let (_, value) = metrics
                .lines()
                .find(|line| line.starts_with(&start))?
                .rsplit_once(' ')?;
            (value.parse() == Ok(wanted)).then_some(())
        })
        .await;
    }

    /// The first value of a field in the worker's log.
    pub async fn logged(worker: &Process, field: &str) -> String {
        let value = |line: &str| {
            Some(
                serde_json::from_str::<Value>(line).ok()?[field]
                    .as_str()?
                    .to_owned(),
            )
        };
        eventually(field, async || worker.log().lines().find_map(value)).await
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self {
            token: token.into(),
            ..self.clone()
        }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client
            .request(method, format!("{}{path}", self.url))
            .bearer_auth(&self.token)
    }

    pub async fn get(&self, path: &str) -> Answered {
        Answered::to(self.request(Method::GET, path)).await
    }

    /// Posts to `/events`.
    pub async fn publish(&self, headers: &[(&str, &str)], body: impl ToString) -> Answered {
        let request = self.request(Method::POST, "/events").body(body.to_string());
        Answered::to(headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, *value)
        }))
        .await
    }

    /// Polls a status until no recipient is pending.
    pub async fn settled(&self, path: &str) -> Value {
        let is_settled = |status: &Value| {
            status["state"]
                .as_str()
                .is_some_and(|state| state != "pending")
        };
        eventually("every recipient", async || {
            Some(self.get(path).await.json()).filter(is_settled)
        })
        .await
    }
}

#[derive(Debug)]
pub struct Answered {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Answered {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self {
            status,
            headers,
            body: response.text().await.unwrap(),
        }
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.body);
        self
    }

    #[track_caller]
    pub fn expect_error(self, status: u16, cause: &str) {
        let error = self.expect(status).json()["error"].take();
        assert!(error.as_str().unwrap().contains(cause), "{error}");
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The path of the status URL, to ask any worker.
    pub fn status_path(&self) -> String {
        reqwest::Url::parse(self.headers["location"].to_str().unwrap())
            .unwrap()
            .path()
            .into()
    }
}

//! An HTTP receiver that answers as a test tells it to, and remembers what it got.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::IntoResponse;
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::Value;

#[derive(Debug, Clone)]
pub struct Request {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// The id of the structured event in the body.
    pub fn id(&self) -> String {
        self.json()["id"].as_str().unwrap().into()
    }
}

pub struct Endpoint {
    pub url: String,
    /// Each request that has been answered, and whether with success.
    log: Arc<Mutex<Vec<(Request, bool)>>>,
}

impl Endpoint {
    pub async fn accepting() -> Self {
        Self::start(|_| async {}).await
    }

    /// Answers with this error while the flag is set.
    pub async fn switchable(status: StatusCode, body: &'static str) -> (Self, Arc<AtomicBool>) {
        let flag = Arc::new(AtomicBool::new(false));
        let fails = flag.clone();
        (
            Self::start(move |_| {
                std::future::ready(if fails.load(SeqCst) {
                    (status, body)
                } else {
                    (StatusCode::OK, "")
                })
            })
            .await,
            flag,
        )
    }

    pub async fn start<F>(answer: impl Fn(Request) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        let (answer, log) = (Arc::new(answer), Arc::new(Mutex::new(Vec::new())));
        let shared = log.clone();
        let handler = move |method, uri, headers, body| async move {
            let request = Request {
                method,
                uri,
                headers,
                body,
            };
            let response = answer(request.clone()).await.into_response();
            shared
                .lock()
                .push((request, response.status().is_success()));
            response
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(
            axum::serve(
                listener,
                axum::Router::new()
                    .fallback(handler)
                    .layer(DefaultBodyLimit::disable()),
            )
            .into_future(),
        );
        Self { url, log }
    }

    pub fn answered(&self) -> Vec<Request> {
        self.log
            .lock()
            .iter()
            .map(|(request, _)| request.clone())
            .collect()
    }

    pub fn accepted(&self) -> Vec<Request> {
        self.log
            .lock()
            .iter()
            .filter(|(_, accepted)| *accepted)
            .map(|(request, _)| request.clone())
            .collect()
    }

    pub fn accepted_ids(&self) -> Vec<String> {
        self.accepted().iter().map(Request::id).collect()
    }

    pub fn accepted_count(&self) -> usize {
        self.log
            .lock()
            .iter()
            .filter(|(_, accepted)| *accepted)
            .count()
    }
}

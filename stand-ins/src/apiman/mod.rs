//! Stand-ins for Apiman's management API, its token endpoint and a rules service, on one port.

mod manager;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use self::manager::Refusal;
pub use self::manager::{Contract, Manager};

/// How many items Apiman lists unless it is asked for more.
const PAGE_SIZE: usize = 20;

type Shared = Arc<Mutex<Manager>>;

/// The running stand-ins.
pub struct StandIns {
    /// Apiman is at `/apiman` below this, tokens at `/token`, and the rules at any other path.
    pub url: String,
    /// What Apiman holds.
    pub apiman: Arc<Mutex<Manager>>,
}

impl StandIns {
    /// Serves on a free loopback port until the runtime ends.
    pub async fn start(manager: Manager) -> std::io::Result<Self> {
        Self::start_at(([127, 0, 0, 1], 0).into(), manager).await
    }

    pub async fn start_at(address: SocketAddr, manager: Manager) -> std::io::Result<Self> {
        let apiman = Arc::new(Mutex::new(manager));
        let api = Router::new()
            .route("/actions/contracts", post(act))
            .route(
                "/organizations/{org}/clients/{client}/versions/{version}/contracts/{id}",
                get(read_contract),
            )
            .route("/organizations/{org}/members", get(members))
            .route("/roles", get(async || Json(roles(1, PAGE_SIZE))))
            .route("/search/roles", post(search_roles))
            .route("/users/currentuser/info", get(meet_caller))
            .fallback(StatusCode::NOT_FOUND)
            .layer(from_fn_with_state(apiman.clone(), proxy))
            .with_state(apiman.clone());
        let token = Json(
            json!({ "access_token": "stand-in-token", "token_type": "Bearer", "expires_in": 240 }),
        );
        let router = Router::new()
            .nest("/apiman", api)
            .route("/token", post(async || token))
            .fallback(rules);
        let listener = TcpListener::bind(address).await?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, router).into_future());
        Ok(Self { url, apiman })
    }
}

/// Approves all but the sample story's reporting bot, and takes any other event without a word.
async fn rules(body: axum::body::Bytes) -> Response {
    let ask: Value = serde_json::from_slice(&body).unwrap_or_default();
    if ask["type"] != "eventfan.approval.ask" {
        return StatusCode::NO_CONTENT.into_response();
    }
    Json(match ask["data"]["event"]["data"]["clientId"].as_str() {
        Some("ReportBot") => {
            json!({ "decision": "reject", "reason": "Gold is for production clients." })
        }
        _ => json!({ "decision": "approve" }),
    })
    .into_response()
}

async fn proxy(State(manager): State<Shared>, request: Request, next: Next) -> Response {
    if manager.lock().is_down {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    let is_decision = request.uri().path().ends_with("/actions/contracts");
    let response = next.run(request).await;
    if is_decision && manager.lock().loses_replies {
        StatusCode::GATEWAY_TIMEOUT.into_response()
    } else {
        response
    }
}

async fn act(State(manager): State<Shared>, Json(body): Json<Value>) -> Response {
    let mut manager = manager.lock();
    let response = manager
        .act(&body)
        .map_or_else(refuse, |()| StatusCode::NO_CONTENT.into_response());
    manager.actions.push((body, response.status()));
    response
}

async fn read_contract(
    State(manager): State<Shared>,
    Path((.., id)): Path<(String, String, String, u64)>,
) -> Response {
    let Some(contract) = manager.lock().contract(id) else {
        return refuse((
            StatusCode::NOT_FOUND,
            Some(("ContractNotFoundException", 4004)),
        ));
    };
    let status = if contract.is_approved {
        "Created"
    } else {
        "AwaitingApproval"
    };
    Json(json!({ "id": id, "status": status, "client": { "apikey": "stand-in-api-key" } }))
        .into_response()
}

async fn meet_caller(State(manager): State<Shared>) -> Json<Value> {
    manager.lock().knows_caller = true;
    Json(json!({ "username": "eventfan" }))
}

async fn members(Path(organization): Path<String>) -> Json<Vec<Value>> {
    let people: &[_] = match &*organization {
        "Nordlicht" => &[("juergen.mueller", "OrganizationOwner")],
        "Brightside" => &[("sam.okafor", "OrganizationOwner")],
        _ => &[
            ("priya.nair", "OrganizationOwner"),
            ("lena.berg", "APIDeveloper"),
            ("tom.reyes", "ClientAppDeveloper"),
        ],
    };
    let member = |(user, role): &(&str, &str)| json!({ "userId": user, "email": format!("{user}@example.com"), "roles": [{ "roleId": role }] });
    Json(people.iter().map(member).collect())
}

async fn search_roles(Json(criteria): Json<Value>) -> Json<Value> {
    let number = |name: &str, usual| {
        criteria["paging"][name]
            .as_u64()
            .map_or(usual, |number| number as usize)
    };
    let found = roles(number("page", 1), number("pageSize", PAGE_SIZE));
    Json(json!({ "totalSize": found.len(), "beans": found }))
}

/// One page of the roles, by name. The stock ones lie past the first page, as they can in a large installation.
fn roles(page: usize, page_size: usize) -> Vec<Value> {
    let custom = (0..PAGE_SIZE)
        .map(|number| json!({ "id": format!("AAuditor{number:02}"), "permissions": ["orgView"] }));
    let stock = [
        json!({ "id": "APIDeveloper", "permissions": ["planAdmin"] }),
        json!({ "id": "ClientAppDeveloper", "permissions": ["clientAdmin"] }),
        json!({ "id": "OrganizationOwner", "permissions": ["planAdmin", "clientAdmin"] }),
    ];
    custom
        .chain(stock)
        .skip(page.saturating_sub(1).saturating_mul(page_size))
        .take(page_size)
        .collect()
}

fn refuse((status, error): Refusal) -> Response {
    let Some((exception, code)) = error else {
        return status.into_response();
    };
    let body = json!({ "type": exception, "errorCode": code, "message": exception });
    (status, [("X-Apiman-Error", "true")], Json(body)).into_response()
}

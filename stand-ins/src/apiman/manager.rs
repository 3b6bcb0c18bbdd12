//! What Apiman 3.1's manager does with a decision on a contract, as its source reads.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

/// The user that every call is taken to come from.
const CALLER: &str = "eventfan";

/// The stand-in's state. Tests set it up and read it.
#[derive(Debug, Default)]
pub struct Manager {
    /// The contracts that exist, by id.
    pub contracts: BTreeMap<u64, Contract>,
    /// The status of each client that has changed, by its id.
    pub clients: BTreeMap<String, &'static str>,
    /// The events that decisions wrote to the outbox.
    pub outbox: Vec<Value>,
    /// The body of each `POST /actions/contracts` that got through, with its result.
    pub actions: Vec<(Value, StatusCode)>,
    /// The caller has a user row.
    pub knows_caller: bool,
    /// The caller lacks `planAdmin`.
    pub forbids_caller: bool,
    /// Registering a client with the gateway fails.
    pub gateway_is_down: bool,
    /// A proxy in front answers 503.
    pub is_down: bool,
    /// A proxy in front passes a decision on, and answers 504.
    pub loses_replies: bool,
    /// A contract that was never heard of is taken to be waiting, so that any event can be tried.
    pub assumes_contracts: bool,
    /// The contracts that were rejected.
    pub deleted: Vec<u64>,
}

/// A client's contract.
#[derive(Debug, Clone)]
pub struct Contract {
    /// The data of its `ContractCreatedEvent`.
    pub request: Value,
    /// Otherwise it is awaiting approval.
    pub is_approved: bool,
}

impl Contract {
    fn client(&self) -> &str {
        self.request["clientId"].as_str().unwrap_or_default()
    }
}

/// A status, and Apiman's exception and error code if it names one.
pub(super) type Refusal = (StatusCode, Option<(&'static str, i32)>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Action {
    contract_id: Value,
    status: Option<Status>,
    rejection_reason: Option<String>,
    #[serde(default)]
    auto_promote: bool,
}

#[derive(Deserialize, PartialEq)]
enum Status {
    AwaitingApproval,
    Created,
    Rejected,
}

/// Jackson takes a number in a string too.
fn id_in(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

impl Manager {
    /// Adds the waiting contract that this data of a `ContractCreatedEvent` describes.
    pub fn request(&mut self, data: &Value) {
        let contract = Contract {
            request: data.clone(),
            is_approved: false,
        };
        self.contracts
            .extend(id_in(&data["contractId"]).map(|id| (id, contract)));
    }

    pub(super) fn contract(&mut self, id: u64) -> Option<Contract> {
        if self.assumes_contracts
            && !self.contracts.contains_key(&id)
            && !self.deleted.contains(&id)
        {
            self.request(
                &json!({ "contractId": id.to_string(), "clientId": format!("client-{id}") }),
            );
        }
        self.contracts.get(&id).cloned()
    }

    pub(super) fn act(&mut self, body: &Value) -> Result<(), Refusal> {
        let error = StatusCode::INTERNAL_SERVER_ERROR;
        let action = Action::deserialize(body).map_err(|_| (StatusCode::BAD_REQUEST, None))?;
        let id = id_in(&action.contract_id).ok_or((StatusCode::BAD_REQUEST, None))?;
        let contract = self.contract(id).ok_or((error, None))?;
        let approves = action.status != Some(Status::Rejected);
        let others = || {
            self.contracts
                .iter()
                .filter(|(key, other)| **key != id && other.client() == contract.client())
        };
        let has_others = others().next().is_some();
        let others_wait = others().any(|(_, other)| !other.is_approved);

        if self.forbids_caller {
            return Err((StatusCode::FORBIDDEN, Some(("NotAuthorizedException", -1))));
        } else if contract.is_approved {
            return Err((
                StatusCode::CONFLICT,
                Some(("InvalidContractStatusException", 4008)),
            ));
        } else if !self.knows_caller {
            return Err((StatusCode::UNPROCESSABLE_ENTITY, None));
        } else if approves && !others_wait && action.auto_promote && self.gateway_is_down {
            return Err((error, Some(("ActionException", 8001))));
        } else if !approves && others_wait {
            return Err((error, Some(("SystemErrorException", -1))));
        }

        if approves {
            self.contracts.insert(
                id,
                Contract {
                    is_approved: true,
                    ..contract.clone()
                },
            );
            if !others_wait {
                self.move_client(&contract, "Ready");
            }
            if !others_wait && action.auto_promote {
                self.move_client(&contract, "Registered");
            }
            self.announce_decision(&contract, true, None);
        } else {
            self.contracts.remove(&id);
            self.deleted.push(id);
            self.announce_decision(&contract, false, action.rejection_reason);
            if has_others {
                self.clients.insert(contract.client().into(), "Ready");
            } else {
                self.move_client(&contract, "Retired");
            }
        }
        Ok(())
    }

    fn announce_decision(&mut self, contract: &Contract, approved: bool, reason: Option<String>) {
        let mut data = contract.request.clone();
        data.as_object_mut()
            .into_iter()
            .for_each(|data| data.retain(|key, _| key != "user" && key != "approvalRequired"));
        data["approved"] = json!(approved);
        data["rejectionReason"] = json!(reason);
        data["approver"] = json!({ "username": CALLER, "fullName": CALLER, "email": "" });
        self.write(
            "contracts/approvals",
            "ContractApprovalEvent",
            if approved { "approval" } else { "rejection" },
            data,
        );
    }

    fn move_client(&mut self, contract: &Contract, status: &'static str) {
        let previous = self
            .clients
            .insert(contract.client().into(), status)
            .unwrap_or("AwaitingApproval");
        let mut data = json!({ "previousStatus": previous, "newStatus": status });
        for key in ["clientOrgId", "clientId", "clientVersion"] {
            data[key] = contract.request[key].clone();
        }
        self.write("clients", "ClientVersionStatusEvent", "status.change", data);
    }

    fn write(&mut self, source: &str, class: &str, subject: &str, data: Value) {
        self.outbox.push(json!({
            "specversion": "1.0",
            "id": format!("outbox-{}", self.outbox.len()),
            "source": format!("/apiman/events/{source}"),
            "type": format!("io.apiman.manager.api.beans.events.{class}"),
            "subject": subject,
            "time": chrono::Utc::now(),
            "data": data,
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One client, with these contracts waiting.
    fn waiting(ids: &[u64]) -> Manager {
        let mut manager = Manager {
            knows_caller: true,
            ..Manager::default()
        };
        ids.iter()
            .for_each(|id| manager.request(&json!({ "contractId": id, "clientId": "app" })));
        manager
    }

    fn act(manager: &mut Manager, id: u64, status: &str) -> (u16, Option<i32>) {
        let result = manager
            .act(&json!({ "contractId": id.to_string(), "status": status, "autoPromote": true }));
        result.map_or_else(
            |(status, error)| (status.as_u16(), error.map(|(_, code)| code)),
            |()| (204, None),
        )
    }

    fn subjects(manager: &Manager) -> Vec<&str> {
        manager
            .outbox
            .iter()
            .filter_map(|event| event["subject"].as_str())
            .collect()
    }

    #[test]
    fn anything_but_rejected_approves_and_only_auto_promote_registers() {
        for status in [Value::Null, json!("AwaitingApproval"), json!("Created")] {
            let mut manager = waiting(&[1]);
            manager
                .act(&json!({ "contractId": 1, "status": status }))
                .unwrap();
            assert_eq!(
                (manager.clients["app"], subjects(&manager)),
                ("Ready", vec!["status.change", "approval"])
            );
            assert_eq!(manager.outbox[1]["data"]["approver"]["username"], CALLER);
            assert_eq!(
                [
                    act(&mut manager, 1, "Created"),
                    act(&mut manager, 1, "Rejected")
                ],
                [(409, Some(4008)); 2]
            );
        }
        let mut manager = waiting(&[1]);
        assert_eq!(
            (act(&mut manager, 1, "Created"), manager.clients["app"]),
            ((204, None), "Registered")
        );
    }

    #[test]
    fn a_refused_decision_changes_nothing() {
        for (mut manager, status, refusal) in [
            (waiting(&[1]), "Approved", (400, None)),
            (
                Manager {
                    forbids_caller: true,
                    ..waiting(&[1])
                },
                "Created",
                (403, Some(-1)),
            ),
            (
                Manager {
                    knows_caller: false,
                    ..waiting(&[1])
                },
                "Created",
                (422, None),
            ),
            (
                Manager {
                    gateway_is_down: true,
                    ..waiting(&[1])
                },
                "Created",
                (500, Some(8001)),
            ),
            (waiting(&[1, 2]), "Rejected", (500, Some(-1))),
        ] {
            assert_eq!(act(&mut manager, 1, status), refusal);
            assert!(!manager.contracts[&1].is_approved && manager.outbox.is_empty());
        }
        assert_eq!(
            waiting(&[1]).act(&json!({ "contractId": 1, "note": "" })),
            Err((StatusCode::BAD_REQUEST, None))
        );
    }

    #[test]
    fn rejecting_deletes_the_contract_and_retires_a_client_that_has_no_other() {
        let mut manager = waiting(&[1]);
        assert_eq!(
            [
                act(&mut manager, 1, "Rejected"),
                act(&mut manager, 1, "Rejected")
            ],
            [(204, None), (500, None)]
        );
        assert_eq!(
            (manager.clients["app"], subjects(&manager)),
            ("Retired", vec!["rejection", "status.change"])
        );

        let mut manager = waiting(&[1, 2]);
        assert_eq!(
            [
                act(&mut manager, 2, "Created"),
                act(&mut manager, 1, "Rejected")
            ],
            [(204, None); 2]
        );
        assert_eq!(
            (manager.clients["app"], subjects(&manager)),
            ("Ready", vec!["approval", "rejection"])
        );
    }
}

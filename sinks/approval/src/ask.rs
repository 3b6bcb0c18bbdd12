//! The message that asks a person or a service for their answer.

use eventfan_core::activity::Activity;
use eventfan_core::{Delivery, DeliveryId, Scope};
use serde_json::{Value, json};

use crate::view;
use crate::workflow::{Record, address_of, name_of};

pub struct Ask<'a> {
    pub record: &'a Record,
    pub id: DeliveryId,
    /// `None` for a service.
    pub person: Option<&'a str>,
    /// Where they answer.
    pub link: String,
    pub is_reminder: bool,
    pub is_escalation: bool,
}

impl Ask<'_> {
    /// A delivery of the event `eventfan.approval.ask`, whose templates see the `request`.
    pub fn delivery(&self, request: Scope, deployment: &str) -> Delivery {
        let record = self.record;
        let mut approval = json!(record.summary());
        let mut data = json!({
            "approval": approval,
            "event": view::request_of(record),
            "callback_url": self.link,
            "status_url": record.status_url,
            "deadline": record.deadline(),
        });
        approval["link"] = self.link.as_str().into();
        approval["reminder"] = self.is_reminder.into();
        approval["escalated"] = self.is_escalation.into();
        let mut scope = request.with("approval", approval);
        if let Some(person) = self.person {
            data["recipient"] = json!({ "email": address_of(person), "name": name_of(person) });
            scope = scope.with("recipient", data["recipient"].clone());
        }

        let time = record
            .round
            .as_ref()
            .map_or(record.opened, |round| round.reminded);
        let ask = Activity {
            kind: "approval.ask",
            id: self.id.to_string(),
            time,
            case: record.case.as_deref(),
            data,
        };
        let delivery = Delivery::new(self.id, scope.sending(ask.into_event(deployment)));
        match self.person {
            Some(person) => delivery.to(person.into()),
            None => Delivery {
                wants_reply: true,
                ..delivery
            },
        }
    }

    /// What is amiss if the message with this preview gives a person no way to answer.
    pub fn fault_in(&self, preview: &Value) -> Option<&'static str> {
        // The token looks the same however the link is escaped.
        let token = self.link.rsplit('/').next().unwrap_or_default();
        let lacks_link = self.person.is_some() && !preview.to_string().contains(token);
        lacks_link
            .then_some("the message has no link to answer by; put `{{approval.link}}` into it")
    }
}

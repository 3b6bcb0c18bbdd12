//! Local stand-ins for servers, which `eventfan dev` and the tests run. They are no part of eventfan's public API.
#![allow(missing_docs)]

mod apiman;
mod mailbox;

pub use self::apiman::{Contract, Manager, StandIns};
pub use self::mailbox::Mailbox;

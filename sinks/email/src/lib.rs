//! eventfan's email sink: one mail from templates to each recipient, over SMTP.

mod config;
mod content;
mod message;
mod pool;
mod recipient;
mod refusal;
mod relay;
mod sink;
mod with;

pub use self::config::{Config, StartTls};
pub use self::sink::Email;
pub use self::with::With;

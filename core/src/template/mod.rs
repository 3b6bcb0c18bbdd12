//! Handlebars templates over a [`Scope`], strict and always escaped.

mod comparison;
mod compile;
mod helpers;
mod json_template;
mod length;
mod text;

pub use self::json_template::JsonTemplate;
pub use self::text::Template;

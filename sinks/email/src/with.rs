//! The `with` table of a route or call.

use eventfan_core::{List, Template};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::content::Translations;
use crate::recipient::Addressee;

/// One mail: a `template`, or a `subject` with `text` or `html`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct With {
    /// Addresses, templates or CEL expressions. Each recipient gets a mail of their own.
    #[serde(default)]
    #[schemars(with = "List<String>")]
    pub(crate) to: List<Addressee>,
    /// A folder in the config's `templates`.
    pub template: Option<String>,
    /// Chooses the translation, such as `{{data.user.locale}}`.
    pub locale: Option<Template>,
    /// The subject, in place of the folder's.
    pub subject: Option<String>,
    /// The plain text, in place of the folder's.
    pub text: Option<String>,
    /// The HTML, in place of the folder's.
    pub html: Option<String>,
    #[serde(skip)]
    pub(crate) content: Translations,
}

//! Who gets a mail. One value is at most one recipient, whatever commas or line breaks it holds.

use std::collections::HashSet;

use eventfan_core::{Condition, Failure, FailureKind, JsonTemplate, Scope};
use lettre::Address;
use lettre::message::Mailbox;
use serde::Deserialize;
use serde_json::{Value, json};

/// Read from `Name <address> (locale)`, where name and locale may be left out.
pub struct Recipient {
    pub name: Option<String>,
    /// Its domain is in ASCII.
    pub address: Address,
    pub locale: Option<String>,
}

impl Recipient {
    pub fn parse(text: &str) -> Result<Self, String> {
        // Half a value would get past the masks, so a long one is not quoted at all.
        let invalid = || match text.len() {
            ..=300 => format!("`{}` is not one email address", one_line(text)),
            length => format!("a text of {length} bytes is not one email address"),
        };
        let commented = text
            .strip_suffix(')')
            .and_then(|rest| rest.rsplit_once(" ("));
        let (mailbox, locale) = commented.map_or((text, None), |(mailbox, locale)| {
            (mailbox, Some(locale.into()))
        });
        let bare = mailbox
            .trim()
            .parse()
            .map(|address| Mailbox::new(None, address));
        let Mailbox {
            name,
            email: mut address,
        } = bare.or_else(|_| mailbox.parse()).map_err(|_| invalid())?;
        if !address.domain().is_ascii() {
            let domain = url::Host::parse(address.domain()).map_err(|_| invalid())?;
            address = Address::new(address.user(), domain.to_string()).map_err(|_| invalid())?;
        }
        Ok(Self {
            name,
            address,
            locale,
        })
    }

    pub fn mailbox(&self) -> Mailbox {
        Mailbox::new(self.name.as_deref().map(one_line), self.address.clone())
    }

    /// What templates know as `recipient`.
    pub fn to_value(&self) -> Value {
        json!({ "email": self.address.to_string(), "name": self.name })
    }
}

/// An entry of `to`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Addressee {
    source: String,
    finder: Finder,
}

enum Finder {
    Template(JsonTemplate),
    Expression(Condition),
}

impl TryFrom<String> for Addressee {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        let named = source
            .trim()
            .strip_suffix('>')
            .and_then(|rest| rest.rsplit_once('<'));
        let finder = match (source.contains("{{"), named) {
            // Split before it is rendered, so that no name can pose as the address.
            (true, Some((name, email))) => Finder::Template(
                json!({ "name": name.trim().trim_matches('"'), "email": email }).try_into()?,
            ),
            (true, None) => Finder::Template(json!(source).try_into()?),
            (false, _) => match Recipient::parse(&source) {
                Ok(_) => Finder::Template(json!(source).try_into()?),
                Err(_)
                    if source.contains(['(', '['])
                        || (source.contains('.') && !source.contains('@')) =>
                {
                    Finder::Expression(Condition::compile(&source)?)
                }
                Err(error) => return Err(format!("{error}; for several, write a list")),
            },
        };
        Ok(Self { source, finder })
    }
}

impl Addressee {
    async fn find(&self, scope: &Scope) -> Result<Value, Failure> {
        let found = match &self.finder {
            Finder::Template(template) => template.render(scope).await,
            Finder::Expression(expression) => expression.value(scope).await,
        };
        found.map_err(|failure| failure.context("to"))
    }
}

/// Each address once. A bad address or entry stays in the list, to become a dead letter of its own in [`resolve`].
pub async fn list(to: &[Addressee], scope: &Scope) -> Result<Vec<String>, Failure> {
    let mut all = Vec::new();
    for entry in to {
        match entry.find(scope).await {
            Ok(Value::Array(people)) => all.extend(people.iter().map(spell)),
            Ok(person) => all.push(spell(&person)),
            Err(failure) if failure.kind == FailureKind::Reject && to.len() > 1 => {
                all.push(entry.source.clone())
            }
            Err(failure) => return Err(failure),
        }
    }
    if all.len() > 1 {
        let mut seen = HashSet::new();
        let address = |text: &String| {
            Recipient::parse(text).map_or(text.clone(), |found| found.address.to_string())
        };
        all.retain(|text| seen.insert(address(text).to_lowercase()));
    }
    if all.is_empty() {
        Err(Failure::reject("`to` names nobody"))
    } else {
        Ok(all)
    }
}

/// Reads one entry of [`list`].
pub async fn resolve(text: &str, to: &[Addressee], scope: &Scope) -> Result<Recipient, Failure> {
    if let Some(entry) = to.iter().find(|entry| entry.source == text) {
        entry.find(scope).await?;
    }
    Recipient::parse(text).map_err(Failure::reject)
}

/// An address, or an object with `email` and maybe `name` and `locale`, as [`Recipient::parse`] reads it.
fn spell(person: &Value) -> String {
    let Some(email) = person.as_str().or(person["email"].as_str()) else {
        return "(no email)".into();
    };
    let name = person["name"]
        .as_str()
        .map(|name| one_line(&format!("{name:.200}")));
    let mailbox = match (name, email.trim().parse()) {
        (Some(name), Ok(address)) => Mailbox::new(Some(name), address).to_string(),
        _ => email.to_owned(),
    };
    let is_tag = |locale: &&str| {
        locale
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'))
    };
    match person["locale"].as_str().filter(is_tag) {
        Some(locale) if !locale.is_empty() => format!("{mailbox} ({locale})"),
        _ => mailbox,
    }
}

/// The words of `text`, without line breaks or other control characters.
pub fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_control() || matches!(c, ' ' | '\u{2028}' | '\u{2029}'));
    words
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

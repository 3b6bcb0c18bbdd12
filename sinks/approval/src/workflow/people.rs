//! Who is who. One person may be written in several ways, and go by several names.

/// Somebody who acts through the API, the console or the command line.
#[derive(Debug, Clone)]
pub struct Actor {
    /// The name of their token, or their login.
    pub name: String,
    /// The addresses and user names of the person whom the token names. If there are none, `name` stands for them.
    pub person: Vec<String>,
}

impl Actor {
    /// Somebody who is known by a name alone.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            person: Vec::new(),
        }
    }

    /// Whether this is one of their names. It takes that to answer for somebody.
    pub(super) fn is(&self, other: &str) -> bool {
        let names = if self.person.is_empty() {
            std::slice::from_ref(&self.name)
        } else {
            &self.person
        };
        names.iter().any(|name| is_same_person(name, other))
    }

    /// Whether this could be they. That is enough to keep them from their own request, so a bare `ann` may be
    /// `ann@example.com` or `ann.lee@example.com`.
    pub(super) fn may_be(&self, other: &str) -> bool {
        let is_first_name = || {
            identity(other).split(['@', '.', '_', '+', ' ']).next() == Some(&identity(&self.name))
        };
        let is_user_name = || identity(other).split('@').next() == Some(&identity(&self.name));
        self.is(other)
            || is_same_person(&self.name, other)
            || (self.person.is_empty() && (is_first_name() || is_user_name()))
    }
}

pub fn is_same_person(a: &str, b: &str) -> bool {
    identity(a) == identity(b)
}

/// The address in `Ann <ann@example.com> (de)`, or the text itself if it is a bare address or name.
pub fn address_of(person: &str) -> &str {
    let from_address = person.rsplit('<').next().unwrap_or(person);
    from_address
        .split(['>', '('])
        .next()
        .unwrap_or(person)
        .trim()
}

/// The `Ann` in `Ann <ann@example.com>`.
pub fn name_of(person: &str) -> Option<&str> {
    Some(person.rsplit_once('<')?.0.trim().trim_matches('"')).filter(|name| !name.is_empty())
}

fn identity(person: &str) -> String {
    address_of(person).to_lowercase()
}

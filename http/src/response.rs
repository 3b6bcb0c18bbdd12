//! A server's answer, and how an error quotes it.

use bytes::Bytes;
use eventfan_core::{Failure, escape, redact};
use reqwest::StatusCode;
use reqwest::header::HeaderMap;

/// Hiding anything shorter would garble the quotation.
const SHORTEST_HIDDEN: usize = 6;

/// A server's answer.
pub struct Response {
    /// Its status.
    pub status: StatusCode,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body, decompressed.
    pub body: Bytes,
    /// Why `body` is not all of it, if the caller wanted all.
    pub cut_short: Option<Failure>,
}

/// Text that one server may echo, and that no error may show.
///
/// Unlike a [`Secret`](eventfan_core::Secret) it may be a common word, so it is hidden in this server's answers alone.
#[derive(Default)]
pub struct Redactor {
    /// Longest first, so that one inside another does not leave the rest of that one showing.
    hidden: Vec<String>,
}

impl Redactor {
    /// Hides this text, escaped or not.
    pub fn hide(&mut self, text: &str) {
        if text.len() >= SHORTEST_HIDDEN {
            self.hidden.extend(escape::spellings(text));
            self.hidden
                .sort_by_key(|text| std::cmp::Reverse(text.len()));
        }
    }

    /// The status, and the server's own words on one line. `token` is the one that was sent.
    pub fn describe(&self, response: &Response, token: Option<&str>) -> String {
        if response.status.is_redirection() {
            return format!("HTTP {}: redirects are not followed", response.status);
        }
        let mut text = String::from_utf8_lossy(&response.body).into_owned();
        for secret in token
            .into_iter()
            .chain(self.hidden.iter().map(String::as_str))
        {
            text = text.replace(secret, "[secret]");
        }
        let text = redact(&text);
        let words = text.split(|letter: char| letter.is_whitespace() || letter.is_control());
        let line = words
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(" ");
        if line.is_empty() {
            format!("HTTP {}", response.status)
        } else {
            format!("HTTP {}: {line:.500}", response.status)
        }
    }
}

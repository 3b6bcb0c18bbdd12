//! Writes a mail in the Internet Message Format.
//!
//! lettre's builder would pass on a value's `=?...?=` for the reader to decode, and it parses each address twice more.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use eventfan_core::{Delivery, DeliveryId};

use crate::content::Content;
use crate::recipient::Recipient;

/// RFC 5322's limit, less one for the dot that SMTP may add.
const LONGEST_LINE: usize = 997;
/// As an encoded word after a header's name, this many bytes fit in 76 columns.
const WORD_BYTES: usize = 39;
const BASE64_LINE_BYTES: usize = 57;

/// The headers that every mail of a sink shares.
pub struct Letterhead {
    headers: String,
    domain: String,
}

impl Letterhead {
    pub fn new(from: &Recipient, reply_to: Option<&Recipient>) -> Self {
        let mut headers = String::from("MIME-Version: 1.0\r\nAuto-Submitted: auto-generated\r\n");
        header(&mut headers, "From", &mailbox(from));
        reply_to.into_iter().for_each(|reply_to| header(&mut headers, "Reply-To", &mailbox(reply_to)));
        Self { headers, domain: from.address.domain().into() }
    }

    /// The whole mail, less its last line break.
    pub fn write(&self, delivery: &Delivery, to: &Recipient, language: &str, content: &Content) -> String {
        let bodies = [("plain", &content.text), ("html", &content.html)];
        let bodies: Vec<_> = bodies.into_iter().filter_map(|(kind, body)| Some((kind, body.as_deref()?))).collect();
        let mut mail = String::with_capacity(1024 + bodies.iter().map(|(_, body)| body.len() * 3 / 2).sum::<usize>());
        mail.push_str(&self.headers);
        header(&mut mail, "To", &mailbox(to));
        header(&mut mail, "Subject", &encoded(&content.subject).unwrap_or_else(|| content.subject.clone()));
        header(&mut mail, "Date", &chrono::Utc::now().to_rfc2822());
        header(&mut mail, "Message-ID", &format!("<{}@{}>", delivery.id, self.domain));
        header(&mut mail, "Content-Language", language);
        if let Some(case) = &delivery.scope.case {
            // No mail has this id. Readers thread the replies to it all the same, in whatever order they come.
            let root = format!("<case.{}@{}>", DeliveryId::hash(&[case]), self.domain);
            header(&mut mail, "In-Reply-To", &root);
            header(&mut mail, "References", &root);
        }
        if let [(kind, body)] = bodies[..] {
            part(&mut mail, kind, body);
            mail.truncate(mail.len() - "\r\n".len());
        } else {
            let boundary = format!("=_{}", delivery.id);
            header(&mut mail, "Content-Type", &format!("multipart/alternative;\r\n boundary=\"{boundary}\""));
            for (kind, body) in bodies {
                mail.extend(["\r\n--", &boundary, "\r\n"]);
                part(&mut mail, kind, body);
            }
            mail.extend(["\r\n--", &boundary, "--"]);
        }
        mail
    }
}

/// The words of `text`, without line breaks or other control characters.
pub fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_control() || matches!(c, ' ' | '\u{2028}' | '\u{2029}'));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

fn header(mail: &mut String, name: &str, value: &str) {
    mail.extend([name, ": ", value, "\r\n"]);
}

fn mailbox(person: &Recipient) -> String {
    let Some(name) = &person.name else { return person.address.to_string() };
    let quoted = || format!("\"{}\"", name.replace('\\', r"\\").replace('"', "\\\""));
    format!("{} <{}>", encoded(name).unwrap_or_else(quoted), person.address)
}

/// `text` as RFC 2047 words, unless it can stand in a header as it is.
fn encoded(mut text: &str) -> Option<String> {
    if text.len() <= LONGEST_LINE / 3 && is_printable(text) && !text.contains("=?") {
        return None;
    }
    let mut words = Vec::new();
    while !text.is_empty() {
        let word;
        (word, text) = text.split_at(text.floor_char_boundary(WORD_BYTES));
        words.push(format!("=?utf-8?b?{}?=", BASE64.encode(word)));
    }
    Some(words.join("\r\n "))
}

fn part(mail: &mut String, kind: &str, body: &str) {
    mail.extend(["Content-Type: text/", kind, "; charset=utf-8\r\n"]);
    // No line of base64 starts with `--`, so a body that could spell a boundary is encoded.
    let is_plain = |line: &str| line.len() <= LONGEST_LINE && is_printable(line) && !line.starts_with("--=_");
    let lines = body.lines().flat_map(|line| [line, "\r\n"]);
    if body.lines().all(is_plain) {
        mail.push_str("Content-Transfer-Encoding: 7bit\r\n\r\n");
        mail.extend(lines);
    } else {
        mail.push_str("Content-Transfer-Encoding: base64\r\n\r\n");
        for line in lines.collect::<String>().as_bytes().chunks(BASE64_LINE_BYTES) {
            BASE64.encode_string(line, mail);
            mail.push_str("\r\n");
        }
    }
}

fn is_printable(text: &str) -> bool {
    text.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'))
}

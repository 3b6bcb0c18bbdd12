//! What the relay's refusal of a recipient or a mail means for the delivery.

use std::error::Error as _;

use eventfan_core::Failure;
use eventfan_core::FailureKind::{self, Reject, Retry, Unavailable};
use lettre::transport::smtp::Error;

/// Relays often hold back a refusal of us until the recipient is named, and give it the code of a bad address.
const ABOUT_US: [&str; 6] = ["relay", "authenticat", "sender", "client host", "helo", "starttls"];

pub fn judge(error: &Error) -> Failure {
    let Some(code) = error.status() else { return Failure::retry(error) };
    let text = error.source().map(ToString::to_string).unwrap_or_default();
    Failure::new(kind(code.into(), &text), format_args!("SMTP {code} {text}"))
}

fn kind(code: u16, text: &str) -> FailureKind {
    let text = text.to_ascii_lowercase();
    // The subject and detail of an RFC 3463 code, such as `1.1` of `5.1.1`.
    let enhanced = text.split(' ').next().and_then(|word| word.strip_prefix(['4', '5'])?.strip_prefix('.'));
    let enhanced = enhanced.unwrap_or_default();
    // An address or host name may hold any word.
    let is_prose = |word: &&str| !word.trim_end_matches('.').contains(['@', '.']);
    let prose = text.split(' ').filter(is_prose).collect::<Vec<_>>().join(" ");
    let is_about_mailbox = matches!(enhanced, "1.1" | "1.2" | "1.3" | "1.6" | "1.10") || enhanced.starts_with("2.");
    let is_about_us = matches!(enhanced, "1.7" | "1.8" | "4.5") || ABOUT_US.iter().any(|word| prose.contains(word));
    match code {
        421 | 454 | 530 | 534 | 535 | 538 => Unavailable,
        _ if is_about_us && !is_about_mailbox => Unavailable,
        ..500 => Retry,
        // A policy may bar this mail or all of ours. Retries end in a dead letter only while other mail gets through.
        _ if enhanced.starts_with("7.") => Retry,
        _ => Reject,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reply_says_whose_fault_it_is() {
        for (code, text, expected) in [
            (550, "5.1.1 <a@b.c>: Recipient address rejected: User unknown in relay recipient table", Reject),
            (550, "<relay@sender.example> no such user at relay.example", Reject),
            (552, "5.3.4 Message too big", Reject),
            (554, "5.7.1 <a@b.c>: Relay access denied", Unavailable),
            (550, "relay not permitted", Unavailable),
            (550, "Unable to relay.", Unavailable),
            (553, "5.7.1 <us@b.c>: Sender address rejected: not owned by user", Unavailable),
            (530, "5.7.0 Authentication required", Unavailable),
            (421, "4.3.2 Shutting down", Unavailable),
            (450, "4.2.0 Greylisted", Retry),
            (554, "5.7.1 <a@b.c>: Recipient address rejected: Access denied", Retry),
        ] {
            assert_eq!(kind(code, text), expected, "{code} {text}");
        }
    }
}

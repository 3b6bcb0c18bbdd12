//! What the relay's refusal of a recipient or a mail means for the delivery.

use std::error::Error as _;

use eventfan_core::FailureKind::{self, Reject, Retry, Unavailable};
use eventfan_core::{Basis, Failure};
use lettre::transport::smtp::Error;

/// Words by which providers refuse our whole account. Microsoft does so with the codes of a recipient's mailbox.
const ABOUT_OUR_ACCOUNT: [&str; 4] = [
    "submissionquota",
    "sending quota",
    "sending paused",
    "access denied: user",
];

/// Relays often hold back a refusal of us until the recipient is named, and give it the code of a bad address.
const ABOUT_US: [&str; 6] = [
    "relay",
    "authenticat",
    "sender",
    "client host",
    "helo",
    "starttls",
];

/// Words by which one recipient turns us away.
const BY_THE_RECIPIENT: [&str; 2] = ["does not accept mail from", "delivery restriction"];

/// Words by which a relay with no enhanced codes says that there is no such mailbox, which may be the sender's.
const ABOUT_A_MAILBOX: [&str; 7] = [
    "no such user",
    "no such recipient",
    "user unknown",
    "unknown user",
    "unknown recipient",
    "invalid recipient",
    "mailbox unavailable",
];

const ABOUT_THE_MESSAGE: [&str; 4] = [
    "message too large",
    "message too big",
    "message too long",
    "message size",
];

pub fn judge(error: &Error) -> Failure {
    let Some(code) = error.status() else {
        return Failure::retry(error);
    };
    let text = error.source().map(ToString::to_string).unwrap_or_default();
    let code = u16::from(code);
    let failure = Failure::new(kind(code, &text), format_args!("SMTP {code} {text}"));
    // Only a refused login is sure to be about all mail. A relay may also bar one domain, or choke on one message.
    failure.based_on(match code {
        454 | 530 | 534 | 535 | 538 => Basis::Outage,
        _ if is_about_our_account(&text.to_ascii_lowercase()) => Basis::Outage,
        _ => Basis::Answer,
    })
}

fn is_about_our_account(text: &str) -> bool {
    ABOUT_OUR_ACCOUNT.iter().any(|phrase| text.contains(phrase))
}

/// No list of the ways to refuse an account is complete. So a mail is rejected only if the reply clearly blames its
/// recipient or its content. Other refusals are retried, and end in a dead letter only while other mail gets through.
fn kind(code: u16, text: &str) -> FailureKind {
    let text = text.to_ascii_lowercase();
    // The subject and detail of an RFC 3463 code, such as `1.1` of `5.1.1`.
    let enhanced = text
        .split(' ')
        .next()
        .and_then(|word| word.strip_prefix(['4', '5'])?.strip_prefix('.'));
    let enhanced = enhanced.unwrap_or_default();
    // An address or host name may hold any word.
    let is_prose = |word: &&str| !word.trim_end_matches('.').contains(['@', '.']);
    let prose = text
        .split(' ')
        .filter(is_prose)
        .collect::<Vec<_>>()
        .join(" ");
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| prose.contains(phrase));

    let is_about_session = matches!(code, 421 | 454 | 530 | 534 | 535 | 538);
    let is_about_mailbox = enhanced.starts_with("2.") && enhanced != "2.0";
    let is_about_our_mailbox = is_about_mailbox && text.contains("storedrv.submission");
    let is_about_account = is_about_our_mailbox || is_about_our_account(&text);
    let is_about_address = matches!(enhanced, "1.1" | "1.2" | "1.3" | "1.6" | "1.10");
    let is_about_us = matches!(enhanced, "1.7" | "1.8" | "4.5") || says(&ABOUT_US);
    // A 554 fails the whole transaction, so the mailbox that it speaks of may be ours.
    let is_about_recipient = is_about_address
        || (is_about_mailbox && code != 554)
        || says(&BY_THE_RECIPIENT)
        || (says(&ABOUT_A_MAILBOX) && !is_about_us);
    let is_about_message =
        enhanced == "3.4" || enhanced.starts_with("6.") || says(&ABOUT_THE_MESSAGE);

    if is_about_session || is_about_account {
        Unavailable
    } else if is_about_recipient || is_about_message {
        if code >= 500 { Reject } else { Retry }
    } else if is_about_us {
        Unavailable
    } else {
        Retry
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reply_says_whose_fault_it_is() {
        for (code, text, expected) in [
            (
                550,
                "5.1.1 <a@b.c>: Recipient address rejected: User unknown in relay recipient table",
                Reject,
            ),
            (
                550,
                "<relay@sender.example> no such user at relay.example",
                Reject,
            ),
            (552, "5.3.4 Message too big", Reject),
            (554, "5.7.1 <a@b.c>: Relay access denied", Unavailable),
            (550, "relay not permitted", Unavailable),
            (550, "Unable to relay.", Unavailable),
            (
                553,
                "5.7.1 <us@b.c>: Sender address rejected: not owned by user",
                Unavailable,
            ),
            (
                550,
                "5.1.0 <us@b.c>: Sender address rejected: User unknown in virtual mailbox table",
                Unavailable,
            ),
            (550, "Mailbox unavailable. Unable to relay", Unavailable),
            (530, "5.7.0 Authentication required", Unavailable),
            (421, "4.3.2 Shutting down", Unavailable),
            (450, "4.2.0 Greylisted", Retry),
            (
                550,
                "5.7.1 <a@b.c> does not accept mail from this sender",
                Reject,
            ),
            (
                552,
                "5.2.2 The recipient's inbox is out of storage space",
                Reject,
            ),
            (
                554,
                "Access denied: User `arn:aws:iam::1:user/x' is not authorized",
                Unavailable,
            ),
            (
                554,
                "5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException",
                Unavailable,
            ),
            (
                554,
                "5.2.2 mailbox full; STOREDRV.Submission.Exception:QuotaExceededException",
                Unavailable,
            ),
            (
                554,
                "Message rejected: Email address is not verified",
                Retry,
            ),
            (554, "5.2.2 mailbox full", Retry),
            (550, "Your plan has ended", Retry),
            (
                554,
                "5.7.1 <a@b.c>: Recipient address rejected: Access denied",
                Retry,
            ),
        ] {
            assert_eq!(kind(code, text), expected, "{code} {text}");
        }
    }
}

//! Makes a mail with lettre's builder.

use email_encoding::headers::rfc2047;
use email_encoding::headers::writer::EmailWriter;
use eventfan_core::{Delivery, DeliveryId, Failure};
use lettre::Message;
use lettre::address::{Address, Envelope};
use lettre::message::header::{self, HeaderName, HeaderValue};
use lettre::message::{Mailboxes, MessageBuilder, MultiPart, SinglePart};

use crate::content::Content;
use crate::recipient::Recipient;

const SUBJECT: HeaderName = HeaderName::new_from_ascii_str("Subject");
const AUTO_SUBMITTED: HeaderName = HeaderName::new_from_ascii_str("Auto-Submitted");
const CONTENT_LANGUAGE: HeaderName = HeaderName::new_from_ascii_str("Content-Language");
/// A header is folded only at spaces, and RFC 5322 allows a line 998 bytes.
const LONGEST_WORD: usize = 900;

/// What every mail of a sink shares.
pub struct Letterhead {
    builder: MessageBuilder,
    from: Address,
}

impl Letterhead {
    pub fn new(from: &Recipient, reply_to: Option<&Recipient>) -> Self {
        let mut builder = Message::builder()
            .from(from.mailbox())
            .raw_header(HeaderValue::new(AUTO_SUBMITTED, "auto-generated".into()));
        if let Some(reply_to) = reply_to {
            builder = builder.reply_to(reply_to.mailbox());
        }
        Self {
            builder,
            from: from.address.clone(),
        }
    }

    pub fn write(
        &self,
        delivery: &Delivery,
        to: &Recipient,
        language: &str,
        content: Content,
    ) -> Result<Message, Failure> {
        let domain = self.from.domain();
        // Given outright, or the builder would parse the addresses out of the headers again.
        let envelope = Envelope::new(Some(self.from.clone()), vec![to.address.clone()])
            .map_err(Failure::reject)?;
        let mut builder = self
            .builder
            .clone()
            .envelope(envelope)
            .header(header::To::from(Mailboxes::from(to.mailbox())))
            .raw_header(subject(content.subject))
            .message_id(Some(format!("<{}@{domain}>", delivery.id)))
            .raw_header(HeaderValue::new(CONTENT_LANGUAGE, language.into()));
        if let Some(case) = &delivery.scope.case {
            // No mail has this id. Readers thread the replies to it all the same, in whatever order they come.
            let root = format!("<case.{}@{domain}>", DeliveryId::hash(&[case]));
            builder = builder.in_reply_to(root.clone()).references(root);
        }
        let mail = match (
            content.text.map(with_last_line_ended),
            content.html.map(with_last_line_ended),
        ) {
            (Some(text), Some(html)) => {
                builder.multipart(MultiPart::alternative_plain_html(text, html))
            }
            (None, Some(html)) => builder.singlepart(SinglePart::html(html)),
            (text, None) => builder.singlepart(SinglePart::plain(text.unwrap_or_default())),
        };
        mail.map_err(Failure::reject)
    }
}

fn with_last_line_ended(mut body: String) -> String {
    if !body.ends_with('\n') {
        body.push('\n');
    }
    body
}

/// lettre leaves ASCII as it is. A reader would decode a value's `=?...?=`, so such a subject is encoded as a whole.
fn subject(text: String) -> HeaderValue {
    if !text.contains("=?") && text.split(' ').all(|word| word.len() <= LONGEST_WORD) {
        return HeaderValue::new(SUBJECT, text);
    }
    let mut encoded = String::new();
    let mut writer = EmailWriter::new(&mut encoded, "Subject: ".len(), 0, false);
    rfc2047::encode(&text, &mut writer).expect("writing to a string cannot fail");
    drop(writer);
    HeaderValue::dangerous_new_pre_encoded(SUBJECT, text, encoded)
}

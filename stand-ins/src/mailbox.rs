//! An SMTP server on loopback that keeps the newest mail in memory.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use mail_parser::{MessageParser, PartKind};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

#[derive(Debug, Clone, Serialize)]
pub struct Message {
    pub id: u64,
    pub time: DateTime<Utc>,
    pub from: String,
    pub to: Vec<String>,
    pub subject: String,
    pub text: String,
    pub html: Option<String>,
    #[serde(skip)]
    message_id: String,
}

pub struct Mailbox {
    pub address: SocketAddr,
    /// Newest first.
    messages: Mutex<VecDeque<Message>>,
}

impl Mailbox {
    /// How many messages are kept.
    pub const CAPACITY: usize = 1000;

    pub async fn start() -> io::Result<Arc<Self>> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let mailbox = Arc::new(Self {
            address: listener.local_addr()?,
            messages: Mutex::default(),
        });
        let serving = mailbox.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serving.clone().converse(stream));
            }
        });
        Ok(mailbox)
    }

    /// Newest first.
    pub fn messages(&self) -> Vec<Message> {
        self.messages.lock().iter().cloned().collect()
    }

    /// The subject of the mail that a delivery sent.
    pub fn subject_of(&self, delivery: &str) -> Option<String> {
        self.messages
            .lock()
            .iter()
            .find(|mail| mail.message_id.starts_with(delivery))
            .map(|mail| mail.subject.clone())
    }

    async fn converse(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        let mut from = String::new();
        let mut to = Vec::new();
        let mut line = String::new();
        stream.write_all(b"220 eventfan dev\r\n").await?;
        while stream.read_line(&mut line).await? > 0 {
            let address = line.split(['<', '>']).nth(1).unwrap_or_default().to_owned();
            let reply = match line
                .get(..4)
                .unwrap_or_default()
                .to_ascii_uppercase()
                .as_str()
            {
                "EHLO" => "250-eventfan dev\r\n250-8BITMIME\r\n250 SMTPUTF8\r\n",
                "MAIL" => {
                    from = address;
                    to = Vec::new();
                    "250 OK\r\n"
                }
                "RCPT" => {
                    to.push(address);
                    "250 OK\r\n"
                }
                "DATA" => {
                    stream.write_all(b"354 Go on\r\n").await?;
                    self.keep(&from, &to, &read_data(&mut stream).await?);
                    "250 Kept\r\n"
                }
                "QUIT" => return stream.write_all(b"221 Bye\r\n").await,
                _ => "250 OK\r\n",
            };
            stream.write_all(reply.as_bytes()).await?;
            line.clear();
        }
        Ok(())
    }

    fn keep(&self, from: &str, to: &[String], data: &[u8]) {
        let parsed = MessageParser::default().parse(data).unwrap_or_default();
        // A mail with no HTML lists its text here instead.
        let html = parsed
            .html_body()
            .find(|part| matches!(part.kind(), PartKind::Html));
        let html = html.and_then(|part| Some(part.text()?.into()));
        let subject = parsed.subject().unwrap_or_default().into();
        let text = parsed.body_text(0).unwrap_or_default().into();
        let message_id = parsed.message_id().unwrap_or_default().into();
        let mut messages = self.messages.lock();
        let id = messages.front().map_or(1, |newest| newest.id + 1);
        messages.push_front(Message {
            id,
            time: Utc::now(),
            from: from.into(),
            to: to.into(),
            subject,
            text,
            html,
            message_id,
        });
        messages.truncate(Self::CAPACITY);
    }
}

async fn read_data(stream: &mut BufReader<TcpStream>) -> io::Result<Vec<u8>> {
    let mut data = Vec::new();
    let mut line = Vec::new();
    while stream.read_until(b'\n', &mut line).await? > 0 {
        if line == b".\r\n" {
            return Ok(data);
        }
        data.extend(line.strip_prefix(b".").unwrap_or(&line));
        line.clear();
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

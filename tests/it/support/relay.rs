//! An SMTP relay that answers as a test tells it to, and remembers whom it has answered for.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// Each mail's recipient, and whether it was accepted.
type Log = Arc<Mutex<Vec<(String, bool)>>>;

pub struct Relay {
    pub url: String,
    log: Log,
}

impl Relay {
    /// `answer` gives the reply to a mail for this recipient, or `None` to hang.
    pub async fn start(
        answer: impl Fn(&str) -> Option<&'static str> + Clone + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("smtp://{}", listener.local_addr().unwrap());
        let log = Log::default();
        let shared = log.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(talk(socket, answer.clone(), shared.clone()));
            }
        });
        Self { url, log }
    }

    /// The table of a sink called `mail`, to which more settings can be appended.
    pub fn sink(&self) -> String {
        format!(
            "[sinks.mail]\nkind = 'email'\nurl = '{}'\nfrom = 'shop@example.com'\n",
            self.url
        )
    }

    pub fn answered_count(&self) -> usize {
        self.log.lock().len()
    }

    /// The recipients of the mails that it has accepted.
    pub fn accepted(&self) -> Vec<String> {
        let log = self.log.lock();
        let accepted = log.iter().filter(|(_, is_accepted)| *is_accepted);
        accepted.map(|(recipient, _)| recipient.clone()).collect()
    }
}

async fn talk(
    socket: TcpStream,
    answer: impl Fn(&str) -> Option<&'static str>,
    log: Log,
) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let (reader, mut writer) = socket.into_split();
    let mut lines = BufReader::new(reader).lines();
    let mut recipient = String::new();
    let mut reply = "220 ready";
    loop {
        let line = format!("{reply}\r\n");
        writer.write_all(line.as_bytes()).await.ok()?;
        if reply == "354 go" {
            while lines.next_line().await.ok()?? != "." {}
            let Some(verdict) = answer(&recipient) else {
                return std::future::pending().await;
            };
            log.lock()
                .push((recipient.clone(), verdict.starts_with('2')));
            reply = verdict;
            continue;
        }
        let command = lines.next_line().await.ok()??;
        if let Some(address) = command.strip_prefix("RCPT TO:") {
            recipient = address.trim_matches(['<', '>']).into();
        }
        reply = if command == "DATA" {
            "354 go"
        } else {
            "250 ok"
        };
    }
}

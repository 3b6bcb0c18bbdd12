//! An SMTP server that refuses, stalls or hangs up as the recipient's name tells it to.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

#[derive(Default)]
pub struct Scripted {
    pub url: String,
    /// Each connection's commands.
    pub dialogues: Mutex<Vec<Vec<String>>>,
    pub mails: Mutex<Vec<String>>,
    pub stalled: Notify,
}

impl Scripted {
    pub async fn start() -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Arc::new(Self {
            url: format!("smtp://{}", listener.local_addr().unwrap()),
            ..Self::default()
        });
        let shared = server.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(shared.clone().talk(socket));
            }
        });
        server
    }

    async fn talk(self: Arc<Self>, socket: TcpStream) -> Option<()> {
        let (reader, mut writer) = socket.into_split();
        let mut lines = BufReader::new(reader).lines();
        self.dialogues.lock().push(Vec::new());
        let place = self.dialogues.lock().len() - 1;
        let (mut reply, mut is_last) = ("220 ready", false);
        loop {
            writer
                .write_all(format!("{reply}\r\n").as_bytes())
                .await
                .ok()?;
            if reply == "354 go" {
                let mut mail = String::new();
                while let Some(line) = lines.next_line().await.ok()?.filter(|line| line != ".") {
                    mail.extend([line.strip_prefix('.').unwrap_or(&line), "\r\n"]);
                }
                self.mails.lock().push(mail);
                reply = "250 queued";
                continue;
            }
            if is_last && reply == "250 queued" {
                return None;
            }
            let command = lines.next_line().await.ok()??;
            self.dialogues.lock()[place].push(command.clone());
            is_last |= command.contains("<last@");
            reply = match command.split('@').next()? {
                "DATA" => "354 go",
                "RCPT TO:<unknown" => "550 5.1.1 No such user",
                "RCPT TO:<full" => "452 4.2.2 Mailbox full",
                "RCPT TO:<outside" => "554 5.7.1 Relay access denied",
                "RCPT TO:<stall" => {
                    self.stalled.notify_one();
                    lines.next_line().await.ok()??;
                    "550 5.1.1 The late answer"
                }
                _ => "250 ok",
            };
        }
    }
}

//! Destinations that keep a tally: a bulk endpoint, a webhook, an SMTP server and a queue.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::serve::ListenerExt;
use futures::StreamExt;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Connection, ConnectionProperties};
use parking_lot::Mutex;
use standardwebhooks::Webhook;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_native_tls::{TlsAcceptor, TlsStream};

use crate::tally::{Tally, numbers_in};

pub const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

/// The running receivers, which end when this is dropped.
#[derive(Default)]
pub struct Receivers {
    tasks: JoinSet<Result<()>>,
    delay: Arc<Mutex<Duration>>,
    refusal: Arc<Mutex<Option<Refusal>>>,
}

/// Which events the webhook refuses, by their numbers, and how.
#[derive(Clone, Copy)]
pub struct Refusal {
    pub applies: fn(u64) -> bool,
    pub status: StatusCode,
}

impl Receivers {
    /// Sets how long the webhook takes to answer.
    pub fn set_delay(&self, delay: Duration) {
        *self.delay.lock() = delay;
    }

    pub fn set_refusal(&self, refusal: Option<Refusal>) {
        *self.refusal.lock() = refusal;
    }

    pub fn refusal(&self) -> Option<Refusal> {
        *self.refusal.lock()
    }

    pub async fn bulk(&mut self, tally: Arc<Tally>) -> Result<SocketAddr> {
        let notes = tally.clone();
        let answer = move |uri: Uri, body: Bytes| async move {
            let reply = if uri.path().ends_with("/_bulk") {
                notes.note(&body);
                let items = vec![
                    r#"{"create":{"status":201}}"#;
                    memchr::memchr_iter(b'\n', &body).count() / 2
                ];
                format!(r#"{{"errors":false,"items":[{}]}}"#, items.join(","))
            } else {
                r#"{"acknowledged":true}"#.into()
            };
            ([(header::CONTENT_TYPE, "application/json")], reply)
        };
        self.http(tally, Router::new().fallback(answer)).await
    }

    pub async fn webhook(
        &mut self,
        tally: Arc<Tally>,
        tls: Option<TlsAcceptor>,
    ) -> Result<SocketAddr> {
        let delay = self.delay.clone();
        let refusal = self.refusal.clone();
        let notes = tally.clone();
        let verifier = Arc::new(Webhook::new(SECRET)?);
        let answer = move |headers: HeaderMap, body: Bytes| async move {
            // A sample shows a wrong signature as well, and leaves the cores to the contender.
            if fastrand::u8(..64) == 0 && verifier.verify(&body, &headers).is_err() {
                return StatusCode::BAD_REQUEST;
            }
            let refusal = refusal
                .lock()
                .filter(|refusal| numbers_in(&body).any(|number| (refusal.applies)(number as u64)));
            if refusal.is_none() {
                notes.note(&body);
            }
            let delay = *delay.lock();
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            refusal.map_or(StatusCode::NO_CONTENT, |refusal| refusal.status)
        };
        let app = Router::new().fallback(answer);
        let Some(tls) = tls else {
            return self.http(tally, app).await;
        };
        let listener = TlsListener {
            tcp: TcpListener::bind("127.0.0.1:0").await?,
            tls,
        };
        let address = listener.tcp.local_addr()?;
        self.tasks
            .spawn(async { Ok(axum::serve(listener, app).await?) });
        Ok(address)
    }

    async fn http(&mut self, tally: Arc<Tally>, app: Router) -> Result<SocketAddr> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let listener = listener.tap_io(move |stream| {
            tally.connections.fetch_add(1, Relaxed);
            stream.set_nodelay(true).ok();
        });
        self.tasks.spawn(async {
            Ok(axum::serve(listener, app.layer(DefaultBodyLimit::disable())).await?)
        });
        Ok(address)
    }

    pub async fn smtp(&mut self, tally: Arc<Tally>) -> Result<SocketAddr> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        self.tasks.spawn(async move {
            loop {
                let (stream, _) = listener.accept().await?;
                tally.connections.fetch_add(1, Relaxed);
                tokio::spawn(smtp_session(stream, tally.clone()));
            }
        });
        Ok(address)
    }

    /// Declares a durable queue, which the broker deletes a minute after its last use, and takes its messages.
    /// Those that ask for a reply get one at once.
    pub async fn queue(&mut self, tally: Arc<Tally>, url: &str, name: &str) -> Result<()> {
        let connection = Connection::connect(url, ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        let mut arguments = FieldTable::default();
        arguments.insert("x-expires".into(), AMQPValue::LongInt(60_000));
        channel
            .queue_declare(name.into(), QueueDeclareOptions::durable(), arguments)
            .await?;
        let options = BasicConsumeOptions {
            no_ack: true,
            ..Default::default()
        };
        let mut messages = channel
            .basic_consume(name.into(), "".into(), options, FieldTable::default())
            .await?;
        self.tasks.spawn(async move {
            let _open = connection;
            while let Some(message) = messages.next().await {
                let message = message?;
                tally.note(&message.data);
                if let (Some(queue), Some(id)) = (
                    message.properties.reply_to(),
                    message.properties.correlation_id(),
                ) {
                    let properties = BasicProperties::default().with_correlation_id(id.clone());
                    channel
                        .basic_publish(
                            "".into(),
                            queue.clone(),
                            Default::default(),
                            b"{}",
                            properties,
                        )
                        .await?;
                }
            }
            Ok(())
        });
        Ok(())
    }
}

/// It offers HTTP/1.1 alone, which every contender speaks.
struct TlsListener {
    tcp: TcpListener,
    tls: TlsAcceptor,
}

impl axum::serve::Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, peer) = axum::serve::Listener::accept(&mut self.tcp).await;
            stream.set_nodelay(true).ok();
            if let Ok(stream) = self.tls.accept(stream).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}

async fn smtp_session(stream: TcpStream, tally: Arc<Tally>) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = BufReader::new(stream);
    let mut reply = "220 bench\r\n";
    let mut text = Vec::new();
    loop {
        stream.write_all(reply.as_bytes()).await?;
        text.clear();
        let end: &[u8] = if reply.starts_with("354") {
            b"\r\n.\r\n"
        } else {
            b"\n"
        };
        while !text.ends_with(end) {
            if stream.read_until(b'\n', &mut text).await? == 0 {
                return Ok(());
            }
        }
        reply = match text.get(..4) {
            _ if reply.starts_with("354") => {
                tally.note(&text);
                "250 queued\r\n"
            }
            Some(b"EHLO") => "250-bench\r\n250-PIPELINING\r\n250-8BITMIME\r\n250 SMTPUTF8\r\n",
            Some(b"DATA") => "354 go on\r\n",
            Some(b"QUIT") => "221 bye\r\n",
            _ => "250 ok\r\n",
        };
    }
}

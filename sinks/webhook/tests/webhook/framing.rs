//! Random answers, whole and damaged, read by the sink and by hyper's client.
//!
//! One seed in a thousand beyond these ends a trailer in a bare line feed, which only the sink accepts.

use bytes::Bytes;
use fastrand::Rng;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::http1::answered;

#[tokio::test]
async fn any_answer_reads_as_it_does_in_hyper() {
    let (mut agreed, mut refused) = (0, 0);
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let (mut answer, is_damaged) = (answer(rng), seed % 2 == 1);
        if is_damaged {
            let (at, byte) = (rng.usize(..answer.len()), one_of(rng, " \r\n:;,0a-"));
            match rng.u8(..4) {
                0 => answer.truncate(at),
                1 => answer.insert(at, byte),
                2 => drop(answer.remove(at)),
                _ => answer.replace_range(at..=at, &byte.to_string()),
            }
        }
        let reply = match answered(&answer, rng.usize(1..=answer.len().max(1)).max(answer.len() / 4)).await {
            Ok(done) => done.reply,
            Err(failure) => failure.reply.map(|reply| *reply),
        };
        let ours = reply.filter(|reply| reply.status == Some(200)).map(|reply| reply.body);
        assert!(is_damaged || ours.is_some(), "seed {seed}: {answer:?}");
        assert_eq!(ours, body_by_hyper(&answer).await, "seed {seed}: {answer:?}");
        *if ours.is_some() { &mut agreed } else { &mut refused } += 1;
    }
    assert!(agreed > 200 && refused > 50, "{agreed} and {refused}");
}

fn answer(rng: &mut Rng) -> String {
    let mut pieces = Vec::new();
    for _ in 0..rng.usize(..4) {
        pieces.push((0..rng.usize(1..20)).map(|_| one_of(rng, "a0\r\n")).collect::<String>());
    }
    let framing = rng.choice(["chunks", "length", "close"]).unwrap();
    let mut either = |one: &'static str, other| if rng.bool() { one } else { other };
    let mut answer =
        [either("", "HTTP/1.1 100 Continue\r\n\r\n"), "HTTP/1.1 200 OK\r\n", either("", "a: b\r\n")].concat();
    match framing {
        "chunks" => {
            answer += "transfer-encoding: chunked\r\n\r\n";
            for piece in pieces {
                answer += &format!("{:x}{}\r\n{piece}\r\n", piece.len(), either("", ";a=b"));
            }
            answer + "0\r\n" + either("", "sum: 1\r\n") + "\r\n"
        }
        "length" => format!("{answer}content-length: {}\r\n\r\n{}", pieces.concat().len(), pieces.concat()),
        _ => answer + "\r\n" + &pieces.concat(),
    }
}

/// `None` unless the answer is a whole 200.
async fn body_by_hyper(answer: &str) -> Option<Bytes> {
    let (client, mut server) = tokio::io::duplex(1 << 16);
    let (mut sender, driver) = hyper::client::conn::http1::handshake(TokioIo::new(client)).await.unwrap();
    tokio::spawn(driver);
    let serve = async {
        server.read_u8().await.unwrap();
        server.write_all(answer.as_bytes()).await.unwrap();
        server.shutdown().await.unwrap();
    };
    let response = tokio::join!(sender.send_request(hyper::Request::new(Empty::<Bytes>::new())), serve).0.ok()?;
    Some(Some(response).filter(|response| response.status() == 200)?.collect().await.ok()?.to_bytes())
}

fn one_of(rng: &mut Rng, ascii: &str) -> char {
    rng.choice(ascii.bytes()).unwrap().into()
}

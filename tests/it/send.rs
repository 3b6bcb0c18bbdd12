//! `eventfan send`.

use rdkafka::Message;
use serde_json::{Value, json};

use crate::support::*;

fn ids(site: &Site) -> Vec<String> {
    let id = |payload: &[u8]| {
        serde_json::from_slice::<Value>(payload).unwrap()["id"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    site.cluster
        .read(&site.topic)
        .iter()
        .map(|record| id(record.payload().unwrap()))
        .collect()
}

async fn send_piped(site: &Site, text: &str) -> Finished {
    site.write("piped", text);
    Finished::of(
        site.command(&["send"])
            .stdin(std::fs::File::open(site.dir.path().join("piped")).unwrap()),
    )
    .await
}

#[tokio::test]
async fn reads_files_as_people_save_them() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure("");
    let [a, b, c, d, e, f] =
        ["a", "b", "c", "d", "e", "f"].map(|id| event(id, "t", json!({ "text": "}\"[" })));
    site.write(
        "one.json",
        &format!("\u{feff}{a:#}\n").replace('\n', "\r\n"),
    );
    site.write("array.json", &format!("{:#}", json!([b, c])));
    site.write("lines.jsonl", &format!("{d}\r\n\r\n{e}"));

    let summary = site
        .json(&["send", "one.json", "array.json", "lines.jsonl"])
        .await;
    assert_eq!(summary, [json!({ "sent": 5, "topic": site.topic })]);
    assert!(
        send_piped(&site, &f.to_string())
            .await
            .succeeded()
            .stdout
            .starts_with("Sent 1 event to")
    );
    assert_eq!(ids(&site), ["a", "b", "c", "d", "e", "f"]);
}

#[tokio::test]
async fn keeps_order_beyond_its_window() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure("");
    send_piped(
        &site,
        &(0..12_000)
            .map(|id| format!("{}\n", event(id, "t", json!({}))))
            .collect::<String>(),
    )
    .await
    .succeeded();
    assert!(
        ids(&site)
            .into_iter()
            .eq((0..12_000).map(|id| id.to_string()))
    );
}

#[tokio::test]
async fn a_bad_file_sends_nothing_and_a_bad_pipe_says_how_far_it_got() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure("");
    let text = format!(
        "{}\n\n{}\n",
        event(1, "t", json!({})),
        event(2, "eventfan.sink.failing", json!({}))
    );
    site.write("bad.jsonl", &text);

    let failed = site.run(&["send", "bad.jsonl"]).await;
    assert!(
        failed.code == Some(1)
            && failed
                .stderr
                .contains("bad.jsonl, line 3: types that start"),
        "{failed:?}"
    );
    assert!(
        site.run(&["send", "absent.json"])
            .await
            .stderr
            .contains("cannot read absent.json")
    );
    assert!(
        site.run(&["send", "--topic", &format!("{}.activity", site.name)])
            .await
            .stderr
            .contains("own topics")
    );
    assert!(ids(&site).is_empty());

    let failed = send_piped(&site, &text).await;
    assert!(
        failed
            .stderr
            .contains("after sending 1 event: standard input, line 3"),
        "{failed:?}"
    );
    assert_eq!(ids(&site), ["1"]);
}

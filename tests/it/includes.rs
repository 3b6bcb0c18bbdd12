//! `include` splits a config into files.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Finished, event, eventfan};

const MAIN: &str = "include = ['teams/*.toml']
[kafka]
brokers = '127.0.0.1:1'
topics = ['in']
[sinks.audit]
kind = 'audit'
[[routes]]
name = 'main'
type = '#'
to = 'audit'
";

/// A config in a folder whose name is a pattern too.
struct Project(TempDir);

impl Project {
    fn with(files: &[(&str, &str)]) -> Self {
        let project = Self(TempDir::new().unwrap());
        project.write("eventfan.toml", MAIN);
        project.write(
            "event.json",
            &event(1, "order", json!({ "id": 7 })).to_string(),
        );
        for (path, text) in files {
            project.write(path, text);
        }
        project
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join("c[1]").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    async fn run(&self, arguments: &[&str]) -> Finished {
        let mut command = eventfan(self.0.path(), arguments);
        Finished::of(command.args(["--config", "c[1]/eventfan.toml"])).await
    }
}

fn team(name: &str) -> String {
    format!(
        "[sinks.{name}]\nkind = 'webhook'\nurl = 'http://127.0.0.1:1'\n\
         [[routes]]\nname = '{name}'\ntype = '#'\nto = '{name}'\nwith.text = '${{file:word.txt}}'\n\
         [[cases]]\ntype = '#'\nkey = '{name}/{{{{data.id}}}}'\n"
    )
}

#[tokio::test]
async fn files_are_merged_in_the_order_of_patterns_and_then_of_paths() {
    let patterns = "['teams/z.toml', 'teams/*.toml', '*.toml']";
    let project = Project::with(&[
        ("eventfan.toml", &MAIN.replace("['teams/*.toml']", patterns)),
        ("teams/b.toml", &team("b")),
        ("teams/z.toml", &team("z")),
        ("teams/a.toml", &team("a")),
        ("teams/.a.toml", "an editor's copy"),
        ("word.txt", "word"),
    ]);
    let explained = project.run(&["explain", "c[1]/event.json", "--json"]).await;
    let explained = explained.succeeded().json_lines().remove(0);
    let routes = explained["routes"].as_array().unwrap();
    let names: Vec<_> = routes.iter().map(|route| &route["route"]).collect();
    assert_eq!(names, ["main", "z", "a", "b"]);
    assert_eq!(explained["case"], "z/7");
    assert_eq!(explained["deliveries"][0]["body"], "word");
}

#[tokio::test]
async fn a_fault_names_the_included_file_and_its_line() {
    let cases = [
        (
            "\n[sinks.b]\nkind = 'webhok'",
            "b.toml:3:1: sinks.b.kind",
            "`webhook`?",
        ),
        (
            "\n[[routes]]\ntype = '#'\nto = 'aa'",
            "b.toml:4:1: routes.0.to",
            "unknown sink",
        ),
        (
            "[[cases]]\ntype = 'a*'\nkey = 'k'",
            "b.toml:2:1: cases.0.type",
            "stand alone",
        ),
        (
            "[lookups.l]\ncall = '${NOT_SET_ANYWHERE}'",
            "b.toml:2:1",
            "is not set",
        ),
        (
            "\n\n[sinks.a]",
            "b.toml:3:8: sinks.a",
            "defined at c[1]/teams/a.toml:1:8",
        ),
        (
            "[sinks.audit]",
            "b.toml:1:8",
            "defined at c[1]/eventfan.toml:5:8",
        ),
        (
            "\n[kafka]",
            "b.toml:2:2: kafka",
            "belong in c[1]/eventfan.toml",
        ),
        ("include = 'a.toml'", "b.toml:1:1", "cannot include others"),
        ("[routes]", "b.toml:1:2", "write [[routes]]"),
        ("\n\nsinks = ", "b.toml:3:", "string values must be quoted"),
    ];
    let project = Project::with(&[("teams/a.toml", &team("a")), ("word.txt", "word")]);
    for (text, place, hint) in cases {
        project.write("teams/b.toml", text);
        let run = project.run(&["check"]).await;
        let is_helpful = run.stderr.contains(place) && run.stderr.contains(hint);
        assert!(run.code == Some(2) && is_helpful, "{text}\n{run:?}");
    }
}

#[tokio::test]
async fn a_pattern_must_match_a_file() {
    let run = Project::with(&[]).run(&["check"]).await;
    let fault = "eventfan.toml:1:12: include.0: no file matches c[1]/teams/*.toml";
    assert!(run.code == Some(2) && run.stderr.contains(fault), "{run:?}");
}

#[tokio::test]
async fn the_tools_know_included_files() {
    let case =
        "[[test]]\nname = 'of a'\nevent.type = 't'\nexpect = [{ sink = 'audit' }, { sink = 'a' }]";
    let project = Project::with(&[
        ("teams/a.toml", &team("a")),
        ("teams/a.test.toml", case),
        ("word.txt", "word"),
    ]);
    let tested = project.run(&["test"]).await.succeeded();
    assert_eq!(tested.stdout, "ok    of a\n1 passed\n");

    let played = project.run(&["dev", "--drain"]).await.succeeded();
    assert!(played.stdout.contains("a: 7 delivered"), "{played:?}");
    let check = ["check", "--config", "c[1]/.eventfan-dev/eventfan.toml"];
    let checked = Finished::of(&mut eventfan(project.0.path(), &check)).await;
    assert!(checked.succeeded().stdout.contains("sinks: 2, routes: 2"));

    let schema = project.run(&["schema", "--included"]).await.succeeded();
    let schema: Value = serde_json::from_str(&schema.stdout).unwrap();
    let keys: Vec<_> = schema["properties"].as_object().unwrap().keys().collect();
    assert_eq!(keys, ["cases", "lookups", "routes", "sinks"]);
}

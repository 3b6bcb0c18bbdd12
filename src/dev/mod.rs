//! `eventfan dev`: the real worker, with local stand-ins for its servers.

mod broker;
mod narrator;
mod stage;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use eventfan_approval::{Answer, Decision};
use eventfan_core::Event;
use eventfan_stand_ins::{Mailbox, Manager, StandIns};
use futures::future::try_join_all;
use regex::Regex;

use self::narrator::Narrator;
use self::stage::Stage;
use crate::app::App;
use crate::consumer::{Choice, drained};
use crate::event_file::events_in;
use crate::inputs::Entrance;
use crate::invocation::Invocation;
use crate::output::say;
use crate::shipped;
use crate::signals::obey_signals;
use crate::worker::{RunOptions, run_with_mailbox};

/// The broker keeps only 5 MiB of a partition, so events go in by portions, each handled before the next.
const PORTION_BYTES: usize = 2 << 20;
const PORTION_EVENTS: usize = 4000;
/// In the sample story, this event waits for this person.
const FIRST_REQUEST: usize = 1;
const APPROVER: &str = "priya.nair@example.com";

/// Try eventfan with nothing to install
///
/// Runs the real worker on an in-process broker, SQLite and a local mailbox, and shows what each event causes.
/// It uses your config's routes if you have one, and else the shipped Apiman flow. Your webhooks are really called
/// for your own events, but never for the sample story.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  eventfan dev\n  eventfan dev orders.jsonl --drain")]
pub(crate) struct Dev {
    /// Events to play in place of the sample story, as JSON or JSON Lines; - is standard input
    files: Vec<PathBuf>,
    /// Exit once all has been handled
    #[arg(long)]
    drain: bool,
    /// Only serve the stand-ins for Apiman and the rules service, for a worker on real servers
    #[arg(long, value_name = "ADDRESS", exclusive = true)]
    stand_ins: Option<SocketAddr>,
}

impl Dev {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        if let Some(address) = self.stand_ins {
            let manager = Manager {
                assumes_contracts: true,
                ..Manager::default()
            };
            let url = StandIns::start_at(address, manager).await?.url;
            say!(
                "Apiman is at {url}/apiman, its tokens at {url}/token, and the rules at {url}/rules"
            )?;
            return Ok(tokio::signal::ctrl_c().await?);
        }
        let stage = Stage::set(invocation, self.files.is_empty()).await?;
        // A fault in a file is found before any of it is delivered. A pipe can be read only once.
        for path in self
            .files
            .iter()
            .filter(|path| path.is_file() || !path.exists() && *path != "-")
        {
            events_in(path, &stage.app.engine.decoders.events)?
                .try_for_each(|event| event.map(drop))?;
        }
        let stop = obey_signals(&stage.app, App::reload_rules)?;
        let options = RunOptions {
            stop: stop.clone(),
            ..RunOptions::default()
        };
        let mut show = Show {
            narrator: Narrator::new(&stage, invocation.json).await?,
            stage: &stage,
            json: invocation.json,
        };
        let play = async {
            let _stop_afterwards = stop.drop_guard_ref();
            stop.run_until_cancelled(show.perform(&self))
                .await
                .unwrap_or(Ok(()))
        };
        let work = async {
            let _stop_afterwards = stop.drop_guard_ref();
            run_with_mailbox(&stage.app, options, Some(stage.mailbox.clone())).await
        };
        let (worked, played) = tokio::join!(work, play);
        worked.and(played)
    }
}

struct Show<'a> {
    stage: &'a Stage,
    narrator: Narrator<'a>,
    json: bool,
}

impl Show<'_> {
    async fn perform(&mut self, dev: &Dev) -> Result<()> {
        self.introduce()?;
        if dev.files.is_empty() {
            self.play_sample(!dev.drain).await?;
        }
        for path in &dev.files {
            self.play(events_in(path, &self.stage.app.engine.decoders.events)?)
                .await?;
        }
        self.sum_up()?;
        if dev.drain {
            return Ok(());
        }
        let console = format!(
            "{}/#token={}",
            self.stage.app.public_url.borrow().as_str(),
            self.stage.token
        );
        if self.json {
            eprintln!(
                "{}",
                serde_json::json!({ "console": console, "token": self.stage.token })
            )
        } else {
            say!(
                "\nThe console has approvals, mail and a form to send events. Ctrl-C stops.\n  {console}"
            )?
        }
        self.narrator.follow(false).await
    }

    async fn play_sample(&mut self, leaves_one_open: bool) -> Result<()> {
        let story = shipped::APIMAN_STORY
            .lines()
            .map(Event::parse)
            .collect::<Result<Vec<_>, _>>()?;
        for (index, event) in story.iter().enumerate() {
            self.play([Ok(event.clone())]).await?;
            if index == FIRST_REQUEST {
                self.approve_as(APPROVER).await?;
            }
        }
        if leaves_one_open {
            let mut request = story[FIRST_REQUEST].to_value();
            request["id"] = "111".into();
            request["time"] = chrono::Utc::now().to_rfc3339().into();
            request["data"]["contractId"] = "1063".into();
            request["data"]["apiId"] = "Refunds".into();
            self.play([Ok(Event::parse(&request.to_string())?)]).await?;
            if let Some(link) = self.link_for(APPROVER) {
                self.say(&format!("\nThis one is yours to decide: {link}"))?;
            }
        }
        Ok(())
    }

    /// Does what the approver of the sample story did, if she was asked.
    async fn approve_as(&mut self, person: &str) -> Result<()> {
        let link = self.link_for(person).unwrap_or_default();
        if let [.., id, "decide", token] = link.split('/').collect::<Vec<_>>()[..] {
            self.say(&format!(
                "\n{person} opens the link in her mail, and approves."
            ))?;
            let answer = Answer {
                decision: Decision::Approve,
                reason: String::new(),
            };
            let approvals = self.stage.app.approvals.borrow().clone();
            approvals.vote(id, token, &answer).await?.1?;
            self.settle().await?;
        }
        Ok(())
    }

    fn link_for(&self, person: &str) -> Option<String> {
        let link = Regex::new(r"http\S+/decide/\w+").expect("the pattern is valid");
        let mut mails = self
            .stage
            .mailbox
            .messages()
            .into_iter()
            .filter(|mail| mail.to == [person]);
        mails.find_map(|mail| Some(link.find(&mail.text)?.as_str().into()))
    }

    async fn play(&mut self, events: impl IntoIterator<Item = Result<Event>>) -> Result<()> {
        let entrance = Entrance::new(
            &self.stage.app.engine,
            &self.stage.app.kafka.input_topics[0],
        );
        let mut sent = Vec::new();
        let mut bytes = 0;
        for event in events {
            let event = event?;
            bytes += event.json().len();
            if !sent.is_empty() && (bytes > PORTION_BYTES || sent.len() == PORTION_EVENTS) {
                try_join_all(sent.drain(..)).await?;
                self.settle().await?;
                bytes = event.json().len();
            }
            sent.push(entrance.send(&event));
        }
        try_join_all(sent).await?;
        self.settle().await
    }

    /// Waits until all that was sent is handled and told.
    async fn settle(&mut self) -> Result<()> {
        let App {
            kafka,
            control,
            engine,
            ..
        } = &*self.stage.app;
        let all = Choice::default();
        tokio::select! {
            drained = drained(kafka, control, engine, &all) => drained?,
            followed = self.narrator.follow(true) => followed?,
        }
        self.narrator.catch_up().await
    }

    fn introduce(&self) -> Result<()> {
        let stage = self.stage;
        let flow = stage
            .own_config
            .as_ref()
            .map_or("the shipped Apiman flow".into(), |path| {
                path.display().to_string()
            });
        let stand_ins = if stage.stand_ins.is_some() {
            "Kafka, the store, SMTP and webhooks"
        } else {
            "Kafka, the store and SMTP"
        };
        let real = stage.real_sinks();
        self.say(&format!(
            "eventfan dev runs {flow}, with local stand-ins for {stand_ins}.\n\
             Really called:  {}\n\
             In memory only: the broker, with its dead letters, and the newest {} mails\n\
             Until the next `dev`: the history and approvals, in {}",
            if real.is_empty() {
                "nothing".into()
            } else {
                real.join(", ")
            },
            Mailbox::CAPACITY,
            stage.config_path.with_file_name("history.db").display(),
        ))
    }

    fn sum_up(&self) -> Result<()> {
        let outcome = |(sink, [done, dead]): (&String, &[usize; 2])| match dead {
            0 => format!("\n  {sink}: {done} delivered"),
            _ => format!("\n  {sink}: {done} delivered, {dead} dead"),
        };
        let outcomes: String = self.narrator.outcomes.iter().map(outcome).collect();
        let troubled = self.narrator.troubled.iter();
        let troubles: String = troubled
            .map(|(how, ids)| format!("\n  approvals {how}: {}", ids.len()))
            .collect();
        self.say(&format!(
            "\nEvents played: {}{outcomes}{troubles}",
            self.narrator.events
        ))?;
        self.say(&format!(
            "\nOther commands work too: eventfan audit search --config {}",
            self.stage.config_path.display()
        ))
    }

    fn say(&self, text: &str) -> Result<()> {
        if !self.json {
            say!("{text}")?;
        }
        Ok(())
    }
}

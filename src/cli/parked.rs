//! `eventfan parked`.

use anyhow::{Result, ensure};
use eventfan_engine::OrderKind;
use serde_json::json;

use super::dead::show_fields;
use crate::app::App;
use crate::config::Need;
use crate::invocation::Invocation;
use crate::output::{self, say};
use crate::parked::{Filter, ParkedIndex, Shown, give_orders};

/// List, show, retry or give up deliveries that wait for another attempt
#[derive(clap::Subcommand)]
pub enum ParkedCommand {
    /// List parked deliveries, in their records' order: what waits, why, and until when
    #[command(
        after_help = "Examples:\n  eventfan parked list\n  eventfan parked list --sink crm --cause 404"
    )]
    List(Filter),
    /// Show parked deliveries whole, with their records
    #[command(after_help = "Example:\n  eventfan parked show 3fa85f64")]
    Show(Filter),
    /// Have the workers try parked deliveries now, each key's in order
    #[command(after_help = "Example:\n  eventfan parked retry --sink crm")]
    Retry {
        #[command(flatten)]
        filter: Filter,
        /// List them, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Have the workers make dead letters of parked deliveries, so that those behind them go on
    #[command(
        after_help = "Examples:\n  eventfan parked give-up 3fa85f64\n  eventfan parked give-up --sink crm --cause 404"
    )]
    GiveUp {
        #[command(flatten)]
        filter: Filter,
        /// Give up every parked delivery
        #[arg(long)]
        all: bool,
        /// List them, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

/// The deliveries that a filter selects. Only a few are in memory at a time.
struct Selected<'a> {
    index: ParkedIndex,
    rows: Vec<i64>,
    filter: &'a Filter,
}

impl ParkedCommand {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let app = match self {
            // These write to the history.
            Self::Retry { dry_run: false, .. } | Self::GiveUp { dry_run: false, .. } => {
                invocation.app_with(&[Need::Kafka, Need::Masks])?
            }
            _ => invocation.app_with(&[Need::Kafka])?,
        };
        let (Self::List(filter)
        | Self::Show(filter)
        | Self::Retry { filter, .. }
        | Self::GiveUp { filter, .. }) = &self;
        if let Self::GiveUp {
            all: false,
            dry_run: false,
            ..
        } = self
        {
            ensure!(
                !filter.is_everything(),
                "say which deliveries to give up, or pass --all"
            );
        }
        let mut selected = Selected::read(&app, filter).await?;
        match self {
            Self::List(_)
            | Self::Retry { dry_run: true, .. }
            | Self::GiveUp { dry_run: true, .. } => selected.list(invocation.json),
            Self::Show(_) => selected.show(invocation.json),
            Self::Retry { .. } => selected.order(&app, OrderKind::Retry, invocation).await,
            Self::GiveUp { .. } => selected.order(&app, OrderKind::GiveUp, invocation).await,
        }
    }
}

impl<'a> Selected<'a> {
    async fn read(app: &App, filter: &'a Filter) -> Result<Self> {
        let mut index = ParkedIndex::new(&app.kafka, filter.sink.clone())?;
        index.catch_up(&app.kafka, app.engine.sinks()).await?;
        if let Some(sink) = &filter.sink
            && index.count_by_sink()?.is_empty()
        {
            // What is parked for a sink that has left the config is still found. With nothing, it may be a typo.
            app.engine.sinks().named(sink)?;
        }
        for id in &filter.ids {
            let one = Filter {
                ids: vec![id.clone()],
                ..filter.clone()
            };
            ensure!(
                index.count(&one)? > 0,
                "found no parked delivery whose id starts with `{id}`; see `eventfan parked list`"
            );
        }
        let rows = index.find_all(filter)?;
        Ok(Self {
            index,
            rows,
            filter,
        })
    }

    fn nothing_found(&self) -> &'static str {
        if self.filter.is_everything() {
            "No parked deliveries."
        } else {
            "No parked deliveries match."
        }
    }

    fn list(&self, json: bool) -> Result<()> {
        let mut summaries = self.rows.iter().map(|row| self.index.summary(*row));
        if json {
            return summaries.try_for_each(|shown| Ok(output::json_lines([shown?])?));
        }
        if self.rows.is_empty() {
            return Ok(say!("{}", self.nothing_found())?);
        }
        let cells = |shown: Shown| {
            let event = &shown.delivery.event;
            let event = format!(
                "{} {}",
                event.ty.rsplit('.').next().unwrap_or_default(),
                event.id
            );
            [
                format!("{:.12}", shown.id),
                output::time(shown.since),
                shown.delivery.sink,
                format!("{event:.60}"),
                shown.delivery.attempts.to_string(),
                shown.next.map_or("-".into(), output::time),
                shown.cause,
            ]
        };
        output::long_table(
            ["ID", "SINCE", "SINK", "EVENT", "ATTEMPTS", "NEXT", "CAUSE"],
            summaries.map(|shown| shown.map(cells)),
        )
    }

    fn show(&self, json: bool) -> Result<()> {
        for &row in &self.rows {
            let shown = self.index.whole(row)?;
            if json {
                output::json_lines([shown])?;
                continue;
            }
            let mut times = vec![("since", output::time(shown.since))];
            times.extend(shown.next.map(|next| ("next", output::time(next))));
            show_fields(&shown.into_letter(), times)?;
        }
        Ok(())
    }

    async fn order(&mut self, app: &App, kind: OrderKind, invocation: &Invocation) -> Result<()> {
        let actor = invocation.actor();
        let count = give_orders(&app.engine, &mut self.index, &self.rows, kind, &actor).await?;
        if invocation.json {
            return Ok(say!("{}", json!({ "asked": count }))?);
        }
        let noun = if count == 1 { "delivery" } else { "deliveries" };
        Ok(match kind {
            _ if count == 0 => say!("{}", self.nothing_found()),
            OrderKind::Retry => say!(
                "Asked the workers to try {count} {noun} as soon as the sink and each key's order allow."
            ),
            OrderKind::GiveUp => say!(
                "Asked the workers to give up {count} {noun}. They do so within seconds, or when they next run."
            ),
        }?)
    }
}

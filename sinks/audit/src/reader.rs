//! Searches the history: by the page, as an export, or as it grows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use eventfan_core::Failure;
use eventfan_core::store::{Cursor, Group, Grouping, Hit, Query, Store, Term};
use futures::{Stream, TryStreamExt, stream};

use eventfan_core::mask::Masks;

/// Pages grow from this many hits to the next number, while they stay near `PAGE_BYTES`.
const FIRST_PAGE: usize = 100;
const LARGEST_PAGE: usize = 5000;
const PAGE_BYTES: usize = 4 << 20;

const FOLLOW_EVERY: Duration = Duration::from_secs(1);
/// How long after its writer read the clock an entry can become searchable.
const FOLLOW_LAG: TimeDelta = TimeDelta::seconds(30);

/// The lengths of a histogram's bars, in seconds.
const INTERVALS: [u64; 11] = [
    1,
    10,
    60,
    300,
    1800,
    3600,
    6 * 3600,
    DAY,
    7 * DAY,
    30 * DAY,
    365 * DAY,
];
const DAY: u64 = 86_400;
const MOST_BARS: u64 = 120;

/// Reads the history.
#[derive(Clone)]
pub struct Reader {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) masks: Arc<Masks>,
}

/// Counts over time.
#[derive(Debug)]
pub struct Histogram {
    /// The length of each stretch.
    pub interval: Duration,
    /// The stretches that have any events, oldest first.
    pub counts: Vec<(Group, u64)>,
}

impl Reader {
    /// A reader that knows of no masks. [`Audit::reader`](crate::Audit::reader) gives one that does.
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            masks: Arc::default(),
        }
    }

    /// Up to `limit` matches, at most 10,000, newest first.
    pub async fn search(
        &self,
        query: &Query,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Vec<Hit>, Failure> {
        self.store
            .search(&self.with_hashes(query), after, limit)
            .await
    }

    /// How many match in each group that has any.
    pub async fn count(&self, query: &Query, by: Grouping) -> Result<Vec<(Group, u64)>, Failure> {
        self.store.count(&self.with_hashes(query), by).await
    }

    /// Counts by `interval`, or by one that suits the span of the matches.
    pub async fn histogram(
        &self,
        query: &Query,
        interval: Option<Duration>,
    ) -> Result<Histogram, Failure> {
        let interval = match interval {
            Some(interval) => interval,
            None => self.fitting_interval(query).await?,
        };
        Ok(Histogram {
            interval,
            counts: self.count(query, Grouping::Time(interval)).await?,
        })
    }

    /// Up to `limit` matches, newest first, in pages of bounded size.
    pub fn pages(
        &self,
        query: &Query,
        limit: usize,
    ) -> impl Stream<Item = Result<Vec<Hit>, Failure>> + use<> {
        let store = self.store.clone();
        let query = self.with_hashes(query);
        let pager = Pager {
            store,
            query,
            after: None,
            floor: None,
            size: FIRST_PAGE,
            left: limit,
        };
        stream::try_unfold(pager, async |mut pager| {
            Ok(pager.next().await?.map(|page| (page, pager)))
        })
    }

    /// Hands over the newest `backlog` matches, oldest first, and then each that arrives, until `show` fails.
    pub async fn follow<E: From<Failure>>(
        &self,
        query: &Query,
        backlog: usize,
        mut show: impl FnMut(&[Hit]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut seen = HashMap::new();
        let mut polled = Utc::now();
        // What is there already is left to the backlog, which is read later so that nothing falls between.
        self.arrivals(query, polled, &mut seen).await?;
        let mut hits: Vec<Hit> = self.pages(query, backlog).try_concat().await?;
        seen.extend(hits.iter().map(|hit| (hit.key.clone(), polled)));
        loop {
            hits.reverse();
            show(&hits)?;
            tokio::time::sleep(FOLLOW_EVERY).await;
            let previous = std::mem::replace(&mut polled, Utc::now());
            hits = self.arrivals(query, previous, &mut seen).await?;
        }
    }

    /// The matches stored since about `time` that are not yet `seen`, where each key has its latest sighting.
    async fn arrivals(
        &self,
        query: &Query,
        time: DateTime<Utc>,
        seen: &mut HashMap<String, DateTime<Utc>>,
    ) -> Result<Vec<Hit>, Failure> {
        let recent = Query {
            stored_since: Some(time - FOLLOW_LAG),
            ..query.clone()
        };
        let unseen = self.pages(&recent, usize::MAX).map_ok(|mut page| {
            page.retain(|hit| seen.insert(hit.key.clone(), time).is_none());
            page
        });
        let hits = unseen.try_concat().await?;
        seen.retain(|_, sighting| *sighting == time);
        Ok(hits)
    }

    async fn fitting_interval(&self, query: &Query) -> Result<Duration, Failure> {
        let span = match query.since {
            Some(since) => (query.until.unwrap_or_else(Utc::now) - since)
                .num_seconds()
                .unsigned_abs(),
            None => self.span(query).await?,
        };
        let fitting = INTERVALS
            .into_iter()
            .find(|interval| span / interval <= MOST_BARS);
        Ok(Duration::from_secs(fitting.unwrap_or(365 * DAY)))
    }

    /// Seconds from the first match to the last: to the day, or to the minute within a day or two.
    async fn span(&self, query: &Query) -> Result<u64, Failure> {
        let span_by = async |step| {
            let counts = self
                .count(query, Grouping::Time(Duration::from_secs(step)))
                .await?;
            Ok(match (counts.first(), counts.last()) {
                (Some((Group::Time(first), _)), Some((Group::Time(last), _))) => {
                    (*last - *first).num_seconds().unsigned_abs() + step
                }
                _ => step,
            })
        };
        match span_by(DAY).await? {
            span if span <= 2 * DAY => span_by(60).await,
            span => Ok(span),
        }
    }

    /// Lets each term also find its hash.
    fn with_hashes(&self, query: &Query) -> Query {
        let mut query = query.clone();
        let masks = &self.masks;
        let hashed = |term: &Term| match term {
            Term::Word(word) => masks.hash(word).map(Term::Word),
            Term::Value { path, value } if path != "id" => {
                masks.hash(value).map(|hash| Term::value(path, hash))
            }
            Term::Case(case) => masks.hash(case).map(Term::Case),
            _ => None,
        };
        for terms in &mut query.terms {
            terms.extend(terms.iter().filter_map(hashed).collect::<Vec<_>>());
        }
        query
    }
}

struct Pager {
    store: Arc<dyn Store>,
    query: Query,
    after: Option<Cursor>,
    /// A guess at how far back the next page reaches. Without it, each page would sort all that is older.
    floor: Option<DateTime<Utc>>,
    size: usize,
    left: usize,
}

impl Pager {
    async fn next(&mut self) -> Result<Option<Vec<Hit>>, Failure> {
        while self.left > 0 {
            let size = self.size.min(self.left);
            let floor = self.floor.take();
            let query = Query {
                since: self.query.since.max(floor),
                ..self.query.clone()
            };
            let page = self.store.search(&query, self.after, size).await?;
            self.left = if page.len() < size && floor.is_none() {
                0
            } else {
                self.left - page.len()
            };
            if let (Some(first), Some(last)) = (page.first(), page.last()) {
                let bytes: usize = page.iter().map(|hit| hit.json.len()).sum();
                self.size = (PAGE_BYTES / (1 + bytes / page.len())).clamp(1, LARGEST_PAGE);
                self.after = Some(last.cursor);
                let reach = (first.time - last.time) * 4;
                self.floor = last
                    .time
                    .checked_sub_signed(reach)
                    .filter(|_| page.len() == size);
                return Ok(Some(page));
            }
        }
        Ok(None)
    }
}

//! A search as people write it.

use chrono::{DateTime, Utc};
use eventfan_core::store::{MAX_PATH, Query, Term};
use eventfan_core::{Pattern, settings};

use eventfan_core::time::parse_moment_or_ago;

/// Well within what either store takes in one query.
const MAX_TERMS: usize = 100;

#[derive(Debug, Default, clap::Args)]
pub struct Filter {
    /// Words or addresses that must all occur, whatever their case and accents
    text: Vec<String>,
    /// A type pattern, as in routes, or a short type such as OrderPlaced; repeat it for any of several
    #[arg(long = "type", value_name = "PATTERN")]
    types: Vec<Pattern>,
    /// Exactly this source
    #[arg(long)]
    source: Option<String>,
    /// Exactly this subject
    #[arg(long)]
    subject: Option<String>,
    /// Exactly this case
    #[arg(long)]
    case: Option<String>,
    /// Exactly this value, such as data.plan.id=Gold; repeat it for all of several
    #[arg(long = "where", value_name = "PATH=VALUE", value_parser = parse_where)]
    values: Vec<Term>,
    /// From this time: 2h, 2027-01-31, 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_moment_or_ago)]
    since: Option<DateTime<Utc>>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = parse_moment_or_ago)]
    until: Option<DateTime<Utc>>,
    /// Only eventfan's own activity (true), or only producers' events (false)
    #[arg(long, value_name = "BOOL")]
    activity: Option<bool>,
}

impl Filter {
    /// Sets the option of this name, as a URL's query has it.
    pub fn set(&mut self, name: &str, value: String) -> Result<(), String> {
        match name {
            "text" => self.text.push(value),
            "type" => self.types.push(value.parse()?),
            "source" => self.source = Some(value),
            "subject" => self.subject = Some(value),
            "case" => self.case = Some(value),
            "where" => self.values.push(parse_where(&value)?),
            "since" => self.since = Some(parse_moment_or_ago(&value)?),
            "until" => self.until = Some(parse_moment_or_ago(&value)?),
            "activity" => {
                self.activity = Some(value.parse().map_err(|_| "expected true or false")?)
            }
            _ => {
                let known = [
                    "text", "type", "source", "subject", "case", "where", "since", "until",
                    "activity",
                ];
                return Err(settings::unknown("parameter", name, known));
            }
        }
        Ok(())
    }

    pub fn into_query(self) -> Result<Query, String> {
        let mut words: Vec<_> = self
            .text
            .iter()
            .flat_map(|text| text.split_whitespace())
            .collect();
        // The `&` of "Smith & Sons" is no word. Alone, it must find nothing rather than everything.
        let is_word = |word: &&str| word.contains(char::is_alphanumeric);
        if words.iter().any(is_word) {
            words.retain(is_word);
        }
        let attributes = [
            self.source.map(|source| Term::value("source", source)),
            self.subject.map(|subject| Term::value("subject", subject)),
            self.case.map(Term::Case),
            self.activity.map(Term::Activity),
        ];
        let words = words.into_iter().map(|word| Term::Word(word.into()));
        let terms: Vec<_> = words
            .chain(self.values)
            .chain(attributes.into_iter().flatten())
            .map(|term| vec![term])
            .collect();
        if terms.len() + self.types.len() > MAX_TERMS {
            return Err(format!(
                "a search takes up to {MAX_TERMS} words and filters"
            ));
        }
        if self
            .since
            .zip(self.until)
            .is_some_and(|(since, until)| since >= until)
        {
            return Err("`since` must be before `until`".into());
        }
        Ok(Query {
            terms,
            types: self.types.into_iter().map(with_any_package).collect(),
            since: self.since,
            until: self.until,
            stored_since: None,
        })
    }
}

/// Lists show `com.example.OrderPlaced` as `OrderPlaced`, so that must find it.
fn with_any_package(pattern: Pattern) -> Pattern {
    match pattern.words() {
        [class] if class.starts_with(char::is_uppercase) => format!("#.{class}")
            .parse()
            .expect("the word was a pattern on its own"),
        _ => pattern,
    }
}

fn parse_where(text: &str) -> Result<Term, String> {
    match text.split_once('=') {
        None | Some(("", _)) => Err("write it like data.plan.id=Gold".into()),
        Some((path, _)) if path.len() > MAX_PATH => {
            Err(format!("a path has up to {MAX_PATH} bytes"))
        }
        Some((path, _)) if path.ends_with(['!', '<', '>', ' ']) => {
            Err("only `=` compares, with no space around it: data.plan.id=Gold".into())
        }
        Some((path, _)) if path.contains('.') && !path.starts_with("data.") => Err(format!(
            "a path into the payload begins with `data.`; did you mean `data.{path}`?"
        )),
        Some((path, value)) => Ok(Term::value(path, value)),
    }
}

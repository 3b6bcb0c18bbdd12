//! Loads a template folder with its translations and partials, and renders a mail from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use eventfan_core::{ConfigError, Escape, Failure, Scope, Template, escape, settings};

use crate::recipient::one_line;

const PARTIALS: &str = "partials";
/// Longer than any language tag in use, and a bound on the work that an event's `locale` can cause.
const LONGEST_LOCALE: usize = 35;

/// Where a mail's templates come from: a folder, and texts that take the place of its files.
pub struct Sources<'a> {
    pub template: Option<&'a str>,
    pub subject: Option<&'a str>,
    pub text: Option<&'a str>,
    pub html: Option<&'a str>,
}

/// A mail's templates by locale. The untranslated ones are under "".
#[derive(Default)]
pub struct Translations(BTreeMap<String, Parts>);

pub struct Parts {
    pub language: String,
    subject: Part,
    text: Option<Part>,
    html: Option<Part>,
}

struct Part {
    /// The file or key, for errors.
    origin: String,
    template: Template,
}

pub struct Content {
    pub subject: String,
    pub text: Option<String>,
    pub html: Option<String>,
}

impl Translations {
    pub fn load(with: &Sources, root: &Path) -> Result<Self, ConfigError> {
        let at_template = |problem: String| ConfigError::new(problem).at("template");
        let own = match with.template {
            Some(name) if name.is_empty() || !root.join(name).is_dir() => {
                return Err(at_template(not_found(root, name)));
            }
            Some(name) => Folder::read(root, name),
            None => Folder::default(),
        };
        let shared = Folder::read(root, PARTIALS);
        let locales: BTreeSet<_> = own
            .files
            .keys()
            .map(|(_, locale)| locale.as_str())
            .chain([""])
            .collect();
        let load = |locale: &str| {
            let partial = |name: &str| match own.find(name, locale).or(shared.find(name, locale)) {
                Some(file) => read(root, file),
                None => Err(settings::unknown("partial", name, shared.names())),
            };
            let part = |name: &str, inline: Option<&str>, escape: Escape| {
                let compile = |source: &str| match source.trim() {
                    "" => Err("the template is empty".into()),
                    _ => Template::with_partials(source, escape, &partial),
                };
                let (origin, template) = match (inline, own.find(name, locale)) {
                    (Some(source), _) => (
                        name.into(),
                        compile(source).map_err(|e| ConfigError::new(e).at(name))?,
                    ),
                    (None, Some(file)) => {
                        let origin = file.display().to_string();
                        let template = compile(&read(root, file).map_err(at_template)?);
                        (
                            origin.clone(),
                            template.map_err(|error| at_template(format!("{origin}: {error}")))?,
                        )
                    }
                    (None, None) => return Ok(None),
                };
                Ok::<_, ConfigError>(Some(Part { origin, template }))
            };
            let text = part("text", with.text, escape::none)?;
            let html = part("html", with.html, escape::html)?;
            let subject = part("subject", with.subject, escape::none)?
                .filter(|_| text.is_some() || html.is_some());
            let subject = subject.ok_or_else(|| match with.template {
                Some(name) => at_template(format!(
                    "`{name}` needs subject.hbs, and text.hbs or html.hbs"
                )),
                None => ConfigError::new("give a `template`, or a `subject` with `text` or `html`"),
            })?;
            let language = if locale.is_empty() {
                "en".into()
            } else {
                locale.replace('_', "-")
            };
            Ok((
                locale.to_owned(),
                Parts {
                    language,
                    subject,
                    text,
                    html,
                },
            ))
        };
        locales
            .into_iter()
            .map(load)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// The translation nearest to the first of `locales` that has one.
    pub fn choose<'a>(&self, locales: impl IntoIterator<Item = &'a str>) -> &Parts {
        let nearest = |locale: &str| {
            let locale = normalise(locale);
            // The untranslated files count as English.
            let english = || (shortened(&locale).last() == Some("en")).then(|| &self.0[""]);
            shortened(&locale)
                .find_map(|locale| self.0.get(locale))
                .or_else(english)
        };
        locales
            .into_iter()
            .find_map(nearest)
            .unwrap_or_else(|| &self.0[""])
    }
}

impl Parts {
    pub async fn render(&self, scope: &Scope) -> Result<Content, Failure> {
        let subject = one_line(&self.subject.render(scope).await?);
        let mut content = Content {
            subject,
            text: None,
            html: None,
        };
        for (part, body) in [
            (&self.text, &mut content.text),
            (&self.html, &mut content.html),
        ] {
            if let Some(part) = part {
                *body = Some(part.render(scope).await?);
            }
        }
        Ok(content)
    }
}

impl Part {
    async fn render(&self, scope: &Scope) -> Result<String, Failure> {
        self.template
            .render(scope)
            .await
            .map_err(|failure| failure.context(&self.origin))
    }
}

/// The `<name>.hbs` and `<name>.<locale>.hbs` files of one folder, with their paths from the root.
#[derive(Default)]
struct Folder {
    files: BTreeMap<(String, String), PathBuf>,
}

impl Folder {
    fn read(root: &Path, folder: &str) -> Self {
        let file = |file: String| {
            let stem = file
                .strip_suffix(".hbs")
                .filter(|stem| !stem.starts_with('.'))?;
            let (name, locale) = stem.split_once('.').unwrap_or((stem, ""));
            Some((
                (name.to_owned(), normalise(locale)),
                Path::new(folder).join(&file),
            ))
        };
        Self {
            files: entries(&root.join(folder)).filter_map(file).collect(),
        }
    }

    fn find(&self, name: &str, locale: &str) -> Option<&Path> {
        let file = shortened(locale)
            .chain([""])
            .find_map(|locale| self.files.get(&(name.into(), locale.into())));
        file.map(PathBuf::as_path)
    }

    fn names(&self) -> BTreeSet<&String> {
        self.files.keys().map(|(name, _)| name).collect()
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}

fn not_found(root: &Path, name: &str) -> String {
    let known: BTreeSet<_> = entries(root)
        .filter(|entry| entry != PARTIALS && root.join(entry).is_dir())
        .collect();
    format!(
        "in {}: {}",
        root.display(),
        settings::unknown("template", name, known)
    )
}

fn read(root: &Path, file: &Path) -> Result<String, String> {
    let text = fs::read_to_string(root.join(file))
        .map_err(|error| format!("{}: {error}", file.display()))?;
    let lines = text
        .trim_start_matches('\u{feff}')
        .trim_end()
        .lines()
        .flat_map(|line| line.split('\r'));
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

fn normalise(locale: &str) -> String {
    let letter = |c: char| {
        if c.is_ascii_alphanumeric() {
            c.to_ascii_lowercase()
        } else {
            '_'
        }
    };
    locale
        .trim()
        .chars()
        .take(LONGEST_LOCALE)
        .map(letter)
        .collect()
}

/// `de_de`, then `de`.
fn shortened(locale: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(locale), |locale| Some(locale.rsplit_once('_')?.0))
        .filter(|locale| !locale.is_empty())
}

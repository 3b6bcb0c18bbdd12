//! Changes values in JSON text by their paths, and leaves every other token as it is written.

use eventfan_json as json;

/// Keeps the cost of matching a path bounded. No mask names a longer key.
const MAX_KEY: usize = 512;

pub enum Edit {
    Keep,
    /// With this JSON. Only a scalar can be replaced.
    Replace(String),
    Remove,
}

/// Asks `edit` about each value's path and first token, even inside what it removes. `None` if nothing changed.
///
/// The paths begin with `root`, and lists leave no trace in them.
pub fn rewrite(text: &str, root: &str, edit: &mut dyn FnMut(&str, &str) -> Edit) -> Option<String> {
    let mut tokens = json::tokens(text).filter(|token| !matches!(*token, "," | ":"));
    let opening = tokens.next().filter(|token| matches!(*token, "{" | "["))?;
    let mut rewriter = Rewriter {
        out: String::with_capacity(text.len()),
        path: root.into(),
        changed: false,
        edit,
    };
    rewriter.container(opening, &mut tokens);
    rewriter.changed.then_some(rewriter.out)
}

struct Rewriter<'e> {
    out: String,
    path: String,
    changed: bool,
    edit: &'e mut dyn FnMut(&str, &str) -> Edit,
}

impl Rewriter<'_> {
    fn container<'a>(&mut self, opening: &str, tokens: &mut impl Iterator<Item = &'a str>) {
        self.out.push_str(opening);
        let empty = self.out.len();
        let parent = self.path.len();
        while let Some(mut token) = tokens.next().filter(|token| !matches!(*token, "}" | "]")) {
            let start = self.out.len();
            if start > empty {
                self.out.push(',');
            }
            if opening == "{" {
                let key = json::text_of(token);
                self.path.extend([
                    if parent > 0 { "." } else { "" },
                    &key[..key.floor_char_boundary(MAX_KEY)],
                ]);
                self.out.extend([token, ":"]);
                token = tokens.next().unwrap_or_default();
            }
            let edit = (self.edit)(&self.path, token);
            match (token, &edit) {
                ("{" | "[", _) => self.container(token, tokens),
                (_, Edit::Replace(replacement)) => self.out.push_str(replacement),
                _ => self.out.push_str(token),
            }
            if matches!(edit, Edit::Remove) {
                self.out.truncate(start);
            }
            self.changed |= !matches!(edit, Edit::Keep);
            self.path.truncate(parent);
        }
        self.out.push(if opening == "{" { '}' } else { ']' });
    }
}

//! `{{data.items.length}}`, which Handlebars has in JavaScript and its Rust port lacks.

use std::collections::HashMap;

use handlebars::template::{Parameter, Subexpression};
use handlebars::{
    Context, Handlebars, Helper, HelperDef, Path, RenderContext, RenderError, ScopedJson,
};
use serde_json::Value;

/// Not a name that a template can spell.
const LENGTH: &str = " length";

/// What a helper does about an argument that is missing.
#[derive(Clone, Copy, PartialEq)]
pub enum IfMissing {
    Fail,
    /// As `if` and `default` do.
    GoOn,
}

pub fn register(registry: &mut Handlebars<'static>) {
    registry.register_helper(LENGTH, Box::new(Length));
}

/// The call that stands for a path which ends in `.length`.
pub fn call_for(path: &str, if_missing: IfMissing) -> Option<Parameter> {
    let owner = Path::parse(path.strip_suffix(".length")?).ok()?;
    let mut arguments = vec![Parameter::Path(owner)];
    // The result of a call has no path, so it is this call that must name what is missing.
    if if_missing == IfMissing::Fail {
        arguments.push(Parameter::Literal(path.into()));
    }
    Some(Parameter::Subexpression(Subexpression::new(
        Parameter::Name(LENGTH.into()),
        arguments,
        HashMap::new(),
    )))
}

/// The items of a list, or the characters of a text.
pub fn of(value: &Value) -> Option<usize> {
    match value {
        Value::Array(items) => Some(items.len()),
        Value::String(text) => Some(text.chars().count()),
        _ => None,
    }
}

struct Length;

impl HelperDef for Length {
    fn call_inner<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        _: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
    ) -> Result<ScopedJson<'rc>, RenderError> {
        let owner = helper.params()[0].value();
        // An object may have a field of that name.
        let length = of(owner)
            .map(Value::from)
            .or_else(|| owner.get("length").cloned());
        let path = helper.param(1).and_then(|path| path.value().as_str());
        match (length, path) {
            (Some(length), _) => Ok(length.into()),
            (None, Some(path)) => Err(RenderError::strict_error(Some(&path.to_owned()))),
            (None, None) => Ok(ScopedJson::Missing),
        }
    }
}

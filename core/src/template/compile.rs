//! Checks a template at start-up, finds what it reads, and sends every value that it prints through one strict helper.

use std::collections::HashMap;
use std::sync::LazyLock;

use handlebars::template::{
    DecoratorTemplate, HelperTemplate, Parameter, Subexpression, Template, TemplateElement,
};
use handlebars::{
    Context, Handlebars, Helper, HelperDef, HelperResult, Output, Path, PathSeg, RenderContext,
    RenderErrorReason,
};
use serde_json::Value;

use super::length::IfMissing;
use super::{helpers, length};
use crate::escape::Escape;
use crate::needs::Needs;
use crate::{escape, settings};

/// Not a name that a template can spell.
const PRINT: &str = " print";

pub struct Compiled {
    pub source: String,
    pub registry: Handlebars<'static>,
    pub needs: Needs,
    /// The template is one expression, and renders its value as JSON.
    pub typed: bool,
    /// That expression's names, if it is a plain path such as `data.lines`.
    pub path: Vec<String>,
    pub escape: Escape,
}

/// The name under which a template stands in its own registry, beside its partials.
pub const MAIN: &str = "";

static BASE: LazyLock<Handlebars<'static>> = LazyLock::new(|| {
    let mut registry = Handlebars::new();
    registry.set_strict_mode(true);
    helpers::register(&mut registry);
    registry
});

pub(super) fn compile(
    source: &str,
    escape: Escape,
    partial: &dyn Fn(&str) -> Result<String, String>,
    keep_type: bool,
) -> Result<Compiled, String> {
    let mut compiler = Compiler {
        registry: BASE.clone(),
        needs: Needs::default(),
        partial,
        seen: Vec::new(),
    };
    let main = compiler.load(source, false)?;
    let typed = keep_type && matches!(main.elements[..], [TemplateElement::Expression(_)]);
    let Compiler {
        mut registry,
        needs,
        ..
    } = compiler;
    needs.check_lookups()?;
    registry.register_template(MAIN, main);
    registry.register_helper(PRINT, Box::new(Print { escape, typed }));
    Ok(Compiled {
        source: source.into(),
        registry,
        needs,
        typed,
        path: plain_path(source).filter(|_| typed).unwrap_or_default(),
        escape,
    })
}

fn plain_path(source: &str) -> Option<Vec<String>> {
    let path = source.strip_prefix("{{")?.strip_suffix("}}")?.trim();
    let is_plain = path
        .chars()
        .all(|c| c.is_alphanumeric() || "._-".contains(c));
    is_plain.then(|| path.split('.').map(Into::into).collect())
}

struct Compiler<'a> {
    registry: Handlebars<'static>,
    needs: Needs,
    partial: &'a dyn Fn(&str) -> Result<String, String>,
    /// Partials that are loaded or being loaded.
    seen: Vec<String>,
}

/// `nested` says that `this` is some part of the scope, which an enclosing block has already asked for as a whole.
impl Compiler<'_> {
    fn load(&mut self, source: &str, nested: bool) -> Result<Template, String> {
        let mut template = Template::compile(source).map_err(|error| {
            let (line, column) = error.pos().unwrap_or((1, 1));
            format!(
                "the template has an error at line {line}, column {column}: {}; check its braces and blocks",
                error.reason()
            )
        })?;
        self.template(&mut template, nested)?;
        Ok(template)
    }

    fn template(&mut self, template: &mut Template, nested: bool) -> Result<(), String> {
        template
            .elements
            .iter_mut()
            .try_for_each(|element| match element {
                TemplateElement::Expression(call) | TemplateElement::HtmlExpression(call) => {
                    self.call(call, nested)?;
                    *element = printed(call);
                    Ok(())
                }
                TemplateElement::HelperBlock(call) => self.call(call, nested),
                TemplateElement::PartialExpression(call) | TemplateElement::PartialBlock(call) => {
                    self.include(call, nested)
                }
                TemplateElement::DecoratorExpression(call)
                | TemplateElement::DecoratorBlock(call) => {
                    // An inline partial, `{{#*inline "name"}}`.
                    if let Some(Parameter::Literal(Value::String(name))) = call.params.first() {
                        self.seen.push(name.clone());
                    }
                    call.template
                        .iter_mut()
                        .try_for_each(|body| self.template(body, nested))
                }
                _ => Ok(()),
            })
    }

    fn call(&mut self, call: &mut HelperTemplate, nested: bool) -> Result<(), String> {
        if is_bare(call) {
            return self.parameter(&mut call.name, nested, IfMissing::Fail);
        }
        let name = call.name.as_name().unwrap_or_default();
        if !helpers::NAMES.contains(&name) {
            return Err(settings::unknown("helper", name, helpers::NAMES));
        }
        if helpers::LOCALISED.contains(&name) {
            self.needs.add(&["locale"]);
        }
        let body_nested = nested || matches!(name, "each" | "with");
        let if_missing = if helpers::LENIENT.contains(&name) {
            IfMissing::GoOn
        } else {
            IfMissing::Fail
        };
        for value in call.params.iter_mut().chain(call.hash.values_mut()) {
            self.parameter(value, nested, if_missing)?;
        }
        call.template
            .iter_mut()
            .try_for_each(|body| self.template(body, body_nested))?;
        call.inverse
            .iter_mut()
            .try_for_each(|body| self.template(body, nested))
    }

    fn include(&mut self, call: &mut DecoratorTemplate, nested: bool) -> Result<(), String> {
        for value in call.params.iter_mut().chain(call.hash.values_mut()) {
            self.parameter(value, nested, IfMissing::GoOn)?;
        }
        call.template
            .iter_mut()
            .try_for_each(|body| self.template(body, nested))?;
        // Indenting a partial would also indent the lines of the values in it.
        call.indent = None;
        let name = call
            .name
            .as_name()
            .ok_or("a partial must be named outright, not computed")?
            .to_owned();
        if name != "@partial-block" && !self.seen.contains(&name) {
            self.seen.push(name.clone());
            let source = (self.partial)(&name)?;
            let partial = self
                .load(&source, nested)
                .map_err(|error| format!("in the partial `{name}`: {error}"))?;
            self.registry.register_template(&name, partial);
        }
        Ok(())
    }

    fn parameter(
        &mut self,
        parameter: &mut Parameter,
        nested: bool,
        if_missing: IfMissing,
    ) -> Result<(), String> {
        match parameter {
            Parameter::Path(Path::Relative((segments, written))) => {
                let names = segments.iter().filter_map(|segment| match segment {
                    PathSeg::Named(name) => Some(name.as_str()),
                    _ => None,
                });
                let path: Vec<&str> = names.collect();
                let is_own_item = nested
                    && path.is_empty()
                    && !written.starts_with("..")
                    && !written.starts_with('@');
                if !is_own_item {
                    self.needs.add(&path);
                }
                if let Some(call) = length::call_for(written, if_missing) {
                    *parameter = call;
                }
            }
            Parameter::Subexpression(inner) => {
                if let TemplateElement::Expression(call) = &mut *inner.element {
                    self.call(call, nested)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn is_bare(call: &HelperTemplate) -> bool {
    !call.block && call.params.is_empty() && call.hash.is_empty()
}

/// `{{x}}` as `{{print x}}`, and `{{helper x}}` as `{{print (helper x)}}`.
fn printed(call: &HelperTemplate) -> TemplateElement {
    let value = if is_bare(call) {
        call.name.clone()
    } else {
        Parameter::Subexpression(Subexpression::new(
            call.name.clone(),
            call.params.clone(),
            call.hash.clone(),
        ))
    };
    *Subexpression::new(Parameter::Name(PRINT.into()), vec![value], HashMap::new()).element
}

/// Handlebars itself prints null as nothing and an object as `[object]`.
struct Print {
    escape: Escape,
    typed: bool,
}

impl HelperDef for Print {
    fn call<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        _: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
        out: &mut dyn Output,
    ) -> HelperResult {
        let argument = &helper.params()[0];
        let name = argument
            .relative_path()
            .map_or("a helper's result", String::as_str);
        let refuse =
            |problem: &str| Err(RenderErrorReason::Other(format!("`{name}` is {problem}")).into());
        let text = match argument.value() {
            _ if argument.is_value_missing() => return refuse("missing"),
            value if self.typed => escape::within(value, self.escape).to_string(),
            Value::Null => return refuse("null; give it a `default`, or test it with `#if`"),
            Value::Array(_) | Value::Object(_) => return refuse("a list or object, not text"),
            Value::String(text) => (self.escape)(text),
            scalar => (self.escape)(&scalar.to_string()),
        };
        Ok(out.write(&text)?)
    }
}

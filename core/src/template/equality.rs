//! `eq` and `ne`. Numbers keep their digits here, so Handlebars' own would find 10.50 unequal to 10.5.

use handlebars::{
    Context, Handlebars, Helper, HelperDef, HelperResult, Output, RenderContext, RenderError, Renderable, ScopedJson,
};
use serde_json::Value;

/// `eq` with true, and `ne` with false.
pub struct Equality(pub bool);

impl Equality {
    fn holds(&self, helper: &Helper) -> Result<bool, RenderError> {
        let value = |place| match helper.param(place) {
            Some(given) if !given.is_value_missing() => Ok(given.value()),
            given => Err(RenderError::strict_error(given.and_then(|given| given.relative_path()))),
        };
        let is_equal = match (value(0)?, value(1)?) {
            (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
            (a, b) => a == b,
        };
        Ok(is_equal == self.0)
    }
}

impl HelperDef for Equality {
    fn call_inner<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        _: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
    ) -> Result<ScopedJson<'rc>, RenderError> {
        Ok(Value::Bool(self.holds(helper)?).into())
    }

    /// As a block. Anywhere else it is a subexpression.
    fn call<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        registry: &'reg Handlebars<'reg>,
        data: &'rc Context,
        context: &mut RenderContext<'reg, 'rc>,
        out: &mut dyn Output,
    ) -> HelperResult {
        let branch = if self.holds(helper)? { helper.template() } else { helper.inverse() };
        branch.map_or(Ok(()), |branch| branch.render(registry, data, context, out))
    }
}

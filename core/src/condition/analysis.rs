//! Goes through an expression once, when it is compiled.

use std::sync::Arc;

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue};
use cel::{Context, Env, IdedExpr};
use regex::Regex;

use super::path::path_of;
use super::times;
use crate::needs::Needs;
use crate::{settings, vocabulary};

/// Finds what an expression reads, refuses what could never run, and compiles its regular expressions once.
pub struct Analysis {
    env: Arc<Env>,
    pub needs: Needs,
    /// Variables of the enclosing comprehensions.
    bound: Vec<String>,
    pub functions: Context<'static, 'static>,
}

impl Analysis {
    pub fn of(expression: &mut IdedExpr, env: Arc<Env>) -> Result<Self, String> {
        let mut functions = Context::with_env(env.clone());
        functions
            .add_function(times::AS_INSTANT, times::as_instant)
            .expect("no other function has this name");
        let mut analysis = Self {
            env,
            needs: Needs::default(),
            bound: Vec::new(),
            functions,
        };
        analysis.visit(expression)?;
        Ok(analysis)
    }
    fn visit(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        if let Some(path) = path_of(&node.expr) {
            return self.read(&path);
        }
        match &mut node.expr {
            Expr::Select(select) => self.visit(&mut select.operand),
            Expr::Call(call) => self.visit_call(call, node.id),
            Expr::List(list) => list
                .elements
                .iter_mut()
                .try_for_each(|element| self.visit(element)),
            Expr::Map(map) => map
                .entries
                .iter_mut()
                .try_for_each(|entry| match &mut entry.expr {
                    EntryExpr::MapEntry(entry) => self
                        .visit(&mut entry.key)
                        .and_then(|()| self.visit(&mut entry.value)),
                    EntryExpr::StructField(field) => self.visit(&mut field.value),
                }),
            Expr::Comprehension(each) => {
                self.visit(&mut each.iter_range)?;
                let outer = self.bound.len();
                self.bound
                    .extend([each.iter_var.clone(), each.accu_var.clone()]);
                let parts = [
                    &mut each.accu_init,
                    &mut each.loop_cond,
                    &mut each.loop_step,
                    &mut each.result,
                ];
                parts.into_iter().try_for_each(|part| self.visit(part))?;
                self.bound.truncate(outer);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn read(&mut self, path: &[&str]) -> Result<(), String> {
        if self.bound.iter().any(|variable| variable == path[0]) {
            return Ok(());
        }
        if path.len() > 1 {
            vocabulary::check_object(path[0])?;
        }
        self.needs.add(path);
        Ok(())
    }

    fn visit_call(&mut self, call: &mut CallExpr, id: u64) -> Result<(), String> {
        let name = &call.func_name;
        let namespace = call
            .target
            .as_ref()
            .and_then(|target| path_of(&target.expr))
            .unwrap_or_default()
            .join(".");
        let is_operator = !name.starts_with(char::is_alphabetic);
        let is_known = |name: &str| self.env.function(name).is_some();
        if !is_operator && !is_known(name) && !is_known(&format!("{namespace}.{name}")) {
            let common = [
                "contains",
                "startsWith",
                "endsWith",
                "matches",
                "size",
                "lowerAscii",
                "upperAscii",
            ];
            return Err(settings::unknown("function", name, common));
        }
        if let ("matches", Some(Expr::Literal(LiteralValue::String(pattern)))) = (
            name.as_str(),
            call.args.last().map(|argument| &argument.expr),
        ) {
            // CEL's own `matches` compiles its pattern on every call.
            let regex = Regex::new(pattern.inner()).map_err(|error| error.to_string())?;
            call.args.pop();
            call.args.extend(call.target.take().map(|target| *target));
            call.func_name = format!("matches{id}");
            let is_match = move |text: Arc<String>| regex.is_match(&text);
            self.functions
                .add_function(&call.func_name, is_match)
                .map_err(|error| error.to_string())?;
        }
        times::wrap_operands(call);
        call.target
            .as_deref_mut()
            .into_iter()
            .chain(&mut call.args)
            .try_for_each(|part| self.visit(part))
    }
}

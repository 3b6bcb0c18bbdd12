//! The paths that an expression names.

use cel::common::ast::{Expr, LiteralValue, operators};

/// `a.b['c']`, or the same inside `has()`, as its words.
pub fn path_of(expression: &Expr) -> Option<Vec<&str>> {
    match expression {
        Expr::Ident(name) => Some(vec![name]),
        Expr::Select(select) => {
            Some([path_of(&select.operand.expr)?, vec![&select.field]].concat())
        }
        Expr::Call(call) if call.func_name == operators::INDEX => match &call.args[1].expr {
            Expr::Literal(LiteralValue::String(key)) => {
                Some([path_of(&call.args[0].expr)?, vec![key.inner()]].concat())
            }
            _ => None,
        },
        _ => None,
    }
}

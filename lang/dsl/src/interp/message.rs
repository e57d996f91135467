//! Messages, with the values of their expressions written in.

use super::{Interpreter, Val};
use crate::ast::{Expr, ExprKind};
use crate::failure::{Need, Stop};
use crate::syntax::{Piece, pieces};

impl Interpreter<'_> {
    /// An expression that fails is shown as its error, so that the rest is still said. It stops for a weight that is
    /// not loaded yet.
    pub(super) fn interpolate(&mut self, message: &str) -> Result<String, Stop> {
        let mut text = String::new();
        for piece in pieces(message, 0) {
            match piece {
                Piece::Text(words) => text += words,
                Piece::Value(expr) => match self.eval(&expr) {
                    Ok(Val::Str(name)) if is_name(&expr) => text += &name,
                    Ok(value) => text += &self.info(&value).map_or(value.to_string(), |info| info.ty.to_string()),
                    Err(Stop::Blocked(Need::Values(inputs))) if self.are_weights(&inputs) => {
                        return Err(Stop::Blocked(Need::Values(inputs)));
                    }
                    Err(stop) => text += &format!("<{stop}>"),
                },
            }
        }
        Ok(text)
    }

    fn are_weights(&self, inputs: &[usize]) -> bool {
        let graph = &self.levels[0].builder.graph;
        inputs.iter().all(|&at| graph.inputs.get(at).is_some_and(|input| graph[input.value].constant))
    }
}

/// Whether it is the `.name` of an op, which needs no quotes.
fn is_name(expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Path(path) => matches!(&path.parts[..], [_, .., last] if *last == "name"),
        ExprKind::Field(_, field) => field.name == "name",
        _ => false,
    }
}

//! The text of `require`, `error` and `remark`, in which an expression in braces stands for its value.
//!
//! ```text
//! "{x} has {len(x.shape)} axes"    Value(x)  Text(" has ")  Value(len(x.shape))  Text(" axes")
//! ```

use super::ast::Expr;
use super::expression::expr;
use super::parser::{Parts, parts, with_expression};

pub enum Piece<'t> {
    Text(&'t str),
    Value(Expr),
}

/// The spans of the expressions count from `offset`. Braces that hold no expression are text.
pub fn pieces(message: &str, offset: usize) -> Vec<Piece<'_>> {
    let (mut pieces, mut done, mut next) = (vec![], 0, 0);
    while let Some(brace) = message[next..].find('{').map(|at| next + at) {
        next = brace + 1;
        let inside = &message[next..];
        if inside.starts_with('{') {
            pieces.push(Piece::Text(&message[done..next]));
            next += 1;
            done = next;
        } else if let Some(length) = closing_brace(inside)
            && let Some(value) = parse(&inside[..length], offset + next)
        {
            pieces.extend([Piece::Text(&message[done..brace]), Piece::Value(value)]);
            next += length + 1;
            done = next;
        }
    }
    pieces.push(Piece::Text(&message[done..]));
    pieces
}

/// Where the brace before `text` is closed.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })
}

fn parse(text: &str, offset: usize) -> Option<Expr> {
    with_expression(&(" ".repeat(offset) + text), |node| expr(parts(node).part()).ok())?
}

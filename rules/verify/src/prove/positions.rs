//! Terms that pick by positions, compared at each value of those.
//!
//! `Gather(Exp(x), at)` has `select(at == 1, exp(x1), exp(x0))` where `Exp(Gather(x, at))` has
//! `exp(select(at == 1, x1, x0))`. On an axis of size 2, `at` lies from -2 to 1, and for each the two are one term.

use itertools::Itertools;
use rulec_ir::{Binary, Compare, DType, Unary};

use super::query::Query;
use super::term::{Id, Op, Term, Terms};

const MAX_CASES: i64 = 256;

/// Whether the two sides are the same term wherever all positions are in range.
pub fn agree_at_each(query: &Query) -> bool {
    let count = query.positions.iter().fold(1i64, |count, (_, size)| count.saturating_mul(2 * size));
    let ranges = query.positions.iter().map(|&(variable, size)| (-size..size).map(move |value| (variable, value)));
    (2..=MAX_CASES).contains(&count)
        && ranges.multi_cartesian_product().all(|values| agree_at(query, &values) == Some(true))
}

fn agree_at(query: &Query, values: &[(usize, i64)]) -> Option<bool> {
    let (mut terms, mut copies) = (Terms::default(), vec![]);
    for Term { dtype, op, arguments } in &query.terms {
        let arguments: Vec<Id> = arguments.iter().map(|&argument| copies[argument]).collect();
        let given = values.iter().find(|(variable, _)| *op == Op::Variable(*variable));
        copies.push(match (*op, &arguments[..]) {
            _ if let Some(&(_, value)) = given => terms.number(*dtype, value as f64).ok()?,
            _ if let Some(bits) = folded(&terms, *op, &arguments) => terms.add(*dtype, Op::Constant(bits), vec![]),
            (Op::Unary(op), &[x]) => terms.unary(op, x),
            (Op::Binary(op @ (Binary::Min | Binary::Max)), _) => terms.extreme(op, arguments),
            (Op::Binary(op), &[a, b]) => terms.binary(op, a, b),
            (Op::Compare(op), &[a, b]) => terms.compare(op, a, b),
            (Op::Select, &[condition, a, b]) => terms.select(condition, a, b),
            (Op::Cast, &[x]) => terms.cast(x, *dtype).ok()?,
            (Op::Products, _) => {
                let pairs = arguments.chunks(2).flat_map(|pair| [pair[0].min(pair[1]), pair[0].max(pair[1])]);
                terms.add(*dtype, *op, pairs.collect())
            }
            _ => terms.add(*dtype, *op, arguments),
        });
    }
    Some(copies[query.left] == copies[query.right])
}

/// The bits of the result, for the arithmetic that positions go through.
fn folded(terms: &Terms, op: Op, arguments: &[Id]) -> Option<u64> {
    let whole = |&id: &Id| match terms[id] {
        Term { dtype: DType::I64 | DType::Bool, op: Op::Constant(bits), .. } => Some(bits as i64),
        _ => None,
    };
    let is_bool = terms[*arguments.first()?].dtype == DType::Bool;
    Some(match (op, &arguments.iter().map(whole).collect::<Option<Vec<_>>>()?[..], is_bool) {
        (Op::Binary(Binary::Add), [a, b], false) => a.wrapping_add(*b) as u64,
        (Op::Binary(Binary::Mul), [a, b], false) => a.wrapping_mul(*b) as u64,
        (Op::Binary(Binary::And), [a, b], true) => u64::from(*a != 0 && *b != 0),
        (Op::Unary(Unary::Not), [x], true) => u64::from(*x == 0),
        (Op::Compare(Compare::Eq), [a, b], false) => u64::from(a == b),
        (Op::Compare(Compare::Lt), [a, b], false) => u64::from(a < b),
        (Op::Compare(Compare::Le), [a, b], false) => u64::from(a <= b),
        _ => return None,
    })
}

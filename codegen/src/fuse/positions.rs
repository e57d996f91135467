//! Shows that positions are in range by the way they are computed, so that no guard need check them.
//!
//! Each term may get a *ceiling*: its values then lie from 0 to that, whatever the kernel loads. For a table of
//! `8 * N` elements:
//!
//! ```text
//! term                              ceiling
//! word, which is loaded             none
//! column = word & 7                 7
//! start = 0, 8, 16.. along N rows   8 * N - 8
//! start + column                    8 * N - 1, so it is in range
//! ```

use rulec_ir::{Binary, DType, Dim};

use super::{Affine, Formula, Op};

/// Whether every element of `positions` lies from 0 to below `size`.
pub fn surely_in_range(positions: &Formula, size: &Dim) -> bool {
    let terms = positions.terms();
    let cannot_wrap = |ceiling: &Dim| ceiling.bounds().1 < i64::MAX.into();
    let mut ceilings: Vec<Option<Dim>> = vec![];
    for term in terms {
        let known = Vec::from_iter(term.operands.iter().filter_map(|&operand| ceilings[operand].as_ref()));
        let ceiling = match (&term.op, &known[..]) {
            _ if term.dtype != DType::I64 => None,
            (Op::Literal(bits), _) => i64::try_from(*bits).ok().map(Dim::from),
            (Op::Position(at), _) => furthest(at, &positions.shape).filter(cannot_wrap),
            (Op::Cast, _) => (terms[term.operands[0]].dtype == DType::Bool).then_some(Dim::ONE),
            (Op::Binary(Binary::And), [only]) => Some(Dim::clone(only)),
            (Op::Binary(Binary::And | Binary::Min), [a, b]) => Some(a.minimum(b)),
            (Op::Binary(Binary::Max), [_]) => Some(i64::MAX.into()),
            (Op::Binary(Binary::Max), [a, b]) => Some(a.maximum(b)),
            (Op::Binary(Binary::Add), [a, b]) => Some(*a + *b).filter(cannot_wrap),
            (Op::Binary(Binary::Mul), [a, b]) => Some(*a * *b).filter(cannot_wrap),
            _ => None,
        };
        ceilings.push(ceiling);
    }
    ceilings.pop().flatten().is_some_and(|ceiling| ceiling.surely_le(&(size - &Dim::ONE)))
}

/// The value at the last point of `shape`, if no value is negative or greater.
fn furthest(at: &Affine, shape: &[Dim]) -> Option<Dim> {
    let rises = at.strides.iter().chain([&at.offset]).all(|step| Dim::ZERO.surely_le(step));
    let reaches = at.strides.iter().zip(shape).map(|(stride, size)| stride * &(size - &Dim::ONE));
    rises.then(|| reaches.fold(at.offset.clone(), |sum, reach| &sum + &reach))
}

//! Results that are computed in vectors along one axis, and stored along another. Shuffling whole squares is several
//! times faster than gathering or scattering, and touches each cache line once.

use std::ops::Range;

use rulec_ir::{DType, Dim};

use crate::fuse::{Stage, typical};
use crate::kernel::{Lanes, Val};

/// A stage of fewer elements does not repay compiling the shuffles.
const FEWEST_ELEMENTS: i64 = 1 << 12;

/// Transposes a square of vectors. Each round swaps one bit of the row number with that bit of the lane number.
pub fn transpose<'k>(mut rows: Vec<Val<'k>>) -> Vec<Val<'k>> {
    let count = rows.len();
    for bit in (0..count.ilog2()).map(|power| 1 << power) {
        let exchange = |row: usize| {
            let picks = (0..count).map(|lane| (lane & !bit | row & bit) + if lane & bit == 0 { 0 } else { count });
            rows[row & !bit].shuffle(rows[row | bit], picks)
        };
        rows = (0..count).map(exchange).collect();
    }
    rows
}

/// Whether an axis of this size would fill at least half of a vector.
pub fn fills_vectors(size: &Dim, lanes: usize) -> bool {
    typical(size) >= lanes as i64 / 2
}

/// Whether squares of these two axes are worth it.
pub fn suits_squares(Stage { formula, target, .. }: &Stage, axes: [usize; 2], lanes: usize) -> bool {
    target.dtype != DType::Bool
        && axes.iter().all(|&axis| fills_vectors(&formula.shape[axis], lanes))
        && typical(&formula.count()) >= FEWEST_ELEMENTS
}

/// Asks `compute` for a vector for each of the first `lanes` of `rows`, and gives `store` one for each of the first
/// `lanes` of `columns`. The lanes of rows that do not exist hold arbitrary numbers.
pub fn turn<'k>(
    dtype: DType,
    lanes: usize,
    (rows, compute): (Range<Val<'k>>, impl FnOnce(Val<'k>) -> Val<'k>),
    (columns, store): (Range<Val<'k>>, impl FnOnce(Val<'k>, Val<'k>)),
) {
    let (k, all) = (rows.start.k, Lanes::all(lanes));
    let (room, count) =
        (k.scratch(dtype, lanes * lanes), |range: &Range<Val<'k>>| (range.end - range.start).min(lanes));
    k.for_each(k.int(0)..count(&rows), |row| room.store(row * lanes, all, compute(rows.start + row)));
    k.routine(|| {
        let turned = transpose((0..lanes).map(|row| room.load(k.int(row * lanes), all)).collect());
        turned.into_iter().enumerate().for_each(|(column, vector)| room.store(k.int(column * lanes), all, vector));
    });
    k.for_each(k.int(0)..count(&columns), |column| store(columns.start + column, room.load(column * lanes, all)));
}

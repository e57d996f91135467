//! Prefetches for the walks through memory that a CPU does not foresee: lookups, and steps of many cache lines.

use rulec_ir::Dim;

use crate::fuse::{Formula, View, typical};
use crate::kernel::{Point, Val};

pub const CACHE_LINE: usize = 64;
/// The fewest elements of a stage that may not fit the caches.
const MANY_ELEMENTS: i64 = 1 << 18;

pub fn may_miss_caches(count: &Dim) -> bool {
    typical(count) >= MANY_ELEMENTS
}

/// Fetches what `point` will find in each view once it has gone `steps` further along an axis. `lanes_along` is its own.
pub fn fetch<'k, 'v>(
    point: &Point<'k>,
    views: impl IntoIterator<Item = &'v View>,
    (axis, steps): (usize, Val<'k>),
    lanes_along: usize,
) {
    for view in views.into_iter().filter(|view| view.at.strides[axis] != Dim::ZERO) {
        let run = if view.at.strides[lanes_along] == Dim::ONE { point.lanes().count } else { 1 };
        for line in (0..run).step_by(CACHE_LINE / view.dtype.size()) {
            point.prefetch(view, steps.k.dim(&view.at.strides[axis]) * steps + line);
        }
    }
}

/// Fetches what the first lane at `at` will look up some rows later.
pub fn fetch_lookups<'k>(formula: &Formula, at: &[Val<'k>], rows: usize) {
    let (k, axis, mut later) = (at[0].k, at.len() - 2, at.to_vec());
    later[axis] = (at[axis] + rows).min(k.dim(&formula.shape[axis]) - 1);
    Point::scalar(k, &later).prefetch_lookups(formula);
}

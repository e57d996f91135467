//! Loops that carry totals, which the kinds of reduction share.

use std::ops::Range;

use rulec_ir::Dim;

use crate::fuse::{Formula, Kind, Stage};
use crate::kernel::{SHORT_SUM, Val};

/// A loop of this many rounds, such as that over a small window, is written out.
const UNROLLED_TERMS: usize = 9;

pub type Step<'k, 'a> = &'a dyn Fn(&[Val<'k>], &[Val<'k>]) -> Vec<Val<'k>>;

/// Nested loops over `shape` that carry some values. `step` gets `at` with their counters after it.
pub fn fold_over<'k>(shape: &[Dim], at: &[Val<'k>], initial: &[Val<'k>], step: Step<'k, '_>) -> Vec<Val<'k>> {
    let k = initial[0].k;
    let Some((size, inner)) = shape.split_first() else { return step(at, initial) };
    let round = |counter: Val<'k>, state: &[Val<'k>]| fold_over(inner, &[at, &[counter]].concat(), state, step);
    match size.as_usize().filter(|_| initial.len() == 1 && Dim::product(shape).surely_le(&UNROLLED_TERMS.into())) {
        Some(size) => (0..size).fold(initial.to_vec(), |state, counter| round(k.int(counter), &state)),
        None => k.fold(k.int(0)..k.dim(size), k.int(1), initial, round),
    }
}

/// Adds the sums of an axis's pieces to `total`, which is wider than they are. So few terms need converting.
pub fn sum_in_pieces<'k>(length: &Dim, total: Val<'k>, sum: impl FnOnce(Range<Val<'k>>) -> Val<'k>) -> Val<'k> {
    let (k, end) = (total.k, total.k.dim(length));
    k.fold(k.int(0)..end, k.int(SHORT_SUM), &[total], |first, totals| {
        vec![totals[0] + sum(first..(first + SHORT_SUM).min(end)).convert(total.ty.dtype)]
    })[0]
}

pub fn finish_of(stage: &Stage) -> &Formula {
    let Kind::Reduce { finish, .. } = &stage.kind else { unreachable!("the stage is a reduction") };
    finish
}

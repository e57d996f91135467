//! Reductions. Vectors lie along the terms of one result, or along neighbouring results, whichever gathers less.
//!
//! Each step of a total waits for the one before it, so a row has several vectors of totals. Pools and depthwise
//! convolutions have [a loop nest of their own](super::windows).

use std::ops::Range;

use rulec_ir::{DType, Dim, Fold};

use super::ahead::{fetch, may_miss_caches};
use super::sweep::{LOOP_CHUNK, Results, across, along_last, chained, gathers};
use super::totals::{finish_of, fold_over, sum_in_pieces};
use super::windows::side_by_side;
use crate::fuse::{Stage, identity_bits};
use crate::kernel::{Builder, Lanes, Point, Val, combine, coordinates, fold_lanes, sum_dtype};

/// A column of this many elements stays cached until its neighbours are read.
const SHORT_COLUMN: usize = 128;
/// How far down a longer one its elements are fetched.
const TERMS_AHEAD: usize = 8;
/// The terms of a formula that is short enough to be written out for each pixel.
const SHORT_FORMULA: usize = 5;

/// A stage whose axes are merged, and in the order of the target's memory.
struct Reduction<'k> {
    k: &'k Builder,
    fold: Fold,
    /// The number of kept axes, which precede the others.
    split: usize,
    dtype: DType,
    /// That of the totals.
    wide: DType,
}

pub fn reduce<'k>(k: &'k Builder, stage: &Stage, fold: Fold, axes: usize, lanes: usize) -> Dim {
    let rank = stage.formula.shape.len() - axes;
    let (stage, split) = stage.in_target_order(rank).merged_around(rank);
    let (dtype, (kept, reduced)) = (stage.formula.dtype(), stage.formula.shape.split_at(split));
    let terms = Dim::product(reduced);
    let wide = if fold == Fold::Sum { sum_dtype(dtype, &terms, 1) } else { dtype };
    let reduction = Reduction { k, fold, split, dtype, wide };
    let cost = |axis: usize| {
        let filled = stage.formula.shape[axis].as_usize().map_or(lanes, |size| size.clamp(1, lanes));
        (1 + 4 * gathers(&stage.formula, axis)) * lanes / filled
    };
    let along_terms = cost(stage.formula.shape.len() - 1);
    if (0..split).all(|axis| along_terms < cost(axis)) {
        return reduction.along_terms(&stage, lanes);
    }
    let results: Results<'k, '_> = &|stage, at, axis, lanes| reduction.column(stage, at, axis, lanes);
    if let Some(tasks) = across(k, &stage, split, lanes, results) {
        return tasks;
    }
    if along_terms < cost(split - 1) {
        return reduction.along_terms(&stage, lanes);
    }
    let is_short = terms.surely_le(&SHORT_COLUMN.into());
    let is_window = is_short && split > 1 && stage.formula.terms().len() <= SHORT_FORMULA && cost(split - 1) <= 2;
    if is_window && !terms.surely_le(&4usize.into()) && dtype.is_float() && !kept[split - 2].surely_le(&3usize.into()) {
        return side_by_side(k, &stage, fold, split, lanes);
    }
    // A long way down the columns is slow unless each step takes whole cache lines.
    along_last(k, &stage, split, LOOP_CHUNK, if is_short { lanes } else { chained(lanes, &kept[split - 1]) }, results)
}

impl<'k> Reduction<'k> {
    fn identity(&self, dtype: DType, lanes: usize) -> Val<'k> {
        self.k.bits(dtype, identity_bits(self.fold, dtype)).splat(lanes)
    }

    /// The totals at `at`. `add` takes some of the last axis into totals, at coordinates along the other axes.
    fn totals(
        &self,
        shape: &[Dim],
        at: &[Val<'k>],
        lanes: usize,
        add: impl Fn(&[Val<'k>], Range<Val<'k>>, Val<'k>) -> Val<'k>,
    ) -> Val<'k> {
        let (k, last) = (self.k, shape.len() - 1);
        let row = |row: &[Val<'k>], totals: &[Val<'k>]| match self.wide == self.dtype {
            true => vec![add(row, k.int(0)..k.dim(&shape[last]), totals[0])],
            false => {
                vec![sum_in_pieces(&shape[last], totals[0], |piece| add(row, piece, self.identity(self.dtype, lanes)))]
            }
        };
        fold_over(&shape[self.split..last], at, &[self.identity(self.wide, lanes)], &row)[0]
    }

    /// Finished results, with their lanes along a kept axis.
    fn column(&self, stage: &Stage, at: &[Val<'k>], axis: usize, lanes: Lanes<'k>) -> Val<'k> {
        let (k, formula) = (self.k, &stage.formula);
        let last = formula.shape.len() - 1;
        let is_far = may_miss_caches(&formula.count()) && !formula.shape[last].surely_le(&SHORT_COLUMN.into());
        let step = |at: &[Val<'k>], totals: &[Val<'k>]| {
            let point = Point::new(k, &[at], axis, lanes);
            let along_lanes = formula.loads().filter(|view| is_far && view.at.strides[axis] == Dim::ONE);
            fetch(&point, along_lanes, (last, k.int(TERMS_AHEAD)), axis);
            vec![point.accumulate(self.fold, formula, totals[0])]
        };
        let total = match self.wide == self.dtype {
            true => fold_over(&formula.shape[self.split..], at, &[self.identity(self.dtype, lanes.count)], &step)[0],
            false => self.totals(&formula.shape, at, lanes.count, |row, piece, total| {
                k.fold(piece, k.int(1), &[total], |term, totals| step(&[row, &[term]].concat(), totals))[0]
            }),
        };
        Point::new(k, &[at], axis, lanes).finish(finish_of(stage), total.convert(self.dtype))
    }

    /// A task is one result.
    fn along_terms(&self, stage: &Stage, lanes: usize) -> Dim {
        let (k, fold, formula) = (self.k, self.fold, &stage.formula);
        let (kept, length) = (&formula.shape[..self.split], &formula.shape[formula.shape.len() - 1]);
        let lanes = chained(lanes, length);
        k.for_tasks(|task| {
            let at = coordinates(task, kept);
            let totals = self.totals(&formula.shape, &at, lanes, |row, piece, totals| {
                k.fold_vectors(piece, length, lanes, &[totals], |column, lanes, totals| {
                    vec![lanes.fill(Point::in_row(row, column, lanes).accumulate(fold, formula, totals[0]), totals[0])]
                })[0]
            });
            let (total, point) = (fold_lanes(totals, |a, b| combine(fold, a, b)), Point::scalar(k, &at));
            point.store(&stage.target, point.finish(finish_of(stage), total.convert(self.dtype)));
        });
        Dim::product(kept)
    }
}

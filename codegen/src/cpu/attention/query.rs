//! The softmax of one query, over some of its keys at a time.
//!
//! It keeps the greatest logit so far, the *peak*, and the total of the weights and the weighted sum of the values, both
//! relative to that peak. With two keys at a time, and logits of `[1, 3, 5, 4]`:
//!
//! ```text
//! scores   find_peak              weigh                                 sum
//! [1, 3]   peak 3                 total = e⁻² + 1                       e⁻²·v₀ + v₁
//! [5, 4]   peak 5, share = e⁻²    total = share·total + 1 + e⁻¹         share·sum + v₂ + e⁻¹·v₃
//! ```
//!
//! `finish` then takes `sum / total` through the epilogue.

use std::ops::Range;

use rulec_ir::DType::{F32, I32};

use crate::cpu::product::fold_results;
use crate::fuse::{Attention, Stage};
use crate::kernel::{Array, Lanes, Point, Val, coordinates, decay, fold_lanes, greater};

/// From a finite peak, keys that are all masked get weights of 0 rather than NaN.
pub const FIRST_PEAK: f64 = f32::MIN as f64;

pub struct Query<'k, 'a> {
    pub attention: &'a Attention,
    pub head: Val<'k>,
    pub row: Val<'k>,
    pub lanes: usize,
}

/// A query's scores of some keys, which turn into its logits and then its weights.
pub struct Scores<'k> {
    pub memory: Array<'k>,
    pub start: Val<'k>,
    /// The first is a multiple of the lanes. The scores fill whole vectors.
    pub keys: Range<Val<'k>>,
}

/// The least range that holds what `seen` gives for each of `rows`.
pub fn hull<'k>(rows: Range<Val<'k>>, seen: impl FnOnce(Val<'k>) -> Range<Val<'k>>) -> Range<Val<'k>> {
    let k = rows.start.k;
    let bounds = k.fold(rows, k.int(1), &[k.int(i32::MAX as usize), k.int(0)], |row, bounds| {
        let keys = seen(row);
        vec![bounds[0].min(keys.start), bounds[1].max(keys.end)]
    });
    bounds[0]..bounds[1]
}

/// What `keys` has of `seen`, from a multiple of `unit` on. That is a power of two, of which `keys` starts at one.
pub fn overlap<'k>(keys: &Range<Val<'k>>, seen: &Range<Val<'k>>, unit: usize) -> Range<Val<'k>> {
    keys.start.max(seen.start & -(unit as i32))..keys.end.min(seen.end)
}

/// A NaN stays out of the sums if it is to count as 0. The total still shows it.
pub fn guarded<'k>(attention: &Attention, weight: Val<'k>) -> Val<'k> {
    if attention.zeroes_nan { weight.unless(weight.is_nan(), 0) } else { weight }
}

impl<'k> Query<'k, '_> {
    /// The keys that it may see.
    pub fn seen(&self) -> Range<Val<'k>> {
        let (k, Attention { scores, range, .. }) = (self.row.k, self.attention);
        let count = k.dim(&scores.columns);
        let Some([first, end]) = range else { return k.int(0)..count };
        let point = Point::scalar(k, &coordinates(self.head * k.dim(&scores.row_count()) + self.row, &first.shape));
        point.evaluate(first).max(0).min(count)..point.evaluate(end).max(0).min(count)
    }

    /// Turns the scores into logits, and gives the greatest of them and `peak`. `seen` is what [`Query::seen`] gave.
    pub fn find_peak(
        &self,
        Scores { memory, start, keys }: &Scores<'k>,
        seen: &Range<Val<'k>>,
        peak: Val<'k>,
    ) -> Val<'k> {
        let (k, lanes, Attention { scores, logits, range, .. }) = (self.row.k, self.lanes, self.attention);
        let (space, hidden) = ((scores, &logits.shape[..]), k.number(F32, f64::NEG_INFINITY));
        let whole = keys.start..(keys.end.div_ceil(lanes) * lanes).min(k.dim(&scores.columns));
        let peaks =
            fold_results(space, [self.head, self.row], whole, lanes, &[peak.splat(lanes)], |point, key, peaks| {
                let place = *start + key - keys.start;
                let mut logit = point.finish(logits, memory.load(place, Lanes::all(lanes)));
                logit = match range {
                    Some(_) => {
                        let each = key.convert(I32) + k.lane_numbers(lanes).convert(I32);
                        (!each.lt(seen.start.convert(I32)) & each.lt(seen.end.convert(I32))).select(logit, hidden)
                    }
                    None => point.lanes().fill(logit, hidden),
                };
                memory.store(place, Lanes::all(lanes), logit);
                vec![greater(peaks[0], logit)]
            });
        fold_lanes(peaks[0], greater)
    }

    /// Turns the logits into weights, and gives their total.
    pub fn weigh(&self, Scores { memory, start, keys }: &Scores<'k>, peak: Val<'k>) -> Val<'k> {
        let (k, lanes) = (self.row.k, Lanes::all(self.lanes));
        let places = *start..*start + keys.end - keys.start;
        let totals = k.fold(places, k.int(lanes.count), &[k.zero(F32).splat(lanes.count)], |at, totals| {
            let weight = decay(memory.load(at, lanes) - peak);
            memory.store(at, lanes, guarded(self.attention, weight));
            vec![totals[0] + weight]
        });
        fold_lanes(totals[0], |a, b| a + b)
    }

    /// `sums` gives the whole vector of them from a column on.
    pub fn finish(&self, Stage { formula, target, .. }: &Stage, total: Val<'k>, sums: impl Fn(Val<'k>) -> Val<'k>) {
        let (k, mix) = (self.row.k, &self.attention.mix);
        let weightless = if self.attention.zeroes_nan { !total.gt(0) } else { k.dim(&mix.depth[0]).eq(0) };
        let (factor, columns) = ((k.number(F32, 1.0) / total).unless(weightless, 0), k.int(0)..k.dim(&mix.columns));
        fold_results((mix, &formula.shape), [self.head, self.row], columns, self.lanes, &[], |point, column, _| {
            point.store(target, point.finish(formula, sums(column) * factor));
            vec![]
        });
    }
}

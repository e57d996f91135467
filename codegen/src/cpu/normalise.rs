//! Softmax, its logarithm, and layer norm. A task is a row: the first pass evaluates the prologue into the target, and
//! the others work there while it is cached.

use std::ops::Range;

use rulec_ir::{DType, Dim, Unary};

use super::sweep::chained;
use super::totals::sum_in_pieces;
use crate::fuse::{Kind, Stage};
use crate::kernel::{Builder, Lanes, Point, Val, coordinates, decay, fold_lanes, greater, sum_dtype, unary};

struct Row<'k, 's> {
    k: &'k Builder,
    stage: &'s Stage,
    at: Vec<Val<'k>>,
    length: &'s Dim,
    lanes: usize,
}

fn for_rows<'k>(k: &'k Builder, stage: &Stage, lanes: usize, body: impl FnOnce(Row<'k, '_>)) -> Dim {
    let (stage, rows, length) = &stage.in_lines();
    let lanes = if *length == Dim::ONE { 1 } else { chained(lanes, length) };
    k.for_tasks(|task| body(Row { k, stage, at: coordinates(task, rows), length, lanes }));
    Dim::product(rows)
}

impl<'k> Row<'k, '_> {
    fn whole(&self) -> Range<Val<'k>> {
        self.k.int(0)..self.k.dim(self.length)
    }

    /// Combines what `value` gives over some columns of the row.
    fn fold(
        &self,
        columns: Range<Val<'k>>,
        identity: Val<'k>,
        step: fn(Val<'k>, Val<'k>) -> Val<'k>,
        value: impl Fn(&Point<'k>) -> Val<'k>,
    ) -> Val<'k> {
        let initial = [identity.splat(self.lanes)];
        let totals = self.k.fold_vectors(columns, self.length, self.lanes, &initial, |column, lanes, totals| {
            vec![step(totals[0], lanes.fill(value(&Point::in_row(&self.at, column, lanes)), identity))]
        });
        fold_lanes(totals[0], step)
    }

    fn sum(&self, value: impl Fn(&Point<'k>) -> Val<'k>) -> Val<'k> {
        let dtype = self.stage.formula.dtype();
        let sum = |columns| self.fold(columns, self.k.bits(dtype, 0), |a, b| a + b, &value);
        match sum_dtype(dtype, self.length, 1) {
            wide if wide == dtype => sum(self.whole()),
            wide => sum_in_pieces(self.length, self.k.bits(wide, 0), sum).convert(dtype),
        }
    }

    fn keep(&self, point: &Point<'k>, value: Val<'k>) -> Val<'k> {
        point.store(&self.stage.target, value);
        value
    }

    /// Replaces each element of the target.
    fn update(&self, new: impl Fn(Val<'k>, Val<'k>, Lanes<'k>) -> Val<'k>) {
        self.k.for_vectors(self.whole(), self.length, self.lanes, |column, lanes| {
            let point = Point::in_row(&self.at, column, lanes);
            self.keep(&point, new(point.load(&self.stage.target), column, lanes));
        });
    }
}

pub fn softmax(k: &Builder, stage: &Stage, lanes: usize) -> Dim {
    for_rows(k, stage, lanes, |row| {
        let Stage { formula, target, .. } = row.stage;
        let lowest = k.number(formula.dtype(), f64::NEG_INFINITY);
        let peak = row.fold(row.whole(), lowest, greater, |point| row.keep(point, point.evaluate(formula)));
        let exp = |x| if formula.dtype() == DType::F32 { decay(x) } else { unary(Unary::Exp, x) };
        let total = row.sum(|point| row.keep(point, exp(point.load(target) - peak)));
        let factor = k.number(formula.dtype(), 1.0) / total;
        row.update(|value, _, _| value * factor);
    })
}

pub fn log_softmax(k: &Builder, stage: &Stage, lanes: usize) -> Dim {
    for_rows(k, stage, lanes, |row| {
        let Stage { formula, target, .. } = row.stage;
        let lowest = k.number(formula.dtype(), f64::NEG_INFINITY);
        let peak = row.fold(row.whole(), lowest, greater, |point| row.keep(point, point.evaluate(formula)));
        // The greatest element adds exactly 1 to the sum. Leaving it to `log1p` keeps the small terms from vanishing.
        let ties = row.sum(|point| point.load(target).eq(peak).convert(formula.dtype()));
        let others = row.sum(|point| {
            let lowered = point.load(target) - peak;
            unary(Unary::Exp, lowered).unless(lowered.eq(0.0), 0.0)
        });
        let rest = unary(Unary::Log1p, ties - 1.0 + others);
        row.update(|value, _, _| value - peak - rest);
    })
}

pub fn layer_norm(k: &Builder, stage: &Stage, lanes: usize) -> Dim {
    for_rows(k, stage, lanes, |row| {
        let Stage { kind: Kind::LayerNorm { epsilon, scale, shift, finish }, formula, target, .. } = row.stage else {
            unreachable!("the stage is a layer norm")
        };
        let count = k.dim(row.length).convert(formula.dtype());
        let rough = row.sum(|point| row.keep(point, point.evaluate(formula))) / count;
        // A row of equal numbers has no deviation to hide an error in its mean.
        let mean = rough + row.sum(|point| point.load(target) - rough) / count;
        let squares = row.sum(|point| {
            let centred = point.load(target) - mean;
            centred * centred
        });
        let factor = k.number(formula.dtype(), 1.0) / unary(Unary::Sqrt, squares / count + *epsilon);
        row.update(|value, column, lanes| {
            let point = Point::in_row(&[], column, lanes);
            let normal = ((value - mean) * factor).mul_add(point.evaluate(scale), point.evaluate(shift));
            Point::in_row(&row.at, column, lanes).finish(finish, normal)
        });
    })
}

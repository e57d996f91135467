//! Softmax and layer norm. A team takes a row. The first pass evaluates the prologue into the target, and in the
//! others each thread reads back only what it wrote.

use rulec_ir::{DType, Dim, Unary};

use super::team::{Formation, Team};
use super::{Grid, div_ceil, lanes_for, locate};
use crate::fuse::{Formula, Stage};
use crate::kernel::{Builder, Lanes, Point, Val, decay, fold_lanes, unary};

struct Row<'k, 'a> {
    team: &'a Team<'k>,
    stage: &'a Stage,
    at: Vec<Val<'k>>,
    length: &'a Dim,
    lanes: usize,
    /// A zero of the dtype that sums are kept in.
    zero: Val<'k>,
}

/// The greater, passing over a NaN, which reaches every result through the sum anyway.
pub fn greater<'k>(a: Val<'k>, b: Val<'k>) -> Val<'k> {
    a.unless(b.gt(a), b)
}

fn for_rows<'k>(k: &'k Builder, stage: &Stage, body: impl FnOnce(Row<'k, '_>)) -> Grid {
    let (stage, split) = stage.merged_around(stage.formula.shape.len() - 1);
    let (rows, length) = (&stage.formula.shape[..split], &stage.formula.shape[split]);
    let lanes = lanes_for(Some(&stage.target), &stage.formula.shape, split);
    let formation = Formation::along(&div_ceil(length, lanes));
    let zero = k.bits(formation.sum_dtype(stage.formula.dtype(), length), 0);
    formation.share(k, &Dim::product(rows), |team| {
        body(Row { team, stage: &stage, at: locate(team.job, rows), length, lanes, zero });
    })
}

impl<'k> Row<'k, '_> {
    fn number(&self, value: f64) -> Val<'k> {
        self.zero.k.bits(self.stage.formula.dtype(), 0).like(value)
    }

    /// Combines what `value` gives over the row.
    fn fold(
        &self,
        identity: Val<'k>,
        step: fn(Val<'k>, Val<'k>) -> Val<'k>,
        value: impl Fn(&Point<'k>) -> Val<'k>,
    ) -> Val<'k> {
        let own = self.team.fold(self.length, self.lanes, &[identity.splat(self.lanes)], |column, totals| {
            vec![step(totals[0], value(&Point::in_row(&self.at, column, Lanes::all(self.lanes))))]
        });
        self.team.total(fold_lanes(own[0], step), step)
    }

    fn sum(&self, value: impl Fn(&Point<'k>) -> Val<'k>) -> Val<'k> {
        self.fold(self.zero, |a, b| a + b, |point| value(point).convert(self.zero.ty.dtype))
            .convert(self.stage.formula.dtype())
    }

    fn keep(&self, point: &Point<'k>, value: Val<'k>) -> Val<'k> {
        point.store(&self.stage.target, value);
        value
    }

    /// Replaces each element of the target. `new` also gets its place in the row alone.
    fn update(&self, new: impl Fn(Val<'k>, &Point<'k>) -> Val<'k>) {
        self.team.for_each(self.length, self.lanes, |column| {
            let [point, place] = [&self.at[..], &[]].map(|outer| Point::in_row(outer, column, Lanes::all(self.lanes)));
            self.keep(&point, new(point.load(&self.stage.target), &place));
        });
    }
}

pub fn softmax(k: &Builder, stage: &Stage) -> Grid {
    for_rows(k, stage, |row| {
        let Stage { formula, target, .. } = row.stage;
        let peak = row.fold(row.number(f64::NEG_INFINITY), greater, |point| row.keep(point, point.evaluate(formula)));
        let exp = |x| if formula.dtype() == DType::F32 { decay(x) } else { unary(Unary::Exp, x) };
        let factor = row.number(1.0) / row.sum(|point| row.keep(point, exp(point.load(target) - peak)));
        row.update(|value, _| value * factor);
    })
}

pub fn layer_norm(k: &Builder, stage: &Stage, epsilon: f64, scale: &Formula, shift: &Formula) -> Grid {
    for_rows(k, stage, |row| {
        let Stage { formula, target, .. } = row.stage;
        let count = k.dim(row.length).convert(formula.dtype());
        let mean = row.sum(|point| row.keep(point, point.evaluate(formula))) / count;
        let squares = row.sum(|point| {
            let centred = point.load(target) - mean;
            centred * centred
        });
        let factor = row.number(1.0) / unary(Unary::Sqrt, squares / count + epsilon);
        row.update(|value, place| ((value - mean) * factor).mul_add(place.evaluate(scale), place.evaluate(shift)));
    })
}

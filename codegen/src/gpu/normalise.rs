//! Softmax and layer norm. A team takes a row, and keeps it in registers if it fits. If not, each pass reads it again.

use rulec_ir::{DType, Dim, Unary};

use super::index::{lanes_for, locate, vector_for};
use super::site::{Grid, Site, least_blocks};
use super::team::{Formation, Step, Team};
use crate::fuse::{Kind, Stage, div_ceil};
use crate::kernel::{Lanes, Point, Val, decay, fold_lanes, greater, narrow, sum_dtype, unary};

/// The most elements that a thread keeps.
const KEPT: usize = 32;

struct Row<'k, 'a> {
    team: &'a Team<'k>,
    stage: &'a Stage,
    at: Vec<Val<'k>>,
    length: &'a Dim,
    lanes: usize,
    /// A zero of the dtype that sums are kept in.
    zero: Val<'k>,
    kept: Option<Vec<Kept<'k>>>,
}

/// A vector of the row. One that does not exist holds the row's first instead.
struct Kept<'k> {
    column: Val<'k>,
    exists: Val<'k>,
    value: Val<'k>,
}

fn for_rows<'k>(site: &Site<'k>, stage: &Stage, body: impl FnOnce(Row<'k, '_>)) -> Grid {
    let (k, least, (stage, rows, length)) = (site.k, least_blocks(stage), &stage.in_lines());
    let vector = vector_for(stage.formula.views().chain([&stage.target]));
    let lanes = lanes_for(Some(&stage.target), &stage.formula.shape, rows.len(), vector);
    let formation = Formation::along(&div_ceil(length, lanes), site.fusion);
    let zero = k.bits(sum_dtype(stage.formula.dtype(), length, formation.size), 0);
    let rounds = div_ceil(length, formation.size * lanes).as_usize().filter(|rounds| rounds * lanes <= KEPT);
    let count = Dim::product(rows);
    formation.share(site, &count, [&Dim::ONE, &least], |team| {
        let at = locate(team.job, rows);
        let keep = |rounds: usize| {
            let columns = (0..rounds).map(|round| (team.member + round * formation.size) * lanes);
            let places = Vec::from_iter(columns.map(|column| {
                let exists = column.lt(k.dim(length));
                (column.unless(!exists, 0), exists)
            }));
            let read = |column| Point::in_row(&at, column, Lanes::all(lanes)).evaluate(&stage.formula).splat(lanes);
            // One branch holds all the loads, so that they overlap.
            let values = k.choose(
                team.has_job,
                || places.iter().map(|&(column, _)| read(column)).collect(),
                || vec![k.zero(stage.formula.dtype()).splat(lanes); rounds],
            );
            places.into_iter().zip(values).map(|((column, exists), value)| Kept { column, exists, value }).collect()
        };
        let kept = rounds.map(keep);
        body(Row { team, stage, at, length, lanes, zero, kept });
    })
}

impl<'k> Row<'k, '_> {
    fn point(&self, column: Val<'k>) -> Point<'k> {
        Point::in_row(&self.at, column, Lanes::all(self.lanes))
    }

    /// Combines what `term` makes of each element.
    fn fold(&self, identity: Val<'k>, step: impl Step<'k>, term: impl Fn(Val<'k>) -> Val<'k>) -> Val<'k> {
        let initial = identity.splat(self.lanes);
        let own = match &self.kept {
            Some(kept) => {
                kept.iter().fold(initial, |total, kept| total.unless(kept.exists, step(total, term(kept.value))))
            }
            None => self.team.fold(self.length, self.lanes, initial, |column, total| {
                step(total, term(self.point(column).evaluate(&self.stage.formula)))
            }),
        };
        self.team.total(fold_lanes(own, step), step)
    }

    fn sum(&self, term: impl Fn(Val<'k>) -> Val<'k>) -> Val<'k> {
        let sum = self.fold(self.zero, |a, b| a + b, |value| term(value).convert(self.zero.ty.dtype));
        sum.convert(self.stage.formula.dtype())
    }

    /// Stores what `result` makes of each element and its place in the row alone.
    fn write(&self, result: impl Fn(Val<'k>, &Point<'k>) -> Val<'k>) {
        let (k, target) = (self.zero.k, &self.stage.target);
        let compute =
            |value, column| narrow(result(value, &Point::in_row(&[], column, Lanes::all(self.lanes))), target.dtype);
        let Some(kept) = &self.kept else {
            return self.team.for_each(self.length, self.lanes, |column| {
                let point = self.point(column);
                point.store(target, compute(point.evaluate(&self.stage.formula), column));
            });
        };
        let results = Vec::from_iter(kept.iter().map(|kept| compute(kept.value, kept.column)));
        for (kept, result) in kept.iter().zip(results) {
            k.when(kept.exists & self.team.has_job, || self.point(kept.column).store(target, result));
        }
    }
}

pub fn softmax<'k>(site: &Site<'k>, stage: &Stage) -> Grid {
    for_rows(site, stage, |row| {
        let peak = row.fold(site.k.number(stage.formula.dtype(), f64::NEG_INFINITY), greater, |value| value);
        let exp = |x| if peak.ty.dtype == DType::F32 { decay(x) } else { unary(Unary::Exp, x) };
        let weight = |value: Val<'k>| exp(value - peak);
        let factor = site.k.number(stage.formula.dtype(), 1.0) / row.sum(weight);
        row.write(|value, _| weight(value) * factor);
    })
}

pub fn layer_norm(site: &Site, stage: &Stage) -> Grid {
    let Kind::LayerNorm { epsilon, scale, shift, .. } = &stage.kind else { unreachable!("the stage is a layer norm") };
    for_rows(site, stage, |row| {
        let count = site.k.dim(row.length).convert(stage.formula.dtype());
        let rough = row.sum(|value| value) / count;
        // A row of equal numbers has no deviation to hide an error in its mean.
        let mean = rough + row.sum(|value| value - rough) / count;
        let squares = row.sum(|value| (value - mean) * (value - mean));
        let factor = site.k.number(stage.formula.dtype(), 1.0) / unary(Unary::Sqrt, squares / count + *epsilon);
        row.write(|value, place| ((value - mean) * factor).mul_add(place.evaluate(scale), place.evaluate(shift)));
    })
}

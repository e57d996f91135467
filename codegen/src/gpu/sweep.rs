//! Maps, guards, reductions, scans and scatters. Neighbouring threads take neighbouring elements.

use rulec_ir::{Dim, Fold};

use super::team::{Formation, THREADS, for_jobs};
use super::{Grid, VECTOR, div_ceil, lanes_for, locate};
use crate::fuse::{Formula, Kind, Stage, View, identity_bits, typical};
use crate::kernel::{Array, Builder, Lanes, Point, Val, combine, fold_lanes};

/// A reduction of up to this many terms, such as that over a window, is left to one thread.
const FEW_TERMS: i64 = 32;
/// So is one with this many results, which keep a GPU busy by themselves.
const MANY_RESULTS: i64 = 1 << 16;

pub fn map<'k>(k: &'k Builder, stage: &Stage) -> Grid {
    let stage = stage.in_target_order(stage.formula.shape.len());
    let stage = stage.remap(&stage.merged_axes(0..stage.formula.shape.len()).into_iter().collect());
    let (shape, count) = (&stage.formula.shape, stage.formula.count());
    let compute = |position: Val<'k>, lanes: usize| {
        let point = Point::new(k, &[&locate(position, shape)], shape.len() - 1, Lanes::all(lanes));
        point.store(&stage.target, point.evaluate(&stage.formula));
    };
    let lanes = lanes_for(Some(&stage.target), shape, shape.len() - 1);
    if lanes == VECTOR || shape.len() > 1 || !stage.target.at.is_aligned(0, VECTOR) || count.surely_le(&THREADS.into())
    {
        return for_jobs(k, &div_ceil(&count, lanes), |job| compute(job * lanes, lanes));
    }
    // A single line of any length is whole vectors but for its end.
    for_jobs(k, &div_ceil(&count, VECTOR), |job| {
        let (first, end) = (job * VECTOR, k.dim(&count));
        let is_short = (end - first).lt(VECTOR);
        k.when(!is_short, || compute(first, VECTOR));
        k.when(is_short, || k.for_each(first..end, |position| compute(position, 1)));
    })
}

/// Sets `flag` if an earlier guard has `failed`, or if `outside` holds anywhere.
pub fn check<'k>(outside: &Formula, failed: Val<'k>, flag: Array<'k>) -> Grid {
    let (k, count) = (failed.k, outside.count());
    for_jobs(k, &count.maximum(&Dim::ONE), |job| {
        let test = || vec![Point::scalar(k, &locate(job, &outside.shape)).evaluate(outside)];
        let raised = k.choose(!failed & job.lt(k.dim(&count)), test, || vec![failed])[0];
        k.when(raised, || flag.store(k.int(0), Lanes::ONE, raised));
    })
}

pub fn reduce<'k>(k: &'k Builder, stage: &Stage, fold: Fold, axes: usize) -> Grid {
    let rank = stage.formula.shape.len() - axes;
    let (stage, split) = stage.in_target_order(rank).merged_around(rank);
    let Stage { kind: Kind::Reduce { finish, .. }, formula, target, .. } = &stage else {
        unreachable!("the stage is a reduction")
    };
    let (shape, last, main) = (&formula.shape, formula.shape.len() - 1, formula.main_view(0..formula.shape.len()));
    let (kept, reduced) = shape.split_at(split);
    let (results, terms) = (Dim::product(kept), Dim::product(reduced));
    let is_dense = |axis: usize| main.is_none_or(|view| view.at.strides[axis] == Dim::ONE);
    let is_short = terms.as_int().is_some_and(|terms| terms <= FEW_TERMS);
    let in_rows = (is_dense(last) && !(is_short && reduced.len() > 1)) || results == Dim::ONE;

    let axis = if in_rows { last } else { split - 1 };
    let lanes = lanes_for(main, shape, axis);
    let (job_lanes, step_lanes) = if in_rows { (1, lanes) } else { (lanes, 1) };
    let formation = match in_rows {
        true => Formation::along(&div_ceil(&terms, lanes)),
        false if is_short || results.as_int().is_some() && typical(&results) >= MANY_RESULTS => Formation::ALONE,
        false => Formation::across(lanes),
    };
    let wide = if fold == Fold::Sum { formation.sum_dtype(formula.dtype(), &terms) } else { formula.dtype() };
    let step = |a: Val<'k>, b: Val<'k>| combine(fold, a, b);
    formation.share(k, &div_ceil(&results, job_lanes), |team| {
        let (at, identity) = (locate(team.job * job_lanes, kept), k.bits(wide, identity_bits(fold, wide)));
        let own = team.fold(&terms, step_lanes, &[identity.splat(lanes)], |position, totals| {
            let point = Point::new(k, &[&at, &locate(position, reduced)], axis, Lanes::all(lanes));
            vec![match fold {
                Fold::Sum if wide.is_float() => point.accumulate(formula, totals[0]),
                _ => step(totals[0], point.evaluate(formula).convert(wide)),
            }]
        })[0];
        let total = team.total(if in_rows { fold_lanes(own, step) } else { own }, step);
        team.lead(|| {
            let point = Point::new(k, &[&at], split - 1, Lanes::all(job_lanes));
            point.store(target, point.finish(finish, total.convert(formula.dtype())));
        });
    })
}

/// A thread for each line.
pub fn scan(k: &Builder, stage: &Stage, fold: Fold) -> Grid {
    let (stage, split) = stage.merged_around(stage.formula.shape.len() - 1);
    let (dtype, (lines, length)) = (stage.formula.dtype(), stage.formula.shape.split_at(split));
    for_jobs(k, &Dim::product(lines), |job| {
        let line = locate(job, lines);
        k.fold(
            k.int(0)..k.dim(&length[0]),
            k.int(1),
            &[k.bits(dtype, identity_bits(fold, dtype))],
            |position, total| {
                let point = Point::in_row(&line, position, Lanes::ONE);
                let total = combine(fold, total[0], point.evaluate(&stage.formula));
                point.store(&stage.target, total);
                vec![total]
            },
        );
    })
}

/// A thread for each column, so that the updates of one element keep their order.
pub fn scatter(k: &Builder, stage: &Stage, rows: &View, stride: &Dim, fold: Option<Fold>) -> Grid {
    let (stage, split) = stage.merged_around(stage.formula.shape.len() - 1);
    let (columns, updates) = stage.formula.shape.split_at(split);
    for_jobs(k, &Dim::product(columns), |job| {
        let column = locate(job, columns);
        k.for_each(k.int(0)..k.dim(&updates[0]), |update| {
            let shift = Point::scalar(k, &[update]).load(rows) * k.dim(stride);
            let point = Point::in_row(&column, update, Lanes::ONE);
            let new = point.evaluate(&stage.formula);
            let value = fold.map_or(new, |fold| combine(fold, point.load_shifted(&stage.target, shift), new));
            point.store_shifted(&stage.target, shift, value);
        });
    })
}

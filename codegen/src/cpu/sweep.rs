//! Maps, reductions, scans and scatters: loops that pass over their elements once.

use rulec_ir::{Dim, Fold};

use crate::fuse::{Kind, Remap, Stage, View, div_ceil, identity_bits, moved_last};
use crate::kernel::{Builder, Lanes, Point, Val, combine, coordinates, fold_lanes, sum_dtype};

/// The most elements of one row in a task of a map. Long enough to hide the divisions that find the row.
const MAP_CHUNK: usize = 2048;
/// The same where each element is a loop of its own.
const LOOP_CHUNK: usize = 512;
/// A loop of this many rounds, such as that over a small window, is written out.
const UNROLLED_TERMS: usize = 9;
/// A column of this many elements stays cached until its neighbours are read.
const SHORT_COLUMN: usize = 128;
/// How many vectors of totals a long row has, so that each step need not wait for the last.
const CHAINS: usize = 4;
/// Scattering one vector takes about as long as gathering this many.
const GATHERS_PER_SCATTER: usize = 2;

/// Visits `shape` in vectors along its last axis. A task is a chunk of one row, or of neighbouring short ones.
fn sweep<'k>(k: &'k Builder, shape: &[Dim], chunk: usize, lanes: usize, body: impl Fn(&[Val<'k>], Lanes<'k>)) -> Dim {
    let (outer, length) = (&shape[..shape.len() - 1], &shape[shape.len() - 1]);
    let lanes = if *length == Dim::ONE { 1 } else { lanes };
    let visit = |row: &[Val<'k>], columns| {
        k.for_vectors(columns, length, lanes, |column, lanes| body(&[row, &[column]].concat(), lanes));
    };
    let short = length.as_usize().filter(|length| (1..=chunk / 2).contains(length) && !outer.is_empty());
    let (axis, chunk) = short.map_or((outer.len(), chunk), |length| (outer.len() - 1, chunk / length));
    let grid = [&shape[..axis], &[div_ceil(&shape[axis], chunk)]].concat();
    k.for_tasks(|task| {
        let at = coordinates(task, &grid);
        let piece = at[axis] * chunk..(at[axis] * chunk + chunk).min(k.dim(&shape[axis]));
        match short {
            Some(_) => k.for_each(piece, |row| visit(&[&at[..axis], &[row]].concat(), k.int(0)..k.dim(length))),
            None => visit(&at[..axis], piece),
        }
    });
    Dim::product(&grid)
}

/// A map's vectors lie along its last axis, that of the target's memory. Where that would gather several operands, they
/// lie along an axis of those operands instead, and only the result is scattered.
fn with_vectors_last(stage: Stage, lanes: usize) -> Stage {
    let (shape, last) = (&stage.formula.shape, stage.formula.shape.len() - 1);
    let gathers = |axis: usize| stage.formula.views().filter(|view| is_gathered(view, axis)).count();
    let fills_vectors = |axis: &usize| shape[*axis].as_usize().is_some_and(|size| size >= lanes);
    match (0..last).filter(fills_vectors).min_by_key(|&axis| gathers(axis)) {
        Some(axis) if gathers(axis) + GATHERS_PER_SCATTER < gathers(last) => {
            stage.remap(&Remap::pick(shape, moved_last(shape.len(), axis)))
        }
        _ => stage,
    }
}

fn is_gathered(view: &View, axis: usize) -> bool {
    !matches!(view.at.strides[axis].as_int(), Some(0..=2))
}

pub fn map(k: &Builder, stage: &Stage, lanes: usize) -> Dim {
    let stage = stage.in_target_order(stage.formula.shape.len());
    let stage = stage.remap(&stage.merged_axes(0..stage.formula.shape.len()).into_iter().collect());
    let stage = with_vectors_last(stage, lanes);
    sweep(k, &stage.formula.shape, MAP_CHUNK, lanes, |at, lanes| {
        let point = Point::new(k, &[at], at.len() - 1, lanes);
        point.store(&stage.target, point.evaluate(&stage.formula));
    })
}

/// Nested loops over `shape` that carry one value. `step` gets `at` with their counters after it.
fn fold_over<'k>(
    shape: &[Dim],
    at: &[Val<'k>],
    initial: Val<'k>,
    step: &dyn Fn(&[Val<'k>], Val<'k>) -> Val<'k>,
) -> Val<'k> {
    let k = initial.k;
    let Some((size, inner)) = shape.split_first() else { return step(at, initial) };
    if Dim::product(shape).surely_le(&UNROLLED_TERMS.into())
        && let Some(size) = size.as_usize()
    {
        return (0..size)
            .fold(initial, |state, counter| fold_over(inner, &[at, &[k.int(counter)]].concat(), state, step));
    }
    k.fold(k.int(0)..k.dim(size), k.int(1), &[initial], |counter, state| {
        vec![fold_over(inner, &[at, &[counter]].concat(), state[0], step)]
    })[0]
}

/// Whether vectors do better along the last reduced axis than along the last kept one, which precedes `split`.
fn reduces_across_lanes(stage: &Stage, split: usize, lanes: usize) -> bool {
    let (shape, last) = (&stage.formula.shape, stage.formula.shape.len() - 1);
    let cost = |axis: usize| {
        let gathers = stage.formula.views().filter(|view| is_gathered(view, axis));
        let filled = shape[axis].as_usize().map_or(lanes, |size| size.clamp(1, lanes));
        (1 + 4 * gathers.count()) * lanes / filled
    };
    cost(last) < cost(split - 1)
}

/// The lanes for going along a row of this length with a running total.
pub fn chained(lanes: usize, length: &Dim) -> usize {
    let wide = CHAINS * lanes;
    if length.exact_div(&wide.into()).is_some() || Dim::from(16 * wide).surely_le(length) { wide } else { lanes }
}

pub fn reduce<'k>(k: &'k Builder, stage: &Stage, fold: Fold, axes: usize, lanes: usize) -> Dim {
    let rank = stage.formula.shape.len() - axes;
    let (stage, split) = stage.in_target_order(rank).merged_around(rank);
    let Stage { kind: Kind::Reduce { finish, .. }, formula, target, .. } = &stage else {
        unreachable!("the stage is a reduction")
    };
    let (dtype, (kept, reduced)) = (formula.dtype(), formula.shape.split_at(split));
    let wide = if fold == Fold::Sum { sum_dtype(dtype, &Dim::product(reduced), 1) } else { dtype };
    let identity = k.bits(wide, identity_bits(fold, wide));
    if !reduces_across_lanes(&stage, split, lanes) {
        // A long way down the columns is slow unless each step takes whole cache lines.
        let is_long = !Dim::product(reduced).surely_le(&SHORT_COLUMN.into());
        let lanes = if is_long { chained(lanes, &kept[split - 1]) } else { lanes };
        return sweep(k, kept, LOOP_CHUNK, lanes, |at, lanes| {
            let step = &|at: &[Val<'k>], total| Point::new(k, &[at], split - 1, lanes).accumulate(fold, formula, total);
            let (total, point) =
                (fold_over(reduced, at, identity.splat(lanes.count), step), Point::new(k, &[at], split - 1, lanes));
            point.store(target, point.finish(finish, total.convert(dtype)));
        });
    }
    let (outer, length) = (&reduced[..reduced.len() - 1], &reduced[reduced.len() - 1]);
    let lanes = chained(lanes, length);
    k.for_tasks(|task| {
        let at = coordinates(task, kept);
        let totals = fold_over(outer, &at, identity.splat(lanes), &|row, totals| {
            k.fold_vectors(k.int(0)..k.dim(length), length, lanes, &[totals], |column, lanes, totals| {
                vec![lanes.fill(Point::in_row(row, column, lanes).accumulate(fold, formula, totals[0]), totals[0])]
            })[0]
        });
        let (total, point) = (fold_lanes(totals, |a, b| combine(fold, a, b)), Point::scalar(k, &at));
        point.store(target, point.finish(finish, total.convert(dtype)));
    });
    Dim::product(kept)
}

pub fn scan(k: &Builder, stage: &Stage, fold: Fold, lanes: usize) -> Dim {
    let (stage, split) = stage.merged_around(stage.formula.shape.len() - 1);
    let (dtype, (lines, length)) = (stage.formula.dtype(), stage.formula.shape.split_at(split));
    sweep(k, lines, LOOP_CHUNK, lanes, |at, lanes| {
        fold_over(length, at, k.bits(dtype, identity_bits(fold, dtype)).splat(lanes.count), &|at, total| {
            let point = Point::new(k, &[at], split - 1, lanes);
            let total = combine(fold, total, point.evaluate(&stage.formula));
            point.store(&stage.target, total);
            total
        });
    })
}

/// Tasks split the columns, so that the updates of one element keep their order.
pub fn scatter(k: &Builder, stage: &Stage, rows: &View, stride: &Dim, fold: Option<Fold>, lanes: usize) -> Dim {
    let (stage, columns, updates) = stage.in_lines();
    sweep(k, &columns, LOOP_CHUNK, lanes, |at, lanes| {
        k.for_each(k.int(0)..k.dim(&updates), |update| {
            let shift = Point::scalar(k, &[update]).load(rows) * k.dim(stride);
            let point = Point::new(k, &[at, &[update]], columns.len() - 1, lanes);
            let new = point.evaluate(&stage.formula);
            let value = fold.map_or(new, |fold| combine(fold, point.load_shifted(&stage.target, shift), new));
            point.store_shifted(&stage.target, shift, value);
        });
    })
}

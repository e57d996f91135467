//! Maps, scans and scatters: loops that pass over their elements once.
//!
//! Vectors lie along the axis of the target's memory, unless another axis spares gathers:
//!
//! ```text
//! the target's axis          vectors lie along        results are stored
//! needs the fewest gathers   it                       as they come
//! has 2 to 4 elements        the axis before it       interleaved, as in an upsampled line
//! is long enough             the operands' own axis   in transposed squares
//! is neither                 the operands' own axis   scattered
//! ```

use rulec_ir::{DType, Dim, Fold};

use super::ahead::{fetch, fetch_lookups, may_miss_caches};
use super::squares::{fills_vectors, suits_squares, turn};
use crate::fuse::{Formula, Op, Remap, Stage, View, div_ceil, identity_bits, moved_last, typical};
use crate::kernel::{Builder, Lanes, Point, SHORT_STRIDE, Val, combine, coordinates};

/// The most elements of one row in a task of a map. Long enough to hide the divisions that find the row.
const MAP_CHUNK: usize = 2048;
/// The same where each element is a loop of its own.
pub const LOOP_CHUNK: usize = 512;
/// The most elements of a row in a task of a scatter.
const SCATTER_CHUNK: usize = 256;
/// How many rows ahead a scatter or a lookup fetches the place that the data names.
const ROWS_AHEAD: usize = 4;
/// The same for a map whose rows have a few elements each, as a border's do.
const SHORT_ROWS_AHEAD: usize = 32;
/// The rows and the columns of a task that goes in squares.
const TASK_SIDE: usize = 64;
/// How many vectors of totals a long row has, so that each step need not wait for the last.
const CHAINS: usize = 4;
/// Scattering one vector takes about as long as gathering this many.
const GATHERS_PER_SCATTER: usize = 2;
/// Fewer results do not repay compiling the shuffles that interleave them.
const FEWEST_INTERLEAVED: i64 = 1 << 10;

/// Visits `shape` in vectors along its last axis. A task is a chunk of one row, or of neighbouring short ones.
pub fn sweep<'k>(
    k: &'k Builder,
    shape: &[Dim],
    chunk: usize,
    lanes: usize,
    body: impl Fn(&[Val<'k>], Lanes<'k>),
) -> Dim {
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

/// How many of a formula's loads would be gathers, with vectors along `axis`.
pub fn gathers(formula: &Formula, axis: usize) -> usize {
    let (mut varies, mut count) = (Vec::<bool>::new(), 0);
    for term in formula.terms() {
        let follows = term.operands.iter().any(|&operand| varies[operand]);
        let at = if let Op::Position(at) = &term.op { Some(at) } else { term.op.view().map(|view| &view.at) };
        let stride = at.map_or(0, |at| typical(&at.strides[axis]));
        count += usize::from(term.op.view().is_some() && (follows || !(0..=SHORT_STRIDE).contains(&stride)));
        varies.push(follows || stride != 0);
    }
    count
}

/// The results at some coordinates of a stage, with their lanes along an axis.
pub type Results<'k, 'a> = &'a dyn Fn(&Stage, &[Val<'k>], usize, Lanes<'k>) -> Val<'k>;

/// Stores the results over the first `rank` axes, with vectors along another than the last of those, if that is
/// quicker. The axes are in the order of the target's memory.
pub fn across<'k>(k: &'k Builder, stage: &Stage, rank: usize, lanes: usize, results: Results<'k, '_>) -> Option<Dim> {
    let (shape, last, gathers) = (&stage.formula.shape, rank - 1, |axis| gathers(&stage.formula, axis));
    let axis = (0..last).rev().filter(|&axis| fills_vectors(&shape[axis], lanes)).min_by_key(|&axis| gathers(axis))?;
    if suits_interleaving(stage, last, lanes)
        && gathers(last - 1) <= gathers(last).min(gathers(axis) + GATHERS_PER_SCATTER)
    {
        return Some(interleaved(k, stage, last, lanes, results));
    }
    let reordered = |order: Vec<usize>| stage.remap(&Remap::pick(shape, order.into_iter().chain(rank..shape.len())));
    let is_turned = stage.target.at.strides[last] == Dim::ONE && suits_squares(stage, [axis, last], lanes);
    if is_turned && gathers(axis) < gathers(last) {
        let order = moved_last(last, axis).into_iter().chain([last]).collect();
        return Some(in_squares(k, &reordered(order), last, lanes, results));
    }
    (gathers(axis) + GATHERS_PER_SCATTER < gathers(last)).then(|| {
        let stage = reordered(moved_last(rank, axis));
        along_last(k, &stage, rank, LOOP_CHUNK, lanes, results)
    })
}

/// The same with vectors along the last of those axes.
pub fn along_last<'k>(
    k: &'k Builder,
    stage: &Stage,
    rank: usize,
    chunk: usize,
    lanes: usize,
    results: Results<'k, '_>,
) -> Dim {
    sweep(k, &stage.formula.shape[..rank], chunk, lanes, |at, lanes| {
        Point::new(k, &[at], rank - 1, lanes).store(&stage.target, results(stage, at, rank - 1, lanes));
    })
}

fn is_short(size: &Dim) -> bool {
    matches!(size.as_int(), Some(2..=SHORT_STRIDE))
}

fn suits_interleaving(Stage { formula, target, .. }: &Stage, last: usize, lanes: usize) -> bool {
    is_short(&formula.shape[last])
        && target.dtype != DType::Bool
        && target.at.strides[last - 1..=last] == [formula.shape[last].clone(), Dim::ONE]
        && fills_vectors(&formula.shape[last - 1], lanes)
        && typical(&formula.count()) >= FEWEST_INTERLEAVED
}

fn interleaved<'k>(k: &'k Builder, stage: &Stage, last: usize, lanes: usize, results: Results<'k, '_>) -> Dim {
    let (shape, target) = (&stage.formula.shape, &stage.target);
    let width = shape[last].as_usize().expect("the axis is short");
    let count = (width * lanes).next_power_of_two();
    let room = k.scratch(target.dtype, count);
    sweep(k, &shape[..last], LOOP_CHUNK, lanes, |at, live| {
        k.for_each(k.int(0)..k.int(width), |place| {
            room.store(place * lanes, Lanes::all(lanes), results(stage, &[at, &[place]].concat(), last - 1, live));
        });
        let apart = room.load(k.int(0), Lanes::all(count));
        let woven = apart.shuffle(apart, (0..count).map(|at| (at % width * lanes + at / width).min(count - 1)));
        let stored = match live.mask {
            Some(_) => Lanes::first((k.dim(&shape[last - 1]) - at[last - 1]) * width, count),
            None if count == width * lanes => Lanes::all(count),
            None => Lanes::first(k.int(width * lanes), count),
        };
        Point::in_row(at, k.int(0), stored).store(target, woven);
    })
}

/// Results are computed along the axis before `last`, and stored along `last`.
fn in_squares<'k>(k: &'k Builder, stage: &Stage, last: usize, lanes: usize, results: Results<'k, '_>) -> Dim {
    let (shape, axis) = (&stage.formula.shape, last - 1);
    let grid = [&shape[..axis], &[div_ceil(&shape[axis], TASK_SIDE), div_ceil(&shape[last], TASK_SIDE)]].concat();
    k.for_tasks(|task| {
        let at = coordinates(task, &grid);
        let side = |axis: usize| at[axis] * TASK_SIDE..(at[axis] * TASK_SIDE + TASK_SIDE).min(k.dim(&shape[axis]));
        let (outer, rows, columns) = (&at[..axis], side(axis), side(last));
        k.for_steps(rows.clone(), k.int(lanes), |row| {
            k.for_steps(columns.clone(), k.int(lanes), |column| {
                let (down, along) =
                    (Lanes::within(&shape[axis], row, lanes), Lanes::within(&shape[last], column, lanes));
                let compute = |column| {
                    let at = [outer, &[row, column]].concat();
                    if may_miss_caches(&stage.formula.count()) {
                        fetch(
                            &Point::new(k, &[&at], axis, down),
                            stage.formula.loads(),
                            (axis, k.int(TASK_SIDE)),
                            axis,
                        );
                    }
                    results(stage, &at, axis, down)
                };
                let point = |row| Point::new(k, &[outer, &[row, column]], last, along);
                let store = |row, line| {
                    point(row).store(&stage.target, line);
                    // The CPU does not foresee so many short runs.
                    point(row + lanes).prefetch(&stage.target, k.int(0));
                };
                turn(stage.target.dtype, lanes, (column..columns.end, compute), (row..rows.end, store));
            });
        });
    });
    Dim::product(&grid)
}

/// The C library knows when a copy is too long for the caches, and then writes without first reading what it replaces.
fn long_copy(k: &Builder, Stage { formula, target, .. }: &Stage) -> Option<Dim> {
    let (source, count) = (formula.as_view()?, formula.count());
    let is_run = |view: &View| view.at.strides[..] == [Dim::ONE] && view.dtype == target.dtype;
    (is_run(source) && is_run(target) && target.dtype != DType::Bool && may_miss_caches(&count)).then(|| {
        let [to, from] = [target, source].map(|view| k.array(view.buffer, view.dtype, &view.at.offset));
        let tasks = k.tasks();
        to.copy_from(from, tasks.start * MAP_CHUNK..(tasks.end * MAP_CHUNK).min(k.dim(&count)));
        div_ceil(&count, MAP_CHUNK)
    })
}

/// `looks_far` says that it looks elements up in a table that the nearer caches cannot hold.
pub fn map<'k>(k: &'k Builder, stage: &Stage, lanes: usize, looks_far: bool) -> Dim {
    let stage = stage.in_target_order(stage.formula.shape.len());
    let stage = stage.remap(&stage.merged_axes(0..stage.formula.shape.len()).into_iter().collect());
    let (shape, rank) = (&stage.formula.shape, stage.formula.shape.len());
    if let Some(tasks) = long_copy(k, &stage) {
        return tasks;
    }
    let results: Results<'k, '_> = &|stage, at, axis, lanes| Point::new(k, &[at], axis, lanes).evaluate(&stage.formula);
    across(k, &stage, rank, lanes, results).unwrap_or_else(|| {
        // A gather takes as long for a few lanes as for all.
        let is_sparse = is_short(&shape[rank - 1]) && gathers(&stage.formula, rank - 1) > 0;
        let lanes = if is_sparse { 1 } else { lanes };
        let fetching: Results<'k, '_> = &|stage, at, axis, lanes| {
            if is_sparse {
                let later = (rank - 2, k.int(SHORT_ROWS_AHEAD));
                fetch(&Point::scalar(k, at), [&stage.target], later, axis);
            }
            fetch_lookups(&stage.formula, at, if is_sparse { SHORT_ROWS_AHEAD } else { ROWS_AHEAD });
            results(stage, at, axis, lanes)
        };
        let fetches = looks_far && rank > 1 && (is_sparse || fills_vectors(&shape[rank - 1], lanes));
        along_last(k, &stage, rank, MAP_CHUNK, lanes, if fetches { fetching } else { results })
    })
}

/// The lanes for going along a row of this length with a running total.
pub fn chained(lanes: usize, length: &Dim) -> usize {
    let wide = CHAINS * lanes;
    if length.exact_div(&wide.into()).is_some() || Dim::from(16 * wide).surely_le(length) { wide } else { lanes }
}

pub fn scan(k: &Builder, stage: &Stage, fold: Fold, lanes: usize) -> Dim {
    let (stage, lines, length) = stage.in_lines();
    let (dtype, last) = (stage.formula.dtype(), lines.len() - 1);
    let identity = k.bits(dtype, identity_bits(fold, dtype));
    if gathers(&stage.formula, last) == 0 && !lines[last].surely_le(&(CHAINS * lanes).into()) {
        return scan_by_rows(k, &stage, fold, identity, lanes);
    }
    sweep(k, &lines, LOOP_CHUNK, lanes, |at, lanes| {
        k.fold(k.int(0)..k.dim(&length), k.int(1), &[identity.splat(lanes.count)], |step, total| {
            let point = Point::new(k, &[at, &[step]], last, lanes);
            let total = combine(fold, total[0], point.evaluate(&stage.formula));
            point.store(&stage.target, total);
            vec![total]
        });
    })
}

/// Where the lines lie side by side, each step goes across many of them, which reads memory in order.
fn scan_by_rows<'k>(k: &'k Builder, stage: &Stage, fold: Fold, identity: Val<'k>, lanes: usize) -> Dim {
    let (shape, last) = (&stage.formula.shape, stage.formula.shape.len() - 2);
    let totals = k.scratch(identity.ty.dtype, MAP_CHUNK);
    let grid = [&shape[..last], &[div_ceil(&shape[last], MAP_CHUNK)]].concat();
    k.for_tasks(|task| {
        let at = coordinates(task, &grid);
        let first = at[last] * MAP_CHUNK;
        k.for_each(k.int(0)..k.dim(&shape[last + 1]), |step| {
            k.for_vectors(first..(first + MAP_CHUNK).min(k.dim(&shape[last])), &shape[last], lanes, |line, live| {
                let (point, all) = (Point::new(k, &[&at[..last], &[line, step]], last, live), Lanes::all(lanes));
                let before = totals.load(line - first, all).unless(step.eq(0), identity);
                let total = combine(fold, before, point.evaluate(&stage.formula));
                totals.store(line - first, all, total);
                point.store(&stage.target, total);
            });
        });
    });
    Dim::product(&grid)
}

/// Tasks split the columns, so that the updates of one element keep their order.
pub fn scatter(k: &Builder, stage: &Stage, rows: &View, stride: &Dim, fold: Option<Fold>, lanes: usize) -> Dim {
    let (stage, columns, updates) = stage.in_lines();
    let last = columns.len() - 1;
    let lanes = if columns[last] == Dim::ONE { 1 } else { lanes };
    let grid = [&columns[..last], &[div_ceil(&columns[last], SCATTER_CHUNK)]].concat();
    k.for_tasks(|task| {
        let (at, count) = (coordinates(task, &grid), k.dim(&updates));
        let piece = at[last] * SCATTER_CHUNK..(at[last] * SCATTER_CHUNK + SCATTER_CHUNK).min(k.dim(&columns[last]));
        let shift_of = |update| Point::scalar(k, &[update]).load(rows) * k.dim(stride);
        k.for_each(k.int(0)..count, |update| {
            let shift = shift_of(update);
            let later = (lanes > 1).then(|| shift_of((update + ROWS_AHEAD).min(count - 1)));
            k.for_vectors(piece.clone(), &columns[last], lanes, |column, live| {
                let point = Point::new(k, &[&at[..last], &[column, update]], last, live);
                later.inspect(|&later| point.prefetch(&stage.target, later));
                let new = point.evaluate(&stage.formula);
                let value = fold.map_or(new, |fold| combine(fold, point.load_shifted(&stage.target, shift), new));
                point.store_shifted(&stage.target, shift, value);
            });
        });
    });
    Dim::product(&grid)
}

//! The windows of a pool or of a depthwise convolution, summed for several pixels side by side.
//!
//! Neighbouring windows overlap, so one load serves several totals. With 5 x 5 taps:
//!
//! ```text
//! for each task: a line of pixels
//!   for each 7 pixels, and each vector of channels
//!     for each line of taps: load its 5 weights and the 11 pixels under them, for 35 multiply-adds
//!     for each of those pixels: finish its total, and store it
//! ```

use itertools::{Itertools, iproduct};
use rulec_ir::{Dim, Fold};
use rustc_hash::FxHashMap;

use super::sweep::LOOP_CHUNK;
use super::totals::{finish_of, fold_over};
use crate::fuse::{Formula, Stage, View, div_ceil, identity_bits};
use crate::kernel::{Builder, Lanes, Point, Val, coordinates};

/// How many pixels are summed side by side.
const SIDE_BY_SIDE: [usize; 4] = [8, 7, 6, 5];
/// How many such runs of pixels a task has.
const RUNS_PER_TASK: usize = 8;
/// The most taps of a line that is written out. Their weights stay in registers.
const SHORT_LINE_OF_TAPS: usize = 7;
/// The most pixels in a line of a small image, and how many of its channels a task has.
const SHORT_LINE: usize = 32;
const SMALL_IMAGE_CHANNELS: usize = 64;

/// Some neighbouring pixels, at one vector of channels.
struct Run<'k, 'a> {
    formula: &'a Formula,
    fold: Fold,
    outer: &'a [Val<'k>],
    first: Val<'k>,
    /// How far after the first the line's last pixel lies. Those past it are not stored, and read nothing past it.
    last: Val<'k>,
    channel: Val<'k>,
    live: Lanes<'k>,
}

/// The last two of the stage's `kept` axes are called pixels and channels here, and the axes after them taps.
pub fn side_by_side(k: &Builder, stage: &Stage, fold: Fold, kept: usize, lanes: usize) -> Dim {
    let (rank, formula) = (kept - 2, &stage.formula);
    let (shape, dtype) = (&formula.shape, formula.dtype());
    let least_waste = |size: usize| SIDE_BY_SIDE.into_iter().min_by_key(|&run| size.next_multiple_of(run));
    let length = shape[rank].as_usize().and_then(least_waste).unwrap_or(SIDE_BY_SIDE[0]);
    let room = k.scratch(dtype, length * lanes);

    // With a few channels at a time, what one line of a small image reads is still cached for the next.
    let is_small = rank > 0 && shape[rank].surely_le(&SHORT_LINE.into());
    let (chunk, place) = if is_small { (SMALL_IMAGE_CHANNELS, rank - 1) } else { (LOOP_CHUNK, rank + 1) };
    let mut grid = [&shape[..rank], &[div_ceil(&shape[rank], length * RUNS_PER_TASK)]].concat();
    grid.insert(place, div_ceil(&shape[rank + 1], chunk));
    k.for_tasks(|task| {
        let mut at = coordinates(task, &grid);
        at[place..].rotate_left(1);
        let piece = |axis: usize, size: usize| at[axis] * size..(at[axis] * size + size).min(k.dim(&shape[axis]));
        let (outer, line) = (&at[..rank], piece(rank, length * RUNS_PER_TASK));
        k.for_steps(line.clone(), k.int(length), |first| {
            let is_whole = shape[rank].exact_div(&length.into()).is_some();
            let last = if is_whole { k.int(length - 1) } else { (line.end - first).min(length) - 1 };
            k.for_vectors(piece(rank + 1, chunk), &shape[rank + 1], lanes, |channel, live| {
                let run = Run { formula, fold, outer, first, last, channel, live };
                let identity = k.bits(dtype, identity_bits(fold, dtype)).splat(lanes);
                for (number, total) in run.totals(&vec![identity; length]).into_iter().enumerate() {
                    room.store(k.int(number * lanes), Lanes::all(lanes), total);
                }
                k.for_each(k.int(0)..last + 1, |number| {
                    let (point, total) = (run.point(number, &[]), room.load(number * lanes, Lanes::all(lanes)));
                    point.store(&stage.target, point.finish(finish_of(stage), total));
                });
            });
        });
    });
    Dim::product(&grid)
}

impl<'k> Run<'k, '_> {
    fn point(&self, number: Val<'k>, taps: &[Val<'k>]) -> Point<'k> {
        let at = [self.outer, &[self.first + number, self.channel], taps];
        Point::new(self.first.k, &at, self.outer.len() + 1, self.live)
    }

    fn totals(&self, initial: &[Val<'k>]) -> Vec<Val<'k>> {
        let taps = &self.formula.shape[self.outer.len() + 2..];
        let width = taps[taps.len() - 1].as_usize().filter(|&width| width <= SHORT_LINE_OF_TAPS);
        let paces = self.formula.loads().map(|view| self.pace(view)).collect::<Option<Vec<_>>>();
        match width.zip(paces) {
            Some((width, paces)) if paces.iter().all(|&pace| pace < width) => {
                let step = |at: &[Val<'k>], totals: &[Val<'k>]| self.add_line(at, width, &paces, totals);
                fold_over(&taps[..taps.len() - 1], &[], initial, &step)
            }
            _ => fold_over(taps, &[], initial, &|at, totals| self.add_tap(at, totals)),
        }
    }

    /// By how many taps a view moves on from one pixel to the next.
    fn pace(&self, view: &View) -> Option<usize> {
        let strides = &view.at.strides;
        strides[self.outer.len()].exact_div(&strides[strides.len() - 1])?.as_usize()
    }

    fn add_tap(&self, at: &[Val<'k>], totals: &[Val<'k>]) -> Vec<Val<'k>> {
        let add = |(number, &total)| self.point(self.last.min(number), at).accumulate(self.fold, self.formula, total);
        totals.iter().enumerate().map(add).collect()
    }

    /// Goes along the image, so that each of its vectors is used up before the next is loaded.
    fn add_line(&self, line: &[Val<'k>], width: usize, paces: &[usize], totals: &[Val<'k>]) -> Vec<Val<'k>> {
        let (k, mut totals, mut loaded) = (self.first.k, totals.to_vec(), FxHashMap::default());
        let fastest = paces.iter().copied().max().unwrap_or(0);
        for (number, tap) in iproduct!(0..totals.len(), 0..width).sorted_by_key(|(number, tap)| number * fastest + tap)
        {
            let load = |(which, (view, &pace)): (usize, (&View, &usize))| {
                *loaded.entry((which, number * pace + tap)).or_insert_with(|| {
                    let reach =
                        if pace == 0 { k.int(tap) } else { (self.last * pace + (width - 1)).min(number * pace + tap) };
                    self.point(k.int(0), &[line, &[reach]].concat()).load(view)
                })
            };
            let values = Vec::from_iter(self.formula.loads().zip(paces).enumerate().map(load));
            let point = self.point(self.last.min(number), &[line, &[k.int(tap)]].concat());
            totals[number] = point.accumulate_loaded(self.fold, self.formula, &values, totals[number]);
        }
        totals
    }
}

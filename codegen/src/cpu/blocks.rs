//! How a product's sum is cut into strips, and its rows into tiles and blocks.

use std::ops::{Range, RangeInclusive};

use rulec_ir::Dim;

use crate::fuse::div_ceil;
use crate::kernel::{Builder, Val, coordinates};

/// A run of this many steps needs no loop of its own.
const SHORT_RUN: usize = 7;

/// A tile of this height keeps up with the second-level cache.
const LOW_TILE: usize = 4;

/// A sum, as runs of steps along which the left operand has one stride. A convolution has a run for each line of
/// its window.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Depth {
    /// The axes that number the runs.
    pub runs: Vec<Dim>,
    pub length: Dim,
    /// A strip is several whole runs, or part of one.
    runs_per_strip: usize,
    steps_per_run: usize,
}

/// One strip's part of a sum: the same steps of each of some runs.
pub struct Span<'k> {
    depth: Depth,
    runs: Range<Val<'k>>,
    pub steps: Range<Val<'k>>,
    /// How many steps come before it, and how many it has.
    pub done: Val<'k>,
    pub count: Val<'k>,
    pub is_last: Val<'k>,
    /// Whether only a run knows how many steps it has, whatever its depth says.
    is_part: bool,
}

#[derive(Clone, Copy)]
pub struct Step<'k> {
    pub run: Val<'k>,
    pub step: Val<'k>,
    /// Counted from the start of the strip.
    pub number: Val<'k>,
}

/// About an equal share of `total`, if that is fixed, and at most `most`.
fn share(total: &Dim, most: usize) -> usize {
    total.as_usize().map_or(most, |total| total.div_ceil(total.div_ceil(most).max(1))).max(1)
}

impl Depth {
    /// `axes` is not empty. Strips have about `most` steps at most, and cut a run only at multiples of `unit`.
    pub fn new(axes: &[Dim], most: usize, unit: usize) -> Depth {
        let (runs, length) = (axes[..axes.len() - 1].to_vec(), axes[axes.len() - 1].clone());
        let (runs_per_strip, steps_per_run) = match length.as_usize() {
            Some(length @ 1..) if length <= most => (share(&Dim::product(&runs), most / length), length),
            _ => (1, share(&length, most).next_multiple_of(unit)),
        };
        Depth { runs, length, runs_per_strip, steps_per_run }
    }

    pub fn strip_steps(&self) -> usize {
        self.runs_per_strip * self.steps_per_run
    }

    pub fn is_one_strip(&self) -> bool {
        self.length.surely_le(&self.steps_per_run.into())
            && Dim::product(&self.runs).surely_le(&self.runs_per_strip.into())
    }

    /// A sum of nothing has one empty strip, as its zeros must be stored.
    pub fn for_strips<'k>(&self, k: &'k Builder, body: impl FnOnce(&Span<'k>)) {
        let (run_count, length) = (k.dim(&Dim::product(&self.runs)), k.dim(&self.length));
        let pieces = |total: &Dim, size: usize, body: Box<dyn FnOnce(Range<Val<'k>>) + '_>| {
            let end = k.dim(total);
            match total.surely_le(&size.into()) {
                true => body(k.int(0)..end),
                false => k.for_steps(k.int(0)..end.max(1), k.int(size), |first| body(first..(first + size).min(end))),
            }
        };
        let strip = |runs: Range<Val<'k>>, steps: Range<Val<'k>>| {
            let (done, count) =
                (runs.start * length + steps.start, (runs.end - runs.start) * (steps.end - steps.start));
            let is_last = runs.end.eq(run_count) & steps.end.eq(length);
            body(&Span { depth: self.clone(), runs, steps, done, count, is_last, is_part: false });
        };
        let run = |runs| pieces(&self.length, self.steps_per_run, Box::new(|steps| strip(runs, steps)));
        pieces(&Dim::product(&self.runs), self.runs_per_strip, Box::new(run));
    }
}

impl<'k> Span<'k> {
    /// Some of its steps. It is one run.
    pub fn part(&self, steps: Range<Val<'k>>) -> Span<'k> {
        let (depth, runs, count) = (self.depth.clone(), self.runs.clone(), steps.end - steps.start);
        Span { depth, runs, done: steps.start, steps, count, is_part: true, ..*self }
    }

    pub fn is_first(&self) -> Val<'k> {
        self.runs.start.eq(0) & self.steps.start.eq(0)
    }

    /// A step's place along `axes`, which are those of the depth or finer ones.
    pub fn coordinates(&self, step: Step<'k>, axes: &[Dim]) -> Vec<Val<'k>> {
        if axes.len() == self.depth.runs.len() + 1 {
            [coordinates(step.run, &self.depth.runs), vec![step.step]].concat()
        } else {
            coordinates(step.run * step.run.k.dim(&self.depth.length) + step.step, axes)
        }
    }

    /// Goes through each run `unroll` steps at a time, and then through what is left of it one by one.
    pub fn fold(
        &self,
        unroll: usize,
        initial: &[Val<'k>],
        body: impl Fn(&[Step<'k>], &[Val<'k>]) -> Vec<Val<'k>>,
    ) -> Vec<Val<'k>> {
        let (k, Depth { length, steps_per_run, .. }) = (self.count.k, &self.depth);
        let (first, count) = (self.steps.start, self.steps.end - self.steps.start);
        let one_run = |run: Val<'k>, state: &[Val<'k>]| {
            let round = |done: Val<'k>, size: usize, state: &[Val<'k>]| {
                let before = (run - self.runs.start) * count;
                let step = |n: usize| Step { run, step: first + done + n, number: before + done + n };
                body(&Vec::from_iter((0..size).map(step)), state)
            };
            if let Some(size @ 1..=SHORT_RUN) = length.as_usize().filter(|_| unroll > 1 && !self.is_part) {
                return round(k.int(0), size, state);
            }
            let whole = count - count.div_rem(unroll).1;
            let state = k.fold(k.int(0)..whole, k.int(unroll), state, |done, state| round(done, unroll, state));
            let is_even = length.exact_div(&unroll.into()).is_some() && steps_per_run.is_multiple_of(unroll);
            if unroll == 1 || (is_even && !self.is_part) {
                return state;
            }
            k.fold(whole..count, k.int(1), &state, |done, state| round(done, 1, state))
        };
        match self.depth.runs.is_empty() {
            true => one_run(self.runs.start, initial),
            false => k.fold(self.runs.clone(), k.int(1), initial, one_run),
        }
    }

    pub fn for_rounds(&self, unroll: usize, body: impl Fn(&[Step<'k>])) {
        self.fold(unroll, &[], |steps, _| {
            body(steps);
            vec![]
        });
    }
}

/// Rows in tiles whose heights differ by one at most, so that no tile is left with too few to keep the CPU busy.
pub struct Rows {
    count: Dim,
    full: usize,
    tiles_per_block: usize,
}

/// The tiles of one task.
pub struct Block<'k> {
    pub tiles: Range<Val<'k>>,
    /// Every tile has `least` rows, and the first `taller` have one more.
    least: Val<'k>,
    taller: Val<'k>,
}

impl Rows {
    /// Tiles have at most `full` rows, and blocks about `most`.
    pub fn new(count: Dim, full: usize, most: usize) -> Rows {
        Rows { tiles_per_block: share(&div_ceil(&count, full), most.div_ceil(full)), count, full }
    }

    pub fn blocks(&self) -> Dim {
        div_ceil(&self.count, self.full * self.tiles_per_block)
    }

    pub fn most_in_block(&self) -> usize {
        self.full * self.tiles_per_block
    }

    pub fn block<'k>(&self, number: Val<'k>) -> Block<'k> {
        let count = number.k.dim(&self.count);
        let tiles = count.div_ceil(self.full);
        let (size, (least, taller)) = (tiles.div_ceil(number.k.dim(&self.blocks())), count.div_rem(tiles));
        Block { tiles: number * size..(number * size + size).min(tiles), least, taller }
    }

    /// Those that a tile can have.
    fn heights(&self) -> RangeInclusive<usize> {
        let lowest = |count: usize| (count / count.div_ceil(self.full).max(1)).max(1);
        if let Some(count) = self.count.as_usize() {
            return lowest(count)..=count.div_ceil(count.div_ceil(self.full).max(1));
        }
        // A batch of images has at least the pixels of one.
        let unit =
            self.count.eval_with(&|_| Some(1)).filter(|&unit| unit > 0 && self.count.exact_div(&unit.into()).is_some());
        let counts = (1..=self.full * self.full).map(|times| times.saturating_mul(unit.unwrap_or(1) as usize));
        counts.map(lowest).fold(self.full - 1, usize::min).max(1)..=self.full
    }

    /// Runs `body` with the height of the tile, of which it writes a version for each that can occur.
    pub fn by_height<'k>(&self, tile: &Range<Val<'k>>, body: impl Fn(usize)) {
        self.heights().rev().for_each(|height| tile.end.k.when((tile.end - tile.start).eq(height), || body(height)));
    }

    /// The same in routines, which products with other numbers of rows can share. Only a few rows give a low tile, and
    /// those wait for the weights, so it may be given a greater height than it has. `body` is told if so.
    pub fn in_routines<'k>(&self, tile: &Range<Val<'k>>, body: impl Fn(usize, bool)) {
        let (k, count, heights) = (tile.end.k, tile.end - tile.start, self.heights());
        if heights.clone().count() <= 3 {
            return heights.rev().for_each(|height| k.when(count.eq(height), || k.routine(|| body(height, false))));
        }
        for (least, height) in [(self.full, self.full), (LOW_TILE + 1, self.full - 1), (2, LOW_TILE), (1, 1)] {
            if least <= height && heights.contains(&height) {
                k.when(!count.lt(least) & !count.gt(height), || k.routine(|| body(height, least < height)));
            }
        }
    }
}

impl<'k> Block<'k> {
    pub fn first_row(&self) -> Val<'k> {
        self.rows(self.tiles.start).start
    }

    pub fn all_rows(&self) -> Range<Val<'k>> {
        self.first_row()..self.rows(self.tiles.end).start
    }

    pub fn rows(&self, tile: Val<'k>) -> Range<Val<'k>> {
        let start = |tile: Val<'k>| tile * self.least + tile.min(self.taller);
        start(tile)..start(tile + 1)
    }
}

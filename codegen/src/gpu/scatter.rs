//! Scatters. The updates of one element must keep their order.
//!
//! With few updates or many columns, a thread takes a column through all the updates. Otherwise the updates are sorted
//! by their rows, which keeps those of one row in order, and one thread takes each run of equal rows:
//!
//! ```text
//! rows   7 2 7 0 2 7      order  3 | 1 4 | 0 2 5      row 7 gets updates 0, 2 and 5, or just 5 if they overwrite
//! ```

use rulec_ir::{DType, Dim, Fold};

use super::index::locate;
use super::launch::{Piece, Scheduler};
use super::site::{Grid, Site, least_blocks};
use super::target::MULTIPROCESSORS;
use super::team::{IN_FLIGHT, THREADS, for_long_jobs};
use crate::CodegenError;
use crate::fuse::{Formula, Kind, Stage, View, exceeds, identity_bits};
use crate::kernel::{Lanes, Point, Val, combine};

/// Up to this many take a thread less time than sorting them would.
const FEW_UPDATES: usize = 32;
/// A long run, as in a histogram, is first added up in chunks of this many sorted updates.
const CHUNK: usize = 256;

#[derive(Clone)]
struct Scatter {
    /// Over `[columns.., updates]`.
    stage: Stage,
    columns: Vec<Dim>,
    updates: Dim,
    rows: View,
    stride: Dim,
    fold: Option<Fold>,
}

#[derive(Clone)]
struct Sorted {
    scatter: Scatter,
    /// The updates, by their rows.
    order: View,
    /// Over `[chunks, column]`. Only those of chunks that lie within one run are written.
    totals: View,
}

impl Scheduler<'_> {
    pub(super) fn scatter(
        &mut self,
        stage: &Stage,
        rows: &View,
        stride: &Dim,
        fold: Option<Fold>,
    ) -> Result<(), CodegenError> {
        let (merged, columns, updates) = stage.in_lines();
        let width = Dim::product(&columns);
        let sorts = &exceeds(&updates, FEW_UPDATES) * &(&Dim::ONE - &exceeds(&width, MULTIPROCESSORS * THREADS));
        let all = std::slice::from_ref(&updates);
        let order = self.temporary(DType::I64, all, &sorts);
        let adds_chunks = &sorts * &usize::from(fold.is_some()).into();
        let totals = self.temporary(stage.target.dtype, &[updates.floor_div(&CHUNK.into()), width], &adds_chunks);
        let is_small = self.fusion.storage[stage.target.buffer.index()].count.surely_le(&(u32::MAX as usize).into());
        let keys = Formula::load(rows.clone(), all).cast(if is_small { DType::U32 } else { DType::I64 });

        let scatter = Scatter { stage: merged, columns, updates, rows: rows.clone(), stride: stride.clone(), fold };
        let sorted = Sorted { scatter: scatter.clone(), order: order.clone(), totals };
        let (own, shared) = (sorted.clone(), order.buffer);
        let in_order = Piece::new(stage, move |site, _| scatter.in_order(site));
        self.gather(in_order.named("in order", &(&Dim::ONE - &sorts)))?;
        let kind = Kind::Argsort { descending: false, spare: shared };
        self.argsort(&Stage { kind, formula: keys, target: order, guard: None }, false, &sorts)?;
        self.gather(
            Piece::new(stage, move |site, _| own.add_chunks(site)).named("chunks", &adds_chunks).using(shared),
        )?;
        self.gather(Piece::new(stage, move |site, _| sorted.apply(site)).named("sorted", &sorts).using(shared))
    }
}

impl Scatter {
    fn row<'k>(&self, update: Val<'k>) -> Val<'k> {
        Point::scalar(update.k, &[update]).load(&self.rows)
    }

    fn value<'k>(&self, column: &[Val<'k>], update: Val<'k>) -> Val<'k> {
        Point::in_row(column, update, Lanes::ONE).evaluate(&self.stage.formula)
    }

    /// Replaces the target's element by what `new` makes of it.
    fn change<'k>(&self, column: &[Val<'k>], row: Val<'k>, new: impl FnOnce(Val<'k>) -> Val<'k>) {
        let (point, shift) = (Point::scalar(row.k, column), row * row.k.dim(&self.stride));
        point.store_shifted(&self.stage.target, shift, new(point.load_shifted(&self.stage.target, shift)));
    }

    fn step<'k>(&self, old: Val<'k>, new: Val<'k>) -> Val<'k> {
        self.fold.map_or(new, |fold| combine(fold, old, new))
    }

    fn in_order(&self, site: &Site) -> Grid {
        let k = site.k;
        for_long_jobs(site, &Dim::product(&self.columns), &least_blocks(&self.stage), |job| {
            let column = locate(job, &self.columns);
            k.for_each(k.int(0)..k.dim(&self.updates), |update| {
                self.change(&column, self.row(update), |old| self.step(old, self.value(&column, update)));
            });
        })
    }
}

impl Sorted {
    fn update<'k>(&self, rank: Val<'k>) -> Val<'k> {
        Point::scalar(rank.k, &[rank]).load(&self.order)
    }

    /// That of the update with this place in the order, or -1 if there is none.
    fn row<'k>(&self, rank: Val<'k>) -> Val<'k> {
        let exists = !rank.lt(0) & rank.lt(rank.k.dim(&self.scatter.updates));
        self.scatter.row(self.update(rank.unless(!exists, 0))).unless(!exists, -1)
    }

    /// Takes `total` through the updates from place `start` to place `end`.
    fn add<'k>(&self, total: Val<'k>, column: &[Val<'k>], start: Val<'k>, end: Val<'k>) -> Val<'k> {
        let add =
            |rank, sum: &[Val<'k>]| vec![self.scatter.step(sum[0], self.scatter.value(column, self.update(rank)))];
        total.k.fold_unrolled(start..end, total.k.int(1), IN_FLIGHT, &[total], add)[0]
    }

    /// A thread for each of `count` things and each column.
    fn for_columns<'k>(&self, site: &Site<'k>, count: Dim, body: impl FnOnce([Val<'k>; 2], &[Val<'k>])) -> Grid {
        let jobs = [count, Dim::product(&self.scatter.columns)];
        for_long_jobs(site, &Dim::product(&jobs), &least_blocks(&self.scatter.stage), |job| {
            let at = locate(job, &jobs);
            body([at[0], at[1]], &locate(at[1], &self.scatter.columns));
        })
    }

    fn add_chunks(&self, site: &Site) -> Grid {
        let (k, dtype) = (site.k, self.totals.dtype);
        let identity = k.bits(dtype, identity_bits(self.scatter.fold.expect("overwriting needs no totals"), dtype));
        self.for_columns(site, self.scatter.updates.floor_div(&CHUNK.into()), |at, column| {
            let (start, end) = (at[0] * CHUNK, (at[0] + 1) * CHUNK);
            k.when(self.row(start).eq(self.row(end - 1)), || {
                Point::scalar(k, &at).store(&self.totals, self.add(identity, column, start, end));
            });
        })
    }

    /// The end of the run of `row` that has the place `start`, by a binary search.
    fn end_of_run<'k>(&self, start: Val<'k>, row: Val<'k>) -> Val<'k> {
        const SHORT_BITS: usize = 2;
        let k = start.k;
        let bits = k.int(SHORT_BITS).unless(self.row(start + (1usize << SHORT_BITS)).eq(row), 36);
        let last = k.fold(k.int(1)..bits + 1, k.int(1), &[start], |halvings, last| {
            let further = last[0] + (k.int(1) << (bits - halvings));
            let probe = || vec![last[0].unless(self.row(further).eq(row), further)];
            k.choose(further.lt(k.dim(&self.scatter.updates)), probe, || last.to_vec())
        });
        last[0] + 1
    }

    fn apply<'k>(&self, site: &Site<'k>) -> Grid {
        let (k, scatter) = (site.k, &self.scatter);
        self.for_columns(site, scatter.updates.clone(), |[rank, column_number], column| {
            let row = self.row(rank);
            if scatter.fold.is_none() {
                let overwrite = || scatter.change(column, row, |_| scatter.value(column, self.update(rank)));
                return k.when(!self.row(rank + 1).eq(row), overwrite);
            }
            k.when(!self.row(rank - 1).eq(row), || {
                let end = self.end_of_run(rank, row);
                let chunks = rank.div_ceil(CHUNK)..end.div_rem(CHUNK).0;
                let head_end = (chunks.start * CHUNK).min(end);
                let tail_start = (chunks.end * CHUNK).max(head_end);
                scatter.change(column, row, |old| {
                    let add_chunk = |chunk, sum: &[Val<'k>]| {
                        vec![scatter.step(sum[0], Point::scalar(k, &[chunk, column_number]).load(&self.totals))]
                    };
                    let total = self.add(old, column, rank, head_end);
                    let total = k.fold_unrolled(chunks, k.int(1), IN_FLIGHT, &[total], add_chunk)[0];
                    self.add(total, column, tail_start, end)
                });
            });
        })
    }
}

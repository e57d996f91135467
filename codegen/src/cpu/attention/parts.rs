//! Attention for a few queries, whose time goes into reading the keys and values. Nothing is packed.
//!
//! A task is a *part* of one head's keys, so that one query over a long cache keeps every thread busy. It leaves each
//! query's peak, total and sums in a record, and a second launch merges the records of all parts in their order:
//!
//! ```text
//! keys 0..128     peak 3, total t₀, sums s₀
//! keys 128..200   peak 5, total t₁, sums s₁      result = (e⁻²·s₀ + s₁) / (e⁻²·t₀ + t₁)
//! ```

use std::ops::Range;

use rulec_ir::DType::F32;
use rulec_ir::Dim;

use super::query::{FIRST_PEAK, Query, Scores, guarded, hull, overlap};
use crate::Cpu;
use crate::cpu::ahead::CACHE_LINE;
use crate::cpu::product::row_starts;
use crate::fuse::{Attention, Formula, Stage, View, div_ceil};
use crate::kernel::{Array, Builder, Cache, Lanes, Point, Val, coordinates, decay, greater};

/// The most queries of a head. Packing the keys costs about as much as this many would gain by it.
pub const FEW_QUERIES: usize = 16;
/// It does not depend on the number of threads, so that the results do not.
const PART_KEYS: usize = 128;
/// Each query takes this many keys or values in turn, while they are in the first-level cache.
const RUN_KEYS: usize = 16;
/// The most vectors of sums in registers.
const CHAINS: usize = 8;

pub struct Parts<'a> {
    attention: &'a Attention,
    lanes: usize,
    /// A record has this many sums, and then a vector that starts with the peak and the total.
    width: usize,
    count: Dim,
    /// For each head, query and part.
    records: View,
}

/// One task.
struct Part<'k, 'a> {
    parts: &'a Parts<'a>,
    head: Val<'k>,
    number: Val<'k>,
    /// Those that some query sees.
    keys: Range<Val<'k>>,
    /// [`PART_KEYS`] for each query.
    weights: Array<'k>,
}

/// A vector with the sum of each of `vectors`, which are as many as they have lanes.
fn totals(mut vectors: Vec<Val<'_>>) -> Val<'_> {
    let lanes = vectors.len();
    while vectors.len() > 1 {
        let halves =
            vectors.chunks(2).map(|two| [0, 1].map(|odd| two[0].shuffle(two[1], (0..lanes).map(|n| 2 * n + odd))));
        vectors = halves.map(|[even, odd]| even + odd).collect();
    }
    vectors[0]
}

impl<'a> Parts<'a> {
    /// `allocate` makes room for a number of f32.
    pub fn new(attention: &'a Attention, target: &Cpu, allocate: impl FnOnce(&Dim) -> View) -> Parts<'a> {
        let (Attention { scores, mix, .. }, lanes) = (attention, target.lanes(F32));
        let width = mix.columns.as_usize().expect("a head is fixed").next_multiple_of(lanes);
        let count = div_ceil(&scores.columns, PART_KEYS);
        let records = Dim::product(scores.batch.iter().chain([&scores.row_count(), &count]));
        Parts { attention, lanes, width, count, records: allocate(&(&records * &(width + lanes).into())) }
    }

    pub fn bytes(&self) -> Dim {
        let scores = &self.attention.scores;
        let size = Dim::from((self.width + self.lanes) * F32.size());
        Dim::product(scores.batch.iter().chain([&scores.row_count(), &self.count, &size]))
    }

    fn query<'k>(&self, head: Val<'k>, row: Val<'k>) -> Query<'k, 'a> {
        Query { attention: self.attention, head, row, lanes: self.lanes }
    }

    /// The records, and where one of them starts.
    fn record<'k>(&self, query: &Query<'k, '_>, part: Val<'k>) -> (Array<'k>, Val<'k>) {
        let (k, rows) = (part.k, self.attention.scores.row_count());
        let number = (query.head * k.dim(&rows) + query.row) * k.dim(&self.count) + part;
        (k.array(self.records.buffer, F32, &Dim::ZERO), number * (self.width + self.lanes))
    }

    pub fn attend(&self, k: &Builder) -> Dim {
        let scores = &self.attention.scores;
        let (grid, weights) =
            ([Dim::product(&scores.batch), self.count.clone()], k.scratch(F32, FEW_QUERIES * PART_KEYS));
        k.for_tasks(|task| {
            let at = coordinates(task, &grid);
            let seen = hull(k.int(0)..k.dim(&scores.row_count()), |row| self.query(at[0], row).seen());
            let keys = overlap(&(at[1] * PART_KEYS..at[1] * PART_KEYS + PART_KEYS), &seen, RUN_KEYS);
            let part = Part { parts: self, head: at[0], number: at[1], keys, weights };
            part.for_runs(|run, row| part.score(run, row));
            k.for_each(k.int(0)..k.dim(&scores.row_count()), |row| part.weigh(row));
            part.for_runs(|run, row| part.mix(run, row));
        });
        Dim::product(&grid)
    }

    /// A task is a query.
    pub fn merge(&self, k: &Builder, stage: &Stage) -> Dim {
        let (scores, lanes) = (&self.attention.scores, Lanes::all(self.lanes));
        let (grid, sums) = ([Dim::product(&scores.batch), scores.row_count()], k.scratch(F32, self.width));
        let columns = || (0..self.width).step_by(self.lanes).map(|column| k.int(column));
        k.for_tasks(|task| {
            let (at, parts) = (coordinates(task, &grid), k.int(0)..k.dim(&self.count));
            let query = self.query(at[0], at[1]);
            let peak = k.fold(parts.clone(), k.int(1), &[k.number(F32, FIRST_PEAK)], |part, peak| {
                let (records, start) = self.record(&query, part);
                vec![greater(peak[0], records.get(start + self.width))]
            })[0];
            columns().for_each(|column| sums.store(column, lanes, k.zero(F32)));
            let total = k.fold(parts, k.int(1), &[k.zero(F32)], |part, total| {
                let (records, start) = self.record(&query, part);
                let share = guarded(self.attention, decay(records.get(start + self.width) - peak));
                for column in columns() {
                    sums.store(
                        column,
                        lanes,
                        records.load(start + column, lanes).mul_add(share, sums.load(column, lanes)),
                    );
                }
                vec![records.get(start + self.width + 1).mul_add(share, total[0])]
            })[0];
            query.finish(stage, total, |column| sums.load(column, lanes));
        });
        Dim::product(&grid)
    }
}

impl<'k> Part<'k, '_> {
    fn for_runs(&self, body: impl FnOnce(Range<Val<'k>>, Val<'k>)) {
        let k = self.head.k;
        k.for_steps(self.keys.clone(), k.int(RUN_KEYS), |first| {
            let rows = k.int(0)..k.dim(&self.parts.attention.scores.row_count());
            k.for_each(rows, |row| body(first..(first + RUN_KEYS).min(self.keys.end), row));
        });
    }

    /// Where a query's score of a key lies.
    fn place(&self, row: Val<'k>, key: Val<'k>) -> Val<'k> {
        row * PART_KEYS + key - self.keys.start
    }

    /// Asks for a query's share of a run of keys (`axis` 1) or of values (`axis` 0), so that memory is read evenly.
    fn prefetch(&self, matrix: &Formula, axis: usize, first: Val<'k>, row: Val<'k>) {
        let (k, scores) = (row.k, &self.parts.attention.scores);
        let rank = scores.batch.len();
        let Some(view) = matrix.main_view(rank..rank + 2) else { return };
        let size = matrix.shape[rank + 1 - axis].as_usize().expect("a head is fixed");
        let start = Point::scalar(k, &coordinates(self.head, &scores.batch)).index(&view.at);
        k.for_steps(first + row..first + RUN_KEYS, k.dim(&scores.row_count()), |key| {
            let (memory, line) = (k.array(view.buffer, view.dtype, &view.at.offset), CACHE_LINE / view.dtype.size());
            let first = start + key * k.dim(&view.at.strides[rank + axis]);
            (0..size).step_by(line).for_each(|offset| memory.prefetch(first + offset, Cache::Second));
        });
    }

    fn matrices(&self) -> [&Formula; 2] {
        let Attention { scores, mix, .. } = self.parts.attention;
        [scores, mix].map(|product| product.right_matrix().expect("attention multiplies matrices"))
    }

    fn score(&self, run: Range<Val<'k>>, row: Val<'k>) {
        let (k, scores, lanes, [keys, values]) =
            (row.k, &self.parts.attention.scores, self.parts.lanes, self.matrices());
        self.prefetch(values, 0, run.start, row);
        let (batch, left, depth) = (coordinates(self.head, &scores.batch), &scores.left, &scores.depth[0]);
        let (queries, start) = (k.array(left.buffer, F32, &left.at.offset), row_starts(scores, &batch, row, 1)[0]);
        let stride = &left.at.strides[left.at.strides.len() - 1];
        let products = |first: Val<'k>, count: usize| {
            let zeros = vec![k.zero(F32).splat(lanes); count];
            k.fold_vectors(k.int(0)..k.dim(depth), depth, lanes, &zeros, |feature, lanes, sums| {
                let query = queries.load_strided(start + feature * k.dim(stride), stride, lanes);
                let add = |(n, &sum): (usize, &Val<'k>)| {
                    let point = Point::new(k, &[&batch, &[feature, (first + n).min(run.end - 1)]], batch.len(), lanes);
                    lanes.fill(point.evaluate(keys).mul_add(query, sum), sum)
                };
                sums.iter().enumerate().map(add).collect()
            })
        };
        k.for_steps(run.clone(), k.int(lanes), |first| {
            let sums = (0..lanes).step_by(CHAINS).flat_map(|n| products(first + n, lanes.min(CHAINS)));
            self.weights.store(self.place(row, first), Lanes::all(lanes), totals(sums.collect()));
        });
    }

    fn weigh(&self, row: Val<'k>) {
        let (k, &Parts { lanes, width, .. }, query) = (row.k, self.parts, self.parts.query(self.head, row));
        let (records, start) = self.parts.record(&query, self.number);
        let weigh = || {
            let scores = Scores { memory: self.weights, start: row * PART_KEYS, keys: self.keys.clone() };
            let peak = query.find_peak(&scores, &query.seen(), k.number(F32, FIRST_PEAK));
            vec![peak, query.weigh(&scores, peak)]
        };
        let found = k.choose(self.keys.start.lt(self.keys.end), weigh, || vec![k.number(F32, FIRST_PEAK), k.zero(F32)]);
        found.into_iter().enumerate().for_each(|(at, value)| records.store(start + (width + at), Lanes::ONE, value));
        (0..width).step_by(lanes).for_each(|column| records.store(start + column, Lanes::all(lanes), k.zero(F32)));
    }

    fn mix(&self, run: Range<Val<'k>>, row: Val<'k>) {
        let (k, &Parts { attention, lanes, width, .. }, [keys, values]) = (row.k, self.parts, self.matrices());
        self.prefetch(keys, 1, run.start + PART_KEYS, row);
        let (batch, size) = (coordinates(self.head, &attention.mix.batch), &attention.mix.columns);
        let (records, start) = self.parts.record(&self.parts.query(self.head, row), self.number);
        let live = |column: usize| match Dim::from(column + lanes).surely_le(size) {
            true => Lanes::all(lanes),
            false => Lanes::first(k.dim(size) - column, lanes),
        };
        for columns in Vec::from_iter((0..width).step_by(lanes)).chunks(CHAINS) {
            let earlier = Vec::from_iter(columns.iter().map(|&column| records.load(start + column, Lanes::all(lanes))));
            let sums = k.fold(run.clone(), k.int(1), &earlier, |key, sums| {
                let (weight, outer) = (self.weights.get(self.place(row, key)), [&batch[..], &[key]].concat());
                let value = |column: usize| Point::in_row(&outer, k.int(column), live(column)).evaluate(values);
                columns.iter().zip(sums).map(|(&column, &sum)| value(column).mul_add(weight, sum)).collect()
            });
            columns.iter().zip(sums).for_each(|(&column, sum)| records.store(start + column, Lanes::all(lanes), sum));
        }
    }
}

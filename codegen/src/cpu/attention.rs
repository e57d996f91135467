//! Attention, one head at a time, with scores that never leave the first-level cache.
//!
//! A task is a block of queries. It takes the keys a strip at a time, and keeps for each query the greatest logit so
//! far, and the total of the weights and the weighted sum of the values, both relative to that logit. With strips of
//! two keys, and a query whose logits are `[1, 3, 5, 4]`:
//!
//! ```text
//! score    find_peak              weigh                                 mix
//! [1, 3]   peak 3                 total = e⁻² + 1                       sum = e⁻²·v₀ + v₁
//! [5, 4]   peak 5, share = e⁻²    total = share·total + 1 + e⁻¹         sum = share·sum + v₂ + e⁻¹·v₃
//! ```
//!
//! `finish` then takes `sum / total` through the epilogue.

use std::ops::Range;

use rulec_ir::{DType::F32, Dim};

use super::blocks::{Block, Depth, Rows, Span, Step};
use super::panel::Strip;
use super::product::{fold_results, row_starts};
use super::tile::{Factors, Tile};
use crate::Cpu;
use crate::fuse::{Attention, Stage, Words};
use crate::kernel::{Array, Builder, Lanes, Val, coordinates, decay, fold_lanes, greater};

const BLOCK_QUERIES: usize = 256;
/// A multiple of every tile's width that attention uses.
const STRIP_KEYS: usize = 256;
/// How far these lie after a query's greatest logit in [`Nest::running`].
const TOTAL: usize = 1;
const SHARE: usize = 2;

struct Nest<'k, 'a> {
    k: &'k Builder,
    stage: &'a Stage,
    attention: &'a Attention,
    tile: Tile,
    rows: Rows,
    /// For each query of a tile, a strip's scores and then its weights.
    weights: Array<'k>,
    /// For each query of the block: the greatest logit, the total, and the share of earlier strips that is left.
    running: Array<'k>,
    /// For each query of the block, `width` sums.
    sums: Array<'k>,
    width: usize,
}

/// One tile's passage over a strip of keys.
struct Pass<'k, 'a> {
    head: Val<'k>,
    keys: Strip<'k, 'a>,
    values: Strip<'k, 'a>,
    rows: Range<Val<'k>>,
    /// The position of its first row in the block.
    slot: Val<'k>,
}

pub fn attend(k: &Builder, stage: &Stage, attention: &Attention, target: &Cpu) -> Dim {
    let Attention { scores, mix, .. } = attention;
    let [features, columns] = [&scores.depth[0], &mix.columns].map(|size| size.as_usize().expect("a head is fixed"));
    // As for any number of columns, so that it suits both products.
    let tile = Tile::choose(target, F32, Words::Whole, &Dim::from(2 * target.lanes(F32)));
    let rows = Rows::new(scores.row_count(), tile.rows, BLOCK_QUERIES);
    let width = columns.next_multiple_of(tile.columns());
    let key_room = k.scratch(F32, STRIP_KEYS * features);
    let value_room = k.scratch(F32, STRIP_KEYS * width);
    let weights = k.scratch(F32, tile.rows * STRIP_KEYS);
    let running = k.scratch(F32, 3 * rows.most_in_block());
    let sums = k.scratch(F32, width * rows.most_in_block());
    Nest { k, stage, attention, tile, rows, weights, running, sums, width }.tasks(features, key_room, value_room)
}

impl<'k> Nest<'k, '_> {
    fn tasks(&self, features: usize, key_room: Array<'k>, value_room: Array<'k>) -> Dim {
        let (k, tile, Attention { scores, mix, .. }) = (self.k, self.tile, self.attention);
        let by_feature = Depth::new(&scores.depth, features, 1);
        let by_key = Depth::new(&mix.depth, STRIP_KEYS, tile.columns());
        let grid = [Dim::product(&scores.batch), self.rows.blocks()];
        k.for_tasks(|task| {
            let (at, start) = (coordinates(task, &grid), k.int(0));
            let (head, block) = (at[0], self.rows.block(at[1]));
            let [key_batch, batch] = &[scores, mix].map(|product| coordinates(head, &product.batch));
            by_feature.for_strips(k, |features| {
                by_key.for_strips(k, |span| {
                    let (memory, panels) = (value_room, k.int(self.width / tile.columns()));
                    let values = Strip { batch, span, first_column: start, panels, tile, memory, start, nibbles: None };
                    let (first_column, panels) = (span.steps.start, span.count.div_ceil(tile.columns()));
                    let keys =
                        Strip { batch: key_batch, span: features, first_column, panels, memory: key_room, ..values };
                    self.attend_to(head, &block, keys, values);
                });
            });
        });
        Dim::product(&grid)
    }

    /// Packs a strip of keys and of values, and takes each tile of the block over them.
    fn attend_to(&self, head: Val<'k>, block: &Block<'k>, keys: Strip<'k, '_>, values: Strip<'k, '_>) {
        for (strip, product) in [(keys, &self.attention.scores), (values, &self.attention.mix)] {
            strip.pack_matrix(product.right_matrix().expect("fusion groups only products of matrices"));
        }
        self.k.for_each(block.tiles.clone(), |tile| {
            let rows = block.rows(tile);
            self.pass(&Pass { head, keys, values, slot: rows.start - block.first_row(), rows });
        });
    }

    fn pass(&self, pass: &Pass<'k, '_>) {
        let (k, count) = (self.k, pass.rows.end - pass.rows.start);
        self.rows.by_height(&pass.rows, |height| self.score(pass, height));
        k.for_each(k.int(0)..count, |row| self.find_peak(pass, row));
        k.for_each(k.int(0)..count, |row| self.weigh(pass, row));
        self.rows.by_height(&pass.rows, |height| self.mix(pass, height));
        k.when(pass.values.span.is_last, || k.for_each(k.int(0)..count, |row| self.finish(pass, row)));
    }

    /// Calls `keep` with each sum of a tile of each panel, and its row and column.
    fn multiply(
        &self,
        (left, rows, stride): (Array<'k>, &[Val<'k>], Val<'k>),
        strip: &Strip<'k, '_>,
        keep: impl Fn(usize, Val<'k>, Val<'k>),
    ) {
        let Tile { vectors, lanes, .. } = self.tile;
        self.k.for_each(self.k.int(0)..strip.panels, |panel| {
            let (along, right) = (&|step: Step<'k>| step.number * stride, &|step| strip.load(panel, step));
            let sums = self.tile.sums(strip.span, &Factors { left, rows, along, right, vectors, prefetch: &drop });
            for (number, sum) in sums.into_iter().enumerate() {
                keep(number / vectors, panel * self.tile.columns() + number % vectors * lanes, sum);
            }
        });
    }

    fn score(&self, pass: &Pass<'k, '_>, height: usize) {
        let (k, scores, lanes) = (self.k, &self.attention.scores, Lanes::all(self.tile.lanes));
        let (left, rows) = (&scores.left, row_starts(scores, pass.keys.batch, pass.rows.start, height));
        let queries =
            (k.array(left.buffer, F32, &left.at.offset), &rows[..], k.dim(&left.at.strides[left.at.strides.len() - 1]));
        self.multiply(queries, &pass.keys, |row, key, sum| self.weights.store(key + row * STRIP_KEYS, lanes, sum));
    }

    /// Where a query's running values start.
    fn state(&self, pass: &Pass<'k, '_>, row: Val<'k>) -> Val<'k> {
        (pass.slot + row) * 3
    }

    /// What earlier strips left at `index`, or `initial` in the first.
    fn earlier(&self, span: &Span<'k>, index: Val<'k>, initial: f64) -> Val<'k> {
        self.running.get(index).unless(span.is_first(), initial)
    }

    /// Turns a row's scores into logits, and takes their greatest into the running one.
    fn find_peak(&self, pass: &Pass<'k, '_>, row: Val<'k>) {
        let (Attention { scores, logits, .. }, span, lanes) = (self.attention, pass.values.span, self.tile.lanes);
        let (start, state) = (row * STRIP_KEYS - span.steps.start, self.state(pass, row));
        // From a finite start, a strip that is all masked gets weights of 0 rather than NaN.
        let old = self.earlier(span, state, f32::MIN.into());
        let (space, at) = ((scores, &logits.shape[..]), [pass.head, pass.rows.start + row]);
        let peaks = fold_results(space, at, span.steps.clone(), lanes, &[old.splat(lanes)], |point, key, peaks| {
            let logit = point.finish(logits, self.weights.load(start + key, Lanes::all(lanes)));
            let logit = point.lanes().fill(logit, self.k.number(F32, f64::NEG_INFINITY));
            self.weights.store(start + key, Lanes::all(lanes), logit);
            vec![greater(peaks[0], logit)]
        });
        let peak = fold_lanes(peaks[0], greater);
        self.running.store(state, Lanes::ONE, peak);
        self.running.store(state + SHARE, Lanes::ONE, self.guarded(decay(old - peak)));
    }

    /// A NaN stays out of the sums if it is to count as 0. The total still shows it.
    fn guarded(&self, weight: Val<'k>) -> Val<'k> {
        if self.attention.zeroes_nan { weight.unless(weight.is_nan(), 0) } else { weight }
    }

    fn weigh(&self, pass: &Pass<'k, '_>, row: Val<'k>) {
        let (k, span, state, lanes) = (self.k, pass.values.span, self.state(pass, row), Lanes::all(self.tile.lanes));
        let (peak, start) = (self.running.get(state), row * STRIP_KEYS);
        let (keys, step) = (start..start + span.count, k.int(lanes.count));
        let totals = k.fold(keys, step, &[k.number(F32, 0.0).splat(lanes.count)], |at, totals| {
            let weight = decay(self.weights.load(at, lanes) - peak);
            self.weights.store(at, lanes, self.guarded(weight));
            vec![totals[0] + weight]
        });
        let earlier = self.earlier(span, state + TOTAL, 0.0) * self.running.get(state + SHARE);
        self.running.store(state + TOTAL, Lanes::ONE, earlier + fold_lanes(totals[0], |a, b| a + b));
    }

    fn mix(&self, pass: &Pass<'k, '_>, height: usize) {
        let (k, lanes) = (self.k, Lanes::all(self.tile.lanes));
        let rows = Vec::from_iter((0..height).map(|row| k.int(row * STRIP_KEYS)));
        self.multiply((self.weights, &rows, k.int(1)), &pass.values, |row, column, sum| {
            let (place, left) = ((pass.slot + row) * self.width + column, self.state(pass, k.int(row)) + SHARE);
            let total = || vec![self.sums.load(place, lanes).mul_add(self.running.get(left), sum)];
            self.sums.store(place, lanes, k.choose(pass.values.span.is_first(), || vec![sum], total)[0]);
        });
    }

    fn finish(&self, pass: &Pass<'k, '_>, row: Val<'k>) {
        let (k, mix, Stage { formula, target, .. }) = (self.k, &self.attention.mix, self.stage);
        let (total, lanes) = (self.running.get(self.state(pass, row) + TOTAL), self.tile.lanes);
        let weightless = if self.attention.zeroes_nan { !total.gt(0) } else { k.dim(&mix.depth[0]).eq(0) };
        let factor = (self.k.number(F32, 1.0) / total).unless(weightless, 0);
        let (at, start) = ([pass.head, pass.rows.start + row], (pass.slot + row) * self.width);
        fold_results((mix, &formula.shape), at, k.int(0)..k.dim(&mix.columns), lanes, &[], |point, column, _| {
            point.store(target, point.finish(formula, self.sums.load(start + column, Lanes::all(lanes)) * factor));
            vec![]
        });
    }
}

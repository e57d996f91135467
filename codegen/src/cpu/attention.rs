//! Attention, one head at a time, with scores that never leave the first-level cache.
//!
//! A task is a block of queries. It takes the keys a strip at a time, and keeps for each query the greatest logit so
//! far, and the total of the weights and the weighted sum of the values, both relative to that logit.

use std::ops::Range;

use rulec_ir::{DType::F32, Dim};

use super::blocks::{Depth, Rows, Span, Step};
use super::panel::Strip;
use super::product::{fold_results, row_starts};
use super::tile::{Factors, Tile};
use crate::Target;
use crate::fuse::{Attention, Right, Stage, Words};
use crate::kernel::{Array, Builder, Lanes, Val, coordinates, decay, fold_lanes};

const BLOCK_QUERIES: usize = 256;
/// A multiple of every tile's width that attention uses.
const STRIP_KEYS: usize = 256;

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

pub fn attend(k: &Builder, stage: &Stage, attention: &Attention, target: &Target) -> Dim {
    let (scores, mix) = (&attention.scores, &attention.mix);
    let (Right::Matrix(key_matrix), Right::Matrix(value_matrix), Some(features), Some(columns)) =
        (&scores.right, &mix.right, scores.depth[0].as_usize(), mix.columns.as_usize())
    else {
        unreachable!("fusion groups only products of matrices with heads of a fixed size");
    };
    // As for any number of columns, so that it suits both products.
    let tile = Tile::choose(target, F32, Words::Whole, &Dim::from(2 * target.lanes(F32)));
    let (rows, width) =
        (Rows::new(scores.row_count(), tile.rows, BLOCK_QUERIES), columns.next_multiple_of(tile.columns()));
    let (by_feature, by_key) =
        (Depth::new(&scores.depth, features, 1), Depth::new(&mix.depth, STRIP_KEYS, tile.columns()));
    let sizes = [
        STRIP_KEYS * features,
        STRIP_KEYS * width,
        tile.rows * STRIP_KEYS,
        3 * rows.most_in_block(),
        width * rows.most_in_block(),
    ];
    let [key_room, value_room, weights, running, sums] = sizes.map(|count| k.scratch(F32, count));
    let grid = [Dim::product(&scores.batch), rows.blocks()];
    let nest = Nest { k, stage, attention, tile, rows, weights, running, sums, width };

    k.for_tasks(|task| {
        let (at, start) = (coordinates(task, &grid), k.int(0));
        let (head, block) = (at[0], nest.rows.block(at[1]));
        let batches = [scores, mix].map(|product| coordinates(head, &product.batch));
        by_feature.for_strips(k, |features| {
            by_key.for_strips(k, |span| {
                let (batch, memory, panels) = (&batches[1][..], value_room, k.int(width / tile.columns()));
                let values = Strip { batch, span, first_column: start, panels, tile, memory, start, nibbles: None };
                let (first_column, panels) = (span.steps.start, span.count.div_ceil(tile.columns()));
                let keys =
                    Strip { batch: &batches[0], span: features, first_column, panels, memory: key_room, ..values };
                keys.pack_matrix(key_matrix);
                values.pack_matrix(value_matrix);
                k.for_each(block.tiles.clone(), |tile| {
                    let rows = block.rows(tile);
                    nest.pass(&Pass { head, keys, values, slot: rows.start - block.first_row(), rows });
                });
            });
        });
    });
    Dim::product(&grid)
}

/// The greater, passing over a NaN, which reaches every result through the total anyway.
fn greater<'k>(a: Val<'k>, b: Val<'k>) -> Val<'k> {
    a.unless(b.gt(a), b)
}

impl<'k> Nest<'k, '_> {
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

    fn number(&self, value: f64) -> Val<'k> {
        self.k.bits(F32, 0).like(value)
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
            let logit = point.lanes().fill(logit, self.number(f64::NEG_INFINITY));
            self.weights.store(start + key, Lanes::all(lanes), logit);
            vec![greater(peaks[0], logit)]
        });
        let peak = fold_lanes(peaks[0], greater);
        self.running.store(state, Lanes::ONE, peak);
        self.running.store(state + 2, Lanes::ONE, self.guarded(decay(old - peak)));
    }

    /// A NaN stays out of the sums if it is to count as 0. The total still shows it.
    fn guarded(&self, weight: Val<'k>) -> Val<'k> {
        if self.attention.zeroes_nan { weight.unless(weight.is_nan(), 0) } else { weight }
    }

    fn weigh(&self, pass: &Pass<'k, '_>, row: Val<'k>) {
        let (k, span, state, lanes) = (self.k, pass.values.span, self.state(pass, row), Lanes::all(self.tile.lanes));
        let (peak, start) = (self.running.get(state), row * STRIP_KEYS);
        let totals = k.fold(
            start..start + span.count,
            k.int(lanes.count),
            &[self.number(0.0).splat(lanes.count)],
            |at, totals| {
                let weight = decay(self.weights.load(at, lanes) - peak);
                self.weights.store(at, lanes, self.guarded(weight));
                vec![totals[0] + weight]
            },
        );
        let earlier = self.earlier(span, state + 1, 0.0) * self.running.get(state + 2);
        self.running.store(state + 1, Lanes::ONE, earlier + fold_lanes(totals[0], |a, b| a + b));
    }

    fn mix(&self, pass: &Pass<'k, '_>, height: usize) {
        let (k, lanes) = (self.k, Lanes::all(self.tile.lanes));
        let rows = Vec::from_iter((0..height).map(|row| k.int(row * STRIP_KEYS)));
        self.multiply((self.weights, &rows, k.int(1)), &pass.values, |row, column, sum| {
            let (place, left) = ((pass.slot + row) * self.width + column, self.state(pass, k.int(row)) + 2);
            let total = || vec![self.sums.load(place, lanes).mul_add(self.running.get(left), sum)];
            self.sums.store(place, lanes, k.choose(pass.values.span.is_first(), || vec![sum], total)[0]);
        });
    }

    fn finish(&self, pass: &Pass<'k, '_>, row: Val<'k>) {
        let (k, mix, Stage { formula, target, .. }) = (self.k, &self.attention.mix, self.stage);
        let (total, lanes) = (self.running.get(self.state(pass, row) + 1), self.tile.lanes);
        let weightless = if self.attention.zeroes_nan { !total.gt(0) } else { k.dim(&mix.depth[0]).eq(0) };
        let factor = (self.number(1.0) / total).unless(weightless, 0);
        let (at, start) = ([pass.head, pass.rows.start + row], (pass.slot + row) * self.width);
        fold_results((mix, &formula.shape), at, k.int(0)..k.dim(&mix.columns), lanes, &[], |point, column, _| {
            point.store(target, point.finish(formula, self.sums.load(start + column, Lanes::all(lanes)) * factor));
            vec![]
        });
    }
}

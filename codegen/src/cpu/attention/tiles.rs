//! Attention for many queries, as two register-tiled products.
//!
//! ```text
//! for each task: a head, and a block of up to 256 queries
//!   for each strip of 256 keys that some query of the block sees      pack its keys and its values
//!     for each tile of queries, as far as one of them sees            score, weigh and mix
//!   take each query through the epilogue
//! ```

use std::ops::Range;

use rulec_ir::DType::{F32, I64};
use rulec_ir::Dim;

use super::query::{FIRST_PEAK, Query, Scores, guarded, hull, overlap};
use crate::Cpu;
use crate::cpu::blocks::{Block, Depth, Rows, Span, Step};
use crate::cpu::panel::Strip;
use crate::cpu::product::row_starts;
use crate::cpu::tile::{Factors, Tile};
use crate::fuse::{Attention, Stage, Words};
use crate::kernel::{Array, Builder, Lanes, Val, coordinates, decay};

const BLOCK_QUERIES: usize = 256;
/// A multiple of every tile's width that attention uses.
const STRIP_KEYS: usize = 256;
/// How far these lie after a query's peak in [`Nest::running`].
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
    /// For each query of the block: the peak, the total, and the share of earlier strips that is left.
    running: Array<'k>,
    /// For each query of the block, the first key that it sees and the one after its last.
    seen: Array<'k>,
    /// For each query of the block, `width` sums.
    sums: Array<'k>,
    width: usize,
}

/// One tile's passage over a strip of keys.
struct Pass<'k, 'a> {
    head: Val<'k>,
    keys: Strip<'k, 'a>,
    values: Strip<'k, 'a>,
    /// As much of the strip as the tile needs.
    span: &'a Span<'k>,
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
    let seen = k.scratch(I64, 2 * rows.most_in_block());
    Nest { k, stage, attention, tile, rows, weights, running, seen, sums, width }.tasks(features, key_room, value_room)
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
            let rows = block.all_rows();
            let seen = hull(rows.clone(), |row| self.start(&self.query(head, row), row - rows.start));
            by_feature.for_strips(k, |features| {
                by_key.for_strips(k, |span| {
                    self.within(
                        span,
                        |keys| overlap(keys, &seen, tile.columns()),
                        &seen,
                        |span| {
                            let (memory, panels) = (value_room, k.int(self.width / tile.columns()));
                            let values =
                                Strip { batch, span, first_column: start, panels, tile, memory, start, nibbles: None };
                            let (first_column, panels) = (span.steps.start, span.count.div_ceil(tile.columns()));
                            let keys = Strip {
                                batch: key_batch,
                                span: features,
                                first_column,
                                panels,
                                memory: key_room,
                                ..values
                            };
                            self.attend_to(head, &block, keys, values);
                        },
                    );
                });
            });
            k.for_each(rows.clone(), |row| {
                let (slot, lanes) = (row - rows.start, Lanes::all(tile.lanes));
                let sums = |column| self.sums.load(slot * self.width + column, lanes);
                self.query(head, row).finish(self.stage, self.running.get(slot * 3 + TOTAL), sums);
            });
        });
        Dim::product(&grid)
    }

    fn query(&self, head: Val<'k>, row: Val<'k>) -> Query<'k, '_> {
        Query { attention: self.attention, head, row, lanes: self.tile.lanes }
    }

    /// Sets what a query has before its first key, and gives the keys that it sees.
    fn start(&self, query: &Query<'k, '_>, slot: Val<'k>) -> Range<Val<'k>> {
        let (k, lanes, seen) = (self.k, self.tile.lanes, query.seen());
        self.running.store(slot * 3, Lanes::ONE, k.number(F32, FIRST_PEAK));
        self.running.store(slot * 3 + TOTAL, Lanes::ONE, k.zero(F32));
        for column in (0..self.width).step_by(lanes) {
            self.sums.store(slot * self.width + column, Lanes::all(lanes), k.zero(F32));
        }
        self.seen.store(slot * 2, Lanes::ONE, seen.start);
        self.seen.store(slot * 2 + 1, Lanes::ONE, seen.end);
        seen
    }

    fn seen_from(&self, slot: Val<'k>) -> Range<Val<'k>> {
        self.seen.get(slot * 2)..self.seen.get(slot * 2 + 1)
    }

    /// Runs `body` on what `trim` leaves of a strip, unless none of that is `seen`.
    fn within(
        &self,
        span: &Span<'k>,
        trim: impl FnOnce(&Range<Val<'k>>) -> Range<Val<'k>>,
        seen: &Range<Val<'k>>,
        body: impl FnOnce(&Span<'k>),
    ) {
        if self.attention.range.is_none() {
            return body(span);
        }
        let steps = trim(&span.steps);
        self.k.when(steps.start.max(seen.start).lt(steps.end), || body(&span.part(steps.clone())));
    }

    /// Packs a strip of keys and of values, and takes each tile of the block over them.
    fn attend_to(&self, head: Val<'k>, block: &Block<'k>, keys: Strip<'k, '_>, values: Strip<'k, '_>) {
        for (strip, product) in [(keys, &self.attention.scores), (values, &self.attention.mix)] {
            strip.pack_matrix(product.right_matrix().expect("attention multiplies matrices"));
        }
        self.k.for_each(block.tiles.clone(), |tile| {
            let rows = block.rows(tile);
            let slot = rows.start - block.first_row();
            let seen = hull(slot..rows.end - block.first_row(), |slot| self.seen_from(slot));
            self.within(
                values.span,
                |keys| keys.start..keys.end.min(seen.end),
                &seen,
                |span| {
                    let keys = Strip { panels: span.count.div_ceil(self.tile.columns()), ..keys };
                    self.pass(&Pass { head, keys, values, span, slot, rows });
                },
            );
        });
    }

    fn pass(&self, pass: &Pass<'k, '_>) {
        let (k, count) = (self.k, pass.rows.end - pass.rows.start);
        self.rows.by_height(&pass.rows, |height| self.score(pass, height));
        k.for_each(k.int(0)..count, |row| self.find_peak(pass, row));
        k.for_each(k.int(0)..count, |row| self.weigh(pass, row));
        self.rows.by_height(&pass.rows, |height| self.mix(pass, height));
    }

    /// Calls `keep` with each sum of a tile of each panel, and its row and column.
    fn multiply(
        &self,
        (left, rows, stride): (Array<'k>, &[Val<'k>], Val<'k>),
        (strip, span): (&Strip<'k, '_>, &Span<'k>),
        keep: impl Fn(usize, Val<'k>, Val<'k>),
    ) {
        let Tile { vectors, lanes, .. } = self.tile;
        self.k.for_each(self.k.int(0)..strip.panels, |panel| {
            let (along, right) = (&|step: Step<'k>| step.number * stride, &|step| strip.load(panel, step));
            let sums = self.tile.sums(span, &Factors { left, rows, along, right, vectors, prefetch: &drop });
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
        self.multiply(queries, (&pass.keys, pass.keys.span), |row, key, sum| {
            self.weights.store(key + row * STRIP_KEYS, lanes, sum)
        });
    }

    /// Where a query's running values start.
    fn state(&self, pass: &Pass<'k, '_>, row: Val<'k>) -> Val<'k> {
        (pass.slot + row) * 3
    }

    fn scores(&self, pass: &Pass<'k, '_>, row: Val<'k>) -> Scores<'k> {
        Scores { memory: self.weights, start: row * STRIP_KEYS, keys: pass.span.steps.clone() }
    }

    fn find_peak(&self, pass: &Pass<'k, '_>, row: Val<'k>) {
        let (state, query) = (self.state(pass, row), self.query(pass.head, pass.rows.start + row));
        let old = self.running.get(state);
        let peak = query.find_peak(&self.scores(pass, row), &self.seen_from(pass.slot + row), old);
        self.running.store(state, Lanes::ONE, peak);
        self.running.store(state + SHARE, Lanes::ONE, guarded(self.attention, decay(old - peak)));
    }

    fn weigh(&self, pass: &Pass<'k, '_>, row: Val<'k>) {
        let (state, query) = (self.state(pass, row), self.query(pass.head, pass.rows.start + row));
        let total = query.weigh(&self.scores(pass, row), self.running.get(state));
        let earlier = self.running.get(state + TOTAL) * self.running.get(state + SHARE);
        self.running.store(state + TOTAL, Lanes::ONE, earlier + total);
    }

    fn mix(&self, pass: &Pass<'k, '_>, height: usize) {
        let (k, lanes) = (self.k, Lanes::all(self.tile.lanes));
        let rows = Vec::from_iter((0..height).map(|row| k.int(row * STRIP_KEYS)));
        self.multiply((self.weights, &rows, k.int(1)), (&pass.values, pass.span), |row, column, sum| {
            let (place, left) = ((pass.slot + row) * self.width + column, self.state(pass, k.int(row)) + SHARE);
            self.sums.store(place, lanes, self.sums.load(place, lanes).mul_add(self.running.get(left), sum));
        });
    }
}

//! The product of two operands that are codes in blocks. For 4-bit weights `[576, 960]` in blocks of 32, with VNNI:
//!
//! ```text
//! for each task: a block of up to 96 rows, and a group of 32 columns
//!   for each tile of 6 rows, or for the only row
//!     for each of the 18 blocks of the sum                 12 vectors of f32 totals
//!       for each of its 4 words of weights, in 2 steps     12 vectors of integer sums
//!       totals += sums · the row's scale · the columns' scales
//!     take the tile through the epilogue
//! ```
//!
//! The weights are unpacked in registers, so a single row reads each of their bytes once and nothing else.

use std::ops::Range;

use itertools::iproduct;
use rulec_ir::DType::{F32, I16, I32};
use rulec_ir::Dim;

use super::product::fold_results;
use crate::Cpu;
use crate::fuse::{Blocks, Coding, Formula, Multiplier, PANEL, Product, Stage, Words, div_ceil};
use crate::kernel::{Array, Builder, Cache, Lanes, Point, Val, coordinates};

const GROUP_PANELS: usize = 2;
const GROUP_COLUMNS: usize = GROUP_PANELS * PANEL;
/// Their codes stay in the second-level cache while the weights pass.
const BLOCK_TILES: usize = 16;
/// This many codes are taken with no loop. Their products fit sums of 16 bits, if the weights have at most 4.
const RUN_CODES: usize = 32;

#[derive(Clone, Copy)]
struct Tile {
    rows: usize,
    vectors: usize,
}

struct Nest<'k, 'a> {
    k: &'k Builder,
    stage: &'a Stage,
    product: &'a Product,
    blocks: &'a Blocks,
    lanes: usize,
    /// A row of the group for each row of a tile.
    totals: Array<'k>,
}

/// Where a tile's operands start.
struct Operands<'k> {
    rows: Vec<Val<'k>>,
    /// The panel of each vector, and its first lane in that.
    vectors: Vec<[Val<'k>; 2]>,
}

pub fn multiply(k: &Builder, stage: &Stage, product: &Product, blocks: &Blocks, target: &Cpu) -> Dim {
    // Each vector of a tile takes two registers.
    let tile = match (target.vector_registers(), blocks.coding.multiplier) {
        (32, Multiplier::Bytes | Multiplier::SignedBytes) => Tile { rows: 6, vectors: 2 },
        (32, _) => Tile { rows: 5, vectors: 2 },
        _ => Tile { rows: 5, vectors: 1 },
    };
    let totals = k.scratch(F32, tile.rows * GROUP_COLUMNS);
    Nest { k, stage, product, blocks, lanes: target.lanes(F32), totals }.tasks(tile)
}

impl<'k> Nest<'k, '_> {
    fn tasks(&self, tile: Tile) -> Dim {
        let (k, count, block_rows) = (self.k, self.product.row_count(), BLOCK_TILES * tile.rows);
        let grid = [div_ceil(&count, block_rows), div_ceil(&self.product.columns, GROUP_COLUMNS)];
        let single = Tile { rows: 1, vectors: (GROUP_COLUMNS / self.lanes).min(4) };
        k.for_tasks(|task| {
            let at = coordinates(task, &grid);
            let (end, group) = ((at[0] * block_rows + block_rows).min(k.dim(&count)), at[1]);
            k.for_steps(at[0] * block_rows..end, k.int(tile.rows), |first| {
                let rows = first..(first + tile.rows).min(end);
                let is_single = (rows.end - first).eq(1);
                k.when(is_single, || self.fill(single, &rows, group));
                if !count.surely_le(&Dim::ONE) {
                    k.when(!is_single, || self.fill(tile, &rows, group));
                }
                self.finish(rows, group);
            });
        });
        Dim::product(&grid)
    }

    /// Past the last row or panel, a tile does that one again.
    fn fill(&self, tile: Tile, rows: &Range<Val<'k>>, group: Val<'k>) {
        let (k, lanes, shape) = (self.k, self.lanes, &self.blocks.scales.shape);
        let start = |row: usize| Point::scalar(k, &[(rows.start + row).min(rows.end - 1)]).index(&self.product.left.at);
        k.for_steps(k.int(0)..k.int(GROUP_COLUMNS), k.int(tile.vectors * lanes), |column| {
            let place = |vector: usize| {
                let (panel, lane) = (column + vector * lanes).div_rem(PANEL);
                [(group * GROUP_PANELS + panel).min(k.dim(&shape[0]) - 1), lane]
            };
            let operands =
                Operands { rows: (0..tile.rows).map(start).collect(), vectors: (0..tile.vectors).map(place).collect() };
            let zeros = vec![k.zero(F32).splat(lanes); tile.rows * tile.vectors];
            let totals = k.fold(k.int(0)..k.dim(&shape[1]), k.int(1), &zeros, |block, totals| {
                self.add_scaled(&operands, block, &self.sums(&operands, block), totals)
            });
            for ((row, vector), total) in iproduct!(0..tile.rows, 0..tile.vectors).zip(totals) {
                self.totals.store(column + (row * GROUP_COLUMNS + vector * lanes), Lanes::all(lanes), total);
            }
        });
    }

    /// A word of the record of a row's block.
    fn left(&self, row: Val<'k>, block: Val<'k>, word: Val<'k>) -> Val<'k> {
        let records = self.k.array(self.product.left.buffer, I32, &Dim::ZERO);
        records.get(row + block * self.blocks.coding.record_words() + word)
    }

    /// Those of a block's codes, less what the weights' middle code adds to them.
    fn sums(&self, operands: &Operands<'k>, block: Val<'k>) -> Vec<Val<'k>> {
        let (k, coding) = (self.k, self.blocks.coding);
        let start =
            |&row| vec![self.left(row, block, k.int(coding.steps() + 1)).splat(self.lanes); operands.vectors.len()];
        let initial = Vec::from_iter(operands.rows.iter().flat_map(start));
        let (words, run) = (coding.size / coding.word_codes(), coding.size.min(RUN_CODES) / coding.word_codes());
        let add_run = |first: Val<'k>, sums: &[Val<'k>]| {
            let add_words = |sums: Vec<Val<'k>>| {
                (0..run).fold(sums, |sums, word| self.add_word(operands, block, first + word, sums))
            };
            if coding.multiplier != Multiplier::BytePairs {
                return add_words(sums.to_vec());
            }
            let pairs = add_words(vec![k.zero(I16).splat(2 * self.lanes); sums.len()]);
            pairs.into_iter().zip(sums).map(|(pairs, &sum)| pairs.pair_sums() + sum).collect()
        };
        if run == words {
            add_run(k.int(0), &initial)
        } else {
            k.fold(k.int(0)..k.int(words), k.int(run), &initial, add_run)
        }
    }

    fn add_word(&self, operands: &Operands<'k>, block: Val<'k>, word: Val<'k>, mut sums: Vec<Val<'k>>) -> Vec<Val<'k>> {
        let (k, Blocks { coding, codes, .. }, lanes) = (self.k, self.blocks, self.lanes);
        let (memory, number) =
            (k.array(codes.buffer, I32, &Dim::ZERO), block * (coding.size / coding.word_codes()) + word);
        let load = |(vector, &[panel, lane]): (usize, &[Val<'k>; 2])| {
            let index = Point::scalar(k, &[panel, number, lane]).index(&codes.at);
            if (vector * lanes).is_multiple_of(PANEL) {
                // The same place of the next group, which is this thread's next task.
                memory.prefetch(index + k.dim(&codes.at.strides[0]) * GROUP_PANELS, Cache::Second);
            }
            memory.load(index, Lanes::all(lanes))
        };
        let packed = Vec::from_iter(operands.vectors.iter().enumerate().map(load));
        for step in 0..coding.word_steps() {
            let weights = Vec::from_iter(packed.iter().map(|&word| (word >> (step * coding.bits)) & mask(*coding)));
            for (&row, sums) in operands.rows.iter().zip(sums.chunks_mut(weights.len())) {
                let left = self.left(row, block, word * coding.word_steps() + step).splat(lanes);
                sums.iter_mut()
                    .zip(&weights)
                    .for_each(|(sum, &weights)| *sum = add_products(*coding, weights, left, *sum));
            }
        }
        sums
    }

    fn add_scaled(
        &self,
        operands: &Operands<'k>,
        block: Val<'k>,
        sums: &[Val<'k>],
        totals: &[Val<'k>],
    ) -> Vec<Val<'k>> {
        let (k, Blocks { coding, scales, shifts, .. }) = (self.k, self.blocks);
        let by_column = |formula: &Formula| {
            let point = |&[panel, lane]: &[Val<'k>; 2]| Point::in_row(&[panel, block], lane, Lanes::all(self.lanes));
            // A single row waits for memory, and these are up to a fifth of what it reads.
            for place in operands.vectors.iter().step_by(PANEL / self.lanes).filter(|_| operands.rows.len() == 1) {
                for view in formula.loads() {
                    let (point, next_group) = (point(place), k.dim(&view.at.strides[0]) * GROUP_PANELS);
                    point.array(view).prefetch(point.index(&view.at) + next_group, Cache::Second);
                }
            }
            Vec::from_iter(operands.vectors.iter().map(|place| point(place).evaluate(formula)))
        };
        let (scales, shifts) = (by_column(scales), shifts.as_ref().map(by_column));
        let add = |((&row, vector), (sum, &total)): ((&Val<'k>, usize), (&Val<'k>, &Val<'k>))| {
            let [scale, start] = [0, 1].map(|after| self.left(row, block, k.int(coding.steps() + after)));
            let shifted = |sum, shifts: &Vec<Val<'k>>| shifts[vector].mul_add(start.convert(F32), sum);
            shifts.iter().fold(sum.convert(F32), shifted).mul_add(scales[vector] * scale.bitcast(F32), total)
        };
        iproduct!(&operands.rows, 0..scales.len()).zip(sums.iter().zip(totals)).map(add).collect()
    }

    fn finish(&self, rows: Range<Val<'k>>, group: Val<'k>) {
        let (k, lanes, Stage { formula, target, .. }) = (self.k, self.lanes, self.stage);
        let first = group * GROUP_COLUMNS;
        let columns = first..(first + GROUP_COLUMNS).min(k.dim(&self.product.columns));
        k.for_each(rows.clone(), |row| {
            let totals = (row - rows.start) * GROUP_COLUMNS - first;
            fold_results((self.product, &formula.shape), [k.int(0), row], columns, lanes, &[], |point, column, _| {
                point.store(target, point.finish(formula, self.totals.load(totals + column, Lanes::all(lanes))));
                vec![]
            });
        });
    }
}

/// Keeps the lowest code of each part of a word.
fn mask(coding: Coding) -> usize {
    (0..coding.parts()).map(|part| ((1 << coding.bits) - 1) << (part * 32 / coding.parts())).sum()
}

fn add_products<'k>(coding: Coding, weights: Val<'k>, left: Val<'k>, sum: Val<'k>) -> Val<'k> {
    match coding.multiplier {
        Multiplier::Bytes => weights.dot_add(Words::Bytes, left, sum),
        Multiplier::Halves => weights.dot_add(Words::Halves, left, sum),
        Multiplier::SignedBytes => weights.signed_dot_add(left, sum),
        Multiplier::BytePairs => sum + weights.byte_pairs(left),
    }
}

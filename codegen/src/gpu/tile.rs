//! A block's tile of a product: which sums each thread keeps in registers, and how they leave.

use std::array::from_fn;

use itertools::{Itertools, iproduct};
use rulec_ir::{DType, Dim};

use super::{VECTOR, lanes_for, locate};
use crate::fuse::{Product, Stage, Words};
use crate::kernel::{Array, Builder, Lanes, Point, Val, WARP};

/// Without tensor cores, this many neighbouring threads share the same rows.
pub const ACROSS: usize = 16;
/// With them, this many warps do.
const WARPS_ACROSS: usize = 4;
/// The rows that go through shared memory to the epilogue at a time.
const BAND: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    /// Each thread multiplies and adds for itself.
    Plain(Words),
    /// Tensor cores.
    Tf32,
    Halves,
}

#[derive(Clone, Copy)]
pub struct Tiling {
    pub rows: usize,
    pub columns: usize,
    /// The steps of a strip.
    pub depth: usize,
    pub threads: usize,
    pub engine: Engine,
}

/// Shared memory over `[words of depth, pitch]`, with a line in each column.
#[derive(Clone, Copy)]
pub struct Strip<'k> {
    pub memory: Array<'k>,
    pub start: Val<'k>,
    pub pitch: usize,
}

impl Engine {
    /// The steps of depth in a word of shared memory.
    pub fn parts(self) -> usize {
        if self == Engine::Halves { 2 } else { 1 }
    }

    /// The padding spreads a warp's accesses over the banks, and keeps vectors aligned.
    pub fn pitch(self, lines: usize) -> usize {
        lines + if matches!(self, Engine::Plain(_)) { 4 } else { 8 }
    }
}

impl Tiling {
    /// 64 sums for each thread, for products that fill the GPU with such tiles.
    pub fn large(engine: Engine) -> Tiling {
        Tiling {
            rows: 128,
            columns: 128,
            depth: if matches!(engine, Engine::Plain(_)) { 8 } else { 16 },
            threads: 256,
            engine,
        }
    }

    pub fn small(engine: Engine) -> Tiling {
        Tiling { rows: 32, columns: 64, depth: 16 * engine.parts(), threads: 128, engine }
    }

    /// The columns in each of a thread's vectors of sums, without tensor cores.
    fn lanes(&self) -> usize {
        VECTOR.min(self.columns / ACROSS)
    }

    /// The first row of each of this thread's groups of rows, and the first column of each of its groups of columns.
    /// A group is a vector's worth, or with tensor cores the warp's 16 rows or 8 columns.
    fn groups<'k>(&self, k: &'k Builder) -> [Vec<Val<'k>>; 2] {
        let (unit, across, sizes) = match self.engine {
            Engine::Plain(_) => (1, ACROSS, [VECTOR, self.lanes()]),
            _ => (WARP, WARPS_ACROSS, [16, 8]),
        };
        let (down, right) = k.thread().div_rem(unit).0.div_rem(across);
        let spread = |place: Val<'k>, places: usize, size: usize, total: usize| {
            (0..total).step_by(places * size).map(|start| place * size + start).collect()
        };
        [spread(down, self.threads / unit / across, sizes[0], self.rows), spread(right, across, sizes[1], self.columns)]
    }

    /// This thread's sums before the first strip. Without tensor cores they go row by row.
    pub fn zeros<'k>(&self, k: &'k Builder, dtype: DType) -> Vec<Val<'k>> {
        let lanes = if matches!(self.engine, Engine::Plain(_)) { self.lanes() } else { 4 };
        vec![k.zero(dtype).splat(lanes); self.rows * self.columns / self.threads / lanes]
    }

    pub fn accumulate<'k>(&self, left: Strip<'k>, right: Strip<'k>, sums: &[Val<'k>]) -> Vec<Val<'k>> {
        let (k, mut sums) = (left.start.k, sums.to_vec());
        let [rows, columns] = self.groups(k);
        let Engine::Plain(words) = self.engine else {
            let (group, member) = (k.thread() & (WARP - 1)).div_rem(4);
            let word = |strip: Strip<'k>, word: usize, line: Val<'k>| {
                strip.memory.viewed_as(DType::U32).get(strip.start + (member + word) * strip.pitch + line + group)
            };
            for first in (0..self.depth / self.engine.parts()).step_by(8) {
                let a =
                    rows.iter().map(|&row| from_fn(|n| word(left, first + n / 2 * 4, row + n % 2 * 8))).collect_vec();
                let b = columns.iter().map(|&column| from_fn(|n| word(right, first + n * 4, column))).collect_vec();
                for (sum, (&a, &b)) in sums.iter_mut().zip(iproduct!(&a, &b)) {
                    *sum = k.multiply(self.engine == Engine::Halves, a, b, *sum);
                }
            }
            return sums;
        };
        for step in 0..self.depth {
            let vectors = |strip: Strip<'k>, lines: &[Val<'k>], lanes: usize| {
                let load =
                    |&line: &Val<'k>| strip.memory.load(strip.start + line + step * strip.pitch, Lanes::all(lanes));
                lines.iter().map(load).collect_vec()
            };
            let (a, b) = (vectors(left, &rows, VECTOR), vectors(right, &columns, self.lanes()));
            for (sum, (a, lane, &b)) in sums.iter_mut().zip(iproduct!(&a, 0..VECTOR, &b)) {
                *sum = a.lane(lane).dot_add(words, b, *sum);
            }
        }
        sums
    }

    /// This thread's sums as vectors, each with its row and first column in the tile.
    pub fn pieces<'k>(&self, sums: &[Val<'k>]) -> Vec<[Val<'k>; 3]> {
        let k = sums[0].k;
        let [rows, columns] = self.groups(k);
        if matches!(self.engine, Engine::Plain(_)) {
            let places = iproduct!(&rows, 0..VECTOR, &columns);
            return places.zip(sums).map(|((&row, lane, &column), &sum)| [row + lane, column, sum]).collect();
        }
        let (group, member) = (k.thread() & (WARP - 1)).div_rem(4);
        let halves = |((&row, &column), &sum): ((&Val<'k>, &Val<'k>), &Val<'k>)| {
            [0, 1usize]
                .map(|half| [row + group + 8 * half, column + member * 2, sum.shuffle(sum, 2 * half..2 * half + 2)])
        };
        iproduct!(&rows, &columns).zip(sums).flat_map(halves).collect()
    }

    /// Takes the sums through the stage's epilogue. They pass through shared memory, which must be free, so that the
    /// epilogue is written once and its accesses follow the target's order. `corner` is the matrix, row and column.
    pub fn finish<'k>(&self, stage: &Stage, product: &Product, corner: [Val<'k>; 3], sums: &[Val<'k>]) {
        let (k, pitch, Stage { formula, target, .. }) = (corner[0].k, self.columns + VECTOR, stage);
        let (band, pieces, last) =
            (k.overlay(sums[0].ty.dtype, BAND * pitch), self.pieces(sums), formula.shape.len() - 1);
        let downwards = target.at.strides[last] != Dim::ONE && target.at.strides[product.row_axes.end - 1] == Dim::ONE;
        let lanes = lanes_for(Some(target), &formula.shape, last);
        k.for_steps(k.int(0)..k.int(self.rows), k.int(BAND), |top| {
            for &[row, column, sum] in &pieces {
                let store = || band.store((row & (BAND - 1)) * pitch + column, Lanes::all(sum.ty.lanes), sum);
                k.when((row & !(BAND - 1)).eq(top), store);
            }
            k.barrier();
            k.for_steps(k.thread() * lanes..k.int(BAND * self.columns), k.int(self.threads * lanes), |position| {
                let (outer, inner) = position.div_rem(if downwards { BAND } else { self.columns });
                let (row, column) = if downwards { (inner, outer) } else { (outer, inner) };
                let at = [corner[0], corner[1] + top + row, corner[2] + column];
                k.when(at[1].lt(k.dim(&product.row_count())) & at[2].lt(k.dim(&product.columns)), || {
                    let point = result_point(product, &formula.shape, at, lanes);
                    point.store(target, point.finish(formula, band.load(row * pitch + column, Lanes::all(lanes))));
                });
            });
            if self.rows > BAND {
                k.barrier();
            }
        });
    }
}

/// A matrix, row and column of a product as a point of its epilogue, whose shape is `space`.
pub fn result_point<'k>(product: &Product, space: &[Dim], at: [Val<'k>; 3], lanes: usize) -> Point<'k> {
    let rows = &product.row_axes;
    let parts = [0..rows.start, rows.clone(), rows.end..space.len()];
    let coordinates =
        parts.into_iter().zip(at).flat_map(|(axes, position)| locate(position, &space[axes])).collect_vec();
    Point::new(at[0].k, &[&coordinates], space.len() - 1, Lanes::all(lanes))
}

//! The block of sums that a product keeps in registers, and the loop that adds to it.

use rulec_ir::{DType, Dim};

use super::blocks::{Span, Step};
use crate::Cpu;
use crate::fuse::Words;
use crate::kernel::{Array, Val};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    pub dtype: DType,
    pub words: Words,
    pub rows: usize,
    pub vectors: usize,
    pub lanes: usize,
}

/// Each row has an address in a general register, and x86-64 has few of them.
const MAX_ROWS: usize = 8;

/// What a tile multiplies.
pub struct Factors<'k, 'a> {
    pub left: Array<'k>,
    /// Where each row starts in `left`.
    pub rows: &'a [Val<'k>],
    /// How far into its row a step lies.
    pub along: &'a dyn Fn(Step<'k>) -> Val<'k>,
    /// A step's vectors of the right operand, and their number.
    pub right: &'a dyn Fn(Step<'k>) -> Vec<Val<'k>>,
    pub vectors: usize,
    /// Called once in each round of the loop.
    pub prefetch: &'a dyn Fn(Step<'k>),
}

impl Tile {
    /// The tile that wastes least on a product with this many columns.
    pub fn choose(target: &Cpu, dtype: DType, words: Words, columns: &Dim) -> Tile {
        let (lanes, registers) = (target.lanes(dtype), target.vector_registers());
        // Beside the sums and one row of the panel, registers hold broadcasts, and products on their way to a sum.
        let spare = if words == Words::SmallBytes { 3 } else { 2 };
        let tile = |vectors: usize| Tile {
            dtype,
            words,
            rows: ((registers - vectors - spare) / vectors).min(MAX_ROWS),
            vectors,
            lanes,
        };
        let Some(columns) = columns.as_usize() else { return tile(2) };
        // A narrow tile loads more for each multiplication. The costs are percentages.
        let choices: &[(usize, u128)] =
            if registers >= 32 { &[(4, 100), (3, 100), (2, 105), (1, 140)] } else { &[(2, 100), (1, 140)] };
        let cost = |&&(vectors, cost): &&(usize, u128)| columns.next_multiple_of(vectors * lanes) as u128 * cost;
        tile(choices.iter().min_by_key(cost).map_or(2, |&(vectors, _)| vectors))
    }

    pub fn columns(self) -> usize {
        self.vectors * self.lanes
    }

    /// How many steps one round of the loop takes. Low tiles are rare, and not worth the time to compile.
    pub fn unroll(self, height: usize) -> usize {
        match self.words {
            _ if height + 1 < self.rows => 1,
            // LLVM regroups unrolled integer sums, and runs out of registers.
            Words::Halves | Words::SmallBytes => 1,
            _ if self.rows * self.columns() >= 256 => 2,
            _ => 4,
        }
    }

    /// The sums over `span`, row by row.
    pub fn sums<'k>(self, span: &Span<'k>, factors: &Factors<'k, '_>) -> Vec<Val<'k>> {
        let Factors { left, rows, along, right, vectors, prefetch } = *factors;
        let zeros = vec![span.count.k.bits(self.dtype, 0).splat(self.lanes); rows.len() * vectors];
        let add_products = |sums: Vec<Val<'k>>, &step: &Step<'k>| -> Vec<Val<'k>> {
            let (right, along) = (right(step), along(step));
            let update = |(&row, sums): (&Val<'k>, &[Val<'k>])| {
                let factor = left.get(row + along).splat(self.lanes);
                right.iter().zip(sums).map(|(&right, &sum)| factor.dot_add(self.words, right, sum)).collect::<Vec<_>>()
            };
            rows.iter().zip(sums.chunks(vectors)).flat_map(update).collect()
        };
        span.fold(self.unroll(rows.len()), &zeros, |steps, sums| {
            prefetch(steps[0]);
            steps.iter().fold(sums.to_vec(), add_products)
        })
    }
}

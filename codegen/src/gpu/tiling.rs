//! The tiles that a product may be cut into, and the sizes at which each is used.
//!
//! A large tile reads least for its arithmetic, and a small one keeps more multiprocessors busy. The numbers follow from
//! a multiprocessor's registers and shared memory, and have not been tuned on a GPU.

use rulec_ir::Dim;

use super::engine::Engine;
use super::site::{parts_for, parts_to_reach};
use super::target::MULTIPROCESSORS;
use crate::fuse::{Product, div_ceil, exceeds};
use crate::kernel::{Factors, WARP};

/// The results that one block computes.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub rows: usize,
    pub columns: usize,
    /// How many warps share the rows, the columns and the depth.
    pub warps: [usize; 3],
    /// The depth of a strip, in the engine's grains, and how many strips are in shared memory at once.
    pub grains: usize,
    pub slots: usize,
    /// It is chosen if there are more than this many such tiles.
    enough: usize,
}

const fn tiling([rows, columns]: [usize; 2], warps: [usize; 3], [grains, slots]: [usize; 2], enough: usize) -> Tiling {
    Tiling { rows, columns, warps, grains, slots, enough }
}

/// The split engine has twice the sums for each result. With fewer warps or deeper strips, its large tile would spill.
const SPLIT: [Tiling; 3] = [
    tiling([128, 64], [4, 2, 1], [2, 4], 200),
    tiling([32, 64], [1, 2, 2], [4, 4], 80),
    tiling([16, 32], [1, 1, 4], [8, 4], 0),
];

const OTHERS: [Tiling; 3] = [
    tiling([128, 128], [2, 2, 1], [2, 4], MULTIPROCESSORS),
    tiling([64, 64], [2, 2, 1], [4, 4], 80),
    tiling([16, 32], [1, 1, 4], [8, 4], 0),
];

const PLAIN: [Tiling; 3] = [
    tiling([128, 64], [2, 2, 1], [2, 3], 200),
    tiling([32, 64], [1, 2, 2], [4, 4], 80),
    tiling([16, 32], [1, 1, 4], [8, 4], 0),
];

impl Tiling {
    /// Each with 1 at the sizes for which it is used, and 0 at the others.
    pub fn choices(product: &Product, engine: Engine) -> Vec<(Tiling, Dim)> {
        let tilings = match engine {
            Engine::Split => &SPLIT[..],
            Engine::Tensor(Factors::Halves(_) | Factors::Bytes | Factors::Tf32) => &OTHERS,
            // Wider sums would not fit the registers of a large tile.
            Engine::Plain(_) if product.sum_dtype().size() > 4 => &PLAIN[1..],
            Engine::Plain(_) | Engine::ShallowHalves => &PLAIN,
        };
        let mut left = Dim::ONE;
        let choose = |&tiling: &Tiling| {
            let chosen = &left * &tiling.suits(product);
            left = &left - &chosen;
            (tiling, chosen)
        };
        tilings.iter().map(choose).collect()
    }

    fn suits(&self, product: &Product) -> Dim {
        if self.enough == 0 {
            return Dim::ONE;
        }
        let fills = exceeds(&product.row_count(), self.rows / 2).minimum(&exceeds(&product.columns, self.columns / 2));
        fills.minimum(&exceeds(&Dim::product(&self.tiles(product)), self.enough))
    }

    pub fn threads(&self) -> usize {
        WARP * self.warps.iter().product::<usize>()
    }

    /// How many there are along the batch, the rows and the columns.
    pub fn tiles(&self, product: &Product) -> [Dim; 3] {
        let batch = Dim::product(&product.batch);
        [batch, div_ceil(&product.row_count(), self.rows), div_ceil(&product.columns, self.columns)]
    }

    /// The blocks among which each tile's `strips` are split.
    pub fn parts(&self, product: &Product, strips: &Dim, least_blocks: &Dim) -> Dim {
        /// Handing in a part takes about as long as this much depth does.
        const LEAST_GRAINS: usize = 32;
        if self.enough >= MULTIPROCESSORS {
            return Dim::ONE;
        }
        let tiles = Dim::product(&self.tiles(product));
        let usual = parts_for(&tiles, 2 * MULTIPROCESSORS, strips, LEAST_GRAINS.div_ceil(self.grains));
        usual.maximum(&parts_to_reach(least_blocks, &tiles, strips))
    }

    /// With fewer or shallower strips if need be, so that they take no more than `room` bytes.
    pub fn within(mut self, room: usize, bytes_of_slot: impl Fn(usize) -> usize) -> Tiling {
        while self.slots * bytes_of_slot(self.grains) > room && (self.slots > 2 || self.grains > self.warps[2]) {
            if self.slots > 2 {
                self.slots -= 1;
            } else {
                self.grains /= 2;
            }
        }
        self
    }
}

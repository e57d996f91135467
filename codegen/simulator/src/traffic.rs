//! Counts what a launch moves in global memory, and how well its warps do it.

use crate::registers::{Lanes, Mask, WARP, lanes_in};

/// The least that a GPU reads or writes of its memory.
const SECTOR_BYTES: u64 = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub bytes: u64,
    /// A warp's access *coalesces* if it touches no more sectors than its bytes need, with a quarter and one to spare
    /// for runs that start in the middle of a sector.
    pub coalesced_bytes: u64,
}

impl Traffic {
    /// That of `all` blocks, if this is that of `some`.
    pub(crate) fn scaled(self, some: usize, all: usize) -> Traffic {
        let scale = |bytes: u64| (u128::from(bytes) * all as u128 / some as u128) as u64;
        Traffic { bytes: scale(self.bytes), coalesced_bytes: scale(self.coalesced_bytes) }
    }

    /// One access of a warp, of `size` bytes in each lane of `mask`.
    pub(crate) fn count(&mut self, mask: Mask, addresses: &Lanes, size: usize) {
        let (mut sectors, mut count) = ([0; WARP], 0);
        for sector in lanes_in(mask).map(|lane| addresses[lane] / SECTOR_BYTES) {
            if !sectors[..count].iter().rev().any(|&seen| seen == sector) {
                sectors[count] = sector;
                count += 1;
            }
        }
        let bytes = u64::from(mask.count_ones()) * size as u64;
        let needed = bytes.div_ceil(SECTOR_BYTES);
        self.bytes += bytes;
        if count as u64 <= needed + needed / 4 + 1 {
            self.coalesced_bytes += bytes;
        }
    }
}

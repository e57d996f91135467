//! What a kernel is asked to do, and how it fails.

use std::ops::Range;

/// What went wrong, and at which instruction.
pub type Fault = String;

/// The order in which blocks run, and in which a block's warps run from one barrier to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Forward,
    Reverse,
    /// From this seed.
    Shuffled(u64),
}

#[derive(Clone, Debug)]
pub enum Parameter {
    Integer(i64),
    /// Points `offset` bytes into `buffer`, which is the only part of the allocation that may be reached through it.
    Pointer {
        allocation: usize,
        buffer: Range<usize>,
        offset: i64,
    },
}

pub struct Launch<'a> {
    pub kernel: &'a str,
    pub blocks: u32,
    pub threads: u32,
    pub shared_bytes: u32,
    pub parameters: &'a [Parameter],
    pub order: Order,
    /// Once its warps have done this many instructions, the other blocks are left out, unless the blocks count each
    /// other. Its results are then of no use, and its traffic is scaled up from the blocks that ran.
    pub sample: Option<u64>,
}

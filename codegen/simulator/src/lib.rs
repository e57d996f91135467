//! Runs the PTX that rulec writes, on a CPU, a warp at a time.
//!
//! It refuses what a GPU would fault on or leave undefined: an access that is misaligned or outside its buffer,
//! a barrier or a shuffle that some threads miss, and a race on shared memory.

mod arithmetic;
mod block;
mod collective;
mod convert;
mod decode;
mod memory;
mod registers;
mod syntax;

use std::ops::Range;

use decode::Kernel;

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
    pub parameters: &'a [Parameter],
    pub order: Order,
}

pub struct Module {
    kernels: Vec<Kernel>,
}

impl Module {
    pub fn parse(ptx: &str) -> Result<Module, Fault> {
        Ok(Module { kernels: syntax::entries(ptx)?.iter().map(Kernel::decode).collect::<Result<_, _>>()? })
    }

    /// Each of `allocations` counts as aligned for any access.
    pub fn run(&self, launch: &Launch, allocations: &mut [Vec<u8>]) -> Result<(), Fault> {
        let kernel = self.kernels.iter().find(|kernel| kernel.name == launch.kernel);
        block::run_grid(kernel.ok_or_else(|| format!("there is no kernel `{}`", launch.kernel))?, launch, allocations)
    }
}

//! Runs the PTX that rulec writes, on a CPU, a warp at a time.
//!
//! It refuses what a GPU would fault on or leave undefined: an access that is misaligned or outside its buffer,
//! a barrier or a shuffle that some threads miss, and a race on shared memory.

mod arithmetic;
mod background;
mod block;
mod collective;
mod convert;
mod decode;
mod form;
mod launch;
mod memory;
mod registers;
mod syntax;
mod traffic;

use decode::Kernel;
pub use launch::{Fault, Launch, Order, Parameter};
pub use traffic::Traffic;

pub struct Module {
    kernels: Vec<Kernel>,
}

impl Module {
    pub fn parse(ptx: &str) -> Result<Module, Fault> {
        Ok(Module { kernels: syntax::entries(ptx)?.iter().map(Kernel::decode).collect::<Result<_, _>>()? })
    }

    /// Each of `allocations` counts as aligned for any access.
    pub fn run(&self, launch: &Launch, allocations: &mut [Vec<u8>]) -> Result<Traffic, Fault> {
        let kernel = self.kernels.iter().find(|kernel| kernel.name == launch.kernel);
        block::run_grid(kernel.ok_or_else(|| format!("there is no kernel `{}`", launch.kernel))?, launch, allocations)
    }
}

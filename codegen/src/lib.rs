//! Core ops to a launch plan and machine code.
//!
//! `fuse` groups a graph's nodes into stages, `cpu` or `gpu` schedules each stage as a kernel in the IR of `kernel`,
//! `arena` places the buffers, and `llvm` makes and loads the machine code.

mod arena;
mod cpu;
mod fuse;
pub mod gpu;
mod kernel;
mod llvm;
mod plan;
mod support;
mod target;

use rulec_ir::{Graph, OpError, Tensor};

pub use llvm::{Emit, Entry, Kernels, Library, llvm_version, make_room_for};
pub use plan::{Argument, Buffer, BufferId, Extent, Grids, Guard, Launch, Plan, Port};
pub use support::supports;
pub use target::Target;

/// All that it takes to run a graph.
pub struct Compiled {
    pub plan: Plan,
    pub kernels: Kernels,
    /// The graph's stored tensors, shared and not copied.
    pub constants: Vec<Tensor>,
}

/// Compiles a typed graph of inputs, constants and nodes that [`supports`] accepts.
pub fn compile(graph: &Graph, target: &Target) -> Result<Compiled, OpError> {
    let fusion = fuse::fuse(graph, cpu::byte_products(target))?;
    let (plan, kernels) = cpu::schedule(&fusion, target)?;
    Ok(Compiled { plan, kernels: Kernels(kernels), constants: fusion.constants })
}

/// A plan with no inputs or outputs, whose launches reach the machine's greatest rates of flops and bytes.
pub fn probe(target: &Target) -> Compiled {
    let (plan, kernels) = cpu::probe(target);
    Compiled { plan, kernels: Kernels(kernels), constants: vec![] }
}

//! Core ops to a launch plan and machine code.
//!
//! `fuse` groups a graph's nodes into stages, `cpu` or `gpu` schedules each stage as a kernel in the IR of `kernel`,
//! `arena` places the buffers, and `llvm` makes and loads the machine code.

mod arena;
mod compiled;
mod cpu;
mod error;
mod flow;
mod fuse;
pub mod gpu;
mod image;
mod kernel;
mod link;
#[cfg_attr(not(feature = "llvm"), path = "no_llvm.rs")]
mod llvm;
pub mod offload;
mod plan;
mod support;
mod target;
mod weights;

pub use compiled::{Compiled, Emit, Entry, Kernels};
pub use cpu::{compile, probe};
pub use error::CodegenError;
pub use flow::{Flow, Loop, Reading, Register, Step};
pub use image::{Image, Target};
pub use link::link;
pub use llvm::{MachineCode, llvm_version};
pub use plan::{Argument, Buffer, BufferId, Extent, GRAIN_COST, Grids, Guard, Join, Launch, MAX_ELEMENTS, Plan, Port};
pub use support::supports;
pub use target::Cpu;

//! What code is made for, and what the runtime is handed.

use rulec_ir::{Block, Graph};
use serde::{Deserialize, Serialize};

use crate::compiled::{Compiled, Kernels};
use crate::error::CodegenError;
use crate::gpu::{self, Gpu};
use crate::plan::Plan;
use crate::target::Cpu;

#[derive(Clone, Hash)]
pub enum Target {
    Cpu(Cpu),
    Gpu(Gpu),
}

/// All that it takes to make a program, as plain data.
#[derive(Serialize, Deserialize)]
pub struct Image {
    pub plan: Plan,
    /// A CPU's is [a bundle](Kernels::bundle), and a GPU's is PTX.
    pub object: Block,
    /// The elements of the graph's stored tensors, shared and not copied.
    pub constants: Vec<Block>,
}

impl Target {
    /// The graph is typed, and holds only inputs, constants and nodes that [`supports`](crate::supports) accepts.
    pub fn schedule(&self, graph: &Graph) -> Result<Compiled, CodegenError> {
        match self {
            Target::Cpu(cpu) => crate::compile(graph, cpu),
            Target::Gpu(gpu) => gpu::compile(graph, gpu),
        }
    }

    pub fn object(&self, kernels: &Kernels) -> Result<Block, CodegenError> {
        Ok(Block(match self {
            Target::Cpu(cpu) => kernels.bundle(cpu)?.into(),
            Target::Gpu(gpu) => kernels.ptx(gpu.architecture)?.into(),
        }))
    }

    pub fn emit(&self, compiled: Compiled) -> Result<Image, CodegenError> {
        Ok(Image::new(self.object(&compiled.kernels)?, compiled))
    }
}

impl Image {
    pub fn new(object: Block, Compiled { plan, constants, .. }: Compiled) -> Image {
        Image { plan, object, constants: constants.iter().map(|tensor| Block(tensor.bytes().clone())).collect() }
    }
}

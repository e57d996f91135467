//! Graphs of core ops to machine code that is not loaded yet.

use std::hash::Hash;
use std::sync::Arc;

use bytes::Bytes;
use rulec_codegen::{Compiled, Emit, Kernels, Plan, Target};
use rulec_ir::{Block, Graph, OpError};
use serde::{Deserialize, Serialize};

use super::{Pool, Program};
use crate::{Backend, Executable, Meter};

/// All that it takes to make a program, as plain data. A GPU's object is PTX.
#[derive(Serialize, Deserialize)]
pub struct Image {
    pub(crate) plan: Plan,
    pub(crate) object: Block,
    /// The elements of the graph's stored tensors, shared and not copied.
    pub(crate) constants: Vec<Block>,
}

/// All that an object file depends on, besides the versions of rulec and LLVM.
#[derive(Hash)]
pub struct Source<'a> {
    kernels: &'a Kernels,
    target: &'a Target,
}

/// Keeps object files from one session to the next.
pub trait ObjectStore: Send + Sync {
    fn get(&self, source: &Source) -> Option<Block>;
    fn put(&self, source: &Source, object: &Block);
}

pub struct Compiler {
    /// This machine can run its code.
    pub target: Target,
    pub objects: Option<Box<dyn ObjectStore>>,
    /// Gives the same bytes, in a form that frees what memory it can when dropped, even if others hold them too.
    pub lend: fn(Bytes) -> Bytes,
    pub meter: Arc<Meter>,
}

impl Compiler {
    /// One that keeps nothing.
    pub fn new(target: Target) -> Compiler {
        Compiler { target, objects: None, lend: |bytes| bytes, meter: Arc::default() }
    }

    /// The graph is typed, and holds only inputs, constants and nodes that [`rulec_codegen::supports`] accepts.
    pub fn compile(&self, graph: &Graph) -> Result<Image, OpError> {
        self.emit(rulec_codegen::compile(graph, &self.target)?)
    }

    pub fn emit(&self, Compiled { plan, kernels, constants }: Compiled) -> Result<Image, OpError> {
        let source = Source { kernels: &kernels, target: &self.target };
        let object = match self.objects.as_ref().and_then(|objects| objects.get(&source)) {
            Some(object) => object,
            None => {
                let object = Block(kernels.emit(&self.target, Emit::Object)?.into());
                self.objects.iter().for_each(|objects| objects.put(&source, &object));
                object
            }
        };
        Ok(Image { plan, object, constants: constants.iter().map(|tensor| Block(tensor.bytes().clone())).collect() })
    }

    /// Packs the weights on `pool`. The image was made for this compiler's target.
    pub fn load(&self, Image { plan, object, constants }: Image, pool: &Pool) -> Result<Program, OpError> {
        let constants = constants.into_iter().map(|Block(bytes)| (self.lend)(bytes)).collect();
        Program::load(plan, &object.0, constants, pool, self.meter.clone())
    }
}

impl Backend for Compiler {
    fn schedule(&self, graph: &Graph) -> Result<Compiled, OpError> {
        rulec_codegen::compile(graph, &self.target)
    }

    fn emit(&self, compiled: Compiled) -> Result<Image, OpError> {
        Compiler::emit(self, compiled)
    }

    fn load(&self, image: Image, pool: &Pool) -> Result<Box<dyn Executable>, OpError> {
        Ok(Box::new(Compiler::load(self, image, pool)?))
    }

    fn shared_meter(&self) -> &Arc<Meter> {
        &self.meter
    }
}

//! What a session needs of any device.

use std::sync::Arc;

use rulec_codegen::Compiled;
use rulec_dsl::Library;
use rulec_ir::{Bindings, Datum, Graph, Node, OpError};

use crate::cpu::{Image, Pool};
use crate::{Meter, Timing, refusal};

/// The CPU, a GPU, its simulator, or a plug-in's device.
pub trait Device: Send + Sync {
    /// Why a node cannot be part of one of its programs.
    fn refusal(&self, library: &Library, graph: &Graph, node: &Node) -> Option<String>;

    /// Whether its programs are made of core ops. If not, they are made of the model's own.
    fn compiles(&self) -> bool;

    /// The program for one cluster.
    fn prepare(&self, library: &Library, graph: &Graph, pool: &Pool) -> Result<Box<dyn Executable>, OpError>;

    fn meter(&self) -> &Meter;
}

impl<B: Backend> Device for B {
    fn refusal(&self, library: &Library, graph: &Graph, node: &Node) -> Option<String> {
        refusal::of_compiler(library, graph, node)
    }

    fn compiles(&self) -> bool {
        true
    }

    fn prepare(&self, _: &Library, graph: &Graph, pool: &Pool) -> Result<Box<dyn Executable>, OpError> {
        self.load(self.emit(self.schedule(graph)?)?, pool)
    }

    fn meter(&self) -> &Meter {
        self.shared_meter()
    }
}

/// Makes graphs of core ops into programs, in three steps. What the second gives is plain data, and can be cached.
pub trait Backend: Send + Sync {
    /// The graph is typed, and holds only inputs, constants and nodes that [`rulec_codegen::supports`] accepts.
    fn schedule(&self, graph: &Graph) -> Result<Compiled, OpError>;

    fn emit(&self, compiled: Compiled) -> Result<Image, OpError>;

    /// Puts the code and the weights on the device. The image was made for the same target.
    fn load(&self, image: Image, pool: &Pool) -> Result<Box<dyn Executable>, OpError>;

    /// What its programs count their memory on.
    fn shared_meter(&self) -> &Arc<Meter>;
}

/// A loaded program, for every value of its graph's symbols and any number of runs at once.
pub trait Executable: Send + Sync {
    /// The most kernel launches of a run.
    fn launches(&self) -> usize;

    /// Whether it is for these sizes.
    fn admits(&self, bindings: &Bindings) -> bool;

    /// Puts the outputs in the place of the inputs, and adds the time of each launch to `profile`.
    fn run(
        &self,
        pool: &Pool,
        data: &mut Vec<Datum>,
        bindings: &Bindings,
        profile: Option<&mut Vec<Timing>>,
    ) -> Result<(), OpError>;

    /// A quicker way to run, at the sizes that the inputs' shapes give. `None` means that it did nothing. It may write an
    /// output over an input that nothing else holds, but on an error the inputs are as they were.
    fn offer(&self, _pool: &Pool, _data: &mut Vec<Datum>) -> Option<Result<(), OpError>> {
        None
    }
}

//! The launch plan: which kernels run, in what order, on what memory. Plain data, valid for every size.

use rulec_ir::{DType, Dim, Fact};
use serde::{Deserialize, Serialize};

/// A position in [`Plan::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BufferId(pub(crate) u32);

impl BufferId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a buffer lies. Offsets and sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Buffer {
    /// The caller's tensor at this position.
    Input(usize),
    /// One of [`Compiled::constants`](crate::Compiled::constants), read in place.
    Constant(usize),
    /// Part of the weights, which [`Plan::setup`] fills.
    Weights { offset: usize },
    /// Part of the arena. Buffers that are never live together may overlap.
    Arena { offset: Dim },
    /// Allocated anew by each run, and handed to the caller.
    Result { size: Dim },
    /// Fused away.
    Unused,
}

/// One 64-bit argument of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Argument {
    Address {
        buffer: BufferId,
        offset: Dim,
    },
    /// A size, a stride, or the bits of a scalar.
    Integer(Dim),
}

/// Ends the run with `message` if the first byte of `flag` is not 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    pub flag: BufferId,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub label: String,
    pub kernel: usize,
    pub arguments: Vec<Argument>,
    /// How many independent pieces the work has. They may run in any order, on any threads.
    pub tasks: Dim,
    pub flops: Dim,
    /// The size of what it reads and writes.
    pub bytes: Dim,
    /// Tested once the tasks are done. Later launches rely on it to stay inside their buffers.
    pub guard: Option<Guard>,
}

/// The type of an input or an output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<Dim>,
    /// Holds exactly its elements, in row-major order.
    pub buffer: BufferId,
}

/// A shape that must have no negative size, and a number of elements that can be counted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub shape: Vec<Dim>,
    /// The first node with that shape.
    pub node: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The launches stay inside their buffers only for sizes that satisfy these and `extents`.
    pub facts: Vec<Fact>,
    pub extents: Vec<Extent>,
    pub buffers: Vec<Buffer>,
    /// The number of distinct kernels.
    pub kernels: usize,
    /// Run once, to pack the weights. They involve no symbols, inputs, arena or results.
    pub setup: Vec<Launch>,
    pub launches: Vec<Launch>,
    /// The size of the packed weights.
    pub weights: usize,
    /// The sizes of the arena's parts.
    pub arena: Vec<Dim>,
    /// The size of the private memory that each thread needs.
    pub scratch: usize,
    /// Results that may be written over the input at a position, in the order of their buffers. No guard can fail
    /// once any of them is written.
    pub in_place: Vec<(BufferId, usize)>,
    /// Empty on a CPU.
    pub grids: Grids,
}

/// What a GPU's plan adds. There a launch's tasks are its blocks, and all guards share one buffer of flags, a byte
/// each, which is cleared before the run and read after it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grids {
    /// The threads in a block of each kernel.
    pub threads: Vec<u32>,
    /// The size of each buffer.
    pub sizes: Vec<Dim>,
    /// The most launches of a run. A stage may have several, of which one has blocks at any sizes.
    pub stages: usize,
}

impl Launch {
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> + '_ {
        self.arguments.iter().filter_map(|argument| match argument {
            Argument::Address { buffer, .. } => Some(*buffer),
            Argument::Integer(_) => None,
        })
    }
}

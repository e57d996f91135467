//! The launch plan: which kernels run, in what order, on what memory. Plain data, valid for every size.

use rulec_ir::{Bindings, DType, Dim, Fact, NodeName, OpError, Symbol};
use serde::{Deserialize, Serialize};

use crate::flow::Flow;

/// The most that a run allows in one tensor. It keeps counts of bytes far from where the arithmetic of dimensions saturates.
pub const MAX_ELEMENTS: usize = 1 << 56;

/// Work worth a microsecond or two, in flops, which is what it costs to hand tasks to another core.
pub const GRAIN_COST: u64 = 100_000;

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

/// Ends the run unless the i64 in `flag` is [`Guard::PASSED`]. Otherwise that is one of the values at fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    pub flag: BufferId,
    /// The node of the user's model, for the error.
    pub node: NodeName,
    /// The size of the axis that the values are positions in. With none, they are divisors.
    pub size: Option<Dim>,
}

impl Guard {
    /// An index that has this value is reported as one more.
    pub const PASSED: i64 = i64::MIN;

    /// `value` is the one at fault.
    pub fn error(&self, value: i64, bindings: &Bindings) -> OpError {
        let out_of_range =
            |size: &Dim| OpError::IndexOutOfRange { index: value, size: size.eval(bindings).unwrap_or(0) };
        self.size.as_ref().map_or(OpError::DivisionByZero, out_of_range).at(self.node.clone())
    }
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

/// An output that continues an input along an axis, as a decoder's cache does.
///
/// If `room` is 0, each has a dense buffer of its own. Otherwise they are one buffer, which is laid out as if that axis
/// had `room` elements, and that is no less than either has. Joins with the same symbol all do the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Join {
    pub input: usize,
    pub output: usize,
    pub axis: usize,
    pub room: Symbol,
    /// Whether a run may move the old elements, so that one which fails spoils a shared buffer.
    pub slides: bool,
}

/// A shape that must have no negative size, and a number of elements that can be counted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub shape: Vec<Dim>,
    /// The first node with that shape.
    pub node: NodeName,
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
    pub joins: Vec<Join>,
    /// Empty on a CPU.
    pub grids: Grids,
    /// If there is one, it takes the place of `launches`, and the ports have no buffers.
    pub flow: Option<Flow>,
    /// What the flow runs. They share this plan's kernels, constants and weights, and its setup does all their packing.
    pub blocks: Vec<Plan>,
}

impl Plan {
    /// Itself, and then its blocks.
    pub fn with_blocks(&self) -> impl Iterator<Item = &Plan> {
        [self].into_iter().chain(&self.blocks)
    }

    /// The numbers of the constants that a run may read.
    pub fn constants_of_runs(&self) -> impl Iterator<Item = usize> {
        self.with_blocks().flat_map(|plan| {
            let used = plan.launches.iter().flat_map(Launch::buffers).chain(plan.outputs.iter().map(|at| at.buffer));
            used.filter_map(
                |at| if let Buffer::Constant(number) = plan.buffers[at.index()] { Some(number) } else { None },
            )
        })
    }
}

/// What a GPU's plan adds. There a launch's tasks are its blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grids {
    /// The threads in a block of each kernel, and the bytes of its shared memory.
    pub threads: Vec<u32>,
    pub shared: Vec<u32>,
    /// Whether a launch may start before the one before it has ended, as every kernel waits for its turn.
    pub overlap: bool,
    /// Tested after the run, by `flags`: an i64 that says whether any has failed, and then each one's value. That is
    /// stored xor [`Guard::PASSED`], so that the host starts a run by clearing them all.
    pub guards: Vec<Guard>,
    pub flags: Option<BufferId>,
    /// Must be zeros before the first run, and each launch leaves it so.
    pub counters: Option<BufferId>,
    /// The size of each buffer.
    pub sizes: Vec<Dim>,
    /// How many elements each of a run's launches reads and writes.
    pub elements: Vec<Dim>,
    /// The most launches of a run. A stage may have several, of which one has blocks at any sizes.
    pub most_launches: usize,
}

impl Launch {
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> + '_ {
        self.arguments.iter().filter_map(|argument| match argument {
            Argument::Address { buffer, .. } => Some(*buffer),
            Argument::Integer(_) => None,
        })
    }
}

//! Joins the blocks of a [`Flow`] into one plan, in which they share equal kernels, constants and packed weights.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use rulec_ir::{Dim, Tensor, TensorType};
use rustc_hash::FxBuildHasher;

use crate::compiled::{Compiled, Kernels};
use crate::flow::{Flow, Step};
use crate::kernel::Kernel;
use crate::plan::{Argument, Buffer, BufferId, Join, Launch, Plan, Port};

/// A launch of the setup, less the place that it writes: its kernel, its tasks and its arguments.
type Packing = (usize, Dim, Vec<Argument>);

#[derive(Default)]
struct Linker {
    plan: Plan,
    kernels: IndexSet<Kernel, FxBuildHasher>,
    /// By the address and the length of their bytes.
    constants: IndexMap<(usize, usize), (Tensor, BufferId)>,
    /// The buffers that each has filled.
    packings: IndexMap<Packing, Vec<BufferId>>,
}

/// `blocks` are for a CPU. The ports are the names and types of the inputs, and of the outputs.
pub fn link(mut blocks: Vec<Compiled>, mut flow: Flow, ports: [Vec<(String, TensorType)>; 2]) -> Compiled {
    let joins = joins_of_ports(&blocks, &flow, ports[0].len());
    let rooms = blocks.iter_mut().flat_map(|block| block.plan.joins.drain(..)).map(|join| join.room);
    let rooms = IndexSet::<_>::from_iter(rooms.filter(|room| joins.iter().all(|join| join.room != *room)));
    flow.steps.splice(..0, rooms.into_iter().map(|room| Step::Bind(vec![(room, Dim::ZERO)])));
    let mut linker = Linker::default();
    let buffer = linker.add_buffer(Buffer::Unused);
    let port = |(name, ty): (String, TensorType)| Port { name, dtype: ty.dtype, shape: ty.shape.to_vec(), buffer };
    let [inputs, outputs] = ports.map(|ports| ports.into_iter().map(port).collect());
    blocks.into_iter().for_each(|block| linker.add_block(block));
    Compiled {
        plan: Plan { inputs, outputs, joins, kernels: linker.kernels.len(), flow: Some(flow), ..linker.plan },
        kernels: Kernels(linker.kernels.into_iter().collect()),
        constants: linker.constants.into_values().map(|(tensor, _)| tensor).collect(),
    }
}

/// The blocks' joins that continue one of the plan's `inputs` into one of its outputs, in every run, and out of the sight
/// of any other step. The others are left with a buffer for each side.
fn joins_of_ports(blocks: &[Compiled], flow: &Flow, inputs: usize) -> Vec<Join> {
    let mut uses = vec![0; flow.registers];
    flow.steps.iter().for_each(|step| step.visit_registers(&mut |register| uses[register] += 1));
    flow.outputs.iter().for_each(|&register| uses[register] += 1);
    let mut found = vec![];
    for step in &flow.steps {
        let Step::Run { block, reads, writes } = step else { continue };
        found.extend(blocks[*block].plan.joins.iter().filter_map(|join| {
            let (input, result) = (reads[join.input], writes[join.output]);
            let output = flow.outputs.iter().position(|&register| register == result)?;
            (input < inputs && (uses[input], uses[result]) == (1, 2))
                .then_some((*block, Join { input, output, ..*join }))
        }));
    }
    let everywhere = blocks.iter().flat_map(|block| &block.plan.joins).counts_by(|join| join.room);
    let in_block = found.iter().counts_by(|(block, join)| (*block, join.room));
    found.retain(|(block, join)| in_block[&(*block, join.room)] == everywhere[&join.room]);
    found.into_iter().map(|(_, join)| join).collect()
}

impl Linker {
    fn add_buffer(&mut self, buffer: Buffer) -> BufferId {
        self.plan.buffers.push(buffer);
        BufferId(self.plan.buffers.len() as u32 - 1)
    }

    fn constant(&mut self, tensor: &Tensor) -> BufferId {
        let key = (tensor.bytes().as_ptr().addr(), tensor.bytes().len());
        if !self.constants.contains_key(&key) {
            let buffer = self.add_buffer(Buffer::Constant(self.constants.len()));
            self.constants.insert(key, (tensor.clone(), buffer));
        }
        self.constants[&key].1
    }

    fn add_block(&mut self, Compiled { mut plan, kernels, constants }: Compiled) {
        let numbers = Vec::from_iter(kernels.0.into_iter().map(|kernel| self.kernels.insert_full(kernel).0));
        plan.setup.iter_mut().chain(&mut plan.launches).for_each(|launch| launch.kernel = numbers[launch.kernel]);
        let shared_constant = |buffer: &Buffer| match buffer {
            Buffer::Constant(number) => Some(self.constant(&constants[*number])),
            _ => None,
        };
        let mut shared = Vec::from_iter(plan.buffers.iter().map(shared_constant));
        for launch in std::mem::take(&mut plan.setup) {
            self.add_packing(launch, &plan, &mut shared);
        }
        for (buffer, shared) in plan.buffers.iter_mut().zip(shared) {
            shared.inspect(|shared| *buffer = self.plan.buffers[shared.index()].clone());
        }
        self.plan.scratch = self.plan.scratch.max(plan.scratch);
        self.plan.blocks.push(plan);
    }

    /// `shared` has the whole plan's buffer for each of the block's that is filled by now. The launch fills its others.
    fn add_packing(&mut self, launch: Launch, block: &Plan, shared: &mut [Option<BufferId>]) {
        let filled = IndexSet::<BufferId>::from_iter(launch.buffers().filter(|own| shared[own.index()].is_none()));
        let arguments = |shared: &[Option<BufferId>]| {
            let placeholder = |own| BufferId(u32::MAX - filled.get_index_of(own).unwrap_or(0) as u32);
            Vec::from_iter(launch.arguments.iter().map(|argument| match argument {
                Argument::Address { buffer, offset } => {
                    let buffer = shared[buffer.index()].unwrap_or_else(|| placeholder(buffer));
                    Argument::Address { buffer, offset: offset.clone() }
                }
                Argument::Integer(_) => argument.clone(),
            }))
        };
        let key = (launch.kernel, launch.tasks.clone(), arguments(shared));
        let is_new = !self.packings.contains_key(&key);
        if is_new {
            let buffers = filled.iter().map(|&own| self.room_for(block, own)).collect();
            self.packings.insert(key.clone(), buffers);
        }
        filled.iter().zip(&self.packings[&key]).for_each(|(own, &buffer)| shared[own.index()] = Some(buffer));
        if is_new {
            self.plan.setup.push(Launch { arguments: arguments(shared), ..launch.clone() });
        }
    }

    /// As much room in the whole plan's weights as a buffer has in those of its block.
    fn room_for(&mut self, block: &Plan, buffer: BufferId) -> BufferId {
        let offset_of = |buffer: &Buffer| if let Buffer::Weights { offset } = buffer { Some(*offset) } else { None };
        let start = offset_of(&block.buffers[buffer.index()]).expect("the setup writes only weights");
        let end = block.buffers.iter().filter_map(offset_of).filter(|&offset| offset > start).min();
        let offset = self.plan.weights;
        self.plan.weights += end.unwrap_or(block.weights) - start;
        self.add_buffer(Buffer::Weights { offset })
    }
}

//! A cluster on a plug-in's device: its weights stay there, and only its inputs and outputs are copied.

use std::sync::Mutex;

use rulec_dsl::Library;
use rulec_ir::{Bindings, Datum, Graph, Node, NodeId, OpError, Tensor, Value, refuse};
use rustc_hash::FxHashMap;

use super::kernel::{Argument, Kernel};
use super::unit::{Memory, Stream, Unit};
use crate::cpu::Pool;
use crate::cpu::sizes::{shape, tensor};
use crate::resources::lock;
use crate::{Executable, Timing};

pub struct Program {
    /// As many as there have been runs at one time. They go first, as their work uses the rest.
    idle: Mutex<Vec<Workspace>>,
    graph: Graph,
    kernels: Vec<(NodeId, Kernel)>,
    weights: FxHashMap<Value, Memory>,
    /// The buffer of each other value. Values that are never live together share one.
    homes: FxHashMap<Value, usize>,
    buffers: usize,
    unit: Unit,
}

/// What one run needs to itself.
struct Workspace {
    stream: Stream,
    buffers: Vec<Option<Memory>>,
}

fn results(id: NodeId, node: &Node) -> impl Iterator<Item = Value> + use<> {
    (0..node.results.len()).map(move |index| id.result(index))
}

impl Program {
    pub fn load(unit: &Unit, library: &Library, graph: &Graph) -> Result<Program, OpError> {
        let (mut kernels, mut weights, mut homes) = (vec![], FxHashMap::default(), FxHashMap::default());
        let (mut uses, mut free) = (graph.use_counts(), vec![]);
        homes.extend(graph.inputs.iter().map(|input| input.value).zip(0..));
        let mut buffers = homes.len();
        for (id, node) in graph.iter().filter(|(_, node)| !node.is_input()) {
            if let Some(constant) = node.as_constant() {
                weights.insert(id.result(0), unit.allocate(constant.bytes().len())?);
                continue;
            }
            let kernel = Kernel::load(unit, library, graph, node);
            kernels.push((id, kernel.map_err(|error| OpError(format!("{}: {error}", node.describe())))?));
            for value in results(id, node) {
                homes.insert(value, free.pop().unwrap_or(buffers));
                buffers = buffers.max(homes[&value] + 1);
            }
            for read in node.reads().map(|value| value.node) {
                uses[read.index()] -= 1;
                let done = results(read, &graph[read]).filter(|_| uses[read.index()] == 0);
                free.extend(done.filter_map(|value| homes.get(&value)));
            }
        }
        let mut stream = unit.stream()?;
        for (value, memory) in &weights {
            // SAFETY: the memory has the constant's size, and outlives the stream.
            unsafe { stream.upload(memory, graph[value.node].as_constant().map_or(&[], |tensor| tensor.bytes()))? };
            stream.wait()?;
        }
        let (graph, unit) = (graph.clone(), unit.clone());
        Ok(Program { idle: Mutex::default(), graph, kernels, weights, homes, buffers, unit })
    }

    fn run_in(
        &self,
        Workspace { stream, buffers }: &mut Workspace,
        inputs: &[Datum],
        bindings: &Bindings,
        mut profile: Option<&mut Vec<Timing>>,
    ) -> Result<Vec<Datum>, OpError> {
        // The shape and the size in bytes of every value.
        let (mut extents, mut needed) = (FxHashMap::<Value, (Vec<i64>, usize)>::default(), vec![0; self.buffers]);
        for value in self.graph.iter().flat_map(|(id, node)| results(id, node)) {
            let (ty, shape) = (&self.graph[value].ty, shape(self.graph[value].ty.dims(), bindings)?);
            let size = Tensor::count(&shape).zip(ty.dtype()).and_then(|(count, dtype)| count.checked_mul(dtype.size()));
            let Some(size) = size else { refuse!("a tensor of shape {shape:?} is too large") };
            self.homes.get(&value).into_iter().for_each(|&home| needed[home] = size.max(needed[home]));
            extents.insert(value, (shape.into_iter().map(|size| size as i64).collect(), size));
        }
        for (buffer, size) in buffers.iter_mut().zip(needed) {
            if buffer.as_ref().is_none_or(|memory| memory.size < size) {
                *buffer = None;
                *buffer = Some(self.unit.allocate(size)?);
            }
        }
        let memory = |value: Value| {
            let own = self.homes.get(&value).and_then(|&home| buffers[home].as_ref());
            own.unwrap_or_else(|| &self.weights[&value])
        };
        for (input, datum) in self.graph.inputs.iter().zip(inputs) {
            let bytes = tensor(datum)?.bytes();
            if bytes.len() != extents[&input.value].1 {
                refuse!("a cluster's input must be {}, but is {}", input.declared, datum.ty());
            }
            // SAFETY: the buffer is large enough, and a workspace drops its stream first.
            unsafe { stream.upload(memory(input.value), bytes)? };
        }
        for (id, kernel) in &self.kernels {
            let (node, size) = (&self.graph[*id], extents[&id.result(0)].1);
            let argument = |value: Value| Argument { shape: &extents[&value].0, memory: Some(memory(value)) };
            let values = node.operands.iter().copied().chain(results(*id, node).map(Some));
            let arguments = Vec::from_iter(values.map(|value| value.map(argument)));
            // SAFETY: each buffer is large enough, and a workspace drops its stream first.
            let launch = |stream: &mut Stream| unsafe { kernel.launch(stream, &arguments, size) };
            let launched = match &mut profile {
                Some(profile) => {
                    let label = node.op.to_string();
                    stream.time(launch).map(|time| profile.push(Timing { label, flops: 0, bytes: 0, time }))
                }
                None => launch(stream),
            };
            launched.map_err(|error| OpError(format!("{}: {error}", node.describe())))?;
        }
        let parts = Vec::from_iter(self.graph.output_values().map(|value| (memory(value), extents[&value].1)));
        // SAFETY: each buffer is large enough, and a workspace drops its stream first.
        let downloaded = unsafe { stream.download(&parts)? };
        let output = |(value, bytes): (Value, _)| {
            let Some(ty) = self.graph[value].ty.as_tensor() else { refuse!("a cluster's output must be a tensor") };
            Ok(Tensor::from_bytes(ty.dtype, shape(&ty.shape, bindings)?, bytes)?.into())
        };
        self.graph.output_values().zip(downloaded).map(output).collect()
    }
}

impl Executable for Program {
    fn launches(&self) -> usize {
        self.kernels.len()
    }

    fn admits(&self, bindings: &Bindings) -> bool {
        self.graph.facts.broken_by(bindings).is_none()
    }

    fn run(
        &self,
        _: &Pool,
        data: &mut Vec<Datum>,
        bindings: &Bindings,
        profile: Option<&mut Vec<Timing>>,
    ) -> Result<(), OpError> {
        let idle = lock(&self.idle).pop();
        let fresh =
            || Ok(Workspace { stream: self.unit.stream()?, buffers: (0..self.buffers).map(|_| None).collect() });
        let mut workspace = idle.map_or_else::<Result<_, OpError>, _, _>(fresh, Ok)?;
        // After a failure the stream may be bad, so the workspace is dropped.
        *data = self.run_in(&mut workspace, data, bindings, profile)?;
        lock(&self.idle).push(workspace);
        Ok(())
    }
}

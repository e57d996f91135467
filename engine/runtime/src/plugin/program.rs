//! A cluster on a plug-in's device: its weights stay there, and only its inputs and outputs are copied.

use std::collections::HashMap;
use std::sync::Mutex;

use rulec_codegen::offload::{Home, Offload, Request};
use rulec_ir::{Bindings, Datum, Tensor, refuse};

use super::kernel::{Argument, Kernel};
use super::unit::{Memory, Stream, Unit};
use crate::sizes::{shape, tensor};
use crate::{Executable, Pool, Profile, RunError, Timing, lock};

struct Program {
    /// As many as there have been runs at one time. They go first, as their work uses the rest.
    idle: Mutex<Vec<Workspace>>,
    plan: Offload,
    /// One for each of the plan's orders.
    kernels: Vec<Kernel>,
    /// By the positions of their values.
    weights: HashMap<usize, Memory>,
    unit: Unit,
}

/// What one run needs to itself.
struct Workspace {
    stream: Stream,
    buffers: Vec<Option<Memory>>,
}

impl Unit {
    /// An error says why it has no kernel for this.
    pub fn takes(&self, request: &Request) -> Result<(), RunError> {
        Kernel::load(self, request).map(drop)
    }

    pub fn load(&self, plan: Offload) -> Result<Box<dyn Executable>, RunError> {
        let kernels =
            plan.orders.iter().map(|order| Kernel::load(self, &order.request).map_err(|error| error.at(&order.node)));
        let (kernels, mut weights) = (kernels.collect::<Result<_, _>>()?, HashMap::new());
        let mut stream = self.stream()?;
        for (value, (_, home)) in plan.values.iter().enumerate() {
            if let Home::Weight(weight) = home {
                let memory = weights.entry(value).or_insert(self.allocate(weight.bytes().len())?);
                // SAFETY: the memory has the weight's size, and outlives the stream.
                unsafe { stream.upload(memory, weight.bytes())? };
                stream.wait()?;
            }
        }
        drop(stream);
        Ok(Box::new(Program { idle: Mutex::default(), plan, kernels, weights, unit: self.clone() }))
    }
}

impl Program {
    fn run_in(
        &self,
        Workspace { stream, buffers }: &mut Workspace,
        inputs: &[Datum],
        bindings: &Bindings,
        mut profile: Profile,
    ) -> Result<Vec<Datum>, RunError> {
        let plan = &self.plan;
        // The shape and the size in bytes of every value.
        let (mut extents, mut needed) = (Vec::<(Vec<i64>, usize)>::new(), vec![0; plan.buffers]);
        for (ty, home) in &plan.values {
            let shape = shape(&ty.shape, bindings)?;
            let size = Tensor::count(&shape).and_then(|count| count.checked_mul(ty.dtype.size()));
            let Some(size) = size else { refuse!(RunError::Limit, "a tensor of shape {shape:?} is too large") };
            if let Home::Buffer(buffer) = *home {
                needed[buffer] = size.max(needed[buffer]);
            }
            extents.push((shape.into_iter().map(|size| size as i64).collect(), size));
        }
        for (buffer, size) in buffers.iter_mut().zip(needed) {
            if buffer.as_ref().is_none_or(|memory| memory.size < size) {
                *buffer = None;
                *buffer = Some(self.unit.allocate(size)?);
            }
        }
        let memory = |value: usize| match plan.values[value].1 {
            Home::Buffer(buffer) => buffers[buffer].as_ref().expect("each has just been allocated"),
            Home::Weight(_) => &self.weights[&value],
        };
        for (&input, datum) in plan.inputs.iter().zip(inputs) {
            let bytes = tensor(datum)?.bytes();
            if bytes.len() != extents[input].1 {
                refuse!(RunError::Input, "a cluster's input must be {}, but is {}", plan.values[input].0, datum.ty());
            }
            // SAFETY: the buffer is large enough, and a workspace drops its stream first.
            unsafe { stream.upload(memory(input), bytes)? };
        }
        for (order, kernel) in plan.orders.iter().zip(&self.kernels) {
            let size = order.arguments[order.request.operands].map_or(0, |result| extents[result].1);
            let argument = |value: usize| Argument { shape: &extents[value].0, memory: Some(memory(value)) };
            let arguments = Vec::from_iter(order.arguments.iter().map(|value| value.map(argument)));
            // SAFETY: each buffer is large enough, and a workspace drops its stream first.
            let launch = |stream: &mut Stream| unsafe { kernel.launch(stream, &arguments, size) };
            let launched = match &mut profile {
                Some(profile) => {
                    let label = order.request.op.to_string();
                    stream.time(launch).map(|time| profile.push(Timing::new(label, [0, 0], time)))
                }
                None => launch(stream),
            };
            launched.map_err(|error| error.at(&order.node))?;
        }
        let parts = Vec::from_iter(plan.outputs.iter().map(|&value| (memory(value), extents[value].1)));
        // SAFETY: each buffer is large enough, and a workspace drops its stream first.
        let downloaded = unsafe { stream.download(&parts)? };
        let output = |(value, bytes): (usize, _)| {
            let ty = &plan.values[value].0;
            Ok(Tensor::from_bytes(ty.dtype, shape(&ty.shape, bindings)?, bytes)?.into())
        };
        plan.outputs.iter().copied().zip(downloaded).map(output).collect()
    }
}

impl Executable for Program {
    fn launches(&self) -> usize {
        self.kernels.len()
    }

    fn admits(&self, bindings: &Bindings) -> bool {
        self.plan.facts.broken_by(bindings).is_none()
    }

    fn run(&self, _: &Pool, data: &mut Vec<Datum>, bindings: &Bindings, profile: Profile) -> Result<(), RunError> {
        let idle = lock(&self.idle).pop();
        let fresh =
            || Ok(Workspace { stream: self.unit.stream()?, buffers: (0..self.plan.buffers).map(|_| None).collect() });
        let mut workspace = idle.map_or_else::<Result<_, RunError>, _, _>(fresh, Ok)?;
        // After a failure the stream may be bad, so the workspace is dropped.
        *data = self.run_in(&mut workspace, data, bindings, profile)?;
        lock(&self.idle).push(workspace);
        Ok(())
    }
}

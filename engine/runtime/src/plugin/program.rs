//! A cluster on a plug-in's device: its weights stay there, and so may its inputs and outputs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rulec_codegen::offload::{Home, Offload, Request};
use rulec_ir::{Bindings, Datum, Resident, Tensor, refuse};

use super::held::{Heap, Held};
use super::kernel::{Argument, Kernel};
use super::unit::{Memory, Stream, Unit};
use crate::sizes::{layout, shape, tensor};
use crate::spares::Spares;
use crate::{Executable, Pool, Profile, RunError, Timing, lock};

struct Program {
    /// As many as there have been runs at one time. They go first, as their work uses the rest.
    idle: Mutex<Vec<Workspace>>,
    plan: Offload,
    /// One for each of the plan's orders.
    kernels: Vec<Kernel>,
    /// By the positions of their values.
    weights: HashMap<usize, Memory>,
    /// For each input that is resident, and each output that stays.
    spares: [Vec<Spares<Memory>>; 2],
    heap: Heap,
}

/// The shape and the size in bytes of a value.
type Extent = (Vec<i64>, usize);

/// What a run is given, and what follows from that.
struct Run<'a> {
    inputs: &'a [Datum],
    bindings: &'a Bindings,
    /// One for each value.
    extents: &'a [Extent],
    /// The inputs and results that lie outside the workspace, by the positions of their values.
    residents: &'a HashMap<usize, Arc<Held>>,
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
        let spares = [&plan.inputs, &plan.outputs].map(|ports| ports.iter().map(|_| Spares::default()).collect());
        Ok(Box::new(Program { idle: Mutex::default(), plan, kernels, weights, spares, heap: Heap::new(self) }))
    }
}

impl Program {
    /// Fails if the inputs are not of those sizes.
    fn extents(&self, inputs: &[Datum], bindings: &Bindings) -> Result<Vec<Extent>, RunError> {
        let (plan, mut extents) = (&self.plan, Vec::<Extent>::new());
        let size_of = |shape: &[usize], width: usize| Tensor::count(shape)?.checked_mul(width);
        for (ty, _) in &plan.values {
            let shape = shape(&ty.shape, bindings)?;
            let Some(size) = size_of(&shape, ty.dtype.size()) else {
                refuse!(RunError::Limit, "a tensor of shape {shape:?} is too large")
            };
            extents.push((shape.into_iter().map(|size| size as i64).collect(), size));
        }
        for (&input, datum) in plan.inputs.iter().zip(inputs) {
            let (dtype, shape) = layout(datum)?;
            if size_of(shape, dtype.size()) != Some(extents[input].1) {
                refuse!(RunError::Input, "a cluster's input must be {}, but is {}", plan.values[input].0, datum.ty());
            }
        }
        Ok(extents)
    }

    /// The inputs that are resident, and new room for each result that is to stay.
    fn residents(
        &self,
        inputs: &[Datum],
        staying: &[bool],
        extents: &[Extent],
    ) -> Result<HashMap<usize, Arc<Held>>, RunError> {
        let (plan, [for_inputs, for_outputs], mut residents) = (&self.plan, &self.spares, HashMap::new());
        for ((&value, input), spares) in plan.inputs.iter().zip(inputs).zip(for_inputs) {
            if let Datum::Resident(input) = input {
                residents.insert(value, self.heap.copy_among(spares, input)?);
            }
        }
        for ((&value, spares), &stays) in plan.outputs.iter().zip(for_outputs).zip(staying) {
            if stays && !residents.contains_key(&value) && !self.weights.contains_key(&value) {
                residents.insert(value, self.heap.take(spares, extents[value].1)?.into());
            }
        }
        Ok(residents)
    }

    /// Makes each buffer large enough for the values that lie in it.
    fn reserve(&self, buffers: &mut [Option<Memory>], run: &Run) -> Result<(), RunError> {
        let mut needed = vec![None; buffers.len()];
        for (value, (_, home)) in self.plan.values.iter().enumerate() {
            if let (&Home::Buffer(buffer), false) = (home, run.residents.contains_key(&value)) {
                needed[buffer] = needed[buffer].max(Some(run.extents[value].1));
            }
        }
        for (buffer, size) in buffers.iter_mut().zip(needed) {
            if let Some(size) = size.filter(|&size| buffer.as_ref().is_none_or(|memory| memory.size < size)) {
                *buffer = None;
                *buffer = Some(self.heap.unit.allocate(size)?);
            }
        }
        Ok(())
    }

    fn run_in(
        &self,
        Workspace { stream, buffers }: &mut Workspace,
        run: &Run,
        mut profile: Profile,
    ) -> Result<Vec<Datum>, RunError> {
        let (plan, &Run { inputs, bindings, extents, residents }) = (&self.plan, run);
        self.reserve(buffers, run)?;
        let memory = |value: usize| match (residents.get(&value), &plan.values[value].1) {
            (Some(held), _) => &*held.memory,
            (None, &Home::Buffer(buffer)) => buffers[buffer].as_ref().expect("it has just been reserved"),
            (None, Home::Weight(_)) => &self.weights[&value],
        };
        for (&input, datum) in plan.inputs.iter().zip(inputs).filter(|(_, datum)| !matches!(datum, Datum::Resident(_)))
        {
            // SAFETY: the buffer is large enough, and a workspace drops its stream first.
            unsafe { stream.upload(memory(input), tensor(datum)?.bytes())? };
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
        let travelling = plan.outputs.iter().filter(|value| !residents.contains_key(value));
        let parts = Vec::from_iter(travelling.map(|&value| (memory(value), extents[value].1)));
        // SAFETY: each buffer is large enough, and a workspace drops its stream first.
        let mut downloaded = unsafe { stream.download(&parts)? }.into_iter();
        let output = |value: &usize| {
            let ty = &plan.values[*value].0;
            let shape = shape(&ty.shape, bindings)?;
            Ok(match residents.get(value) {
                Some(held) => Datum::Resident(Resident::new(ty.dtype, shape, held.clone())),
                None => Tensor::from_bytes(ty.dtype, shape, downloaded.next().unwrap_or_default())?.into(),
            })
        };
        plan.outputs.iter().map(output).collect()
    }
}

impl Executable for Program {
    fn launches(&self) -> usize {
        self.kernels.len()
    }

    fn admits(&self, bindings: &Bindings) -> bool {
        self.plan.facts.broken_by(bindings).is_none()
    }

    fn run(&self, pool: &Pool, data: &mut Vec<Datum>, bindings: &Bindings, profile: Profile) -> Result<(), RunError> {
        self.run_keeping(pool, data, bindings, &[], profile)
    }

    fn run_keeping(
        &self,
        _: &Pool,
        data: &mut Vec<Datum>,
        bindings: &Bindings,
        staying: &[bool],
        profile: Profile,
    ) -> Result<(), RunError> {
        let extents = &self.extents(data, bindings)?;
        let residents = &self.residents(data, staying, extents)?;
        let idle = lock(&self.idle).pop();
        let fresh = |stream| Workspace { stream, buffers: (0..self.plan.buffers).map(|_| None).collect() };
        let mut workspace = idle.map_or_else(|| self.heap.unit.stream().map(fresh), Ok)?;
        // After a failure the stream may be bad, so the workspace goes. That ends its work before the residents go.
        *data = self.run_in(&mut workspace, &Run { inputs: data, bindings, extents, residents }, profile)?;
        lock(&self.idle).push(workspace);
        Ok(())
    }
}

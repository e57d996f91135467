//! A compiled graph, with its code and weights on a GPU.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytes::Bytes;
use rulec_codegen::{Argument, Buffer, Launch, Plan};
use rulec_ir::{Bindings, Block, Datum, OpError, Tensor, refuse};

use super::driver::{Call, Driver, Parameter, Span};
use crate::cpu::sizes::{Sizes, admitted, amount, check_inputs, shape, size, tensor, value};
use crate::cpu::{Image, Pool};
use crate::resources::lock;
use crate::{Executable, Meter, Timing};

/// What a driver's own allocations have.
const ALIGNMENT: usize = 256;
/// How many different sizes a workspace remembers the launches of.
const MAX_SCHEDULES: usize = 8;

pub struct Program<D: Driver> {
    /// As many as there have been runs at one time. They go first, as they refer to the rest.
    idle: Mutex<Vec<Workspace<D>>>,
    plan: Plan,
    module: D::Module,
    /// Where each constant and each part of the weights lies, by its buffer.
    fixed: Vec<Span>,
    memory: Vec<D::Memory>,
    /// Empty but for the constants that are outputs.
    constants: Vec<Bytes>,
    driver: Arc<D>,
    meter: Arc<Meter>,
}

/// What one run needs to itself.
struct Workspace<D: Driver> {
    /// The most recently used last. They point into `memory`.
    schedules: VecDeque<Schedule<D>>,
    /// The arena, the inputs and the results.
    memory: Option<(D::Memory, Span)>,
    stream: D::Stream,
}

/// A run at some sizes.
struct Schedule<D: Driver> {
    bindings: Bindings,
    buffers: Vec<Span>,
    calls: Vec<Call>,
    /// Sizes that come only once, as in decoding, are not worth recording.
    has_run: bool,
    recording: Option<D::Recording>,
}

impl<D: Driver> Program<D> {
    pub fn load(
        driver: Arc<D>,
        meter: Arc<Meter>,
        Image { plan, object, constants }: Image,
    ) -> Result<Program<D>, OpError> {
        let ptx = str::from_utf8(&object.0).map_err(|_| OpError("the PTX is not text".into()))?;
        let (module, fixed) = (driver.load(ptx, plan.kernels)?, vec![Span::default(); plan.buffers.len()]);
        let constants = constants.into_iter().map(|Block(bytes)| bytes).collect();
        let mut program =
            Program { idle: Mutex::default(), plan, module, fixed, memory: vec![], constants, driver, meter };
        program.upload_weights()?;
        Ok(program)
    }

    /// A constant that only the setup reads is freed once that has run.
    fn upload_weights(&mut self) -> Result<(), OpError> {
        let (plan, driver, none) = (&self.plan, &self.driver, Bindings::new());
        let used_by = |launches: &[Launch]| {
            let mut used = vec![false; plan.buffers.len()];
            launches.iter().flat_map(Launch::buffers).for_each(|buffer| used[buffer.index()] = true);
            used
        };
        let (in_setup, in_runs, stream) = (used_by(&plan.setup), used_by(&plan.launches), driver.stream()?);
        let ((memory, weights), mut passing) = (driver.allocate(plan.weights.max(1))?, vec![]);
        self.memory.push(memory);
        self.meter.allocated(plan.weights);
        for (index, buffer) in plan.buffers.iter().enumerate() {
            let address = match *buffer {
                Buffer::Weights { offset } => weights + offset as u64,
                Buffer::Constant(number) => {
                    let bytes = self.constants[number].clone();
                    if plan.outputs.iter().all(|port| port.buffer.index() != index) {
                        self.constants[number] = Bytes::new();
                    }
                    if bytes.is_empty() || !(in_runs[index] || in_setup[index]) {
                        continue;
                    }
                    let (memory, address) = driver.allocate(bytes.len())?;
                    if in_runs[index] { &mut self.memory } else { &mut passing }.push(memory);
                    driver.upload(&stream, address, &bytes)?;
                    self.meter.allocated(bytes.len());
                    self.meter.copied(bytes.len());
                    address
                }
                _ => continue,
            };
            self.fixed[index] = Span { address, size: size(&plan.grids.sizes[index], &none)? };
        }
        let calls = self.calls(&plan.setup, &self.fixed, &none)?;
        // SAFETY: the calls are the plan's, and the stream is waited for before any memory goes.
        let launched = calls.iter().try_for_each(|call| unsafe { driver.launch(&stream, &self.module, call) });
        launched.and(driver.synchronize(&stream))
    }

    /// The launches that have any blocks.
    fn calls(&self, launches: &[Launch], buffers: &[Span], bindings: &Bindings) -> Result<Vec<Call>, OpError> {
        let parameter = |argument: &Argument| match argument {
            Argument::Integer(number) => value(number, bindings).map(Parameter::Integer),
            Argument::Address { buffer, offset } => {
                Ok(Parameter::Pointer { buffer: buffers[buffer.index()], offset: value(offset, bindings)? })
            }
        };
        let mut calls = vec![];
        for (number, Launch { label, kernel, arguments, tasks, .. }) in launches.iter().enumerate() {
            let blocks = match i32::try_from(size(tasks, bindings)?) {
                Ok(0) => continue,
                Ok(blocks) => blocks as u32,
                Err(_) => refuse!("`{label}` is too large: it needs more blocks than a CUDA grid has"),
            };
            let (threads, parameters) =
                (self.plan.grids.threads[*kernel], arguments.iter().map(parameter).collect::<Result<_, _>>()?);
            calls.push(Call { number, label: label.clone(), kernel: *kernel, blocks, threads, parameters });
        }
        Ok(calls)
    }

    /// Lays out a run at new sizes. If the workspace has to grow, it forgets the others.
    fn schedule(&self, workspace: &mut Workspace<D>, bindings: &Bindings) -> Result<Schedule<D>, OpError> {
        let mut sizes = Sizes::default();
        sizes.set(&self.plan, bindings)?;
        let (mut end, mut buffers, mut own) = (sizes.arena, self.fixed.clone(), vec![]);
        for (index, buffer) in self.plan.buffers.iter().enumerate() {
            let start = match buffer {
                Buffer::Arena { .. } => sizes.buffers[index],
                Buffer::Input(_) | Buffer::Result { .. } => {
                    end.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
                }
                _ => continue,
            };
            buffers[index] = Span { address: start as u64, size: size(&self.plan.grids.sizes[index], bindings)? };
            end = end.max(start.saturating_add(buffers[index].size));
            own.push(index);
        }
        let base = match &workspace.memory {
            Some((_, span)) if span.size >= end => span.address,
            old => {
                // A decoder's sizes grow a little with each run.
                let size = if old.is_some() { end.saturating_add(end / 8) } else { end.max(1) };
                workspace.schedules.clear();
                workspace.memory = None;
                let (memory, address) = self.driver.allocate(size)?;
                self.meter.allocated(size);
                workspace.memory = Some((memory, Span { address, size }));
                address
            }
        };
        own.into_iter().for_each(|index| buffers[index].address += base);
        let calls = self.calls(&self.plan.launches, &buffers, bindings)?;
        Ok(Schedule { bindings: bindings.clone(), buffers, calls, has_run: false, recording: None })
    }

    fn run_in(
        &self,
        workspace: &mut Workspace<D>,
        inputs: &[Datum],
        bindings: &Bindings,
        profile: Option<&mut Vec<Timing>>,
    ) -> Result<Vec<Datum>, OpError> {
        let known = workspace.schedules.iter().position(|schedule| schedule.bindings == *bindings);
        let schedule = known
            .and_then(|at| workspace.schedules.remove(at))
            .map_or_else(|| self.schedule(workspace, bindings), Ok)?;
        check_inputs(&self.plan, inputs, bindings)?;
        if workspace.schedules.len() == MAX_SCHEDULES {
            workspace.schedules.pop_front();
        }
        let (schedule, stream) = (workspace.schedules.push_back_mut(schedule), &workspace.stream);
        for (port, input) in self.plan.inputs.iter().zip(inputs) {
            if let bytes @ [_, ..] = &tensor(input)?.bytes()[..] {
                self.driver.upload(stream, schedule.buffers[port.buffer.index()].address, bytes)?;
                self.meter.copied(bytes.len());
            }
        }
        let guards = || self.plan.launches.iter().filter_map(|launch| launch.guard.as_ref());
        let flags = guards().next().map(|guard| schedule.buffers[guard.flag.index()]);
        flags.map(|flags| self.driver.clear(stream, flags)).transpose()?;
        self.launch_all(stream, schedule, profile)?;
        if let Some((guard, _)) =
            guards().zip(self.read(stream, flags.unwrap_or_default())?).find(|(_, flag)| *flag != 0)
        {
            refuse!("{}", guard.message);
        }
        let mut outputs = vec![];
        for port in &self.plan.outputs {
            let bytes = match self.plan.buffers[port.buffer.index()] {
                Buffer::Input(position) => tensor(&inputs[position])?.bytes().clone(),
                Buffer::Constant(number) => self.constants[number].clone(),
                _ => self.read(stream, schedule.buffers[port.buffer.index()])?,
            };
            outputs.push(Tensor::from_bytes(port.dtype, shape(&port.shape, bindings)?, bytes)?.into());
        }
        Ok(outputs)
    }

    fn launch_all(
        &self,
        stream: &D::Stream,
        schedule: &mut Schedule<D>,
        mut profile: Option<&mut Vec<Timing>>,
    ) -> Result<(), OpError> {
        let repeats = std::mem::replace(&mut schedule.has_run, true);
        if repeats && profile.is_none() && schedule.calls.len() > 1 {
            let recording = match &mut schedule.recording {
                Some(recording) => recording,
                // SAFETY: the calls are the plan's, and a schedule goes before the memory and the module do.
                none => none.insert(unsafe { self.driver.record(stream, &self.module, &schedule.calls)? }),
            };
            return self.driver.replay(stream, recording);
        }
        for call in &schedule.calls {
            let start = Instant::now();
            // SAFETY: the call is the plan's, and `run` waits for the stream before it lets go of the workspace.
            unsafe { self.driver.launch(stream, &self.module, call)? };
            if let Some(profile) = &mut profile {
                self.driver.synchronize(stream)?;
                let launch = &self.plan.launches[call.number];
                let [flops, bytes] = [&launch.flops, &launch.bytes].map(|work| amount(work, &schedule.bindings));
                profile.push(Timing { label: call.label.clone(), flops, bytes, time: start.elapsed() });
            }
        }
        Ok(())
    }

    fn read(&self, stream: &D::Stream, Span { address, size }: Span) -> Result<Bytes, OpError> {
        let mut bytes = vec![];
        if size > 0 {
            bytes.try_reserve_exact(size).map_err(|_| OpError(format!("cannot allocate {size} bytes")))?;
            bytes.resize(size, 0);
            self.driver.download(stream, address, &mut bytes)?;
            self.meter.copied(size);
        }
        Ok(bytes.into())
    }
}

impl<D: Driver> Executable for Program<D> {
    fn launches(&self) -> usize {
        self.plan.grids.stages
    }

    fn admits(&self, bindings: &Bindings) -> bool {
        admitted(&self.plan, bindings).is_ok()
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
            || self.driver.stream().map(|stream| Workspace { schedules: VecDeque::new(), memory: None, stream });
        let mut workspace = idle.map_or_else(fresh, Ok)?;
        let outputs = self.run_in(&mut workspace, data, bindings, profile);
        let finished = self.driver.synchronize(&workspace.stream);
        if finished.is_ok() {
            lock(&self.idle).push(workspace);
        }
        *data = outputs.and_then(|outputs| finished.map(|()| outputs))?;
        Ok(())
    }
}

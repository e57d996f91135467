//! A compiled graph, loaded and ready to run.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rulec_codegen::{Argument, Buffer, Launch, Library, Plan, Target};
use rulec_ir::{Bindings, Datum, Graph, OpError, Tensor, refuse};

use super::memory::{Elements, Pages, is_spare};
use super::sizes::{Call, Sizes, admitted, amount, check_inputs, shape, tensor};
use super::{Compiler, Pool};
use crate::{Executable, Meter, Timing};

/// What one launch does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelInfo {
    pub label: String,
    pub flops: u64,
    /// The size of what it reads and writes.
    pub bytes: u64,
}

/// Machine code and packed weights, for every value of the graph's symbols.
pub struct Program {
    plan: Plan,
    library: Library,
    /// Empty for the constants that were only needed to pack the weights.
    constants: Vec<Bytes>,
    weights: Pages,
    /// As many as there have been runs at one time.
    idle: Mutex<Vec<Workspace>>,
    meter: Arc<Meter>,
}

/// What one run needs to itself.
#[derive(Default)]
struct Workspace {
    /// Those of the last run, which the next is likely to share.
    sizes: Sizes,
    /// What [`Program::offer`] reads off the inputs.
    bindings: Bindings,
    arena: Pages,
    frame: Frame,
    /// By their buffers, before and after the launches. Both are empty between runs.
    unwritten: Vec<(usize, Elements)>,
    written: Vec<(usize, Bytes)>,
}

/// What a launch is given. Addresses are held as integers, as kernels take them.
#[derive(Default)]
struct Frame {
    addresses: Vec<usize>,
    arguments: Vec<i64>,
    scratch: Pages,
}

impl Program {
    /// Compiles for this machine's CPU, or the one that `RULEC_CPU` names. The graph is typed, and holds only
    /// inputs, constants and nodes that [`rulec_codegen::supports`] accepts.
    pub fn compile(graph: &Graph) -> Result<Program, OpError> {
        Program::compile_for(graph, &Target::chosen(None, Target::named)?)
    }

    /// This machine can run code for `target`.
    pub fn compile_for(graph: &Graph, target: &Target) -> Result<Program, OpError> {
        let compiler = Compiler::new(target.clone());
        compiler.load(compiler.compile(graph)?, &Pool::new(1))
    }

    pub(super) fn load(
        plan: Plan,
        object: &[u8],
        constants: Vec<Bytes>,
        pool: &Pool,
        meter: Arc<Meter>,
    ) -> Result<Program, OpError> {
        let library = Library::load(object, plan.kernels)?;
        rulec_codegen::make_room_for(constants.iter().map(Bytes::len).sum());
        let mut program =
            Program { plan, library, constants, weights: Pages::default(), idle: Mutex::default(), meter };
        program.pack_weights(pool)?;
        Ok(program)
    }

    /// Lets go of each constant once it is packed, so that the weights are never held twice.
    fn pack_weights(&mut self, pool: &Pool) -> Result<(), OpError> {
        let weights = self.weights.reserve(self.plan.weights, &self.meter)?;
        let addresses = self.plan.buffers.iter().map(|buffer| match *buffer {
            Buffer::Constant(number) => self.constants[number].as_ptr() as usize,
            Buffer::Weights { offset } => weights as usize + offset,
            _ => 0,
        });
        let (mut frame, mut call) = (Frame { addresses: addresses.collect(), ..Frame::default() }, Call::default());
        for (step, unneeded) in self.releases().into_iter().enumerate() {
            unneeded.into_iter().for_each(|number| self.constants[number] = Bytes::new());
            if let Some(launch) = self.plan.setup.get(step) {
                call.set(launch, &Bindings::new())?;
                // SAFETY: the setup touches only weights and the constants still held, whose sizes are fixed.
                unsafe { self.launch(pool, launch, &call, &mut frame)? };
            }
        }
        Ok(())
    }

    /// Before each launch of the setup, and after the last, the constants that have ceased to be needed.
    fn releases(&self) -> Vec<Vec<usize>> {
        let plan = &self.plan;
        let setup = plan.setup.iter().zip(1..).flat_map(|(launch, end)| launch.buffers().map(move |used| (used, end)));
        let run = plan.launches.iter().flat_map(Launch::buffers).chain(plan.outputs.iter().map(|port| port.buffer));
        let mut ends = vec![0; self.constants.len()];
        for (buffer, end) in setup.chain(run.map(|used| (used, usize::MAX))) {
            if let Buffer::Constant(number) = plan.buffers[buffer.index()] {
                ends[number] = end;
            }
        }
        let mut releases = vec![vec![]; plan.setup.len() + 1];
        for (number, end) in ends.into_iter().enumerate().filter(|(_, end)| *end != usize::MAX) {
            releases[end].push(number);
        }
        releases
    }

    pub fn launches(&self) -> usize {
        self.plan.launches.len()
    }

    /// Whether it is for these sizes.
    pub fn admits(&self, bindings: &Bindings) -> bool {
        admitted(&self.plan, bindings).is_ok()
    }

    /// One entry for each launch, in the order of a profile.
    pub fn kernels(&self, bindings: &Bindings) -> Vec<KernelInfo> {
        let describe = |launch: &Launch| KernelInfo {
            label: launch.label.clone(),
            flops: amount(&launch.flops, bindings),
            bytes: amount(&launch.bytes, bindings),
        };
        self.plan.launches.iter().map(describe).collect()
    }

    /// Computes the graph's outputs. `bindings` gives every symbol. Each entry of `profile` is set to the time of
    /// one launch.
    pub fn run(
        &self,
        pool: &Pool,
        inputs: &[Tensor],
        bindings: &Bindings,
        profile: Option<&mut [Duration]>,
    ) -> Result<Vec<Tensor>, OpError> {
        let mut data = inputs.iter().cloned().map(Datum::from).collect();
        self.exchange(pool, &mut data, bindings, profile.unwrap_or_default())?;
        Ok(data.iter().filter_map(Datum::as_tensor).cloned().collect())
    }

    /// As [`Program::run`], but puts the outputs in the place of the inputs.
    pub fn exchange(
        &self,
        pool: &Pool,
        data: &mut Vec<Datum>,
        bindings: &Bindings,
        profile: &mut [Duration],
    ) -> Result<(), OpError> {
        self.with_workspace(|workspace| self.run_in(workspace, pool, data, bindings, profile))
    }

    /// As [`Program::exchange`], with the sizes that the inputs' shapes give. It does nothing, and gives `None`, if
    /// it is not for these inputs. Once warm, it allocates only the outputs.
    pub fn offer(&self, pool: &Pool, data: &mut Vec<Datum>) -> Option<Result<(), OpError>> {
        self.with_workspace(|workspace| {
            // Every input that fits sets all its symbols, so none is left over from the last run.
            let mut bindings = std::mem::take(&mut workspace.bindings);
            for (port, datum) in self.plan.inputs.iter().zip(&*data) {
                for (dim, &size) in port.shape.iter().zip(datum.as_tensor().map_or(&[][..], Tensor::shape)) {
                    bindings.extend(dim.as_symbol().map(|symbol| (symbol, size as i64)));
                }
            }
            let fitting = check_inputs(&self.plan, data, &bindings).is_ok() && self.admits(&bindings);
            let outcome = fitting.then(|| self.run_in(workspace, pool, data, &bindings, &mut []));
            workspace.bindings = bindings;
            outcome
        })
    }

    fn with_workspace<T>(&self, work: impl FnOnce(&mut Workspace) -> T) -> T {
        let mut workspace = self.idle().pop().unwrap_or_default();
        let outcome = work(&mut workspace);
        workspace.unwritten.clear();
        workspace.written.clear();
        self.idle().push(workspace);
        outcome
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Workspace>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run_in(
        &self,
        Workspace { sizes, arena, frame, unwritten, written, .. }: &mut Workspace,
        pool: &Pool,
        data: &mut Vec<Datum>,
        bindings: &Bindings,
        profile: &mut [Duration],
    ) -> Result<(), OpError> {
        sizes.set(&self.plan, bindings)?;
        check_inputs(&self.plan, data, bindings)?;

        let arena = arena.reserve(sizes.arena, &self.meter)?;
        frame.addresses.clear();
        for (index, (buffer, &number)) in self.plan.buffers.iter().zip(&sizes.buffers).enumerate() {
            frame.addresses.push(match *buffer {
                Buffer::Input(position) => tensor(&data[position])?.bytes().as_ptr() as usize,
                Buffer::Constant(position) => self.constants[position].as_ptr() as usize,
                Buffer::Weights { offset } => self.weights.address() as usize + offset,
                Buffer::Arena { .. } => arena as usize + number,
                Buffer::Result { .. } => match self.spare_input(index, data) {
                    Some(bytes) => written.push_mut((index, bytes.clone())).1.as_ptr() as usize,
                    None => unwritten.push_mut((index, Elements::new(number, &self.meter)?)).1.address() as usize,
                },
                Buffer::Unused => 0,
            });
        }

        let mut times = profile.iter_mut();
        for (launch, call) in self.plan.launches.iter().zip(&sizes.calls) {
            let timer = times.next().map(|time| (time, Instant::now()));
            // SAFETY: `sizes` has passed the plan's checks, the buffers have its sizes, and earlier guards held.
            unsafe { self.launch(pool, launch, call, frame)? };
            if let Some((time, start)) = timer {
                *time = start.elapsed();
            }
        }
        // SAFETY: every launch has run, and together they write the whole of each result.
        written.extend(unwritten.drain(..).map(|(index, elements)| (index, unsafe { elements.into_bytes() })));
        written.sort_unstable_by_key(|(index, _)| *index);
        self.hand_over(data, written, bindings)
    }

    /// The elements of the input that a result may be written over, if nothing else can see them.
    fn spare_input<'d>(&self, buffer: usize, data: &'d [Datum]) -> Option<&'d Bytes> {
        let at = self.plan.in_place.binary_search_by_key(&buffer, |(result, _)| result.index()).ok()?;
        Some(data[self.plan.in_place[at].1].as_tensor()?.bytes()).filter(|bytes| is_spare(bytes))
    }

    /// # Safety
    /// `frame` has the address of each buffer that `launch` uses, sized for the bindings that `call` was made from.
    unsafe fn launch(&self, pool: &Pool, launch: &Launch, call: &Call, frame: &mut Frame) -> Result<(), OpError> {
        if call.tasks == 0 {
            return Ok(());
        }
        frame.arguments.clear();
        frame.arguments.extend(launch.arguments.iter().zip(&call.arguments).map(
            |(argument, &number)| match argument {
                Argument::Address { buffer, .. } => number.wrapping_add(frame.addresses[buffer.index()] as i64),
                Argument::Integer(_) => number,
            },
        ));
        let scratch = frame.scratch.reserve(self.plan.scratch.saturating_mul(pool.threads()), &self.meter)? as usize;
        let (entry, arguments) = (self.library.entry(launch.kernel), &frame.arguments);
        pool.run(call.tasks, call.grain, &|thread, tasks| {
            let scratch = (scratch + thread * self.plan.scratch) as *mut u8;
            // SAFETY: the caller vouches for the arguments, and threads have their own tasks and scratch memory.
            unsafe { entry(arguments.as_ptr(), tasks.start as i64, tasks.end as i64, scratch) }
        });
        // SAFETY: the flag is a buffer of this launch, which has just written it.
        let raised = |flag: usize| unsafe { *(frame.addresses[flag] as *const u8) != 0 };
        match &launch.guard {
            Some(guard) if raised(guard.flag.index()) => refuse!("{}", guard.message),
            _ => Ok(()),
        }
    }

    fn hand_over(&self, data: &mut Vec<Datum>, results: &[(usize, Bytes)], bindings: &Bindings) -> Result<(), OpError> {
        data.reserve(self.plan.outputs.len());
        for port in &self.plan.outputs {
            let bytes = match self.plan.buffers[port.buffer.index()] {
                Buffer::Input(position) => tensor(&data[position])?.bytes(),
                Buffer::Constant(position) => &self.constants[position],
                _ => &results[results.partition_point(|(index, _)| *index < port.buffer.index())].1,
            };
            let output = Tensor::from_bytes(port.dtype, shape(&port.shape, bindings)?, bytes.clone())?;
            data.push(output.into());
        }
        data.drain(..self.plan.inputs.len());
        Ok(())
    }
}

impl Executable for Program {
    fn launches(&self) -> usize {
        Program::launches(self)
    }

    fn admits(&self, bindings: &Bindings) -> bool {
        Program::admits(self, bindings)
    }

    fn run(
        &self,
        pool: &Pool,
        data: &mut Vec<Datum>,
        bindings: &Bindings,
        profile: Option<&mut Vec<Timing>>,
    ) -> Result<(), OpError> {
        let Some(profile) = profile else { return self.exchange(pool, data, bindings, &mut []) };
        let mut times = vec![Duration::ZERO; self.launches()];
        self.exchange(pool, data, bindings, &mut times)?;
        for (KernelInfo { label, flops, bytes }, time) in self.kernels(bindings).into_iter().zip(times) {
            profile.push(Timing { label, flops, bytes, time });
        }
        Ok(())
    }

    fn offer(&self, pool: &Pool, data: &mut Vec<Datum>) -> Option<Result<(), OpError>> {
        Program::offer(self, pool, data)
    }
}

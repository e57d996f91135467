//! A compiled graph, loaded and ready to run.

mod blocks;
mod registers;
mod steps;

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytes::Bytes;
use rulec_codegen::{Argument, Buffer, Guard, Image, Join, Launch, MachineCode, Plan};
use rulec_ir::{Bindings, Block, Datum, Tensor, interrupt};

use self::registers::Registers;
use self::steps::Draws;
use crate::memory::{Elements, Pages, is_spare};
use crate::sizes::{Call, Sizes, admitted, amount, bind_shape, check_inputs, shape, tensor};
use crate::{Executable, IN_PLACE, Loader, Meter, Pool, Profile, RunError, Sharer, Timing, lock};

/// This machine's cores.
#[derive(Default)]
pub struct Host(Arc<Meter>);

impl Loader for Host {
    fn load(&self, Image { plan, object, constants }: Image, pool: &Pool) -> Result<Box<dyn Executable>, RunError> {
        let code = MachineCode::load(&object.0, plan.kernels)?;
        let constants = constants.into_iter().map(|Block(bytes)| bytes).collect();
        let (weights, idle, meter) = (Pages::default(), Mutex::default(), self.0.clone());
        let mut program = Program { plan, code, constants, weights, idle, draws: Draws::default(), meter };
        program.pack_weights(pool)?;
        Ok(Box::new(program))
    }

    fn meter(&self) -> &Meter {
        &self.0
    }
}

/// Machine code and packed weights, for every value of the graph's symbols.
struct Program {
    plan: Plan,
    code: MachineCode,
    /// Empty for the constants that were only needed to pack the weights.
    constants: Vec<Bytes>,
    weights: Pages,
    /// As many as there have been runs at one time.
    idle: Mutex<Vec<Workspace>>,
    draws: Draws,
    meter: Arc<Meter>,
}

/// What one run needs to itself.
#[derive(Default)]
struct Workspace {
    /// Those of the last run, which the next is likely to share.
    sizes: Sizes,
    /// What [`Executable::offer`] reads off the inputs.
    bindings: Bindings,
    arena: Pages,
    frame: Frame,
    /// By their buffers, before and after the launches. Both are empty between runs.
    unwritten: Vec<(usize, Elements)>,
    written: Vec<(usize, Bytes)>,
    /// For a plan with a flow: the sizes of each block's last run, and the symbols that have values so far.
    block_sizes: Vec<Sizes>,
    measured: Bindings,
    registers: Registers,
}

/// What a launch is given. Addresses are held as integers, as kernels take them.
#[derive(Default)]
struct Frame {
    addresses: Vec<usize>,
    arguments: Vec<i64>,
    scratch: Pages,
}

impl Program {
    /// Lets go of each constant once it is packed, so that the weights are never held twice.
    fn pack_weights(&mut self, pool: &Pool) -> Result<(), RunError> {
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
        let mut ends = vec![0; self.constants.len()];
        for (buffer, end) in setup {
            if let Buffer::Constant(number) = plan.buffers[buffer.index()] {
                ends[number] = end;
            }
        }
        plan.constants_of_runs().for_each(|number| ends[number] = usize::MAX);
        let mut releases = vec![vec![]; plan.setup.len() + 1];
        for (number, end) in ends.into_iter().enumerate().filter(|(_, end)| *end != usize::MAX) {
            releases[end].push(number);
        }
        releases
    }

    fn with_workspace<T>(&self, work: impl FnOnce(&mut Workspace) -> T) -> T {
        let mut workspace = lock(&self.idle).pop().unwrap_or_default();
        let outcome = work(&mut workspace);
        workspace.unwritten.clear();
        workspace.written.clear();
        lock(&self.idle).push(workspace);
        outcome
    }

    fn run_in(
        &self,
        workspace: &mut Workspace,
        pool: &Pool,
        data: &mut Vec<Datum>,
        (bindings, shared): (&Bindings, &[(Join, usize)]),
        mut profile: Profile,
    ) -> Result<(), RunError> {
        workspace.sizes.set(&self.plan, bindings)?;
        if let Some(flow) = &self.plan.flow {
            return self.follow(flow, workspace, pool, data, (bindings, shared), profile);
        }
        let Workspace { sizes, arena, frame, unwritten, written, .. } = workspace;
        let sides = |join: &Join| [self.plan.inputs[join.input].buffer, self.plan.outputs[join.output].buffer];
        let shared_buffers = shared.iter().flat_map(|(join, address)| sides(join).map(|side| (side.index(), *address)));
        let mut shared_buffers = Vec::from_iter(shared_buffers);
        shared_buffers.sort_unstable();
        let mut shared_buffers = shared_buffers.into_iter().peekable();

        let arena = arena.reserve(sizes.arena, &self.meter)?;
        frame.addresses.clear();
        for (index, (buffer, &number)) in self.plan.buffers.iter().zip(&sizes.buffers).enumerate() {
            frame.addresses.push(match *buffer {
                _ if let Some((_, address)) = shared_buffers.next_if(|shared| shared.0 == index) => address,
                Buffer::Input(position) => tensor(&data[position])?.bytes().as_ptr() as usize,
                Buffer::Result { .. } => match self.spare_input(index, data) {
                    Some(bytes) => written.push_mut((index, bytes.clone())).1.as_ptr() as usize,
                    None => unwritten.push_mut((index, Elements::new(number, &self.meter)?)).1.address() as usize,
                },
                _ => self.lasting_address(buffer, arena as usize + number),
            });
        }

        let mut is_overwriting = false;
        for (launch, call) in self.plan.launches.iter().zip(sizes.calls()) {
            // A run that fails leaves its inputs as they were, so it cannot stop once it has written over one.
            is_overwriting = is_overwriting
                || !written.is_empty()
                    && launch.buffers().any(|buffer| written.binary_search_by_key(&buffer.index(), |at| at.0).is_ok());
            // SAFETY: `sizes` has passed the plan's checks, the buffers have its sizes, and earlier guards held.
            let mut perform = || unsafe { self.perform(pool, (launch, call), frame, bindings, &mut profile) };
            if is_overwriting { interrupt::shielded(perform)? } else { perform()? }
        }
        // SAFETY: every launch has run, and together they write the whole of each result.
        written.extend(unwritten.drain(..).map(|(index, elements)| (index, unsafe { elements.into_bytes() })));
        written.sort_unstable_by_key(|(index, _)| *index);
        self.hand_over(data, written, bindings, shared)
    }

    /// The address of a buffer that outlives a run, or 0. One in the arena is at `in_arena`.
    fn lasting_address(&self, buffer: &Buffer, in_arena: usize) -> usize {
        match *buffer {
            Buffer::Constant(position) => self.constants[position].as_ptr() as usize,
            Buffer::Weights { offset } => self.weights.address() as usize + offset,
            Buffer::Arena { .. } => in_arena,
            _ => 0,
        }
    }

    /// Does one launch of a run, and tests its guard.
    ///
    /// # Safety
    /// As for [`Program::launch`].
    unsafe fn perform(
        &self,
        pool: &Pool,
        (launch, call): (&Launch, &Call),
        frame: &mut Frame,
        bindings: &Bindings,
        profile: &mut Profile,
    ) -> Result<(), RunError> {
        let start = profile.is_some().then(Instant::now);
        interrupt::check()?;
        // SAFETY: as the caller says.
        unsafe { self.launch(pool, launch, call, frame)? };
        if let Some(guard) = launch.guard.as_ref().filter(|_| call.tasks > 0) {
            // SAFETY: the flag is an i64 buffer of this launch, which has just written it.
            let found = unsafe { (frame.addresses[guard.flag.index()] as *const i64).read_unaligned() };
            if found != Guard::PASSED {
                return Err(guard.error(found, bindings).into());
            }
        }
        if let Some((profile, start)) = profile.as_mut().zip(start) {
            let time = start.elapsed();
            let work = [&launch.flops, &launch.bytes].map(|dim| amount(dim, bindings));
            profile.push(Timing::new(launch.label.clone(), work, time));
        }
        Ok(())
    }

    /// The elements of the input that a result may be written over, if nothing else can see them.
    fn spare_input<'d>(&self, buffer: usize, data: &'d [Datum]) -> Option<&'d Bytes> {
        let at = self.plan.in_place.binary_search_by_key(&buffer, |(result, _)| result.index()).ok()?;
        Some(data[self.plan.in_place[at].1].as_tensor()?.bytes()).filter(|bytes| is_spare(bytes))
    }

    /// # Safety
    /// `frame` has the address of each buffer that `launch` uses, sized for the bindings that `call` was made from.
    unsafe fn launch(&self, pool: &Pool, launch: &Launch, call: &Call, frame: &mut Frame) -> Result<(), RunError> {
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
        let (entry, arguments) = (self.code.entry(launch.kernel), &frame.arguments);
        pool.run(call, &|thread, tasks| {
            let scratch = (scratch + thread * self.plan.scratch) as *mut u8;
            // SAFETY: the caller vouches for the arguments, and threads have their own tasks and scratch memory.
            unsafe { entry(arguments.as_ptr(), tasks.start as i64, tasks.end as i64, scratch) }
        })
    }

    fn hand_over(
        &self,
        data: &mut Vec<Datum>,
        results: &[(usize, Bytes)],
        bindings: &Bindings,
        shared: &[(Join, usize)],
    ) -> Result<(), RunError> {
        data.reserve(self.plan.outputs.len());
        for (position, port) in self.plan.outputs.iter().enumerate() {
            if shared.iter().any(|(join, _)| join.output == position) {
                data.push(IN_PLACE);
                continue;
            }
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
        self.plan.with_blocks().map(|plan| plan.launches.len()).sum()
    }

    fn seed(&self, seed: u64) {
        self.draws.seed.store(seed, Relaxed);
    }

    fn admits(&self, bindings: &Bindings) -> bool {
        admitted(&self.plan, bindings).is_ok()
    }

    fn run(&self, pool: &Pool, data: &mut Vec<Datum>, bindings: &Bindings, profile: Profile) -> Result<(), RunError> {
        data.iter_mut().try_for_each(Datum::fetch)?;
        check_inputs(&self.plan, data, bindings)?;
        // SAFETY: it is given no addresses, and the inputs fit.
        unsafe { self.run_sharing(pool, data, bindings, &[], profile) }
    }

    /// Once warm, it allocates only the outputs.
    fn offer(&self, pool: &Pool, data: &mut Vec<Datum>) -> Option<Result<(), RunError>> {
        data.iter().all(|datum| datum.as_tensor().is_some()).then_some(())?;
        self.with_workspace(|workspace| {
            // Every input that fits sets all its symbols, so none is left over from the last run.
            let mut bindings = std::mem::take(&mut workspace.bindings);
            for (port, datum) in self.plan.inputs.iter().zip(&*data) {
                bind_shape(port, datum.shape(), &mut bindings);
            }
            bindings.extend(self.plan.joins.iter().map(|join| (join.room, 0)));
            let fitting = check_inputs(&self.plan, data, &bindings).is_ok() && self.admits(&bindings);
            let outcome = fitting.then(|| self.run_in(workspace, pool, data, (&bindings, &[]), None));
            workspace.bindings = bindings;
            outcome
        })
    }

    fn sharer(&self) -> Option<&dyn Sharer> {
        (!self.plan.joins.is_empty()).then_some(self)
    }
}

impl Sharer for Program {
    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn meter(&self) -> &Meter {
        &self.meter
    }

    unsafe fn run_sharing(
        &self,
        pool: &Pool,
        data: &mut Vec<Datum>,
        bindings: &Bindings,
        addresses: &[(Join, usize)],
        profile: Profile,
    ) -> Result<(), RunError> {
        let mut bindings = Cow::Borrowed(bindings);
        for join in self.plan.joins.iter().filter(|join| addresses.iter().all(|(other, _)| other.room != join.room)) {
            bindings.to_mut().insert(join.room, 0);
        }
        self.with_workspace(|workspace| self.run_in(workspace, pool, data, (&bindings, addresses), profile))
    }
}

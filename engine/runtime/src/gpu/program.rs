//! A compiled graph, with its code and weights on a GPU.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use rulec_codegen::{Buffer, Guard, Image, Launch, Plan, Port};
use rulec_ir::{Bindings, Block, Datum, Resident, Tensor};

use super::courier::Courier;
use super::driver::{Driver, Span};
use super::held::{self, Heap, Held};
use super::schedule::{Layout, Placed, Schedule, calls};
use crate::sizes::{admitted, check_inputs, shape, size, tensor};
use crate::spares::Spares;
use crate::{Executable, Pool, Profile, RunError, lock};

/// How many different sizes a workspace remembers the launches of.
const MAX_SCHEDULES: usize = 8;

/// Kernels load this many bytes at once, and take the start of each buffer to be a multiple of it.
const WIDEST_ACCESS: u64 = 16;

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
    /// For each input that is resident, and each output that stays.
    spares: [Vec<Spares<held::Block>>; 2],
    driver: Arc<D>,
    heap: Heap,
}

/// What one run needs to itself.
struct Workspace<D: Driver> {
    /// The most recently used last. They point into `memory`.
    schedules: VecDeque<Schedule<D>>,
    /// See [`Layout`].
    memory: Option<(D::Memory, Span)>,
    courier: Courier<D>,
    stream: D::Stream,
}

/// What a run is given.
struct Request<'a> {
    pool: &'a Pool,
    bindings: &'a Bindings,
    inputs: &'a [Datum],
    /// See [`Executable::run_keeping`].
    staying: &'a [bool],
}

/// The inputs and results of a run that lie outside its workspace, by their buffers.
type Residents = BTreeMap<usize, Arc<Held>>;

impl<D: Driver> Program<D> {
    /// `heap` is the driver's.
    pub fn load(Image { plan, object, constants }: Image, driver: Arc<D>, heap: Heap) -> Result<Program<D>, RunError> {
        let ptx = str::from_utf8(&object.0).map_err(|_| RunError::Device("the PTX is not text".into()))?;
        let (module, fixed) = (driver.load(ptx, &plan.grids)?, vec![Span::default(); plan.buffers.len()]);
        let constants = constants.into_iter().map(|Block(bytes)| bytes).collect();
        let spares = [&plan.inputs, &plan.outputs].map(|ports| ports.iter().map(|_| Spares::default()).collect());
        let mut program =
            Program { idle: Mutex::default(), plan, module, fixed, memory: vec![], constants, spares, driver, heap };
        program.upload_weights()?;
        Ok(program)
    }

    /// A constant that only the setup reads is freed once that has run.
    fn upload_weights(&mut self) -> Result<(), RunError> {
        let (plan, driver, none) = (&self.plan, &self.driver, Bindings::new());
        let used_by = |launches: &[Launch]| {
            let mut used = vec![false; plan.buffers.len()];
            launches.iter().flat_map(Launch::buffers).for_each(|buffer| used[buffer.index()] = true);
            used
        };
        let (in_setup, in_runs, stream) = (used_by(&plan.setup), used_by(&plan.launches), driver.stream()?);
        let ((memory, weights), mut passing) = (driver.allocate(plan.weights.max(1))?, vec![]);
        self.memory.push(memory);
        self.heap.meter.allocated(plan.weights);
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
                    // SAFETY: the stream is waited for while the bytes are still held.
                    let queued = unsafe { driver.upload(&stream, Span { address, size: bytes.len() }, bytes.as_ptr()) };
                    queued.and(driver.synchronize(&stream))?;
                    self.heap.meter.allocated(bytes.len());
                    self.heap.meter.copied(bytes.len());
                    address
                }
                _ => continue,
            };
            self.fixed[index] = Span { address, size: size(&plan.grids.sizes[index], &none)? };
        }
        let calls = calls(plan, &plan.setup, &self.fixed, &none)?;
        // SAFETY: the calls are the plan's, and the stream is waited for before any memory goes.
        let launched =
            calls.iter().try_for_each(|call| unsafe { driver.launch(&stream, &self.module, call) }.map(drop));
        launched.and(driver.synchronize(&stream))
    }

    /// Lays out a run at new sizes. If the workspace has to grow, it forgets the others.
    fn schedule(
        &self,
        workspace: &mut Workspace<D>,
        bindings: &Bindings,
        placed: &Placed,
    ) -> Result<Schedule<D>, RunError> {
        let layout = Layout::new(&self.plan, bindings, placed)?;
        let base = match &workspace.memory {
            Some((_, span)) if span.size >= layout.size => span.address,
            // A decoder's sizes grow a little with each run.
            Some(_) => self.grow(workspace, layout.size.saturating_add(layout.size / 8))?,
            None => self.grow(workspace, layout.size.max(1))?,
        };
        workspace.courier.expect(&self.driver, layout.travelling)?;
        Schedule::new(&self.plan, bindings, layout, &self.fixed, base)
    }

    fn grow(&self, workspace: &mut Workspace<D>, bytes: usize) -> Result<u64, RunError> {
        workspace.schedules.clear();
        workspace.memory = None;
        let grids = &self.plan.grids;
        let counters = grids.counters.map_or(Ok(0), |buffer| size(&grids.sizes[buffer.index()], &Bindings::new()))?;
        let (memory, address) = self.driver.allocate(bytes)?;
        self.heap.meter.allocated(bytes);
        if counters > 0 {
            let queued = self.driver.clear(&workspace.stream, Span { address, size: counters });
            queued.and(self.driver.synchronize(&workspace.stream))?;
        }
        workspace.memory = Some((memory, Span { address, size: bytes }));
        Ok(address)
    }

    /// The inputs that are resident, once they are ready to be read, and new room for each result that is to stay.
    fn residents(&self, request: &Request) -> Result<Residents, RunError> {
        let (plan, [for_inputs, for_outputs], mut residents) = (&self.plan, &self.spares, Residents::new());
        for ((port, input), spares) in plan.inputs.iter().zip(request.inputs).zip(for_inputs) {
            let Datum::Resident(input) = input else { continue };
            let mut held = self.heap.copy_among(spares, input)?;
            if !held.address().is_multiple_of(WIDEST_ACCESS) {
                let aligned = self.heap.take(spares, held.size())?;
                aligned.copy_from(&held)?;
                held = aligned.into();
            }
            residents.insert(port.buffer.index(), held);
        }
        let users = BTreeSet::from_iter(residents.values().map(|held| held.users()));
        users.into_iter().try_for_each(|users| self.driver.wait_for(users))?;

        for ((port, spares), _) in
            plan.outputs.iter().zip(for_outputs).zip(request.staying).filter(|(_, stays)| **stays)
        {
            let index = port.buffer.index();
            if matches!(plan.buffers[index], Buffer::Result { .. }) && !residents.contains_key(&index) {
                let size = size(&plan.grids.sizes[index], request.bindings)?;
                residents.insert(index, self.heap.take(spares, size)?.into());
            }
        }
        Ok(residents)
    }

    /// Gives the results that lie in the workspace, by their buffers.
    fn run_in(
        &self,
        workspace: &mut Workspace<D>,
        request: &Request,
        placed: &Placed,
        profile: Profile,
    ) -> Result<BTreeMap<usize, Bytes>, RunError> {
        let (&Request { pool, bindings, inputs, .. }, plan) = (request, &self.plan);
        let known = workspace.schedules.iter().position(|schedule| schedule.is_for(bindings, placed));
        let schedule = known
            .and_then(|at| workspace.schedules.remove(at))
            .map_or_else(|| self.schedule(workspace, bindings, placed), Ok)?;
        if workspace.schedules.len() == MAX_SCHEDULES {
            workspace.schedules.pop_front();
        }
        let Workspace { schedules, courier, stream, .. } = workspace;
        let (schedule, driver) = (schedules.push_back_mut(schedule), &*self.driver);

        let flags = plan.grids.flags.map_or(Span::default(), |flags| schedule.buffers[flags.index()]);
        let (cleared, mut goods) = (vec![0; flags.size], vec![]);
        for (port, input) in
            plan.inputs.iter().zip(inputs).filter(|(port, _)| !placed.contains_key(&port.buffer.index()))
        {
            goods.push((schedule.buffers[port.buffer.index()].address, &tensor(input)?.bytes()[..]));
        }
        self.heap.meter.copied(goods.iter().map(|(_, bytes)| bytes.len()).sum());
        goods.push((flags.address, &cleared));
        courier.send(driver, stream, pool, &goods)?;

        let is_done = profile.is_some() && D::TIMED_REPEATS == 0;
        if let Some(profile) = profile {
            // SAFETY: a schedule goes before the memory and the module do, and `exchange` waits for the stream.
            profile.extend(unsafe { schedule.time(plan, driver, stream, &self.module)? });
            // A scatter that was repeated may have spoilt indices, and so set flags.
            courier.send(driver, stream, pool, &goods[goods.len() - usize::from(!is_done)..])?;
        }
        if !is_done {
            // SAFETY: as above.
            unsafe { schedule.launch(driver, stream, &self.module)? };
        }

        let travels =
            |index: &usize| matches!(plan.buffers[*index], Buffer::Result { .. }) && !placed.contains_key(index);
        let results: BTreeSet<usize> = plan.outputs.iter().map(|port| port.buffer.index()).filter(travels).collect();
        let spans = Vec::from_iter([flags].into_iter().chain(results.iter().map(|&index| schedule.buffers[index])));
        let mut fetched = courier.fetch(driver, stream, pool, &spans)?;
        self.check_guards(&fetched.remove(0), bindings)?;
        self.heap.meter.copied(fetched.iter().map(Bytes::len).sum());
        Ok(results.into_iter().zip(fetched).collect())
    }

    fn check_guards(&self, flags: &[u8], bindings: &Bindings) -> Result<(), RunError> {
        let values = flags.as_chunks().0.iter().skip(1).map(|flag| i64::from_le_bytes(*flag) ^ Guard::PASSED);
        let failed = self.plan.grids.guards.iter().zip(values).find(|(_, value)| *value != Guard::PASSED);
        failed.map_or(Ok(()), |(guard, value)| Err(guard.error(value, bindings).into()))
    }

    fn with_workspace<T>(&self, work: impl FnOnce(&mut Workspace<D>) -> Result<T, RunError>) -> Result<T, RunError> {
        let idle = lock(&self.idle).pop();
        let fresh = |stream| Workspace { schedules: VecDeque::new(), memory: None, courier: Courier::new(), stream };
        let mut workspace = idle.map_or_else(|| self.driver.stream().map(fresh), Ok)?;
        let outcome = work(&mut workspace);
        // A run that succeeds has waited already.
        if outcome.is_ok() || self.driver.synchronize(&workspace.stream).is_ok() {
            lock(&self.idle).push(workspace);
        }
        outcome
    }

    /// Gives the outputs. The inputs fit the plan.
    fn exchange(&self, request: &Request, profile: Profile) -> Result<Vec<Datum>, RunError> {
        let (&Request { bindings, inputs, staying, .. }, plan) = (request, &self.plan);
        let residents = self.residents(request)?;
        let placed = Placed::from_iter(residents.iter().map(|(&index, held)| (index, held.span())));
        let results = self.with_workspace(|workspace| self.run_in(workspace, request, &placed, profile))?;

        let output = |(at, port): (usize, &Port)| {
            let (index, shape) = (port.buffer.index(), shape(&port.shape, bindings)?);
            let on_host = |bytes: &Bytes| Tensor::from_bytes(port.dtype, shape.clone(), bytes.clone());
            let mut output = match (&plan.buffers[index], residents.get(&index)) {
                (&Buffer::Input(position), _) => match &inputs[position] {
                    Datum::Resident(input) => Datum::Resident(input.viewed_as(port.dtype, shape)),
                    input => on_host(tensor(input)?.bytes())?.into(),
                },
                (&Buffer::Constant(number), _) => on_host(&self.constants[number])?.into(),
                (_, Some(held)) => Datum::Resident(Resident::new(port.dtype, shape, held.clone())),
                (_, None) => on_host(&results[&index])?.into(),
            };
            if staying.get(at) != Some(&true) {
                output.fetch()?;
            }
            Ok(output)
        };
        plan.outputs.iter().enumerate().map(output).collect()
    }
}

impl<D: Driver> Executable for Program<D> {
    fn launches(&self) -> usize {
        self.plan.grids.most_launches
    }

    fn admits(&self, bindings: &Bindings) -> bool {
        admitted(&self.plan, bindings).is_ok()
    }

    fn run(&self, pool: &Pool, data: &mut Vec<Datum>, bindings: &Bindings, profile: Profile) -> Result<(), RunError> {
        self.run_keeping(pool, data, bindings, &[], profile)
    }

    fn run_keeping(
        &self,
        pool: &Pool,
        data: &mut Vec<Datum>,
        bindings: &Bindings,
        staying: &[bool],
        profile: Profile,
    ) -> Result<(), RunError> {
        admitted(&self.plan, bindings)?;
        check_inputs(&self.plan, data, bindings)?;
        *data = self.exchange(&Request { pool, bindings, inputs: data, staying }, profile)?;
        Ok(())
    }
}

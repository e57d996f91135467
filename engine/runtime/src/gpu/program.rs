//! A compiled graph, with its code and weights on a GPU.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use rulec_codegen::{Buffer, Guard, Image, Launch, Plan, Port};
use rulec_ir::{Bindings, Block, Datum, Tensor};

use super::courier::Courier;
use super::driver::{Driver, Span};
use super::held::{Held, Spares};
use super::schedule::{Layout, Placed, Schedule, calls};
use crate::executable::{Keeper, Kept, Resident};
use crate::sizes::{admitted, bindings_for, check_inputs, shape, size, tensor};
use crate::{Executable, IN_PLACE, Loader, Meter, Pool, Profile, RunError, lock};

/// How many different sizes a workspace remembers the launches of.
const MAX_SCHEDULES: usize = 8;

struct Program<D: Driver> {
    /// As many as there have been runs at one time. They go first, as they refer to the rest.
    idle: Mutex<Vec<Workspace<D>>>,
    plan: Plan,
    module: D::Module,
    /// Where each constant and each part of the weights lies, by its buffer.
    fixed: Vec<Span>,
    memory: Vec<D::Memory>,
    /// Empty but for the constants that are outputs.
    constants: Vec<Bytes>,
    /// For each output, in case it is to stay on the device.
    spares: Vec<Spares<D>>,
    driver: Arc<D>,
    meter: Arc<Meter>,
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
    /// See [`Keeper::run_keeping`].
    kept: &'a [(usize, Kept)],
    staying: &'a [usize],
}

/// The inputs and results of a run that lie outside its workspace, by their buffers.
type Residents = BTreeMap<usize, Arc<dyn Resident>>;

/// A GPU that is open.
pub struct Card<D> {
    driver: Arc<D>,
    meter: Arc<Meter>,
}

impl<D: Driver> Card<D> {
    pub fn new(driver: D) -> Card<D> {
        Card { driver: driver.into(), meter: Arc::default() }
    }
}

impl<D: Driver> Loader for Card<D> {
    fn load(&self, Image { plan, object, constants }: Image, _: &Pool) -> Result<Box<dyn Executable>, RunError> {
        let (driver, meter) = (self.driver.clone(), self.meter.clone());
        let ptx = str::from_utf8(&object.0).map_err(|_| RunError::Device("the PTX is not text".into()))?;
        let (module, fixed) = (driver.load(ptx, &plan.grids)?, vec![Span::default(); plan.buffers.len()]);
        let constants = constants.into_iter().map(|Block(bytes)| bytes).collect();
        let spares = plan.outputs.iter().map(|_| Spares::<D>::default()).collect();
        let mut program =
            Program { idle: Mutex::default(), plan, module, fixed, memory: vec![], constants, spares, driver, meter };
        program.upload_weights()?;
        Ok(Box::new(program))
    }

    fn meter(&self) -> &Meter {
        &self.meter
    }
}

impl<D: Driver> Program<D> {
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
                    // SAFETY: the stream is waited for while the bytes are still held.
                    let queued = unsafe { driver.upload(&stream, Span { address, size: bytes.len() }, bytes.as_ptr()) };
                    queued.and(driver.synchronize(&stream))?;
                    self.meter.allocated(bytes.len());
                    self.meter.copied(bytes.len());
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
        self.meter.allocated(bytes);
        if counters > 0 {
            let queued = self.driver.clear(&workspace.stream, Span { address, size: counters });
            queued.and(self.driver.synchronize(&workspace.stream))?;
        }
        workspace.memory = Some((memory, Span { address, size: bytes }));
        Ok(address)
    }

    /// The kept inputs, and new room for each result that is to stay. So a run that fails has changed nothing.
    fn residents(&self, request: &Request) -> Result<Residents, RunError> {
        let inputs =
            request.kept.iter().map(|(at, kept)| (self.plan.inputs[*at].buffer.index(), kept.elements.clone()));
        let mut residents = Residents::from_iter(inputs);
        for &at in request.staying {
            let (index, spares) = (self.plan.outputs[at].buffer.index(), &self.spares[at]);
            if matches!(self.plan.buffers[index], Buffer::Result { .. }) && !residents.contains_key(&index) {
                let size = size(&self.plan.grids.sizes[index], request.bindings)?;
                residents.insert(index, Arc::new(Held::new(&self.driver, &self.meter, spares, size)?));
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
        self.meter.copied(goods.iter().map(|(_, bytes)| bytes.len()).sum());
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
        self.meter.copied(fetched.iter().map(Bytes::len).sum());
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

    /// The outputs that come back, and those that stay. The inputs fit the plan.
    fn exchange(&self, request: &Request, profile: Profile) -> Result<(Vec<Datum>, Vec<Kept>), RunError> {
        let (&Request { bindings, inputs, staying, .. }, plan) = (request, &self.plan);
        let residents = self.residents(request)?;
        let mut placed = Placed::new();
        for (&index, resident) in &residents {
            placed.insert(index, Span { address: resident.address(), size: size(&plan.grids.sizes[index], bindings)? });
        }
        let results = self.with_workspace(|workspace| self.run_in(workspace, request, &placed, profile))?;

        let on_host = |port: &Port| {
            let bytes = match (&plan.buffers[port.buffer.index()], residents.get(&port.buffer.index())) {
                (_, Some(resident)) => resident.fetch()?,
                (&Buffer::Input(position), _) => tensor(&inputs[position])?.bytes().clone(),
                (&Buffer::Constant(number), _) => self.constants[number].clone(),
                _ => results[&port.buffer.index()].clone(),
            };
            Ok::<_, RunError>(Tensor::from_bytes(port.dtype, shape(&port.shape, bindings)?, bytes)?)
        };
        let on_device = |port: &Port| match residents.get(&port.buffer.index()) {
            Some(elements) => {
                Ok(Kept { dtype: port.dtype, shape: shape(&port.shape, bindings)?, elements: elements.clone() })
            }
            None => self.keep(&on_host(port)?),
        };
        let returned = |(at, port)| if staying.contains(&at) { Ok(IN_PLACE) } else { on_host(port).map(Datum::from) };
        let returning = plan.outputs.iter().enumerate().map(returned).collect::<Result<_, _>>()?;
        Ok((returning, staying.iter().map(|&at| on_device(&plan.outputs[at])).collect::<Result<_, _>>()?))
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
        admitted(&self.plan, bindings)?;
        check_inputs(&self.plan, data, bindings)?;
        *data = self.exchange(&Request { pool, bindings, inputs: data, kept: &[], staying: &[] }, profile)?.0;
        Ok(())
    }

    fn keeper(&self) -> Option<&dyn Keeper> {
        Some(self)
    }
}

impl<D: Driver> Keeper for Program<D> {
    fn keep(&self, tensor: &Tensor) -> Result<Kept, RunError> {
        let elements = Arc::new(Held::copy_of(&self.driver, &self.meter, tensor.bytes())?);
        Ok(Kept { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), elements })
    }

    fn run_keeping(
        &self,
        pool: &Pool,
        data: &mut Vec<Datum>,
        kept: &[(usize, Kept)],
        staying: &[usize],
        profile: Profile,
    ) -> Option<Result<Vec<Kept>, RunError>> {
        let types = kept.iter().map(|(position, kept)| (*position, kept.dtype, &kept.shape[..]));
        let bindings = &bindings_for(&self.plan, data, types)?;
        let outcome = self.exchange(&Request { pool, bindings, inputs: data, kept, staying }, profile);
        Some(outcome.map(|(returning, staying)| {
            *data = returning;
            staying
        }))
    }
}

//! GPU schedules: the work of one thread for each kind of stage, and the plan that launches them.
//!
//! A schedule writes a kernel and gives its [`Grid`]. No sum is split between blocks, so results repeat exactly.

mod attention;
mod feed;
mod normalise;
mod operand;
mod product;
mod sort;
mod sweep;
mod target;
mod team;
mod tile;
mod weights;

use indexmap::{IndexMap, IndexSet};
use rulec_ir::{DType, Dim, Graph, OpError, refuse};

pub use self::target::{Architecture, Gpu};
use crate::fuse::{self, ByteProducts, Formula, Fusion, Kind, Op, Stage, View};
use crate::kernel::{Builder, Kernel, Val, coordinates};
use crate::plan::{Buffer, BufferId, Guard, Launch, Plan};
use crate::{Compiled, Kernels, arena};

/// The elements of a vector access.
const VECTOR: usize = 4;
/// CUDA's limits on a kernel's 8-byte parameters, and on the shared memory that it declares.
const MAX_PARAMETERS: usize = 512;
const MAX_SHARED_BYTES: usize = 48 << 10;

struct Grid {
    blocks: Dim,
    threads: usize,
}

fn div_ceil(size: &Dim, divisor: usize) -> Dim {
    (size + &(divisor - 1).into()).floor_div(&divisor.into())
}

/// As [`coordinates`], in 32 bits if they suffice: a GPU has no divider, and none of 64 bits least of all.
fn locate<'k>(position: Val<'k>, shape: &[Dim]) -> Vec<Val<'k>> {
    if shape.len() < 2 || !Dim::product(shape).surely_le(&rulec_ir::MAX_DIM.into()) {
        return coordinates(position, shape);
    }
    let (mut rest, mut inner) = (position.convert(DType::U32), vec![]);
    for size in shape[1..].iter().rev().map(|size| position.k.dim(size).convert(DType::U32)) {
        let quotient = rest / size;
        inner.push(std::mem::replace(&mut rest, quotient) - quotient * size);
    }
    inner.into_iter().chain([rest]).rev().map(|coordinate| coordinate.convert(DType::I64)).collect()
}

/// How many neighbours along `axis` a thread takes: a vector, if `view` can be accessed that way.
fn lanes_for(view: Option<&View>, shape: &[Dim], axis: usize) -> usize {
    let whole = shape[axis].exact_div(&VECTOR.into()).is_some();
    if whole && view.is_some_and(|view| view.at.is_aligned(axis, VECTOR)) { VECTOR } else { 1 }
}

/// Whether a stage takes positions from data, which only a guard keeps in range.
fn trusts_guards(stage: &Stage) -> bool {
    let others: Vec<&Formula> = match &stage.kind {
        Kind::Scatter { .. } => return true,
        Kind::Reduce { finish, .. } => vec![finish],
        Kind::LayerNorm { scale, shift, .. } => vec![scale, shift],
        Kind::Product(product) => product::right_matrix(product).into_iter().collect(),
        Kind::Attention(parts) => {
            [&parts.scores, &parts.mix].into_iter().filter_map(product::right_matrix).chain([&parts.logits]).collect()
        }
        Kind::Map | Kind::Scan(_) | Kind::Argsort { .. } | Kind::Softmax => vec![],
    };
    others.into_iter().chain([&stage.formula]).flat_map(Formula::terms).any(|term| matches!(term.op, Op::Lookup(..)))
}

struct Scheduler<'a> {
    fusion: &'a Fusion,
    gpu: &'a Gpu,
    plan: Plan,
    kernels: IndexSet<Kernel>,
    /// The constant matrices that the setup has stored already.
    stored: IndexMap<Formula, View>,
    /// A byte for each guard, and how many guards there are so far.
    flags: BufferId,
    guards: usize,
}

/// As [`compile`](crate::compile), for a GPU. A launch's tasks are its blocks.
pub fn compile(graph: &Graph, gpu: &Gpu) -> Result<Compiled, OpError> {
    let fusion = fuse::fuse_into(graph, Fusion::keeping_halves(ByteProducts::Any))?;
    let mut plan = Plan {
        inputs: fusion.inputs.clone(),
        outputs: fusion.outputs.clone(),
        facts: fusion.facts.clone(),
        extents: fusion.extents.clone(),
        buffers: fusion.storage.iter().map(|storage| storage.home.clone()).collect(),
        ..Plan::default()
    };
    plan.grids.sizes = fusion.storage.iter().map(|storage| storage.bytes()).collect();
    let guards = Dim::from(fusion.stages.iter().filter(|stage| stage.guard.is_some()).count());
    let flags = add_buffer(&mut plan, Buffer::Result { size: guards.clone() }, guards);
    let mut scheduler =
        Scheduler { fusion: &fusion, gpu, plan, kernels: IndexSet::new(), stored: IndexMap::new(), flags, guards: 0 };
    let handed_on = fusion.handed_on();
    for stage in &fusion.stages {
        if handed_on[stage.target.buffer.index()] && scheduler.rearranges_weights(stage) {
            scheduler.prepare(stage)?;
        } else {
            let before = scheduler.plan.launches.len();
            scheduler.stage(stage)?;
            scheduler.plan.grids.stages += usize::from(scheduler.plan.launches.len() > before);
        }
    }
    let Scheduler { mut plan, kernels, .. } = scheduler;
    plan.kernels = kernels.len();
    plan.grids.threads = kernels.iter().map(|kernel| kernel.threads as u32).collect();
    arena::place(&mut plan, |buffer| fusion.storage[buffer.index()].bytes());
    Ok(Compiled { plan, kernels: Kernels(kernels), constants: fusion.constants })
}

fn add_buffer(plan: &mut Plan, home: Buffer, size: Dim) -> BufferId {
    plan.buffers.push(home);
    plan.grids.sizes.push(size);
    BufferId(plan.buffers.len() as u32 - 1)
}

impl Scheduler<'_> {
    fn stage(&mut self, stage: &Stage) -> Result<(), OpError> {
        if let Some(guard) = &stage.guard {
            return self.guard(stage, guard);
        }
        if let Kind::Product(product) = &stage.kind {
            return self.multiply(stage, product);
        }
        self.launch(stage, &Dim::ONE, "", |k| match &stage.kind {
            Kind::Map => sweep::map(k, stage),
            Kind::Reduce { fold, axes, .. } => sweep::reduce(k, stage, *fold, *axes),
            Kind::Scan(fold) => sweep::scan(k, stage, *fold),
            Kind::Scatter { rows, stride, combine } => sweep::scatter(k, stage, rows, stride, *combine),
            Kind::Argsort { descending, spare } => sort::argsort(k, stage, *descending, *spare),
            Kind::Softmax => normalise::softmax(k, stage),
            Kind::LayerNorm { epsilon, scale, shift } => normalise::layer_norm(k, stage, *epsilon, scale, shift),
            Kind::Attention(attention) => attention::attend(k, stage, attention),
            Kind::Product(_) => unreachable!("a product has several kernels"),
        })
    }

    /// Whether any guard so far has failed. Each hands that on to the next.
    fn has_failed<'k>(&self, k: &'k Builder) -> Val<'k> {
        match self.guards {
            0 => k.bits(DType::Bool, 0),
            count => k.array(self.flags, DType::Bool, &(count - 1).into()).get(k.int(0)),
        }
    }

    /// The host reads the flags only after the run, so the launches that a failure would lead astray test them.
    fn guard(&mut self, stage: &Stage, guard: &Guard) -> Result<(), OpError> {
        let k = Builder::for_gpu();
        let grid =
            sweep::check(&stage.formula, self.has_failed(&k), k.array(self.flags, DType::Bool, &self.guards.into()));
        let guard = Some(Guard { flag: self.flags, message: guard.message.clone() });
        let launch = self.describe(k, grid, stage)?;
        self.plan.launches.push(Launch { guard, ..launch });
        self.guards += 1;
        Ok(())
    }

    /// Adds a launch that happens at the sizes for which `chosen` is 1 rather than 0.
    fn launch(
        &mut self,
        stage: &Stage,
        chosen: &Dim,
        variant: &str,
        schedule: impl FnOnce(&Builder) -> Grid,
    ) -> Result<(), OpError> {
        if *chosen == Dim::ZERO {
            return Ok(());
        }
        let (k, mut grid) = (Builder::for_gpu(), Grid { blocks: Dim::ZERO, threads: 0 });
        let failed = if trusts_guards(stage) { self.has_failed(&k) } else { k.bits(DType::Bool, 0) };
        k.when(!failed, || grid = schedule(&k));
        if grid.blocks != Dim::ZERO {
            let launch = self.describe(k, Grid { blocks: &grid.blocks * chosen, ..grid }, stage)?;
            self.plan.launches.push(Launch { label: launch.label + variant, ..launch });
        }
        Ok(())
    }

    fn describe(&mut self, k: Builder, grid: Grid, stage: &Stage) -> Result<Launch, OpError> {
        let ((kernel, arguments), label) = (k.finish(), stage.label());
        if arguments.len() > MAX_PARAMETERS || kernel.scratch > MAX_SHARED_BYTES {
            refuse!("the kernel for `{label}` needs more parameters or shared memory than CUDA allows");
        }
        let kernel =
            self.kernels.insert_full(Kernel { threads: grid.threads, parameters: arguments.len(), ..kernel }).0;
        Ok(Launch {
            label,
            kernel,
            arguments,
            tasks: grid.blocks,
            flops: stage.flops(),
            bytes: stage.bytes(),
            guard: None,
        })
    }
}

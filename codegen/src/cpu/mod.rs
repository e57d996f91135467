//! CPU schedules: the loop nest for each kind of stage, and the plan that launches them.
//!
//! A schedule writes a kernel and gives its number of tasks. No result depends on which thread does a task.

mod ahead;
mod attention;
mod block_product;
mod blocks;
mod encode;
mod in_place;
mod normalise;
mod panel;
mod probe;
mod product;
mod reduce;
mod scheduler;
mod selection;
mod sort;
mod squares;
mod store;
mod sweep;
mod tile;
mod totals;
mod weights;
mod windows;

use rulec_ir::{Dim, Graph};

pub use self::probe::probe;
use self::scheduler::Scheduler;
use self::squares::fills_vectors;
use crate::fuse::{self, Abilities, ByteProducts, Formula, Kind, Op, Right, Stage};
use crate::plan::{Buffer, BufferId, Launch, Plan};
use crate::{CodegenError, Compiled, Cpu, Kernels, arena};

/// About what a second-level cache holds.
const NEAR_BYTES: i64 = 1 << 20;

fn byte_products(target: &Cpu) -> ByteProducts {
    let wide = target.vector_bits() == 512;
    if target.has(if wide { "+avx512vnni" } else { "+avxvnni" }) {
        ByteProducts::Any
    } else if target.has(if wide { "+avx512bw" } else { "+avx2" }) {
        ByteProducts::Small
    } else if target.has("+dotprod") {
        ByteProducts::Signed
    } else {
        ByteProducts::None
    }
}

/// Compiles a typed graph of inputs, constants and nodes that [`supports`](crate::supports) accepts.
pub fn compile(graph: &Graph, target: &Cpu) -> Result<Compiled, CodegenError> {
    // The keys and values of a wider head would not fit a thread's own memory.
    let abilities = Abilities {
        byte_products: byte_products(target),
        bf16_pairs: target.gains_by_bf16_pairs(),
        widest_head: 256,
        skips_keys: true,
        continues_inputs: true,
        ..Abilities::default()
    };
    let fusion = fuse::fuse(graph, abilities)?;
    let plan = Plan { in_place: in_place::pairs(&fusion), ..fusion.empty_plan() };
    let mut scheduler = Scheduler::new(&fusion, target, plan);
    let mut writers = vec![0; fusion.storage.len()];
    fusion.stages.iter().for_each(|stage| writers[stage.target.buffer.index()] += 1);
    for stage in &fusion.stages {
        let buffer = stage.target.buffer.index();
        if writers[buffer] == 1
            && scheduler.plan.buffers[buffer] == Buffer::Unused
            && scheduler.plan.rearranges_weights(&fusion, stage)
        {
            scheduler.plan.buffers[buffer] = scheduler.room(stage.target.dtype, &stage.formula.shape)?;
            scheduler.prepare(stage);
        } else {
            scheduler.stage(stage)?;
        }
    }
    let Scheduler { mut plan, kernels, temporaries, .. } = scheduler;
    plan.kernels = kernels.len();
    plan.scratch = kernels.iter().map(|kernel| kernel.scratch).max().unwrap_or(0);
    let size_of =
        |buffer: BufferId| temporaries.get(&buffer).cloned().unwrap_or_else(|| fusion.storage[buffer.index()].bytes());
    arena::place(&mut plan, size_of);
    Ok(Compiled { plan, kernels: Kernels(Vec::from_iter(kernels)), constants: fusion.constants })
}

impl Scheduler<'_> {
    fn stage(&mut self, stage: &Stage) -> Result<(), CodegenError> {
        let (k, lanes) = (self.builder(), self.target.lanes(stage.formula.dtype()));
        let tasks = match &stage.kind {
            Kind::Map => sweep::map(&k, &self.without_gathers(stage, lanes)?, lanes, self.looks_far(&stage.formula)),
            Kind::Reduce { fold, axes, .. } => {
                reduce::reduce(&k, &self.without_gathers(stage, lanes)?, *fold, *axes, lanes)
            }
            Kind::Scan(fold) => sweep::scan(&k, stage, *fold, lanes),
            Kind::Scatter { rows, stride, combine } => sweep::scatter(&k, stage, rows, stride, *combine, lanes),
            Kind::Argsort { descending, spare } => sort::argsort(&k, stage, *descending, *spare),
            Kind::Softmax => normalise::softmax(&k, stage, lanes),
            Kind::LogSoftmax => normalise::log_softmax(&k, stage, lanes),
            Kind::LayerNorm { .. } => normalise::layer_norm(&k, stage, lanes),
            Kind::Places { count } => selection::places(&k, stage, count),
            Kind::Suppress(boxes) => self.suppress(&k, stage, boxes),
            Kind::Store(parts) => store::store(&k, stage, parts, lanes),
            Kind::Encode(coding) => encode::encode(&k, stage, *coding),
            Kind::Product(product) if let Right::Blocks(blocks) = &product.right => {
                block_product::multiply(&k, stage, product, blocks, self.target)
            }
            Kind::Product(product) => self.multiply(&k, stage, product)?,
            Kind::Attention(attention) => {
                self.attend(stage, attention);
                return Ok(());
            }
        };
        let launch = self.launch(k, tasks, stage.label(), stage.flops(), stage.bytes());
        self.plan.launches.push(Launch { guard: stage.guard.clone(), ..launch });
        Ok(())
    }

    /// Whether it has a single lookup, and that in a large table.
    fn looks_far(&self, formula: &Formula) -> bool {
        let mut tables = formula.terms().iter().filter(|term| matches!(term.op, Op::Lookup(..)));
        let table = tables.next().and_then(|term| term.op.view()).filter(|_| tables.next().is_none());
        table.is_some_and(|view| self.fusion.expected(&self.fusion.storage[view.buffer.index()].bytes()) > NEAR_BYTES)
    }

    fn without_gathers(&mut self, stage: &Stage, lanes: usize) -> Result<Stage, CodegenError> {
        // Vectors lie along the memory that is read, if it is long enough, and otherwise along the target's.
        let (shape, written) = (&stage.formula.shape, &stage.target.at.strides);
        let is_wanted = |axis: usize| written[axis] != Dim::ZERO && fills_vectors(&shape[axis], lanes);
        let read =
            stage.formula.views().max_by_key(|view| fuse::typical(&self.fusion.storage[view.buffer.index()].count));
        let along = |strides: &[Dim]| strides.iter().position(|stride| *stride == Dim::ONE);
        let innermost =
            read.and_then(|view| along(&view.at.strides)).filter(|&axis| is_wanted(axis)).or(along(written));
        let formula = innermost.map(|axis| self.with_constants_along(&stage.formula, axis)).transpose()?;
        Ok(Stage { formula: formula.unwrap_or_else(|| stage.formula.clone()), ..stage.clone() })
    }
}

//! CPU schedules: the loop nest for each kind of stage, and the plan that launches them.
//!
//! A schedule writes a kernel and gives its number of tasks. No sum is split between tasks.

mod attention;
mod blocks;
mod in_place;
mod normalise;
mod panel;
mod probe;
mod product;
mod sort;
mod sweep;
mod tile;
mod weights;

use indexmap::{IndexMap, IndexSet};
use rulec_ir::{Dim, OpError};

pub use self::probe::probe;
use self::weights::{Layout, Packed};
use crate::fuse::{ByteProducts, Formula, Fusion, Kind, Stage};
use crate::kernel::{Builder, Kernel};
use crate::plan::{Launch, Plan};
use crate::{Target, arena};

fn div_ceil(size: &Dim, divisor: usize) -> Dim {
    (size + &(divisor - 1).into()).floor_div(&divisor.into())
}

pub fn byte_products(target: &Target) -> ByteProducts {
    let wide = target.vector_bits() == 512;
    if target.has(if wide { "+avx512vnni" } else { "+avxvnni" }) {
        ByteProducts::Any
    } else if target.has(if wide { "+avx512bw" } else { "+avx2" }) {
        ByteProducts::Small
    } else {
        ByteProducts::None
    }
}

struct Scheduler<'a> {
    fusion: &'a Fusion,
    target: &'a Target,
    plan: Plan,
    kernels: IndexSet<Kernel>,
    /// The matrices that are packed already.
    packed: IndexMap<(Formula, Layout), Packed>,
}

pub fn schedule(fusion: &Fusion, target: &Target) -> Result<(Plan, IndexSet<Kernel>), OpError> {
    let plan = Plan {
        inputs: fusion.inputs.clone(),
        outputs: fusion.outputs.clone(),
        facts: fusion.facts.clone(),
        extents: fusion.extents.clone(),
        buffers: fusion.storage.iter().map(|storage| storage.home.clone()).collect(),
        in_place: in_place::pairs(fusion),
        ..Plan::default()
    };
    let mut scheduler = Scheduler { fusion, target, plan, kernels: IndexSet::new(), packed: IndexMap::new() };
    let handed_on = fusion.handed_on();
    for stage in &fusion.stages {
        if handed_on[stage.target.buffer.index()] && scheduler.rearranges_weights(stage) {
            scheduler.plan.buffers[stage.target.buffer.index()] =
                scheduler.room(stage.target.dtype, &stage.formula.shape)?;
            scheduler.prepare(stage);
        } else {
            scheduler.stage(stage)?;
        }
    }
    let Scheduler { mut plan, kernels, .. } = scheduler;
    plan.kernels = kernels.len();
    plan.scratch = kernels.iter().map(|kernel| kernel.scratch).max().unwrap_or(0);
    arena::place(&mut plan, |buffer| fusion.storage[buffer.index()].bytes());
    Ok((plan, kernels))
}

impl Scheduler<'_> {
    fn builder(&self) -> Builder {
        Builder::new(self.target.has("+f16c") || self.target.has("+neon"))
    }

    /// Whether it fills a buffer with the same elements in every run, and with few more than it reads.
    fn rearranges_weights(&self, Stage { kind, formula, target, .. }: &Stage) -> bool {
        let read = formula.views().fold(Dim::ZERO, |sum, view| &sum + &view.at.reach(&formula.shape));
        matches!(kind, Kind::Map)
            && self.is_constant(formula)
            && formula.count() == self.fusion.storage[target.buffer.index()].count
            && formula.count().surely_le(&(&read * &2usize.into()))
    }

    fn stage(&mut self, stage: &Stage) -> Result<(), OpError> {
        let (k, lanes) = (self.builder(), self.target.lanes(stage.formula.dtype()));
        let tasks = match &stage.kind {
            Kind::Map => sweep::map(&k, &self.without_gathers(stage)?, lanes),
            Kind::Reduce { fold, axes, .. } => sweep::reduce(&k, &self.without_gathers(stage)?, *fold, *axes, lanes),
            Kind::Scan(fold) => sweep::scan(&k, stage, *fold, lanes),
            Kind::Scatter { rows, stride, combine } => sweep::scatter(&k, stage, rows, stride, *combine, lanes),
            Kind::Argsort { descending, spare } => sort::argsort(&k, stage, *descending, *spare),
            Kind::Softmax => normalise::softmax(&k, stage, lanes),
            Kind::LayerNorm { epsilon, scale, shift } => {
                normalise::layer_norm(&k, stage, *epsilon, scale, shift, lanes)
            }
            Kind::Product(product) => self.multiply(&k, stage, product)?,
            Kind::Attention(attention) => attention::attend(&k, stage, attention, self.target),
        };
        let launch = self.launch(k, tasks, stage.label(), stage.flops(), stage.bytes());
        self.plan.launches.push(Launch { guard: stage.guard.clone(), ..launch });
        Ok(())
    }

    fn without_gathers(&mut self, stage: &Stage) -> Result<Stage, OpError> {
        let innermost = stage.target.at.strides.iter().position(|stride| *stride == Dim::ONE);
        let formula = innermost.map(|axis| self.with_constants_along(&stage.formula, axis)).transpose()?;
        Ok(Stage { formula: formula.unwrap_or_else(|| stage.formula.clone()), ..stage.clone() })
    }

    fn launch(&mut self, k: Builder, tasks: Dim, label: String, flops: Dim, bytes: Dim) -> Launch {
        let (kernel, arguments) = k.finish();
        Launch { label, kernel: self.kernels.insert_full(kernel).0, arguments, tasks, flops, bytes, guard: None }
    }
}

//! GPU schedules: the work of one thread for each kind of stage, and the plan that launches them.
//!
//! A schedule writes a kernel's code at a [`Site`] and gives its [`Grid`]. [`launch`] packs schedules into launches.
//! Whatever is split between threads or blocks is put together in a fixed order, so results repeat exactly.

mod attention;
mod engine;
mod epilogue;
mod feed;
mod index;
mod launch;
mod logits;
mod map;
mod nibbles;
mod normalise;
mod operand;
mod product;
mod reduce;
mod scan;
mod scatter;
mod site;
mod sort;
mod store;
mod target;
mod team;
mod tiling;
mod weights;

use rulec_ir::{Dim, Graph, refuse};

use self::launch::{Piece, Scheduler};
use self::site::{Grid, Site};
pub use self::target::{Architecture, Gpu, Precision};
use crate::fuse::{self, Abilities, ByteProducts, Kind, Stage};
use crate::{CodegenError, Compiled, Kernels, arena};

/// As [`compile`](crate::compile), for a GPU. A launch's tasks are its blocks.
pub fn compile(graph: &Graph, gpu: &Gpu) -> Result<Compiled, CodegenError> {
    let abilities = Abilities {
        byte_products: ByteProducts::Any,
        halves: gpu.architecture.halves(),
        widest_head: attention::widest_head(gpu.architecture),
        splits_reductions: true,
        ..Abilities::default()
    };
    let fusion = fuse::fuse(graph, abilities)?;
    let mut scheduler = Scheduler::new(&fusion, gpu);
    let handed_on = fusion.handed_on();
    for stage in &fusion.stages {
        if handed_on[stage.target.buffer.index()] && scheduler.plan.rearranges_weights(&fusion, stage) {
            scheduler.prepare(stage)?;
        } else {
            scheduler.stage(stage)?;
        }
    }
    scheduler.close_launches(0)?;
    let Scheduler { mut plan, kernels, .. } = scheduler;
    plan.kernels = kernels.len();
    plan.grids.threads = kernels.iter().map(|kernel| kernel.threads as u32).collect();
    plan.grids.shared = kernels.iter().map(|kernel| kernel.scratch as u32).collect();
    let sizes = plan.grids.sizes.clone();
    arena::place(&mut plan, |buffer| sizes[buffer.index()].clone());
    Ok(Compiled { plan, kernels: Kernels(Vec::from_iter(kernels)), constants: fusion.constants })
}

impl Scheduler<'_> {
    fn stage(&mut self, stage: &Stage) -> Result<(), CodegenError> {
        if let Some(guard) = &stage.guard {
            return self.guard(stage, guard);
        }
        let schedule: fn(&Site, &Stage) -> Grid = match &stage.kind {
            Kind::Map => map::map,
            Kind::Reduce { .. } => {
                let stage = Stage { formula: self.with_weights_in_step(&stage.formula)?, ..stage.clone() };
                return self.gather(Piece::new(&stage, reduce::reduce));
            }
            Kind::LogSoftmax => unreachable!("fusion gives a GPU its reductions"),
            Kind::Softmax => normalise::softmax,
            Kind::LayerNorm { .. } => normalise::layer_norm,
            Kind::Store(_) => store::store,
            Kind::Encode(_) => refuse!(CodegenError::Limit, "only a CPU has a kernel for `core.block_dot`"),
            Kind::Places { .. } | Kind::Suppress(_) => {
                refuse!(CodegenError::Limit, "only a CPU has kernels for `core.places` and `core.suppress`")
            }
            Kind::Scan(fold) => return self.scan(stage, *fold),
            Kind::Scatter { rows, stride, combine } => return self.scatter(stage, rows, stride, *combine),
            Kind::Argsort { descending, .. } => return self.argsort(stage, *descending, &Dim::ONE),
            Kind::Product(product) => return self.multiply(stage, product),
            Kind::Attention(attention) => return self.attend(stage, attention),
        };
        self.gather(Piece::new(stage, schedule))
    }
}

//! Constants that the setup rearranges, once, on the device.

use rulec_ir::{Dim, OpError, refuse};

use super::{Scheduler, add_buffer, sweep};
use crate::arena;
use crate::fuse::{Affine, Axis, Formula, Kind, Op, Remap, Stage, View};
use crate::kernel::Builder;
use crate::plan::Buffer;

impl Scheduler<'_> {
    /// Whether it is the same in every run. A lookup is not, as its guard runs later than the setup does.
    fn is_constant(&self, formula: &Formula) -> bool {
        let mut sizes =
            formula.maps().into_iter().flat_map(|at| at.strides.iter().chain([&at.offset])).chain(&formula.shape);
        let kept = |view: &View| {
            matches!(self.plan.buffers[view.buffer.index()], Buffer::Constant(_) | Buffer::Weights { .. })
        };
        sizes.all(|size| size.as_int().is_some())
            && formula.views().all(kept)
            && !formula.terms().iter().any(|term| matches!(term.op, Op::Lookup(..)))
    }

    /// Whether storing it takes little more room than what it reads, in elements.
    fn is_worth_storing(&self, formula: &Formula) -> bool {
        let read = formula.views().fold(Dim::ZERO, |sum, view| &sum + &view.at.reach(&formula.shape));
        self.is_constant(formula) && formula.count().surely_le(&(&read * &2usize.into()))
    }

    pub(super) fn rearranges_weights(&self, Stage { kind, formula, target, .. }: &Stage) -> bool {
        matches!(kind, Kind::Map)
            && formula.count() == self.fusion.storage[target.buffer.index()].count
            && self.is_worth_storing(formula)
    }

    /// Has the setup do a map, whose target becomes part of the weights.
    pub(super) fn prepare(&mut self, stage: &Stage) -> Result<(), OpError> {
        let buffer = stage.target.buffer.index();
        let end = (&self.plan.grids.sizes[buffer] + &self.plan.weights.into()).as_usize();
        let Some(end) = end.filter(|&end| end < 1 << 62) else {
            refuse!("weights of shape {:?} are too large to store", stage.formula.shape);
        };
        let offset = std::mem::replace(&mut self.plan.weights, end.next_multiple_of(arena::ALIGNMENT));
        self.plan.buffers[buffer] = Buffer::Weights { offset };
        let k = Builder::for_gpu();
        let grid = sweep::map(&k, stage);
        let launch = self.describe(k, grid, stage)?;
        self.plan.setup.push(launch);
        Ok(())
    }

    /// A product's right operand, with `rank` axes of batch, stored row by row if it is constant and cannot be read in
    /// order as it is. Weights of a narrower type stay as they are, and are widened as they are read.
    pub(super) fn laid_out(&mut self, matrix: &Formula, rank: usize) -> Result<Formula, OpError> {
        let (shape, dtype) = (&matrix.shape, matrix.dtype());
        let in_order = matrix.as_view().is_some_and(|view| view.at.strides[shape.len() - 2..].contains(&Dim::ONE));
        let mut distinct = Remap::pick(shape, 0..shape.len());
        (0..rank)
            .filter(|&axis| !matrix.varies_along(axis))
            .for_each(|axis| distinct.axes[axis] = Axis::repeat(&Dim::ONE));
        let formula = matrix.remap(&distinct);
        let narrow = matrix.views().any(|view| view.dtype.size() < dtype.size() && dtype.is_float());
        if in_order || narrow || formula.count() == Dim::ZERO || !self.is_worth_storing(&formula) {
            return Ok(matrix.clone());
        }
        if !self.stored.contains_key(&formula) {
            let buffer = add_buffer(&mut self.plan, Buffer::Unused, &formula.count() * &dtype.size().into());
            let target = View { buffer, dtype, at: Affine::dense(&formula.shape) };
            self.stored.insert(formula.clone(), target.clone());
            self.prepare(&Stage { kind: Kind::Map, formula: formula.clone(), target, guard: None })?;
        }
        Ok(Formula::load(self.stored[&formula].clone(), shape))
    }
}

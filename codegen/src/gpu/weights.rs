//! Constants that the setup rearranges, once, on the device.

use rulec_ir::{Dim, Tensor, refuse};

use super::launch::{Piece, Scheduler, add_buffer};
use super::map;
use crate::CodegenError;
use crate::fuse::{Affine, Formula, Kind, Op, Stage, View, moved_last};
use crate::plan::Buffer;

impl Scheduler<'_> {
    /// Has the setup do a map, whose target becomes part of the weights.
    pub(super) fn prepare(&mut self, stage: &Stage) -> Result<(), CodegenError> {
        let buffer = stage.target.buffer.index();
        let bytes = self.plan.grids.sizes[buffer].clone();
        let Some(room) = self.plan.add_weights(&bytes, 1 << 62) else {
            refuse!(CodegenError::Limit, "weights of shape {:?} are too large to store", stage.formula.shape);
        };
        self.plan.buffers[buffer] = room;
        let launch = self.alone(Piece::new(stage, map::map))?;
        self.plan.setup.extend(launch);
        Ok(())
    }

    /// Where the setup stores a constant formula, row by row.
    pub(super) fn store_once(&mut self, formula: Formula) -> Result<View, CodegenError> {
        if !self.stored.contains_key(&formula) {
            let dtype = formula.dtype();
            let buffer = add_buffer(&mut self.plan, Buffer::Unused, &formula.count() * &dtype.size().into());
            let target = View { buffer, dtype, at: Affine::dense(&formula.shape) };
            self.stored.insert(formula.clone(), target.clone());
            self.prepare(&Stage { kind: Kind::Map, formula: formula.clone(), target, guard: None })?;
        }
        Ok(self.stored[&formula].clone())
    }

    /// A reduction's terms, with its constants stored so that they lie side by side where its data does. The filters of
    /// a depthwise convolution, over `[channels, taps..]`, so get their channels innermost.
    pub(super) fn with_weights_in_step(&mut self, terms: &Formula) -> Result<Formula, CodegenError> {
        let (rank, mut changed) = (terms.shape.len(), terms.clone());
        let Some(main) = terms.main_view(0..rank) else { return Ok(changed) };
        let Some(axis) = main.at.strides.iter().position(|stride| *stride == Dim::ONE) else { return Ok(changed) };
        let is_scattered = |view: &&View| !matches!(view.at.strides[axis].as_int(), Some(-1..=1));
        for view in terms.loads().filter(is_scattered) {
            let (weights, order) =
                (Formula::load(view.clone(), &terms.shape).without_repeats(rank), moved_last(rank, axis));
            let is_larger = |tensor: &Tensor| !weights.count().surely_le(&tensor.len().into());
            if !self.plan.is_constant(&weights) || self.fusion.constant_behind(view).is_none_or(is_larger) {
                continue;
            }
            let stored = self.store_once(weights.pick(order.iter().copied()))?;
            changed = changed.replace(view, &Op::Load(View { at: Affine::dense_in(&weights.shape, &order), ..stored }));
        }
        Ok(changed)
    }

    /// A product's right operand, with `rank` axes of batch, stored row by row if it is constant and cannot be read in
    /// order as it is. Weights of a narrower type stay as they are, and are widened as they are read.
    pub(super) fn laid_out(&mut self, matrix: &Formula, rank: usize) -> Result<Formula, CodegenError> {
        let shape = &matrix.shape;
        let in_order = matrix.as_view().is_some_and(|view| view.at.strides[shape.len() - 2..].contains(&Dim::ONE));
        let formula = matrix.without_repeats(rank);
        if in_order || matrix.reads_narrower() || formula.count() == Dim::ZERO || !self.plan.is_worth_storing(&formula)
        {
            return Ok(matrix.clone());
        }
        Ok(Formula::load(self.store_once(formula)?, shape))
    }
}

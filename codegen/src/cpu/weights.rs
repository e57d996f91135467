//! Constant right operands, which the setup packs once, in the order of their use.

use rulec_ir::{DType, Dim, OpError, refuse};

use super::blocks::{Depth, Span, Step};
use super::panel::Strip;
use super::tile::Tile;
use super::{Scheduler, div_ceil, sweep};
use crate::arena;
use crate::fuse::{Affine, Axis, Formula, Kind, Op, Remap, Stage, View};
use crate::kernel::{Point, Val, coordinates};
use crate::plan::{Buffer, BufferId};

/// How a right operand is cut up: into groups of `panels` panels, and each group into strips.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub tile: Tile,
    pub panels: usize,
    pub depth: Depth,
    pub columns: Dim,
}

#[derive(Clone)]
pub struct Packed {
    /// Over the batch. It finds the start of each matrix.
    view: View,
    steps: usize,
    nibbles: Option<i32>,
    /// What makes the operand of the stored elements, which it is given, if they are narrower.
    pub widening: Option<Formula>,
}

impl Layout {
    pub fn group_columns(&self) -> usize {
        self.panels * self.tile.columns()
    }

    pub fn groups(&self) -> Dim {
        div_ceil(&self.columns, self.group_columns())
    }

    /// How many panels a group has. The last may have fewer than the others.
    pub fn panels_in<'k>(&self, group: Val<'k>) -> Val<'k> {
        match self.columns.exact_div(&self.group_columns().into()) {
            Some(_) => group.k.int(self.panels),
            None => (group.k.dim(&div_ceil(&self.columns, self.tile.columns())) - group * self.panels).min(self.panels),
        }
    }
}

impl Packed {
    pub fn strip<'k, 'a>(
        &self,
        layout: &Layout,
        batch: &'a [Val<'k>],
        group: Val<'k>,
        span: &'a Span<'k>,
    ) -> Strip<'k, 'a> {
        let (k, panels, first_column) = (group.k, layout.panels_in(group), group * layout.group_columns());
        let (memory, start) = (k.array(self.view.buffer, self.view.dtype, &Dim::ZERO), k.int(0));
        let strip =
            Strip { batch, span, first_column, panels, tile: layout.tile, memory, start, nibbles: self.nibbles };
        let rows_before = group * (layout.panels * self.steps) + span.done * panels;
        Strip { start: Point::scalar(k, batch).index(&self.view.at) + rows_before * strip.width(), ..strip }
    }

    /// A row of a panel of one of its strips, in the product's dtype.
    pub fn row<'k>(&self, strip: &Strip<'k, '_>, panel: Val<'k>, step: Step<'k>) -> Vec<Val<'k>> {
        let stored = strip.load(panel, step);
        let Some(widening) = &self.widening else { return stored };
        let points = strip.points(&widening.shape, panel, step);
        points.iter().zip(stored).map(|(point, stored)| point.finish(widening, stored)).collect()
    }
}

/// The one view with an element for each of the matrix's, if it has narrower ones: quantised or half floats.
pub fn narrow_view(matrix: &Formula) -> Option<&View> {
    let mut whole = matrix.views().filter(|view| view.at.reach(&matrix.shape) == matrix.count());
    let narrow = |view: &&View| view.dtype != DType::Bool && view.dtype.size() < 4 && matrix.dtype().is_float();
    whole.next().filter(narrow).filter(|_| whole.next().is_none())
}

/// `formula` with size 1 along those of its first `rank` axes that change nothing.
pub fn without_repeats(formula: &Formula, rank: usize) -> Formula {
    let mut distinct = Remap::pick(&formula.shape, 0..formula.shape.len());
    for axis in (0..rank).filter(|&axis| !formula.varies_along(axis)) {
        distinct.axes[axis] = Axis::repeat(&Dim::ONE);
    }
    formula.remap(&distinct)
}

impl Scheduler<'_> {
    /// Whether it is the same in every run.
    pub(super) fn is_constant(&self, formula: &Formula) -> bool {
        let fixed = |dim: &Dim| dim.as_int().is_some();
        let kept = |view: &View| {
            matches!(self.plan.buffers[view.buffer.index()], Buffer::Constant(_) | Buffer::Weights { .. })
        };
        formula.shape.iter().all(fixed)
            && formula.maps().iter().all(|at| fixed(&at.offset) && at.strides.iter().all(fixed))
            && formula.views().all(kept)
            // Its guard runs later than the setup does.
            && !formula.terms().iter().any(|term| matches!(term.op, Op::Lookup(..)))
    }

    /// Weights lie in the order of their use, so that prefetching past the end of one fetches the next.
    pub(super) fn room(&mut self, dtype: DType, shape: &[Dim]) -> Result<Buffer, OpError> {
        let end = (&(&Dim::product(shape) * &dtype.size().into()) + &self.plan.weights.into()).as_int();
        let Some(end) = end.filter(|&end| end < i64::MAX).and_then(|end| usize::try_from(end).ok()) else {
            refuse!("weights of shape {shape:?} are too large to pack");
        };
        Ok(Buffer::Weights {
            offset: std::mem::replace(&mut self.plan.weights, end.next_multiple_of(arena::ALIGNMENT)),
        })
    }

    fn allocate(&mut self, dtype: DType, shape: &[Dim]) -> Result<View, OpError> {
        let room = self.room(dtype, shape)?;
        self.plan.buffers.push(room);
        Ok(View { buffer: BufferId(self.plan.buffers.len() as u32 - 1), dtype, at: Affine::dense(shape) })
    }

    /// Has the setup do a map.
    pub(super) fn prepare(&mut self, stage: &Stage) {
        let k = self.builder();
        let tasks = sweep::map(&k, stage, self.target.lanes(stage.formula.dtype()));
        let launch = self.launch(k, tasks, stage.label(), Dim::ZERO, stage.bytes());
        self.plan.setup.push(launch);
    }

    /// `matrix` is constant, and has `rank` axes of batch.
    pub(super) fn packed(&mut self, matrix: &Formula, rank: usize, layout: &Layout) -> Result<Packed, OpError> {
        let key = (matrix.clone(), layout.clone());
        if let Some(packed) = self.packed.get(&key) {
            return Ok(packed.clone());
        }
        let narrow = narrow_view(matrix);
        let stored = narrow.map_or_else(|| matrix.clone(), |view| Formula::load(view.clone(), &matrix.shape));
        let few_values =
            narrow.and_then(|view| self.fusion.view_bounds(view)).filter(|(least, most)| most - least < 16);
        let nibbles = few_values.filter(|_| layout.tile.vectors.is_multiple_of(2)).map(|(least, _)| least as i32);
        let widening = narrow.map(|view| matrix.replace(view, &Op::Given));
        let widening =
            widening.map(|formula| self.with_constants_along(&formula, matrix.shape.len() - 1)).transpose()?;

        let (batch, steps) = (&matrix.shape[..rank], Dim::product(&matrix.shape[rank..matrix.shape.len() - 1]));
        let width = layout.tile.columns() / if nibbles.is_some() { 2 } else { 1 };
        let size = Dim::product([&div_ceil(&layout.columns, layout.tile.columns()), &steps, &width.into()]);
        let view = self.allocate(stored.dtype(), &[batch, &[size]].concat())?;
        let packed = Packed { view, steps: steps.as_usize().unwrap_or(0), nibbles, widening };

        let (k, grid) = (self.builder(), [batch, &[layout.groups()]].concat());
        k.for_tasks(|task| {
            let at = coordinates(task, &grid);
            layout.depth.for_strips(&k, |span| packed.strip(layout, &at[..rank], at[rank], span).pack_matrix(&stored));
        });
        let bytes = &stored.count() * &stored.dtype().size().into();
        let launch = self.launch(k, Dim::product(&grid), format!("pack {:?}", matrix.shape), Dim::ZERO, bytes);
        self.plan.setup.push(launch);
        self.packed.insert(key, packed.clone());
        Ok(packed)
    }

    /// An equal formula whose repeated constants, such as scales and filters, need no gather along `axis`.
    pub(super) fn with_constants_along(&mut self, formula: &Formula, axis: usize) -> Result<Formula, OpError> {
        let (mut result, rank) = (formula.clone(), formula.shape.len());
        let order: Vec<usize> = (0..rank).filter(|&other| other != axis).chain([axis]).collect();
        for view in formula.views().filter(|view| !matches!(view.at.strides[axis].as_int(), Some(0 | 1))) {
            let distinct = without_repeats(&Formula::load(view.clone(), &formula.shape), rank);
            if self.is_constant(&distinct) && distinct.count() != formula.count() {
                let at = Affine::dense_in(&distinct.shape, &order);
                let target = View { at, ..self.allocate(view.dtype, &distinct.shape)? };
                result = result.replace(view, &Op::Load(target.clone()));
                self.prepare(&Stage { kind: Kind::Map, formula: distinct, target, guard: None });
            }
        }
        Ok(result)
    }
}

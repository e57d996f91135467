//! Constant right operands, which the setup packs once, in the order of their use.

use rulec_ir::{DType, Dim};

use super::blocks::{Depth, Span, Step};
use super::panel::Strip;
use super::tile::Tile;
use crate::fuse::{Formula, View, div_ceil};
use crate::kernel::{Point, Val};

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
    pub view: View,
    pub steps: usize,
    pub nibbles: Option<i32>,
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

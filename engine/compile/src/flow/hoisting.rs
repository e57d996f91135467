//! Takes out of a loop's body what need not be done on each trip. It goes into the *prelude*, a block that runs just
//! before the first trip, so that a loop with no trips cannot fail by it.
//!
//! ```text
//! in the body              in the prelude      left in the body
//! exp(bias)                exp(bias)
//! dot(gather(x, i), w)     all = dot(x, w)     gather(all, i)
//! ```
//!
//! The second makes one large product of a recurrent layer's inputs, and `w` is then read once and not on each trip.

use rulec_ir::{Core, Dim, Dot, Node};

use super::blocks::Held;
use super::planner::{Around, Planned, Planner};

impl Planner<'_> {
    pub fn block_for(&self, node: &Node, reads: &[Held]) -> usize {
        let is_hoisted = |around: &&Around| {
            reads.iter().all(|&held| self.is_invariant(held, around))
                // Weights stay with the product that packs them.
                && (reads.is_empty() || !reads.iter().all(|&held| self.blocks.info(held).constant))
                && !node.attrs.any_dim(&|dim| self.is_made_since(dim, around.first_symbol))
        };
        self.scope.around.as_ref().filter(is_hoisted).map_or(self.scope.block, |around| around.prelude)
    }

    fn is_invariant(&self, held: Held, around: &Around) -> bool {
        held.block <= around.prelude || self.blocks.info(held).constant
    }

    /// Whether a size involves one of [`Planner::symbols`] from `first` on.
    pub fn is_made_since(&self, size: &Dim, first: usize) -> bool {
        size.any_symbol(|symbol| self.symbols[first..].contains(&symbol))
    }

    /// If `node` multiplies the row that a counter picks, the same row of the product of all of them.
    pub fn multiply_all_rows(&mut self, node: &Node, reads: &[Held]) -> Planned<Option<Held>> {
        let (Some(around), &[row, weights], "core.dot") = (&self.scope.around, reads, node.op.as_str()) else {
            return Ok(None);
        };
        let (picker, picked) = (self.blocks.node(row), self.blocks.operands(row));
        let (Ok(Some(Core::Dot(dot))), Ok(Some(Core::Gather { axis })), &[table, position]) =
            (Core::decode(node.op, &node.attrs), Core::decode(picker.op, &picker.attrs), &picked[..])
        else {
            return Ok(None);
        };
        let is_scalar = self.blocks.info(position).ty.dims().is_empty();
        let are_invariant = self.is_invariant(table, around) && self.is_invariant(weights, around);
        // A table of the model's own may have far more rows than the loop has trips.
        let is_sequence = !self.blocks.info(table).constant;
        if !(dot.batch_a.is_empty() && is_scalar && are_invariant && is_sequence && self.counts(position, around)) {
            return Ok(None);
        }
        let axis_in_product = axis - dot.sum_a.iter().filter(|&&summed| summed < axis).count();
        let sum_a = dot.sum_a.iter().map(|&summed| summed + usize::from(summed >= axis)).collect();
        let all = self.add_core(Core::Dot(Dot { sum_a, ..dot }), &[table, weights])?;
        self.add_core(Core::Gather { axis: axis_in_product }, &[all, position]).map(Some)
    }

    /// Whether a position goes through its axis, and so is likely to pick every row.
    fn counts(&self, position: Held, around: &Around) -> bool {
        let mut changing = self.blocks.operands(position).into_iter().filter(|&held| !self.is_invariant(held, around));
        let follows = ["core.index", "core.cast", "core.reshape", "core.add", "core.sub"];
        match (changing.next(), changing.next()) {
            (Some(only), None) => {
                follows.contains(&self.blocks.node(position).op.as_str()) && self.counts(only, around)
            }
            _ => around.counters.contains(&position),
        }
    }
}

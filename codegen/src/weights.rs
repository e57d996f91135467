//! What the setup can compute once, on any device, and the room that it takes.

use rulec_ir::Dim;

use crate::arena;
use crate::fuse::{Formula, Fusion, Kind, Op, Stage, View};
use crate::plan::{Buffer, Plan};

impl Plan {
    /// Whether it is the same in every run. A lookup is not, as its guard runs later than the setup does.
    pub(crate) fn is_constant(&self, formula: &Formula) -> bool {
        let strides = formula.maps().into_iter().flat_map(|at| at.strides.iter().chain([&at.offset]));
        let kept =
            |view: &View| matches!(self.buffers[view.buffer.index()], Buffer::Constant(_) | Buffer::Weights { .. });
        strides.chain(&formula.shape).all(|size| size.as_int().is_some())
            && formula.views().all(kept)
            && !formula.terms().iter().any(|term| matches!(term.op, Op::Lookup(..)))
    }

    /// Whether it is constant, and storing it takes little more room than what it reads, in elements.
    pub(crate) fn is_worth_storing(&self, formula: &Formula) -> bool {
        let read = formula.views().fold(Dim::ZERO, |sum, view| &sum + &view.at.reach(&formula.shape));
        self.is_constant(formula) && formula.count().surely_le(&(&read * &2usize.into()))
    }

    /// Whether the stage fills a buffer with what is worth storing.
    pub(crate) fn rearranges_weights(&self, fusion: &Fusion, Stage { kind, formula, target, .. }: &Stage) -> bool {
        matches!(kind, Kind::Map)
            && formula.count() == fusion.storage[target.buffer.index()].count
            && self.is_worth_storing(formula)
    }

    /// Room at the end of the weights, unless they would reach `limit` bytes. They lie in the order of their use, so
    /// that prefetching past the end of one fetches the next.
    pub(crate) fn add_weights(&mut self, bytes: &Dim, limit: usize) -> Option<Buffer> {
        let end = (bytes + &self.weights.into()).as_usize().filter(|&end| end < limit)?;
        Some(Buffer::Weights { offset: std::mem::replace(&mut self.weights, end.next_multiple_of(arena::ALIGNMENT)) })
    }
}

//! Attention, with scores that never leave the first-level cache.
//!
//! Many queries go over packed keys in `tiles`. A few, as in decoding, read the keys where they lie, in `parts`. Both
//! take their softmax from `query`. Where only a run knows how many queries there are, the plan has the launches of
//! both, and one of them has no tasks.

mod parts;
mod query;
mod tiles;

use rulec_ir::{DType, Dim};

use self::parts::{FEW_QUERIES, Parts};
use super::scheduler::Scheduler;
use crate::fuse::{Attention, Product, Stage, exceeds};

impl Scheduler<'_> {
    pub(super) fn attend(&mut self, stage: &Stage, attention: &Attention) {
        let Attention { scores, mix, .. } = attention;
        // Queries that come with their own keys alone are few only if the keys are.
        let may_be_few = !scores.columns.surely_le(&scores.row_count()) && is_dense(scores, 0) && is_dense(mix, 1);
        let are_many = if may_be_few { exceeds(&scores.row_count(), FEW_QUERIES) } else { Dim::ONE };
        let are_few = &Dim::ONE - &are_many;
        let work = |chosen: &Dim| [stage.flops(), stage.bytes()].map(|amount| &amount * chosen);
        if are_many != Dim::ZERO {
            let k = self.builder();
            let tasks = tiles::attend(&k, stage, attention, self.target);
            self.add_launch(k, &tasks * &are_many, stage.label(), work(&are_many));
        }
        if are_few != Dim::ZERO {
            let target = self.target;
            let parts = Parts::new(attention, target, |count| self.temporary(DType::F32, &(count * &are_few)));
            let (k, label) = (self.builder(), stage.label());
            let tasks = parts.attend(&k);
            self.add_launch(k, &tasks * &are_few, format!("{label} in parts"), work(&are_few));
            let k = self.builder();
            let tasks = parts.merge(&k, stage);
            self.add_launch(k, &tasks * &are_few, format!("{label} merged"), [Dim::ZERO, &parts.bytes() * &are_few]);
        }
    }
}

/// Whether the right operand can be read in vectors along its depth (0) or its columns (1).
fn is_dense(product: &Product, axis: usize) -> bool {
    let is_along = |stride: &Dim| matches!(stride.as_int(), Some(0 | 1));
    let mut views = product.right_matrix().into_iter().flat_map(|matrix| matrix.views());
    views.all(|view| is_along(&view.at.strides[product.batch.len() + axis]))
}

//! One e-graph for two models, which shows that they are equal if their outputs join.
//!
//! Each model may come in several forms, such as what it is before and after a pipeline. The outputs of one model's
//! forms are made equal. Every op is opened down to primitives, and every tensor is a [view](view::View) of a flat list
//! of elements, so that a spelling or a shape keeps nothing apart:
//!
//! ```text
//! first     MatMul(x, w) + b                                             x: [B, S, K], w: [K, N]
//! second    Reshape(Gemm(Reshape(x, [-1, K]), wt, b, transB = 1), ...)   wt holds the transpose of w
//! both      add(dot<1, B·S, K, N>(x, weight 0), view<B·S by 0, N by 1>(weight 1))
//! ```

mod loader;
mod terms;
mod view;
mod weights;

use egg::Id;
use rulec_dsl::Library;
use rulec_ir::Graph;

use loader::Loader;
use terms::Terms;

pub struct Equivalence {
    terms: Terms,
    /// For each model, the classes of its outputs, and last that of its effects.
    outputs: [Option<Vec<Id>>; 2],
}

impl Equivalence {
    /// If it `allows_rounding`, a weight that one model computes equals one that the other has rounded otherwise.
    pub fn new(allows_rounding: bool) -> Equivalence {
        Equivalence { terms: Terms::new(allows_rounding), outputs: [None, None] }
    }

    /// Adds a form of model 0 or 1. All forms have the same inputs, symbols and facts, and their outputs in one order.
    /// If rules made it from `source` without folding weights, the small constants that they folded count as computed.
    pub fn add(&mut self, model: usize, library: &Library, form: &Graph, source: Option<&Graph>) {
        let outputs = Loader::load(&mut self.terms, model, library, form, source);
        let known = self.outputs[model].get_or_insert_with(|| outputs.clone());
        known.iter().zip(&outputs).for_each(|(a, b)| self.terms.union(*a, *b));
        self.terms.rebuild();
    }

    pub fn outputs_join(&self) -> bool {
        let [Some(first), Some(second)] = &self.outputs else { return false };
        first.len() == second.len() && first.iter().zip(second).all(|(a, b)| self.terms.are_equal(*a, *b))
    }
}

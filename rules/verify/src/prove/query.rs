//! One question for the normaliser or for Z3.

use super::term::{Id, Term};

/// Whether two terms are equal wherever the assumptions are true.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Query {
    pub terms: Vec<Term>,
    pub left: Id,
    pub right: Id,
    pub assumptions: Vec<Id>,
    pub over_reals: bool,
    /// The bits of the claim's slack.
    pub slack: u64,
    /// For each variable, whether it is a constant's, and so taken to be finite over the reals.
    pub finite: Vec<bool>,
    /// The variables that the left side takes for positions, each with the size of its axis.
    pub positions: Vec<(usize, i64)>,
}

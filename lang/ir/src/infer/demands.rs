//! The facts and symbols that typing one op gathers.

use crate::{Dim, Fact, OpError, Symbol, refuse};

/// What typing an op asks of the graph that it goes into.
#[derive(Clone, Debug, Default)]
pub struct Demands {
    /// What a run must satisfy, and typing could not prove.
    pub facts: Vec<Fact>,
    /// The number of the next [`Symbol::Fresh`].
    pub fresh_symbols: u32,
}

impl Demands {
    /// Records `fact` unless it always holds. False if it never does.
    pub(super) fn admit(&mut self, fact: Fact) -> bool {
        let truth = fact.truth();
        if truth.is_none() && !self.facts.contains(&fact) {
            self.facts.push(fact);
        }
        truth != Some(false)
    }

    /// The simpler of two sizes that must be equal.
    pub(super) fn equal(&mut self, a: &Dim, b: &Dim, what: &str) -> Result<Dim, OpError> {
        if !self.admit(Fact::Equal(a.clone(), b.clone())) {
            refuse!("{what} must be equal, but are {a} and {b}");
        }
        Ok(if b.as_int().is_some() { b } else { a }.clone())
    }

    pub(super) fn not_negative<'a>(
        &mut self,
        dims: impl IntoIterator<Item = &'a Dim>,
        what: &str,
    ) -> Result<(), OpError> {
        match dims.into_iter().find(|&dim| !self.admit(Fact::AtMost(Dim::ZERO, dim.clone()))) {
            Some(dim) => refuse!("{what} cannot be negative, but is {dim}"),
            None => Ok(()),
        }
    }

    pub(super) fn fresh_dim(&mut self) -> Dim {
        self.fresh_symbols += 1;
        Symbol::Fresh(self.fresh_symbols - 1).into()
    }
}

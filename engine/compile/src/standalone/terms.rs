//! A plan's sizes as one list of operations, which the library works through for each run.

use rulec_ir::{Atom, Dim, OpError, Symbol, refuse};
use rustc_hash::FxHashMap;

/// The kind's name in `plan.c`, and the two operands.
type Term = (&'static str, i64, i64);

#[derive(Default)]
pub struct Terms {
    pub list: Vec<Term>,
    /// The terms of the sizes of every shape.
    pub axes: Vec<i64>,
    /// Each symbol's term, in the order in which the inputs give them.
    pub symbols: Vec<(Symbol, i64)>,
    /// The same for those that steps set.
    measured: Vec<(Symbol, i64)>,
    positions: FxHashMap<Term, i64>,
}

impl Terms {
    fn intern(&mut self, term: Term) -> i64 {
        *self.positions.entry(term).or_insert_with(|| {
            self.list.push(term);
            self.list.len() as i64 - 1
        })
    }

    /// The first axis that is just this symbol gives its value.
    pub fn bind(&mut self, symbol: Symbol, input: usize, axis: usize) {
        if self.symbol(symbol).is_none() {
            let term = self.intern(("AXIS", input as i64, axis as i64));
            self.symbols.push((symbol, term));
        }
    }

    /// The term of a symbol that a step or a stream sets.
    pub fn measured(&mut self, symbol: Symbol) -> i64 {
        self.symbol(symbol).unwrap_or_else(|| {
            let term = self.intern(("MEASURED", self.measured.len() as i64, 0));
            self.measured.push_mut((symbol, term)).1
        })
    }

    /// For each term, whether its value depends on data.
    pub fn are_open(&self) -> Vec<bool> {
        let mut open: Vec<bool> = vec![];
        for &(kind, a, b) in &self.list {
            open.push(match kind {
                "NUMBER" | "AXIS" => false,
                "MEASURED" => true,
                _ => open[a as usize] || open[b as usize],
            });
        }
        open
    }

    fn symbol(&self, symbol: Symbol) -> Option<i64> {
        self.symbols.iter().chain(&self.measured).find(|(known, _)| *known == symbol).map(|(_, term)| *term)
    }

    pub fn knows(&self, dim: &Dim) -> bool {
        dim.eval_with(&|symbol| self.symbol(symbol)).is_some()
    }

    /// The operations come in the order of [`Dim::eval`], so that they saturate alike.
    pub fn of(&mut self, dim: &Dim) -> Result<i64, OpError> {
        let mut parts = vec![];
        for (atoms, factor) in dim.terms() {
            let mut product = self.intern(("NUMBER", factor, 0));
            for atom in atoms {
                let atom = self.atom(atom)?;
                product = self.intern(("MULTIPLY", product, atom));
            }
            parts.push(product);
        }
        Ok(self.sum(parts))
    }

    pub fn sum(&mut self, parts: Vec<i64>) -> i64 {
        let sum = parts.into_iter().reduce(|sum, part| self.intern(("ADD", sum, part)));
        sum.unwrap_or_else(|| self.intern(("NUMBER", 0, 0)))
    }

    fn atom(&mut self, atom: &Atom) -> Result<i64, OpError> {
        let (kind, a, b) = match atom {
            Atom::Symbol(symbol) => match self.symbol(*symbol) {
                Some(term) => return Ok(term),
                None => refuse!(OpError::Unsupported, "no axis of an input gives the size `{symbol}`"),
            },
            Atom::Div(a, b) => ("DIVIDE", a, b),
            Atom::Min(a, b) => ("MINIMUM", a, b),
            Atom::Max(a, b) => ("MAXIMUM", a, b),
            Atom::Broadcast(a, b) => ("BROADCAST", a, b),
        };
        let term = (kind, self.of(a)?, self.of(b)?);
        Ok(self.intern(term))
    }

    /// The initialiser of a `struct shape`.
    pub fn shape(&mut self, dims: &[Dim]) -> Result<String, OpError> {
        let terms = dims.iter().map(|dim| self.of(dim)).collect::<Result<Vec<_>, _>>()?;
        self.axes.extend(terms);
        Ok(format!("{{{}, {}}}", self.axes.len() - dims.len(), dims.len()))
    }
}

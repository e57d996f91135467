//! What every valid run of a graph implies about its symbols.

use std::fmt;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::proof::is_refuted;
use crate::{Atom, Bindings, Dim, OpError, Symbol, refuse};

/// How many recorded facts one proof tries, which keeps typing linear in the size of the graph.
const FACTS_TRIED: usize = 32;

/// A relation between dimensions.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Fact {
    Equal(Dim, Dim),
    AtMost(Dim, Dim),
    /// The first is 1 or equals the second.
    Broadcasts(Dim, Dim),
}

impl Fact {
    pub fn dims(&self) -> [&Dim; 2] {
        let (Fact::Equal(a, b) | Fact::AtMost(a, b) | Fact::Broadcasts(a, b)) = self;
        [a, b]
    }

    pub fn map_dims(&self, map: &impl Fn(&Dim) -> Dim) -> Fact {
        match self {
            Fact::Equal(a, b) => Fact::Equal(map(a), map(b)),
            Fact::AtMost(a, b) => Fact::AtMost(map(a), map(b)),
            Fact::Broadcasts(a, b) => Fact::Broadcasts(map(a), map(b)),
        }
    }

    /// True if it holds for all values of its symbols, false if for none, else `None`.
    pub fn truth(&self) -> Option<bool> {
        let (always, never) = match self {
            Fact::Equal(a, b) if a == b => return Some(true),
            Fact::Equal(a, b) => (false, a.surely_ne(b)),
            Fact::AtMost(a, b) if a.surely_le(b) => return Some(true),
            Fact::AtMost(a, b) => (false, b.surely_lt(a)),
            // Two sizes that differ and are not 1 still have a `Broadcast`, so that one needs checking.
            Fact::Broadcasts(a, b) => (a == b || *a == Dim::ONE, a.surely_ne(b) && a.surely_ne(&Dim::ONE)),
        };
        if always { Some(true) } else { never.then_some(false) }
    }

    /// Whether it holds in one run; `None` if a symbol is unbound.
    pub fn eval(&self, bindings: &Bindings) -> Option<bool> {
        let [a, b] = self.dims().map(|dim| dim.eval(bindings));
        let (a, b) = (a?, b?);
        Some(match self {
            Fact::Equal(..) => a == b,
            Fact::AtMost(..) => a <= b,
            Fact::Broadcasts(..) => a == b || a == 1,
        })
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Fact::Equal(a, b) => write!(f, "{a} == {b}"),
            Fact::AtMost(a, b) => write!(f, "{a} <= {b}"),
            Fact::Broadcasts(a, b) => write!(f, "broadcasts({a}, {b})"),
        }
    }
}

/// The facts of one graph. Equalities are solved, so that equal dimensions get one spelling.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    // Shared, because every attempt to apply a rule starts from a copy.
    all: Arc<IndexSet<Fact>>,
    solved: Arc<IndexMap<Atom, Dim>>,
    positive: Arc<IndexSet<Symbol>>,
    /// The facts that a proof tries, in the current spelling. Restating them for each proof would cost far more.
    tried: Arc<Vec<Fact>>,
}

impl Serialize for Facts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Facts { all, solved, positive, tried } = self;
        (Vec::from_iter(all.iter()), Vec::from_iter(solved.iter()), Vec::from_iter(positive.iter()), tried)
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Facts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Facts, D::Error> {
        type Lists = (Vec<Fact>, Vec<(Atom, Dim)>, Vec<Symbol>, Vec<Fact>);
        let (all, solved, positive, tried) = Lists::deserialize(deserializer)?;
        Ok(Facts {
            all: Arc::new(all.into_iter().collect()),
            solved: Arc::new(solved.into_iter().collect()),
            positive: Arc::new(positive.into_iter().collect()),
            tried: Arc::new(tried),
        })
    }
}

impl Facts {
    /// What a run must check. None is implied by the equalities before it.
    pub fn iter(&self) -> impl Iterator<Item = &Fact> {
        self.all.iter()
    }

    /// How many equalities are solved. Types made before this last grew may have an outdated spelling.
    pub fn solved_count(&self) -> usize {
        self.solved.len()
    }

    pub fn simplify(&self, dim: &Dim) -> Dim {
        if self.solved.is_empty() { dim.clone() } else { dim.substitute(&|atom| self.solved.get(atom).cloned()) }
    }

    /// Whether `fact` follows from these. False does not prove the opposite.
    pub fn imply(&self, fact: &Fact) -> bool {
        let simple = self.restate(fact);
        if simple.truth() == Some(true) || self.all.contains(fact) || self.all.contains(&simple) {
            return true;
        }
        let mut known = self.tried.iter();
        match &simple {
            Fact::AtMost(a, b) => {
                // A positive symbol is one more than some other symbol.
                let shift = |atom: &Atom| match atom {
                    Atom::Symbol(symbol) if self.positive.contains(symbol) => Some(&Dim::from(*symbol) + &Dim::ONE),
                    _ => None,
                };
                let is_tighter = |c: &Dim, d: &Dim| !is_refuted([d, c, b, a]) && (d - c).surely_le(&(b - a));
                // A product is at least 1 only if each of its factors is.
                let is_factor = |c: &Dim, d: &Dim| {
                    c == a && b.as_symbol().is_some() && d.factors().contains(b) && a.surely_le(&Dim::ONE)
                };
                a.substitute(&shift).surely_le(&b.substitute(&shift))
                    || known.any(|known| matches!(known, Fact::AtMost(c, d) if is_tighter(c, d) || is_factor(c, d)))
            }
            Fact::Equal(a, b) => {
                // A solved equality reads `c == c` by now, so few are left to divide by.
                let is_multiple = |c: &Dim, d: &Dim| c != d && (a - b).exact_div(&(c - d)).is_some();
                known.any(|known| matches!(known, Fact::Equal(c, d) if is_multiple(c, d)))
            }
            Fact::Broadcasts(a, b) => known.any(|known| {
                // Sizes that are each 1 or the same size broadcast in any grouping.
                let all_reach = |top: &Dim| b.broadcast_parts().into_iter().all(|part| self.reaches(part, top, 3));
                *known == simple
                    || matches!(known, Fact::Broadcasts(_, top) if a.surely_broadcasts_to(b) && all_reach(top))
            }),
        }
    }

    /// Whether a chain of at most `steps` known facts shows that `size` is 1 or `top`.
    fn reaches(&self, size: &Dim, top: &Dim, steps: usize) -> bool {
        let leads_on =
            |known: &Fact| matches!(known, Fact::Broadcasts(a, b) if a == size && self.reaches(b, top, steps - 1));
        size == top || (steps > 0 && self.tried.iter().any(leads_on))
    }

    fn restate(&self, fact: &Fact) -> Fact {
        match fact.map_dims(&|dim| self.simplify(dim)) {
            Fact::Broadcasts(a, b) if a.is_clamp_of(&b) || a.surely_ne(&Dim::ONE) => Fact::Equal(a, b),
            other => other,
        }
    }

    /// Records a fact, or fails if no run can satisfy it.
    pub fn assume(&mut self, fact: &Fact) -> Result<(), OpError> {
        let (simple, solved) = (self.restate(fact), self.solved.len());
        if self.all.contains(&simple) {
            return Ok(());
        }
        match simple.truth() {
            Some(true) => return Ok(()),
            Some(false) => refuse!("`{fact}` can never hold"),
            None => {}
        }
        if let Fact::Equal(a, b) = &simple
            && let Some((atom, value)) = solve(&(a - b))
        {
            self.record(atom, value);
        }
        for symbol in positive_symbols(&simple) {
            Arc::make_mut(&mut self.positive).insert(symbol);
            self.record(Atom::Min(Dim::ONE, symbol.into()), Dim::ONE);
        }
        Arc::make_mut(&mut self.all).insert(simple.clone());
        if self.solved.len() > solved {
            self.tried = Arc::new(self.all.iter().take(FACTS_TRIED).map(|known| self.restate(known)).collect());
        } else if self.tried.len() < FACTS_TRIED {
            Arc::make_mut(&mut self.tried).push(simple);
        }
        Ok(())
    }

    fn record(&mut self, atom: Atom, value: Dim) {
        let solved = Arc::make_mut(&mut self.solved);
        for known in solved.values_mut() {
            *known = known.substitute(&|other| (*other == atom).then(|| value.clone()));
        }
        solved.insert(atom, value);
    }

    /// Those that a run can check before it starts, as they involve no size that depends on data.
    pub fn on_entry(&self) -> Facts {
        let mut facts = Facts::default();
        for fact in self.iter().filter(|fact| !fact.dims().iter().any(|dim| dim.has_fresh_symbol())) {
            // These held together before, and typing learns again any that it needs.
            let _ = facts.assume(fact);
        }
        facts
    }

    /// The first fact that these sizes break. Facts about unbound symbols are passed over.
    pub fn broken_by(&self, bindings: &Bindings) -> Option<&Fact> {
        self.all.iter().find(|fact| fact.eval(bindings) == Some(false))
    }
}

/// The symbols that a fact shows to be at least 1: the factors of a product that is.
fn positive_symbols(fact: &Fact) -> Vec<Symbol> {
    let Fact::AtMost(least, product) = fact else { return vec![] };
    let symbol = |atom: &Atom| if let Atom::Symbol(symbol) = atom { Some(*symbol) } else { None };
    match product.terms().collect::<Vec<_>>()[..] {
        [(atoms, _)] if Dim::ONE.surely_le(least) => atoms.iter().filter_map(symbol).collect(),
        _ => vec![],
    }
}

/// An atom and its value, given that `zero` is 0.
fn solve(zero: &Dim) -> Option<(Atom, Dim)> {
    let candidates = zero.terms().filter_map(|(atoms, factor)| {
        let [atom] = atoms else { return None };
        let value = (&(&Dim::from(factor) * &atom.clone().into()) - zero).exact_div(&factor.into())?;
        let mut circular = false;
        value.visit_atoms(&mut |other| circular |= other == atom);
        // What is known on entry must not come to depend on data.
        let delayed = value.has_fresh_symbol() && !Dim::from(atom.clone()).has_fresh_symbol();
        (!circular && !delayed).then(|| (atom.clone(), value))
    });
    // Best is to lose the most complex atom, and to keep a value that is plainly not negative.
    candidates.max_by_key(|(atom, value)| {
        let rank = match atom {
            Atom::Symbol(Symbol::Named(_)) => 0,
            Atom::Symbol(Symbol::Fresh(_)) => 1,
            _ => 2,
        };
        (rank, value.bounds().0 >= 0)
    })
}

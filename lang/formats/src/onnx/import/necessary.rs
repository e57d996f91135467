//! Finds the assumptions that a model cannot do without, and which are therefore facts.
//!
//! `Reshape(x: [B * S, 8], [B, S, 8])` gives `[B, S, 8]` unless `S` is 0, which would copy the 8. A saved model cannot
//! check that, so typing declines to assume it, and all that follows gets no shape. But if the result is then added to
//! a `[B, S, 8]`, no run with `S == 0` gets past that sum. Typing the model with `S == 0` fails, which shows it.

use rulec_ir::{Dim, Fact, Facts, Graph};

use crate::Result;
use crate::dims::without_fresh_symbols;
use crate::onnx::Envelope;

/// How often a model is typed to this end. It is a count and not a time, so that every machine gives the same graph.
const MAX_TYPINGS: usize = 24;

pub struct Typed {
    pub graph: Graph,
    pub envelope: Envelope,
    /// See [`rulec_dsl::Builder::declined`].
    pub declined: Vec<Fact>,
}

struct Search<'a> {
    type_under: &'a dyn Fn(Facts) -> Result<Typed>,
    typings_left: usize,
}

/// The model typed again, under each declined assumption that every valid run satisfies.
pub(super) fn settle(mut typed: Typed, type_under: &dyn Fn(Facts) -> Result<Typed>) -> Result<Typed> {
    let (mut search, mut tried) = (Search { type_under, typings_left: MAX_TYPINGS }, vec![]);
    loop {
        let untried = cases(&typed).find(|[fact, _]| !tried.contains(fact));
        let Some([fact, opposite]) = untried.filter(|_| search.typings_left > 0) else { return Ok(typed) };
        let mut facts = without_fresh_symbols(&typed.graph.facts)?;
        if search.rules_out(&facts, &opposite) && facts.assume(&fact).is_ok() {
            typed = type_under(facts)?;
        }
        tried.push(fact);
    }
}

/// Each declined bound on the inputs' sizes, with its opposite.
fn cases(typed: &Typed) -> impl Iterator<Item = [Fact; 2]> {
    typed.declined.iter().filter_map(|fact| {
        let Fact::AtMost(least, size) = fact else { return None };
        let below = least - &Dim::ONE;
        // An equality is solved, and so reaches every op's body.
        let opposite = match typed.graph.facts.imply(&Fact::AtMost(below.clone(), size.clone())) {
            true => Fact::Equal(size.clone(), below),
            false => Fact::AtMost(size.clone(), below),
        };
        (!least.has_fresh_symbol() && !size.has_fresh_symbol()).then(|| [fact.clone(), opposite])
    })
}

impl Search<'_> {
    /// Whether no run that satisfies `facts` satisfies `case` too. False does not prove the opposite.
    fn rules_out(&mut self, facts: &Facts, case: &Fact) -> bool {
        let mut facts = facts.clone();
        if facts.assume(case).is_err() {
            return true;
        }
        let Some(left) = self.typings_left.checked_sub(1) else { return false };
        self.typings_left = left;
        let Ok(typed) = (self.type_under)(facts.clone()) else { return true };
        // What has no shape here may yet fail, whichever way the next assumption goes.
        let next = cases(&typed).find(|[_, opposite]| opposite != case);
        next.is_some_and(|both| both.iter().all(|case| self.rules_out(&facts, case)))
    }
}

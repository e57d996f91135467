//! The symbolic dimensions of a model that is being read.

use std::collections::BTreeSet;

use itertools::Itertools;
use rulec_dsl::{Library, specialize};
use rulec_ir::{Atom, Bindings, Dim, Fact, Facts, Graph, Symbol, refuse};

use crate::{Error, Result};

/// How often a model is typed at most.
const ROUNDS: usize = 4;

/// Types a model again and again, each time knowing the equalities that the time before found.
pub fn in_rounds<T>(mut facts: Facts, type_under: impl Fn(Facts) -> Result<(Graph, T)>) -> Result<(Graph, T)> {
    let mut rounds_left = ROUNDS;
    loop {
        let solved = facts.solved_count();
        let typed = type_under(facts)?;
        facts = without_fresh_symbols(&typed.0.facts)?;
        rounds_left -= 1;
        if rounds_left == 0 || facts.solved_count() <= solved {
            return Ok(typed);
        }
    }
}

/// Fresh symbols are numbered anew in each round.
pub fn without_fresh_symbols(facts: &Facts) -> Result<Facts> {
    let mut kept = Facts::default();
    lasting(facts).try_for_each(|fact| kept.assume(&cancelled(fact, facts)))?;
    Ok(kept)
}

/// `B * S == C * S` cannot be solved, but is `B == C` once `S` is known not to be 0.
fn cancelled(fact: &Fact, facts: &Facts) -> Fact {
    let Fact::Equal(left, _) = fact else { return fact.clone() };
    let is_positive = |factor: &Dim| factor.as_int().is_none() && facts.imply(&Fact::AtMost(Dim::ONE, factor.clone()));
    left.factors().into_iter().filter(is_positive).fold(fact.clone(), |fact, factor| {
        match fact.dims().map(|side| side.exact_div(&factor)) {
            [Some(left), Some(right)] => Fact::Equal(left, right),
            _ => fact,
        }
    })
}

/// The symbol of the second or a later axis that a model calls `name`, where they are not taken to be equal.
pub fn namesake(name: &str, number: usize) -> String {
    format!("{name}@{number}")
}

/// The graph with all the axes of one name equal. `None` if they are already, or if its ops need some to differ.
pub fn join_namesakes(graph: &Graph) -> Option<Graph> {
    let given = |atom: &Atom| if let Atom::Symbol(symbol) = atom { Some(symbol.given().into()) } else { None };
    let join = |dim: &Dim| dim.substitute(&given);
    input_symbols(graph).into_iter().find(|symbol| symbol.given() != *symbol)?;
    let mut facts = Facts::default();
    graph.facts.iter().try_for_each(|fact| facts.assume(&fact.map_dims(&join))).ok()?;
    let joined = graph.map_dims(&|dim| facts.simplify(&join(dim)));
    Some(Graph { facts, ..joined })
}

/// These sizes, each also for the later axes of its name.
pub fn with_namesakes(graph: &Graph, sizes: &[(String, usize)]) -> Vec<(String, usize)> {
    let later = input_symbols(graph).into_iter().filter_map(|symbol| {
        let (Symbol::Named(own), Symbol::Named(given)) = (symbol, symbol.given()) else { return None };
        let (_, size) = sizes.iter().rfind(|(name, _)| own != given && given == **name)?;
        Some((own.to_string(), *size))
    });
    later.chain(sizes.iter().cloned()).collect()
}

/// The facts that speak only of the inputs' sizes.
pub fn lasting(facts: &Facts) -> impl Iterator<Item = &Fact> {
    facts.iter().filter(|fact| !fact.dims().iter().any(|dim| dim.has_fresh_symbol()))
}

/// The symbols in the types of a graph's inputs.
pub fn input_symbols(graph: &Graph) -> BTreeSet<Symbol> {
    let mut symbols = BTreeSet::new();
    for dim in graph.inputs.iter().flat_map(|input| input.declared.dims()) {
        dim.visit_symbols(&mut |symbol| _ = symbols.insert(symbol));
    }
    symbols
}

pub fn fix_dims(library: &Library, graph: Graph, dims: &[(String, usize)], keep_facts: bool) -> Result<Graph> {
    if dims.is_empty() {
        return Ok(graph);
    }
    let (symbols, mut bindings) = (input_symbols(&graph), Bindings::new());
    for (name, size) in &with_namesakes(&graph, dims) {
        let symbol = Symbol::Named(name.as_str().into());
        if !symbols.contains(&symbol) {
            let known = if symbols.is_empty() { "none".into() } else { symbols.iter().join(", ") };
            refuse!(Error::Argument, "the model has no dimension `{name}`; it has {known}");
        }
        bindings.insert(symbol, *size as i64);
    }
    let mut fixed = specialize(library, &graph, &bindings)?;
    for fact in lasting(&graph.facts).filter(|_| keep_facts) {
        if fixed.facts.assume(&fact.map_dims(&|dim| dim.bind(&bindings))).is_err() {
            refuse!(Error::Argument, "the model requires `{fact}`, which these dimensions break");
        }
    }
    Ok(fixed)
}

//! What a run has found out, and what a section relies on.

use rulec_ir::{Bindings, Datum, Facts, Graph, Info, Tensor, Value};
use rustc_hash::FxHashMap;

/// The most elements of a tensor that the compile log shows.
const SHOWN: usize = 8;

/// A value that one section leaves for later ones.
pub struct Entry {
    pub datum: Datum,
    /// Its type, in symbols that the run has bound.
    pub info: Info,
    /// Whether the section that made it always makes the same.
    pub constant: bool,
}

impl Entry {
    /// Its elements, if it is a tensor. If its device cannot give them, whatever next reads it will say so.
    pub(super) fn tensor(&self) -> Option<Tensor> {
        if let Ok(Datum::Tensor(tensor)) = self.datum.fetched() { Some(tensor) } else { None }
    }
}

/// Where a run of an outline stands between two sections.
pub struct State {
    pub values: FxHashMap<Value, Entry>,
    pub bindings: Bindings,
}

/// A value that a section takes from before it.
pub struct Import {
    pub source: Value,
    /// The input that stands for it in the lowered graph.
    pub lowered: Value,
    pub(super) info: Info,
    /// Its elements, if they are compiled in.
    pub(super) elements: Option<Tensor>,
}

/// What a run must satisfy in order to use a section.
#[derive(Default)]
pub struct Guard {
    pub imports: Vec<Import>,
    pub(super) sizes: Bindings,
    pub(super) facts: Facts,
}

impl Import {
    fn fits(&self, state: &State) -> bool {
        state.values.get(&self.source).is_some_and(|entry| {
            entry.info == self.info && self.elements.as_ref().is_none_or(|tensor| same(tensor, entry))
        })
    }
}

impl Guard {
    /// Why it does not admit a run of `graph`.
    pub fn objection(&self, graph: &Graph, state: &State) -> String {
        let show = |tensor: &Tensor| match tensor.to_i64s() {
            Ok(values) if values.len() <= SHOWN && tensor.dtype().is_int() => format!("{values:?}"),
            _ => format!("some {}", tensor.ty()),
        };
        let changed = self.imports.iter().find(|import| !import.fits(state));
        if let Some((import, entry)) = changed.and_then(|import| Some((import, state.values.get(&import.source)?))) {
            let input = graph.inputs.iter().find(|input| input.value == import.source && !input.name.is_empty());
            let result = || format!("the result of {}", graph[import.source.node].describe());
            let what = input.map_or_else(result, |input| format!("the input `{}`", input.name));
            return match import.elements.as_ref().zip(entry.tensor()) {
                Some((old, new)) if entry.info == import.info => {
                    format!("{what} is {}, and was {}", show(&new), show(old))
                }
                _ => format!("{what} is {}, and was {}", entry.datum.ty(), import.info.ty),
            };
        }
        let resized = self.sizes.iter().find(|(symbol, size)| state.bindings.get(symbol) != Some(size));
        match (
            resized.and_then(|(symbol, old)| Some((symbol, old, state.bindings.get(symbol)?))),
            self.facts.broken_by(&state.bindings),
        ) {
            (Some((symbol, old, new)), _) => format!("`{symbol}` is {new}, and was {old}"),
            (None, Some(fact)) => format!("`{fact}` no longer holds"),
            (None, None) => "it has other inputs".into(),
        }
    }

    pub fn admits(&self, state: &State) -> bool {
        self.imports.iter().all(|import| import.fits(state))
            && self.sizes.iter().all(|(symbol, size)| state.bindings.get(symbol) == Some(size))
            && self.facts.broken_by(&state.bindings).is_none()
    }

    /// Whether it asks for particular elements or sizes.
    pub fn is_particular(&self) -> bool {
        !self.sizes.is_empty() || self.imports.iter().any(|import| import.elements.is_some())
    }
}

/// Weights are recognised by their address, without being read.
fn same(tensor: &Tensor, entry: &Entry) -> bool {
    entry.tensor().is_some_and(|other| {
        let shared = !tensor.bytes().is_empty() && std::ptr::eq(&tensor.bytes()[..], &other.bytes()[..]);
        (shared && tensor.dtype() == other.dtype() && tensor.shape() == other.shape()) || *tensor == other
    })
}

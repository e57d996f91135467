//! Which input sizes an exported model may take to be at least 1.
//!
//! A `Reshape` target with a -1 is ambiguous for an empty tensor, so without this few targets could become constant.

use rulec_ir::{DType, Dim, Fact, Graph, Node, Symbol};
use rustc_hash::FxHashSet;

/// Assumes it of each input's first axis, and of every axis of an input of tokens or flags.
///
/// A cache's length is exempt. That is a size which the graph adds to, in an input that holds other things than
/// tokens or that is itself extended.
pub fn assume_positive_sizes(graph: &mut Graph) {
    let mut grown = FxHashSet::default();
    find_grown(graph, &mut grown);
    let mut caches = FxHashSet::default();
    for node in graph.ops() {
        let mut own = FxHashSet::default();
        grown_by(node, &mut own);
        let inputs = node.reads().filter(|value| graph[value.node].is_input());
        caches.extend(
            inputs
                .flat_map(|input| graph[input].ty.dims())
                .filter_map(Dim::as_symbol)
                .filter(|size| own.contains(size)),
        );
    }
    let mut chosen = vec![];
    for input in &graph.inputs {
        let holds_tokens = matches!(input.declared.dtype(), Some(DType::I64 | DType::I32 | DType::Bool));
        for (axis, dim) in input.declared.dims().iter().enumerate() {
            let Some(symbol) = dim.as_symbol() else { continue };
            if !holds_tokens && grown.contains(&symbol) {
                caches.insert(symbol);
            } else if axis == 0 || holds_tokens {
                chosen.push(symbol);
            }
        }
    }
    for symbol in chosen.into_iter().filter(|symbol| !caches.contains(symbol)) {
        // It fails only for a size that the model itself fixes at 0, and then nothing is assumed.
        let _ = graph.facts.assume(&Fact::AtMost(Dim::ONE, symbol.into()));
    }
}

fn grown_by(node: &Node, grown: &mut FxHashSet<Symbol>) {
    for dim in node.results.iter().flat_map(|info| info.ty.dims()).filter(|dim| dim.terms().count() > 1) {
        dim.visit_symbols(&mut |symbol| _ = grown.insert(symbol));
    }
}

fn find_grown(graph: &Graph, grown: &mut FxHashSet<Symbol>) {
    for node in &graph.nodes {
        grown_by(node, grown);
        node.attrs.regions().for_each(|(_, region)| find_grown(&region.graph, grown));
    }
}

//! `merge_duplicates`: one node for each distinct pure computation or constant.

use rulec_dsl::{Library, Trait};
use rulec_ir::{Attr, Attrs, Graph, Info, Known, Name, Node, NodeId, Value};
use rustc_hash::FxHashMap;

use crate::edges::redirect;

/// What a node computes.
#[derive(PartialEq, Eq, Hash)]
pub struct Computation {
    op: Name,
    attrs: Attrs,
    operands: Vec<Option<Value>>,
    captures: Vec<Value>,
    results: usize,
    device: Option<Name>,
}

impl Computation {
    /// `node` is of `graph`; `canonical` names each value that it reads.
    pub fn of(library: &Library, graph: &Graph, node: &Node, canonical: impl Fn(Value) -> Value) -> Computation {
        let (op, results, device) = (node.op, node.results.len(), node.device);
        // Shape arithmetic is known by its result, however it gets there.
        if let [Info { ty, known: Known::Dims(sizes), .. }] = &node.results[..] {
            let attrs =
                [("type", Attr::Type(ty.clone())), ("values", Attr::ints(sizes.iter().cloned()))].into_iter().collect();
            return Computation { op: "core.dims".into(), attrs, operands: vec![], captures: vec![], results, device };
        }
        let mut operands: Vec<Option<Value>> = node.operands.iter().map(|operand| operand.map(&canonical)).collect();
        let mut attrs = node.attrs.clone();
        if let Some((_, op)) = library.op(node.op) {
            if operands.len() == 2 && op.has_trait(Trait::Commutative) {
                operands.sort();
            }
            // Settings do not care how an axis is counted, or whether a default is written out.
            if op.valued_params().next().is_some()
                && let Some(instance) = library.instance_of(graph, node).ok().filter(|instance| !instance.is_blocked())
            {
                attrs = instance.attrs();
                let settings = operands.iter_mut().zip(&op.operands).filter(|(_, param)| param.by_value);
                settings.for_each(|(operand, _)| *operand = None);
                while operands.last() == Some(&None) {
                    operands.pop();
                }
            }
        }
        let captures = node.captures.iter().copied().map(canonical).collect();
        Computation { op, attrs, operands, captures, results, device }
    }
}

pub fn merge_duplicates(library: &Library, mut graph: Graph) -> Graph {
    let mut first: FxHashMap<Computation, NodeId> = FxHashMap::default();
    let mut merged: Vec<NodeId> = vec![];
    for (id, node) in graph.iter() {
        let canonical = |value: Value| Value { node: merged[value.node.index()], ..value };
        // Each node with a data-dependent size has symbols of its own, which later types mention.
        let own_symbols = node.results.iter().flat_map(|info| info.ty.dims()).any(|dim| {
            dim.has_fresh_symbol()
                && node.reads().all(|value| !graph[value].all_dims().any(rulec_ir::Dim::has_fresh_symbol))
        });
        let distinct = node.effect || node.is_input() || own_symbols;
        merged.push(if distinct {
            id
        } else {
            *first.entry(Computation::of(library, &graph, node, canonical)).or_insert(id)
        });
    }
    redirect(&mut graph, |value| Value { node: merged[value.node.index()], ..value });
    graph.prune();
    graph
}

//! Cuts a graph into pieces small enough to saturate, in a way that gives equal layers equal pieces.

use std::ops::Range;

use rulec_dsl::{Library, Usage};
use rulec_ir::{Graph, Node, NodeId, Value};
use rustc_hash::FxHashMap;

/// A piece ends at the first narrow place after this many ops, and after the most in any case.
const LEAST_OPS: usize = 48;
const MOST_OPS: usize = 300;

/// A value that is read further on than this, such as a mask, is free: it does not keep a place from being narrow.
const MAX_SPAN: usize = 64;

/// The ops of one piece, as a graph of their own.
pub struct Segment {
    pub graph: Graph,
    /// The value of the whole graph that each input and each output is.
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    /// For each node, its id in the whole graph and how it is used there.
    pub sources: Vec<NodeId>,
    pub usage: Vec<Usage>,
}

/// Whether a node may stand in an e-graph. One that is constant is a leaf there, so it need not.
fn is_movable(library: &Library, graph: &Graph, node: &Node) -> bool {
    let sized = |info: &rulec_ir::Info| info.ty.as_tensor().is_some();
    !node.is_leaf()
        && !node.effect
        && node.device.is_none()
        && node.attrs.regions().next().is_none()
        && node.results.iter().all(sized)
        && library.instance_of(graph, node).is_ok_and(|instance| {
            let own_symbols = |info: &rulec_ir::Info| {
                let mut found = false;
                info.ty.dims().iter().for_each(|dim| {
                    dim.visit_symbols(&mut |s| {
                        found |= matches!(s, rulec_ir::Symbol::Fresh(n) if n >= instance.first_fresh)
                    })
                });
                found
            };
            // The e-graph has no stored weights to fall back on, should a body need their elements.
            let by_value = library.op(node.op).is_some_and(|(_, op)| {
                node.operands.iter().zip(&op.operands).any(|(operand, param)| {
                    param.by_value && operand.is_some_and(|v| graph[v].known == rulec_ir::Known::Nothing)
                })
            });
            !instance.is_blocked() && !by_value && !instance.results.iter().any(own_symbols)
        })
}

/// Runs of nodes. Each holds movable ops, and constants that may be hoisted above them, or else is left as it is.
pub fn cut(library: &Library, graph: &Graph) -> Vec<(Range<usize>, bool)> {
    let is_op = |node: &Node| !node.is_leaf() && !node.results.iter().all(|info| info.constant);
    let mut position = vec![0; graph.nodes.len()];
    let ops: Vec<NodeId> = graph.iter().filter(|(_, node)| is_op(node)).map(|(id, _)| id).collect();
    ops.iter().enumerate().for_each(|(at, id)| position[id.index()] = at);
    let mut last_read: Vec<usize> = (0..ops.len()).collect();
    for (at, &id) in ops.iter().enumerate() {
        graph[id]
            .reads()
            .filter(|value| is_op(&graph[value.node]))
            .for_each(|value| last_read[position[value.node.index()]] = at);
    }
    let uses = graph.use_counts();
    let (mut runs, mut start, mut count, mut reach) = (vec![], 0, 0, 0);
    for (at, &id) in ops.iter().enumerate() {
        let end = id.index() + 1;
        if !is_movable(library, graph, &graph[id]) {
            runs.extend([(start..end - 1, true), (end - 1..end, false)]);
            (start, count) = (end, 0);
            continue;
        }
        count += 1;
        // Only this node's value crosses here, and it forks, as a residual stream does.
        let narrow = reach <= at && uses[id.index()] > 1;
        if (narrow && count >= LEAST_OPS) || count == MOST_OPS {
            runs.push((start..end, true));
            (start, count) = (end, 0);
        }
        if last_read[at] - at <= MAX_SPAN {
            reach = reach.max(last_read[at]);
        }
    }
    runs.push((start..graph.nodes.len(), true));
    runs
}

impl Segment {
    /// `ops` are in order. `uses` counts each value's reads in the whole graph, outputs included.
    pub fn new(graph: &Graph, ops: &[NodeId], uses: &FxHashMap<Value, usize>) -> Segment {
        let mut segment =
            Segment { graph: Graph::default(), inputs: vec![], outputs: vec![], sources: vec![], usage: vec![] };
        let mut copies: FxHashMap<Value, Value> = FxHashMap::default();
        let mut inner: FxHashMap<Value, usize> = FxHashMap::default();
        let record = |segment: &mut Segment, value: Value| {
            segment.sources.push(value.node);
            // Only whether a leaf is shared can matter, and the exact count would make equal layers differ.
            let users = uses.get(&value).copied().unwrap_or(0);
            let users = if graph[value].tensor().is_some() {
                1
            } else if ops.binary_search(&value.node).is_ok() {
                users
            } else {
                users.min(2)
            };
            segment.usage.push(Usage { users, device: graph[value.node].device });
        };
        for &id in ops {
            for value in graph[id].reads() {
                *inner.entry(value).or_default() += 1;
                copies.entry(value).or_insert_with(|| {
                    record(&mut segment, value);
                    match graph[value].tensor() {
                        Some(tensor) => segment.graph.add_constant(tensor.clone()),
                        None => {
                            segment.inputs.push(value);
                            segment.graph.add_input("", graph[value].clone())
                        }
                    }
                });
            }
            let copy =
                segment.graph.push(Node { origin: Default::default(), ..graph[id].with_reads(|value| copies[&value]) });
            record(&mut segment, id.result(0));
            copies.extend((0..graph[id].results.len()).map(|index| (id.result(index), copy.result(index))));
        }
        for value in ops.iter().flat_map(|&id| (0..graph[id].results.len()).map(move |index| id.result(index))) {
            if uses.get(&value).copied().unwrap_or(0) > inner.get(&value).copied().unwrap_or(0) {
                segment.outputs.push(value);
                segment.graph.add_output("", copies[&value]);
            }
        }
        segment
    }

    /// Equal for segments that any rule treats alike.
    pub fn key(&self) -> impl std::hash::Hash + Eq + use<> {
        let node = |node: &Node| (node.op, node.attrs.clone(), node.operands.clone(), node.results.clone());
        (
            self.graph.nodes.iter().map(node).collect::<Vec<_>>(),
            self.graph.output_values().collect::<Vec<_>>(),
            self.usage.clone(),
        )
    }
}

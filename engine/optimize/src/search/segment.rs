//! Cuts a graph into pieces small enough to saturate, in a way that gives equal layers equal pieces.

use std::ops::Range;

use itertools::Itertools;
use rulec_dsl::{Library, Trait, Usage};
use rulec_ir::{Graph, Known, Node, NodeId, Symbol, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// A piece ends at the first narrow place after this many ops, and after the most in any case.
const LEAST_OPS: usize = 48;
const MOST_OPS: usize = 300;

/// A value that is read further on than this, such as a mask, is free: it does not keep a place from being narrow.
const MAX_SPAN: usize = 64;

/// The ops of one piece, as a graph of their own.
#[derive(Default)]
pub struct Segment {
    pub graph: Graph,
    /// Its ops in the whole graph, in order, and the end of the run of nodes that they lie in.
    pub ops: Vec<NodeId>,
    pub end: usize,
    /// The value of the whole graph that each input and each output is.
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    /// For each node, its id in the whole graph and how it is used there.
    pub sources: Vec<NodeId>,
    pub usage: Vec<Usage>,
    /// Whether each input, and each output, is one of the whole graph.
    pub ports: [Vec<bool>; 2],
}

/// In the graph's order.
pub fn segments(library: &Library, graph: &Graph) -> impl Iterator<Item = Segment> {
    let uses = FxHashMap::from_iter(graph.nodes.iter().flat_map(Node::reads).chain(graph.output_values()).counts());
    let results = graph.output_values().collect();
    cut(library, graph).into_iter().filter_map(move |run| {
        let (ops, constants): (Vec<_>, Vec<_>) = run.clone().map(NodeId::new).partition(|&id| is_op(&graph[id]));
        // A constant computed from a shape depends on an op, and cannot be hoisted above it.
        let hoistable =
            constants.iter().flat_map(|&id| graph[id].reads()).all(|read| ops.binary_search(&read.node).is_err());
        (hoistable && !ops.is_empty()).then(|| Segment::new(graph, &ops, run.end, &uses, &results))
    })
}

/// A constant node is a leaf in an e-graph.
fn is_op(node: &Node) -> bool {
    !node.is_leaf() && !node.results.iter().all(|info| info.constant)
}

/// Whether an op may stand in an e-graph.
fn is_movable(library: &Library, graph: &Graph, node: &Node) -> bool {
    let is_plain = !node.effect && node.device.is_none() && node.attrs.regions().next().is_none();
    if !is_plain || node.results.iter().any(|info| info.ty.as_tensor().is_none()) {
        return false;
    }
    let Ok(instance) = library.instance_of(graph, node) else { return false };
    let mut own_symbols = false;
    for dim in instance.results.iter().flat_map(|info| info.ty.dims()) {
        dim.visit_symbols(&mut |symbol| own_symbols |= matches!(symbol, Symbol::Fresh(n) if n >= instance.first_fresh));
    }
    // The e-graph has no stored weights to fall back on, should a body need their elements.
    let by_value = library.op(node.op).is_some_and(|(_, op)| {
        let mut operands = node.operands.iter().zip(&op.operands);
        operands.any(|(operand, param)| param.by_value && operand.is_some_and(|v| graph[v].known == Known::Nothing))
    });
    !instance.is_blocked() && !by_value && !own_symbols
}

/// Runs of nodes that hold only movable ops and constants.
fn cut(library: &Library, graph: &Graph) -> Vec<Range<usize>> {
    let ops: Vec<NodeId> = graph.iter().filter(|(_, node)| is_op(node)).map(|(id, _)| id).collect();
    // For each node, the position in `ops` of its last reader.
    let mut last_read = vec![0; graph.nodes.len()];
    for (at, &id) in ops.iter().enumerate() {
        graph[id].reads().for_each(|value| last_read[value.node.index()] = at);
    }
    let uses = graph.use_counts();
    // What a rearrangement has reached through elementwise ops alone. A cut there would keep it from its inverse.
    let mut is_rearranged = vec![false; graph.nodes.len()];
    let (mut runs, mut start, mut count, mut reach) = (vec![], 0, 0, 0);
    for (at, &id) in ops.iter().enumerate() {
        let end = id.index() + 1;
        if !is_movable(library, graph, &graph[id]) {
            runs.push(start..end - 1);
            (start, count) = (end, 0);
            continue;
        }
        count += 1;
        let mut varying = graph[id].reads().filter(|&value| !graph[value].constant);
        is_rearranged[id.index()] = library.op_is(graph[id].op, Trait::Movement)
            || (library.op_is(graph[id].op, Trait::Elementwise)
                && varying.all(|read| is_rearranged[read.node.index()]));
        // Only this node's value crosses here, and it forks, as a residual stream does.
        let narrow = reach <= at && uses[id.index()] > 1 && !is_rearranged[id.index()];
        if (narrow && count >= LEAST_OPS) || count == MOST_OPS {
            runs.push(start..end);
            (start, count) = (end, 0);
        }
        if last_read[id.index()] <= at + MAX_SPAN {
            reach = reach.max(last_read[id.index()]);
        }
    }
    runs.push(start..graph.nodes.len());
    runs
}

impl Segment {
    /// `ops` are in order. `uses` counts each value's reads in the whole graph, outputs included, which are `results`.
    fn new(
        graph: &Graph,
        ops: &[NodeId],
        end: usize,
        uses: &FxHashMap<Value, usize>,
        results: &FxHashSet<Value>,
    ) -> Segment {
        let mut segment = Segment { ops: ops.to_vec(), end, ..Segment::default() };
        let mut copies: FxHashMap<Value, Value> = FxHashMap::default();
        let inner = ops.iter().flat_map(|&id| graph[id].reads()).counts();
        let record = |segment: &mut Segment, value: Value| {
            segment.sources.push(value.node);
            // Only whether a leaf is shared can matter, and the exact count would make equal layers differ.
            let users = uses.get(&value).copied().unwrap_or(0);
            let users = match graph[value].tensor() {
                Some(_) => 1,
                None if ops.binary_search(&value.node).is_ok() => users,
                None => users.min(2),
            };
            segment.usage.push(Usage::of(&graph[value.node], users));
        };
        for &id in ops {
            for value in graph[id].reads() {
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
            copies.extend(graph.results(id).into_iter().zip(segment.graph.results(copy)));
        }
        for value in ops.iter().flat_map(|&id| graph.results(id)) {
            if uses.get(&value).copied().unwrap_or(0) > inner.get(&value).copied().unwrap_or(0) {
                segment.outputs.push(value);
                segment.graph.add_output("", copies[&value]);
            }
        }
        segment.ports = [
            segment.inputs.iter().map(|value| graph[value.node].is_input()).collect(),
            segment.outputs.iter().map(|value| results.contains(value)).collect(),
        ];
        segment
    }

    /// Equal for segments that any rule treats alike.
    pub fn key(&self) -> impl std::hash::Hash + Eq + Clone + use<> {
        let node = |node: &Node| (node.op, node.attrs.clone(), node.operands.clone(), node.results.clone());
        let (nodes, outputs) =
            (self.graph.nodes.iter().map(node).collect_vec(), self.graph.output_values().collect_vec());
        (nodes, outputs, self.usage.clone(), self.ports.clone())
    }
}

//! Groups a lowered graph into as few programs as its labels and the nodes that cannot be compiled allow.

use rulec_ir::{Graph, Name, Node, NodeId, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub enum Part {
    /// A graph for a device, and the values that its inputs and outputs stand for.
    Program {
        graph: Graph,
        label: Option<Name>,
        reads: Vec<Value>,
        results: Vec<Value>,
    },
    Node(NodeId),
}

/// The parts that `outputs` and the effects need, in an order in which they can run. The nodes of a label are adjacent.
/// `takes` says whether a node's device can have it in a program.
pub fn cut(graph: &Graph, outputs: &[Value], takes: &dyn Fn(&Node) -> bool) -> Vec<Part> {
    let live = graph.needed_by(outputs.iter().copied());
    let mut ops: Vec<NodeId> =
        graph.iter().filter(|(id, node)| live[id.index()] && !node.is_leaf()).map(|(id, _)| id).collect();
    let mut turns = vec![0; graph.nodes.len()];
    let (mut latest, mut first) = (vec![usize::MAX; graph.nodes.len()], 0);
    for cluster in ops.chunk_by(|&a, &b| graph[a].device == graph[b].device) {
        first = take_turns(graph, cluster, takes, first, &mut turns, &mut latest);
    }

    let mut exported: FxHashSet<Value> = outputs.iter().copied().collect();
    for &id in &ops {
        exported.extend(graph[id].reads().filter(|value| turns[value.node.index()] != turns[id.index()]));
    }
    let mut parts = vec![];
    ops.sort_by_key(|id| turns[id.index()]);
    for group in ops.chunk_by(|a, b| turns[a.index()] == turns[b.index()]) {
        if is_compiled(turns[group[0].index()]) {
            parts.push(program(graph, group, &exported));
        } else {
            parts.extend(group.iter().copied().map(Part::Node));
        }
    }
    parts
}

fn is_compiled(turn: usize) -> bool {
    turn % 2 == 1
}

/// Says when each of `ops` runs, from the turn `first` on, and gives the first turn that is free after them.
/// Evaluated nodes take the even turns, and each odd one is a program.
fn take_turns(
    graph: &Graph,
    ops: &[NodeId],
    takes: &dyn Fn(&Node) -> bool,
    first: usize,
    turns: &mut [usize],
    latest: &mut [usize],
) -> usize {
    let mut last_effect = first;
    for &id in ops {
        let node = &graph[id];
        let earliest = node.reads().map(|value| turns[value.node.index()]).fold(first, usize::max);
        turns[id.index()] = if takes(node) {
            earliest | 1
        } else if node.effect {
            last_effect = earliest.max(last_effect).next_multiple_of(2);
            last_effect
        } else {
            earliest.next_multiple_of(2)
        };
    }
    // A compiled node then moves as late as it can, so that a broadcast is fused into its user and not stored.
    let taken = || ops.iter().map(|id| turns[id.index()]);
    let (last, last_program) = (taken().max(), taken().filter(|&turn| is_compiled(turn)).max().unwrap_or(0));
    for &id in ops.iter().rev() {
        if is_compiled(turns[id.index()]) {
            turns[id.index()] = latest[id.index()].min(last_program);
        }
        let program_before = turns[id.index()].saturating_sub(1) | 1;
        for read in graph[id].reads().map(|value| value.node.index()) {
            latest[read] = latest[read].min(program_before);
        }
    }
    last.unwrap_or(first).next_multiple_of(2)
}

fn program(whole: &Graph, nodes: &[NodeId], exported: &FxHashSet<Value>) -> Part {
    let mut graph = Graph { facts: whole.facts.clone(), ..Graph::default() };
    let (mut copies, mut reads, mut results) = (FxHashMap::<Value, Value>::default(), vec![], vec![]);
    for &id in nodes {
        let node = whole[id].with_reads(|value| {
            *copies.entry(value).or_insert_with(|| match whole[value.node].as_constant() {
                Some(_) => graph.push(whole[value.node].clone()).result(0),
                None => {
                    reads.push(value);
                    graph.add_input(format!("input_{}", reads.len() - 1), whole[value].ty.clone().into())
                }
            })
        });
        let pushed = graph.push(node);
        for (value, copy) in whole.results(id).into_iter().zip(graph.results(pushed)) {
            copies.insert(value, copy);
            if exported.contains(&value) {
                graph.add_output(format!("output_{}", results.len()), copy);
                results.push(value);
            }
        }
    }
    Part::Program { graph, label: whole[nodes[0]].device, reads, results }
}

//! Following and redirecting the edges of a graph.

use rulec_ir::{Graph, Node, NodeId, Value};

/// Also marks all that the marked nodes are computed from.
pub fn mark_sources(graph: &Graph, marked: &mut [bool]) {
    for (id, node) in graph.iter().rev() {
        if marked[id.index()] {
            node.reads().for_each(|value| marked[value.node.index()] = true);
        }
    }
}

/// For each node, the last node of its connected part, counting only the reads that `joins` accepts.
pub fn connected_parts(graph: &Graph, joins: impl Fn(NodeId, Value) -> bool) -> Vec<usize> {
    let mut parents: Vec<usize> = (0..graph.nodes.len()).collect();
    for (id, node) in graph.iter() {
        for value in node.reads().filter(|&value| joins(id, value)) {
            let root = root_of(&mut parents, value.node.index());
            parents[root] = id.index();
        }
    }
    (0..parents.len()).map(|index| root_of(&mut parents, index)).collect()
}

fn root_of(parents: &mut [usize], mut index: usize) -> usize {
    while parents[index] != index {
        parents[index] = parents[parents[index]];
        index = parents[index];
    }
    index
}

/// Maps every read and every output.
pub fn redirect(graph: &mut Graph, map: impl Fn(Value) -> Value) {
    graph.nodes.iter_mut().flat_map(Node::reads_mut).for_each(|value| *value = map(*value));
    graph.outputs.iter_mut().for_each(|output| output.value = map(output.value));
}

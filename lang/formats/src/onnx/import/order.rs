//! What nodes read, and an order in which each comes after those that it reads.

use indexmap::IndexSet;
use rulec_ir::refuse;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Result;
use crate::onnx::{AttributeValue, Graph, Node};
use crate::order::needs_first;

pub fn subgraphs(value: &AttributeValue) -> &[Graph] {
    match value {
        AttributeValue::Graph(graph) => std::slice::from_ref(graph),
        AttributeValue::Graphs(graphs) => graphs,
        _ => &[],
    }
}

/// The names that a graph, or any graph within it, takes from outside.
pub fn free_names(graph: &Graph) -> IndexSet<&str> {
    let inputs = graph.inputs.iter().map(|input| &*input.name);
    let constants = graph.initializers.iter().map(|tensor| &*tensor.name);
    let results = graph.nodes.iter().flat_map(|node| &node.outputs).map(String::as_str);
    let own: FxHashSet<&str> = inputs.chain(constants).chain(results).chain([""]).collect();
    let outputs = graph.outputs.iter().map(|output| &*output.name);
    graph.nodes.iter().flat_map(reads).chain(outputs).filter(|name| !own.contains(name)).collect()
}

fn reads(node: &Node) -> Vec<&str> {
    let captured = node.attributes.iter().flat_map(|attribute| subgraphs(&attribute.value)).flat_map(free_names);
    node.inputs.iter().map(String::as_str).chain(captured).collect()
}

/// A valid order is kept as it is.
pub fn sorted(nodes: &[Node]) -> Result<Vec<&Node>> {
    let mut makers = FxHashMap::default();
    for (index, node) in nodes.iter().enumerate() {
        makers.extend(node.outputs.iter().filter(|name| !name.is_empty()).map(|name| (name.as_str(), index)));
    }
    let needs = |index: usize| reads(&nodes[index]).iter().filter_map(|name| makers.get(name).copied()).collect();
    match needs_first((0..nodes.len()).collect(), needs) {
        Ok(order) => Ok(order.into_iter().map(|index| &nodes[index]).collect()),
        Err(index) => refuse!("the graph has a cycle through {}", nodes[index].describe()),
    }
}

//! What nodes read, and an order in which each comes after those that it reads.

use indexmap::IndexSet;
use rulec_formats::onnx::{AttributeValue, Graph, Node};
use rulec_ir::{OpError, refuse};
use rustc_hash::{FxHashMap, FxHashSet};

use super::describe;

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

fn reads(node: &Node) -> std::vec::IntoIter<&str> {
    let captured = node.attributes.iter().flat_map(|attribute| subgraphs(&attribute.value)).flat_map(free_names);
    node.inputs.iter().map(String::as_str).chain(captured).collect::<Vec<_>>().into_iter()
}

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    Pending,
    Open,
    Done,
}

/// A valid order is kept as it is.
pub fn sorted(nodes: &[Node]) -> Result<Vec<&Node>, OpError> {
    let mut makers = FxHashMap::default();
    for (index, node) in nodes.iter().enumerate() {
        makers.extend(node.outputs.iter().filter(|name| !name.is_empty()).map(|name| (name.as_str(), index)));
    }
    let mut visits = vec![Visit::Pending; nodes.len()];
    let (mut order, mut path) = (Vec::with_capacity(nodes.len()), vec![]);
    for start in 0..nodes.len() {
        if visits[start] == Visit::Pending {
            path.push((start, reads(&nodes[start])));
        }
        while let Some((index, unread)) = path.last_mut() {
            visits[*index] = Visit::Open;
            match unread.filter_map(|name| makers.get(name)).find(|&&maker| visits[maker] != Visit::Done) {
                Some(&maker) if visits[maker] == Visit::Open => {
                    refuse!("the graph has a cycle through {}", describe(&nodes[maker]))
                }
                Some(&maker) => path.push((maker, reads(&nodes[maker]))),
                None => {
                    visits[*index] = Visit::Done;
                    order.push(&nodes[*index]);
                    path.pop();
                }
            }
        }
    }
    Ok(order)
}

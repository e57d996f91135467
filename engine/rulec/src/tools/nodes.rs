//! Nodes by name, for the commands that point at one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rulec_dsl::nearest;
use rulec_ir::{Attr, Graph, Name, Node, NodeId, OpError, Region, refuse};

fn names(node: &Node) -> impl Iterator<Item = &Arc<str>> {
    node.origin.name.iter().chain(&node.origin.results).filter(|name| !name.is_empty())
}

/// A copy in which every op has a name: its own, or that of a result, or else `Add_2` for the second such `Add`.
pub fn named(graph: &Graph) -> Graph {
    fn fill(graph: &Graph, taken: &HashSet<&Arc<str>>, counts: &mut HashMap<Name, usize>) -> Graph {
        let mut graph = graph.clone();
        for node in graph.nodes.iter_mut().filter(|node| !node.is_leaf()) {
            let (count, op) = (counts.entry(node.op).or_default(), node.op.rsplit('.').next().unwrap_or_default());
            let mut fresh = std::iter::repeat_with(|| {
                *count += 1;
                Arc::from(format!("{op}_{count}"))
            });
            let name = names(node).next().cloned().or_else(|| fresh.find(|name| !taken.contains(name)));
            node.origin.name = name;
            for (name, region) in node.attrs.clone().regions() {
                let graph = fill(&region.graph, taken, counts).into();
                node.attrs.set(name, Attr::Region(Region { graph, captures: region.captures }));
            }
        }
        graph
    }
    let taken = graph.with_regions().into_iter().flat_map(Graph::ops).flat_map(names).collect();
    fill(graph, &taken, &mut HashMap::new())
}

/// The op of a [`named`] graph that has this name, or else a result of this name, and the graph that holds it.
pub fn find<'g>(graph: &'g Graph, name: &str) -> Result<(&'g Graph, NodeId), OpError> {
    let ops = || {
        let nodes =
            graph.with_regions().into_iter().flat_map(|graph| graph.iter().map(move |(id, node)| (graph, id, node)));
        nodes.filter(|(.., node)| !node.is_leaf())
    };
    let own = ops().find(|(.., node)| node.origin.name.as_deref() == Some(name));
    if let Some((graph, id, _)) = own.or_else(|| ops().find(|(.., node)| names(node).any(|other| **other == *name))) {
        return Ok((graph, id));
    }
    let all = || ops().flat_map(|(.., node)| names(node));
    match (nearest(name, all()), all().find(|other| other.contains(name)).or(all().next())) {
        (Some(near), _) => refuse!(OpError::Argument, "the model has no node `{name}`; did you mean `{near}`?"),
        (_, Some(example)) => {
            refuse!(OpError::Argument, "the model has no node `{name}`; its nodes have names such as `{example}`")
        }
        _ => refuse!(OpError::Argument, "the model has no nodes"),
    }
}

//! `sink_constants`: puts into each region the weights that it reads, so that rules can compute with them there.

use rulec_ir::{Attr, Graph, Node, Region, Tensor};

pub fn sink_constants(mut graph: Graph) -> Graph {
    for index in 0..graph.nodes.len() {
        let stored = graph.nodes[index].captures.iter().map(|value| graph[value.node].as_constant().cloned());
        let stored: Vec<Option<Tensor>> = stored.collect();
        if stored.iter().all(Option::is_none) {
            continue;
        }
        let node = &mut graph.nodes[index];
        let mut captures = std::mem::take(&mut node.captures).into_iter().zip(stored);
        for (name, region) in node.attrs.clone().regions() {
            let mut inner = (*region.graph).clone();
            for (input, (outer, stored)) in inner.inputs.split_off(region.parameters()).into_iter().zip(&mut captures) {
                if let Some(tensor) = stored {
                    inner.nodes[input.value.node.index()] = Node::constant(tensor);
                } else {
                    inner.inputs.push(input);
                    node.captures.push(outer);
                }
            }
            let captures = inner.inputs.len() - region.parameters();
            node.attrs.set(name, Attr::Region(Region { graph: sink_constants(inner).into(), captures }));
        }
    }
    graph.prune();
    graph
}

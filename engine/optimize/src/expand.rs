//! `expand_tensorflow`: puts the body of each `tf` op in its place, so that the rules for `onnx` ops see it.

use std::sync::Arc;

use rulec_dsl::{Form, Instance, Library};
use rulec_ir::{Dim, Graph, Node, Value};

pub fn expand_tensorflow(library: &Library, mut graph: Graph) -> Graph {
    if !graph.nodes.iter().any(|node| is_wanted(library, node)) {
        return graph;
    }
    let mut values: Vec<Vec<Value>> = vec![];
    for node in std::mem::take(&mut graph.nodes) {
        let node = node.with_reads(|value| values[value.node.index()][value.index as usize]);
        values.push(add(library, &mut graph, node));
    }
    let moved = |value: &mut Value| *value = values[value.node.index()][value.index as usize];
    graph.inputs.iter_mut().for_each(|input| moved(&mut input.value));
    graph.outputs.iter_mut().for_each(|output| moved(&mut output.value));
    graph.prune();
    graph
}

/// The ops of `tf.layout` have rules of their own.
fn is_wanted(library: &Library, node: &Node) -> bool {
    node.op.strip_prefix("tf.").is_some_and(|name| !name.contains('.'))
        && library.op(node.op).is_some_and(|(_, op)| !op.handles_variable())
}

/// The instance, if its body can be copied as it is typed. One that makes or names a data-dependent size cannot,
/// since those are numbered within each graph.
fn copyable(library: &Library, graph: &Graph, node: &Node) -> Option<Arc<Instance>> {
    let instance = is_wanted(library, node).then(|| library.instance_of(graph, node).ok())??;
    let Form::Body(body) = &instance.form else { return None };
    let simple = |dim: &Dim| graph.facts.simplify(dim);
    let mut pairs = node.results.iter().zip(&instance.results);
    let agrees = pairs.all(|(ours, own)| ours.ty.map_dims(&simple) == own.ty.map_dims(&simple));
    let is_closed = body.fresh_symbols <= instance.first_fresh
        && !body.ops().any(|inner| inner.attrs.any_dim(&Dim::has_fresh_symbol));
    (agrees && is_closed).then_some(instance)
}

fn add(library: &Library, graph: &mut Graph, mut node: Node) -> Vec<Value> {
    let instance = copyable(library, graph, &node);
    let Some(Form::Body(body)) = instance.as_ref().map(|instance| &instance.form) else {
        node.results.iter_mut().for_each(|info| *info = info.map_dims(&|dim| graph.facts.simplify(dim)));
        let (count, id) = (node.results.len(), graph.push(node));
        return (0..count).map(|index| id.result(index)).collect();
    };
    let mut values: Vec<Vec<Value>> = vec![vec![]; body.nodes.len()];
    for (input, argument) in body.inputs.iter().zip(node.reads()) {
        values[input.value.node.index()] = vec![argument];
    }
    for (id, inner) in body.iter().filter(|(_, inner)| !inner.is_input()) {
        let mut inner = inner.with_reads(|value| values[value.node.index()][value.index as usize]);
        if !inner.is_leaf() {
            (inner.origin, inner.device) = (node.origin.clone(), node.device);
        }
        values[id.index()] = add(library, graph, inner);
    }
    body.output_values().map(|value| values[value.node.index()][value.index as usize]).collect()
}

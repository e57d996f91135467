//! The expander: puts the body of an op in its place. Import, export, the passes and lowering all go through it, and
//! differ only in which ops they open.
//!
//! ```text
//! y = chlo.square(x)    named `sq`     becomes     y = core.mul(x, x)    named `sq`, from `chlo.square`
//! ```
//!
//! Each node of the body keeps the name, the op and the device of the node that it is part of, so that an error in a
//! run names what the user wrote.

use rulec_ir::{Dim, Graph, Info, Node, Value};

use crate::builder::Builder;
use crate::failure::Failure;
use crate::instance::{Form, Instance};
use crate::library::Library;

/// Whether a node is to give way to its body.
pub type Opens<'a> = &'a dyn Fn(&Node, &Graph) -> bool;

/// Hands `add` each node of `body`, wired in as part of `outer`. Gives the values of `outer`'s results.
pub fn expand_body<E>(
    outer: &Node,
    body: &Graph,
    mut add: impl FnMut(Node) -> Result<Vec<Value>, E>,
) -> Result<Vec<Value>, E> {
    body.copy_with(&Vec::from_iter(outer.reads()), |mut inner| {
        if !inner.is_leaf() {
            inner.origin.name = outer.source_name().cloned();
            inner.origin.op = Some(outer.source_op());
            inner.origin.rule = outer.origin.rule;
            inner.device = inner.device.or(outer.device);
        }
        add(inner)
    })
}

impl Instance {
    /// Its body, if that holds for a node that was typed by it. It does not if it relies on an assumption that the
    /// node's graph declined, and then a result has no shape.
    pub fn body_for(&self, node: &Node) -> Option<&Graph> {
        let Form::Body(body) = &self.form else { return None };
        self.applies_to(node).then_some(body)
    }

    pub fn applies_to(&self, node: &Node) -> bool {
        let has_shape = |info: &Info| info.ty.as_tensor().is_some();
        node.results.iter().map(has_shape).eq(self.results.iter().map(has_shape))
    }
}

impl Builder<'_> {
    /// Types and adds `node` or, for as long as `opens` says so, the nodes of its body.
    pub fn expand(&mut self, node: Node, opens: Opens) -> Result<Vec<Value>, Failure> {
        if node.is_leaf() || self.library.op(node.op).is_none() {
            return self.copy(node).map(|id| self.graph.results(id));
        }
        let (id, instance) = self.add(node)?;
        let Some(body) = instance.body_for(&self.graph[id]).filter(|body| opens(&self.graph[id], body)) else {
            return Ok(self.graph.results(id));
        };
        let outer = self.graph.nodes.pop().expect("it was just added");
        expand_body(&outer, body, |inner| self.expand(inner, opens))
    }
}

/// Expands the `wanted` ops of a graph without typing it again, which a region may not be: it shares the numbers of its
/// data-dependent sizes with the graph around it. So an op that makes or names such a size stays.
pub fn expand_as_typed(library: &Library, mut graph: Graph, wanted: &dyn Fn(&Graph, &Node) -> bool) -> Graph {
    if !graph.nodes.iter().any(|node| wanted(&graph, node)) {
        return graph;
    }
    let mut values: Vec<Vec<Value>> = vec![];
    let moved = |values: &[Vec<Value>], value: Value| values[value.node.index()][value.index as usize];
    for node in std::mem::take(&mut graph.nodes) {
        let Ok(results) = add_as_typed(library, &mut graph, node.with_reads(|value| moved(&values, value)), wanted);
        values.push(results);
    }
    graph.inputs.iter_mut().for_each(|input| input.value = moved(&values, input.value));
    graph.outputs.iter_mut().for_each(|output| output.value = moved(&values, output.value));
    graph.prune();
    graph
}

fn add_as_typed(
    library: &Library,
    graph: &mut Graph,
    mut node: Node,
    wanted: &dyn Fn(&Graph, &Node) -> bool,
) -> Result<Vec<Value>, std::convert::Infallible> {
    let simple = |info: &Info| info.map_dims(&|dim| graph.facts.simplify(dim));
    if wanted(graph, &node)
        && let Ok(instance) = library.instance_of(graph, &node)
        && let Form::Body(body) = &instance.form
        && node.results.iter().zip(&instance.results).all(|(ours, own)| simple(ours).ty == simple(own).ty)
        && body.fresh_symbols <= instance.first_fresh
        && !body.ops().any(|inner| inner.attrs.any_dim(&Dim::has_fresh_symbol))
    {
        return expand_body(&node, body, |inner| add_as_typed(library, graph, inner, wanted));
    }
    node.results = node.results.iter().map(simple).collect();
    let id = graph.push(node);
    Ok(graph.results(id))
}

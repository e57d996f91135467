//! Other first values for a graph's variables.

use rulec_dsl::{Library, nearest};
use rulec_ir::{Attr, Attrs, Graph, Node, NodeId, OpError, Tensor, Type, Value, refuse};
use rustc_hash::FxHashMap;

use crate::variable::INITIALIZE;

/// Makes the named variables start from `tensors`. The start-up code that set them is then dead.
pub fn supply_variables(library: &Library, graph: &mut Graph, tensors: Vec<(String, Tensor)>) -> Result<(), OpError> {
    // Each handle, with the node that declares its variable.
    let (mut declarations, mut by_name) = (FxHashMap::<Value, NodeId>::default(), FxHashMap::default());
    for (id, node) in graph.iter() {
        if let (true, Some(Attr::Str(name))) = (library.op_is(node.op, "declaring"), node.attrs.get("shared_name")) {
            declarations.insert(id.result(0), id);
            by_name.entry(name.clone()).or_insert(id);
        }
        let handles: Vec<NodeId> = node.reads().filter_map(|value| declarations.get(&value).copied()).collect();
        if library.op_is(node.op, "initializing") || library.op_is(node.op, "restoring") {
            declarations.extend(handles.into_iter().enumerate().map(|(index, declared)| (id.result(index), declared)));
        }
    }
    let (count, mut supplied) = (graph.nodes.len(), FxHashMap::default());
    for (name, tensor) in tensors {
        let Some(&declared) = by_name.get(name.as_str()) else {
            let hint = nearest(&name, by_name.keys()).map(|near| format!("; did you mean `{near}`?"));
            refuse!("the model has no variable `{name}`{}", hint.unwrap_or_default());
        };
        let handle = graph[declared.result(0)].clone();
        if let Type::Resource(ty) = &handle.ty
            && **ty != tensor.ty().into()
            && **ty != Type::Unranked(tensor.dtype())
        {
            refuse!("the variable `{name}` is {ty}, but the file has {}", tensor.ty());
        }
        let operands = vec![Some(declared.result(0)), Some(graph.add_constant(tensor))];
        let node = Node { effect: true, ..Node::new(INITIALIZE.into(), Attrs::default(), operands, vec![handle]) };
        supplied.insert(declared, graph.push(node));
    }
    for node in &mut graph.nodes[..count] {
        if library.op_is(node.op, "reading") || library.op_is(node.op, "assigning") {
            let initialized = |value: Value| Some(supplied.get(declarations.get(&value)?)?.result(0));
            node.reads_mut().for_each(|value| *value = initialized(*value).unwrap_or(*value));
        }
    }
    let added = |id: NodeId| supplied.get(&id).into_iter().flat_map(|&last| [NodeId::new(last.index() - 1), last]);
    graph.reorder((0..count).map(NodeId::new).flat_map(|id| [id].into_iter().chain(added(id))));
    Ok(())
}

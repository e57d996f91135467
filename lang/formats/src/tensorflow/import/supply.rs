//! Other first values for a graph's variables.

use rulec_dsl::{Library, Trait};
use rulec_ir::{Attr, Attrs, Graph, Node, NodeId, Tensor, Type, Value, refuse};
use rustc_hash::FxHashMap;

use super::body::hint;
use super::variable::INITIALIZE;
use crate::{Error, Result};

/// Makes the named variables start from `tensors`. The start-up code that set them is then dead.
pub fn supply_variables(library: &Library, graph: &mut Graph, tensors: Vec<(String, Tensor)>) -> Result<()> {
    // Each handle, with the node that declares its variable.
    let (mut declarations, mut by_name) = (FxHashMap::<Value, NodeId>::default(), FxHashMap::default());
    for (id, node) in graph.iter() {
        if let (true, Some(Attr::Str(name))) = (library.op_is(node.op, Trait::Declaring), node.attrs.get("shared_name"))
        {
            declarations.insert(id.result(0), id);
            by_name.entry(name.clone()).or_insert(id);
        }
        let handles: Vec<NodeId> = node.reads().filter_map(|value| declarations.get(&value).copied()).collect();
        if library.op_is(node.op, Trait::Initializing) || library.op_is(node.op, Trait::Restoring) {
            declarations.extend(handles.into_iter().enumerate().map(|(index, declared)| (id.result(index), declared)));
        }
    }
    let (count, mut supplied) = (graph.nodes.len(), FxHashMap::default());
    for (name, tensor) in tensors {
        let Some(&declared) = by_name.get(name.as_str()) else {
            refuse!(
                Error::Argument,
                "the model has no variable `{name}`{}",
                hint(&name, by_name.keys().map(|known| &**known))
            );
        };
        let handle = graph[declared.result(0)].clone();
        if let Type::Resource(ty) = &handle.ty
            && **ty != tensor.ty().into()
            && **ty != Type::Unranked(tensor.dtype())
        {
            refuse!(Error::Argument, "the variable `{name}` is {ty}, but the file has {}", tensor.ty());
        }
        let operands = vec![Some(declared.result(0)), Some(graph.add_constant(tensor))];
        let node = Node { effect: true, ..Node::new(INITIALIZE.into(), Attrs::default(), operands, vec![handle]) };
        supplied.insert(declared, graph.push(node));
    }
    for node in &mut graph.nodes[..count] {
        if library.op_is(node.op, Trait::Reading) || library.op_is(node.op, Trait::Assigning) {
            let initialized = |value: Value| Some(supplied.get(declarations.get(&value)?)?.result(0));
            node.reads_mut().for_each(|value| *value = initialized(*value).unwrap_or(*value));
        }
    }
    let added = |id: NodeId| supplied.get(&id).into_iter().flat_map(|&last| [NodeId::new(last.index() - 1), last]);
    graph.reorder((0..count).map(NodeId::new).flat_map(|id| [id].into_iter().chain(added(id))));
    Ok(())
}

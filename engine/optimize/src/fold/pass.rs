//! `fold_constants`: computes what is the same in every run, unless storing it would make the model larger.

use itertools::Itertools;
use rulec_ir::{Attrs, Core, DType, Dim, Graph, Known, Node, NodeId, Value};

use super::{elements, evaluate};
use crate::edges::{connected_parts, redirect};
use crate::setting::{Purpose, Setting};

/// What folding may add in bytes for each node that it removes: about the most that a small constant takes.
const SLACK: usize = 1024;

/// On the way to a small result, a value may take this many times the size of the weights, and this many bytes more.
const MOST_GROWTH: usize = 16;
const WORKING_ROOM: usize = 64 << 20;

/// What a string takes besides its text.
const STRING_SIZE: usize = 32;

pub fn fold_constants(setting: Setting, mut graph: Graph) -> Graph {
    let symbolic = matches!(setting.purpose, Purpose::Cpu(_) | Purpose::Gpu(_)) && !setting.in_region;
    let known = |node: &Node, index: usize| match &node.results[index].known {
        Known::Tensor(tensor) if node.as_constant().is_none() => Some(Node::constant(tensor.clone())),
        Known::Dims(values) if symbolic && node.op != "core.dims" && !values.iter().any(Dim::has_fresh_symbol) => {
            let ty = node.results[index].ty.as_tensor().filter(|ty| ty.dtype == DType::I64)?;
            let (op, attrs) = Core::Dims { values: values.to_vec(), shape: ty.fixed_shape()? }.encode();
            Some(Node::new(op, attrs, vec![], vec![node.results[index].clone()]))
        }
        _ => None,
    };
    let mut replacements = vec![];
    for (id, node) in graph.iter().filter(|(_, node)| !node.effect && (setting.in_region || !node.is_input())) {
        replacements.extend((0..node.results.len()).filter_map(|index| Some((id.result(index), known(node, index)?))));
    }
    replace(&mut graph, replacements);

    // One group at a time, each letting go of its old weights, so that old and new are never all held at once.
    let (mut replacements, mut uses) = (vec![], graph.use_counts());
    for group in groups(&graph, setting) {
        let Some(tensors) = evaluate(setting.library, &graph, &group) else { continue };
        let mut unused: Vec<NodeId> = group.iter().map(|value| value.node).dedup().collect();
        while let Some(id) = unused.pop() {
            let node = &mut graph.nodes[id.index()];
            node.attrs = Attrs::default();
            for operand in std::mem::take(&mut node.operands).into_iter().flatten().map(|value| value.node) {
                uses[operand.index()] -= 1;
                // Another group may still need a small constant, and it holds no memory to speak of.
                if uses[operand.index()] == 0 && graph[operand].results[0].tensor().is_none() {
                    unused.push(operand);
                }
            }
        }
        replacements.extend(group.into_iter().zip(tensors.into_iter().map(Node::constant)));
    }
    replace(&mut graph, replacements);
    graph
}

/// Puts a node without operands in the place of each value.
fn replace(graph: &mut Graph, replacements: Vec<(Value, Node)>) {
    if replacements.is_empty() {
        return;
    }
    let mut new_values = rustc_hash::FxHashMap::default();
    let mut order: Vec<(NodeId, bool, NodeId)> = graph.iter().map(|(id, _)| (id, true, id)).collect();
    for (value, mut node) in replacements {
        node.origin.results.extend(graph[value.node].origin.results.get(value.index as usize).cloned());
        let id = graph.push(node);
        new_values.insert(value, id.result(0));
        order.push((value.node, false, id));
    }
    redirect(graph, |value| new_values.get(&value).copied().unwrap_or(value));
    graph.reorder(order.into_iter().sorted().map(|(.., id)| id));
    graph.prune();
}

fn bytes(node: &Node) -> usize {
    let size = |info: &rulec_ir::Info| {
        let dtype = info.ty.dtype()?;
        elements(info)?.checked_mul(if dtype == DType::String { STRING_SIZE } else { dtype.size() })
    };
    node.results.iter().map(|info| size(info).unwrap_or(usize::MAX)).fold(0, usize::saturating_add)
}

/// The values to fold, grouped by the weights that they come from.
fn groups(graph: &Graph, setting: Setting) -> Vec<Vec<Value>> {
    let count = graph.nodes.len();
    let mut constant = vec![false; count];
    for (id, node) in graph.iter() {
        let pure = !node.effect && !node.is_input() && node.results.iter().all(|info| info.constant);
        constant[id.index()] = pure
            && node.reads().all(|value| constant[value.node.index()])
            && (node.is_leaf() || setting.library.op(node.op).is_some());
    }
    // A small constant may be shared by every layer, and would join them all.
    let parts = connected_parts(graph, |reader, value| constant[reader.index()] && graph[value].tensor().is_none());
    let members = (0..count).filter(|&index| constant[index]);
    let members = members.map(|index| (parts[index], NodeId::new(index))).sorted().collect_vec();
    let uses = graph.use_counts();
    let groups = members.chunk_by(|a, b| a.0 == b.0).map(|group| group.iter().map(|(_, id)| *id).collect_vec());
    let computing = groups.filter(|group| group.iter().any(|&id| !graph[id].is_leaf()));
    computing.map(|group| worth_folding(graph, &group, &uses)).filter(|values| !values.is_empty()).collect()
}

/// The results of the whole group if storing them takes no more than its weights did, and nothing on the way is huge;
/// else those of the nodes that each take no more than they free.
fn worth_folding(graph: &Graph, group: &[NodeId], uses: &[usize]) -> Vec<Value> {
    let stored_after = |folded: &[NodeId]| {
        let inner = folded.iter().flat_map(|&id| graph[id].reads()).counts_by(|value| value.node);
        let is_read_outside = |id: &NodeId| inner.get(id).is_none_or(|&reads| reads < uses[id.index()]);
        folded.iter().copied().filter(is_read_outside).collect_vec()
    };
    let total = |ids: &mut dyn Iterator<Item = NodeId>| ids.map(|id| bytes(&graph[id])).fold(0, usize::saturating_add);
    let (weights, ops): (Vec<NodeId>, Vec<NodeId>) = group.iter().partition(|&&id| graph[id].is_leaf());
    let mut kept = stored_after(group);
    let stored_before = total(&mut weights.iter().copied());
    let inflates = total(&mut kept.iter().copied()) > stored_before + SLACK * ops.len();
    let read = ops.iter().flat_map(|&id| graph[id].reads()).map(|value| value.node);
    if inflates || read.map(|id| bytes(&graph[id])).any(|size| size > MOST_GROWTH * stored_before + WORKING_ROOM) {
        let mut folded = weights;
        for id in ops {
            let large =
                || graph[id].reads().filter(|&value| graph[value].tensor().is_none()).map(|value| value.node).unique();
            let freed = total(&mut large().filter(|operand| uses[operand.index()] == 1));
            if large().all(|operand| folded.contains(&operand)) && bytes(&graph[id]) <= freed.saturating_add(SLACK) {
                folded.push(id);
            }
        }
        kept = stored_after(&folded);
    }
    kept.into_iter().filter(|&id| !graph[id].is_leaf()).flat_map(|id| graph.results(id)).collect()
}

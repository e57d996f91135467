//! `fold_constants`: computes what is the same in every run, unless storing it would make the model larger.

use itertools::Itertools;
use rulec_dsl::Form;
use rulec_ir::{Attrs, Core, DType, Dim, Graph, Known, Node, NodeId, Tensor, Value};

use crate::constants;
use crate::pipeline::{Setting, Target};
use crate::rebuild::rebuild;

/// What folding may add in bytes for each node that it removes: about the most that a small constant takes.
const SLACK: usize = 1024;

pub fn fold_constants(setting: Setting, graph: Graph) -> Graph {
    let mut graph = inline_decided_branches(setting, graph);
    let symbolic = matches!(setting.target, Target::Device | Target::Gpu) && !setting.in_region;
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
        let Some(tensors) = constants::evaluate(setting.library, &graph, &group) else { continue };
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

/// Replaces control flow whose body has none, such as an `If` on a constant, with that body.
fn inline_decided_branches(setting: Setting, graph: Graph) -> Graph {
    let has_region = |node: &Node| node.attrs.regions().next().is_some();
    let decided = |graph: &Graph, node: &Node| {
        has_region(node)
            && setting.library.instance_of(graph, node).is_ok_and(|instance| match (&instance.form, setting.target) {
                (Form::Body(body), Target::File(expressible)) => {
                    body.ops().all(|inner| !has_region(inner) && expressible(body, inner).is_ok())
                }
                (Form::Body(body), Target::Device | Target::Gpu) => !body.nodes.iter().any(has_region),
                _ => false,
            })
    };
    // Retyping renumbers data-dependent sizes, which a region shares with the graph around it.
    if setting.in_region || !graph.nodes.iter().any(|node| decided(&graph, node)) {
        return graph;
    }
    let inlined = rebuild(setting.library, &graph, |builder, inputs| {
        builder.inline_with(&graph, inputs, |builder, node| match decided(&builder.graph, &node) {
            true => builder.expand(node),
            false => builder.copy(node).map(|id| builder.results(id)),
        })
    });
    inlined.unwrap_or(graph)
}

/// Puts a node without operands in the place of each value.
fn replace(graph: &mut Graph, replacements: Vec<(Value, Node)>) {
    if replacements.is_empty() {
        return;
    }
    let count = graph.nodes.len();
    let mut new_values = rustc_hash::FxHashMap::default();
    let mut order: Vec<(NodeId, bool, NodeId)> = (0..count).map(NodeId::new).map(|id| (id, true, id)).collect();
    for (value, mut node) in replacements {
        node.origin.results.extend(graph[value.node].origin.results.get(value.index as usize).cloned());
        let id = graph.push(node);
        new_values.insert(value, id.result(0));
        order.push((value.node, false, id));
    }
    let reads = graph
        .nodes
        .iter_mut()
        .flat_map(Node::reads_mut)
        .chain(graph.outputs.iter_mut().map(|output| &mut output.value));
    reads.for_each(|value| *value = new_values.get(value).copied().unwrap_or(*value));
    graph.reorder(order.into_iter().sorted().map(|(.., id)| id));
    graph.prune();
}

fn bytes(node: &Node) -> usize {
    let size = |info: &rulec_ir::Info| {
        let ty = info.ty.as_tensor()?;
        Tensor::count(&ty.fixed_shape()?)?.checked_mul(ty.dtype.size().max(1))
    };
    node.results.iter().map(|info| size(info).unwrap_or(usize::MAX)).fold(0, usize::saturating_add)
}

/// The values to fold, grouped by the weights that they come from.
fn groups(graph: &Graph, setting: Setting) -> Vec<Vec<Value>> {
    let count = graph.nodes.len();
    let mut constant = vec![false; count];
    let mut parents: Vec<usize> = (0..count).collect();
    for (id, node) in graph.iter() {
        let pure = !node.effect && !node.is_input() && node.results.iter().all(|info| info.constant);
        constant[id.index()] = pure
            && node.reads().all(|value| constant[value.node.index()])
            && (node.is_leaf() || setting.library.op(node.op).is_some());
        // A small constant may be shared by every layer, and would join them all.
        for value in node.reads().filter(|&value| constant[id.index()] && graph[value].tensor().is_none()) {
            let root = find(&mut parents, value.node.index());
            parents[root] = id.index();
        }
    }
    let members = (0..count)
        .filter(|&index| constant[index])
        .map(|index| (find(&mut parents, index), NodeId::new(index)))
        .sorted()
        .collect_vec();
    let uses = graph.use_counts();
    let groups = members.chunk_by(|a, b| a.0 == b.0).map(|group| group.iter().map(|(_, id)| *id).collect_vec());
    let computing = groups.filter(|group| group.iter().any(|&id| !graph[id].is_leaf()));
    computing.map(|group| worth_folding(graph, &group, &uses)).filter(|values| !values.is_empty()).collect()
}

/// The root of a tree in a union-find forest.
pub fn find(parents: &mut [usize], mut index: usize) -> usize {
    while parents[index] != index {
        parents[index] = parents[parents[index]];
        index = parents[index];
    }
    index
}

/// The results of the whole group if storing them takes no more than its weights did; else those of the nodes that
/// each take no more than they free.
fn worth_folding(graph: &Graph, group: &[NodeId], uses: &[usize]) -> Vec<Value> {
    let stored_after = |folded: &[NodeId]| {
        let inner = folded.iter().flat_map(|&id| graph[id].reads()).counts_by(|value| value.node);
        folded
            .iter()
            .copied()
            .filter(move |id| inner.get(id).is_none_or(|&reads| reads < uses[id.index()]))
            .collect_vec()
    };
    let total = |ids: &mut dyn Iterator<Item = NodeId>| ids.map(|id| bytes(&graph[id])).fold(0, usize::saturating_add);
    let (weights, ops): (Vec<NodeId>, Vec<NodeId>) = group.iter().partition(|&&id| graph[id].is_leaf());
    let mut kept = stored_after(group);
    if total(&mut kept.iter().copied()) > total(&mut weights.iter().copied()) + SLACK * ops.len() {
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
    let results = |id: NodeId| (0..graph[id].results.len()).map(move |index| id.result(index));
    kept.into_iter().filter(|&id| !graph[id].is_leaf()).flat_map(results).collect()
}

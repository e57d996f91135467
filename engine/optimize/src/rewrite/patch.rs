//! A rule's replacement in the graph around its match: whether it may go there, and splicing it in.

use itertools::Itertools;
use rulec_dsl::{Rule, Trait};
use rulec_ir::{Name, Node, NodeId, Origin, Value};
use rulec_rules::{Patch, Reason};
use rustc_hash::FxHashSet;

use super::workspace::Workspace;
use crate::fold;
use crate::search::cost::CostModel;
use crate::setting::Setting;

/// The nodes of a patch that the workspace has already: matched ones that it writes again, and any others that compute
/// the same. So what is moved along both sides of a fork is one node where they meet.
fn existing(workspace: &Workspace, patch: &Patch<Value>) -> Vec<Option<NodeId>> {
    let mut found: Vec<Option<NodeId>> = vec![None; patch.graph.nodes.len()];
    for (id, node) in patch.graph.iter().filter(|(_, node)| !node.is_leaf()) {
        let same_operand = |(ours, theirs): (&Option<Value>, &Option<Value>)| match (*ours, *theirs) {
            (Some(ours), Some(theirs)) => {
                locate(patch, &found, ours) == Some(theirs)
                    || patch.graph[ours].tensor().is_some_and(|t| workspace.graph[theirs].tensor() == Some(t))
            }
            (ours, theirs) => ours.is_none() && theirs.is_none(),
        };
        let shared = node.reads().filter(|&value| !patch.graph[value].constant).find_map(|v| locate(patch, &found, v));
        let device = patch.roots.first().and_then(|root| workspace.graph[root.node].device);
        let others = shared.into_iter().flat_map(|value| workspace.few_readers(value));
        let others = others.filter(|&old| workspace.graph[old].device == device);
        let old = patch.matched.iter().map(|value| value.node).chain(others).find(|&old| {
            let old = &workspace.graph[old];
            (old.op, &old.attrs, old.operands.len(), old.results.len())
                == (node.op, &node.attrs, node.operands.len(), node.results.len())
                && (node.device.is_none() || node.device == old.device)
                && !node.effect
                && node.operands.iter().zip(&old.operands).all(same_operand)
                && node.captures.iter().zip(&old.captures).all(|(&a, &b)| same_operand((&Some(a), &Some(b))))
        });
        found[id.index()] = old;
    }
    found
}

fn locate(patch: &Patch<Value>, nodes: &[Option<NodeId>], value: Value) -> Option<Value> {
    // A patch's inputs are its first nodes.
    match patch.graph[value.node].is_input() {
        true => patch.graph.inputs.binary_search_by_key(&value, |input| input.value).ok().map(|at| patch.inputs[at]),
        false => nodes[value.node.index()].map(|node| Value { node, ..value }),
    }
}

/// The matched nodes that the replacement hands to `on`, if they are not on that device yet.
fn placements(workspace: &Workspace, patch: &Patch<Value>) -> Vec<(NodeId, Name)> {
    let inputs = patch.graph.inputs.iter().zip(&patch.inputs);
    let placed = inputs.filter_map(|(input, value)| Some((value.node, patch.graph[input.value.node].device?)));
    placed
        .filter(|&(id, device)| !workspace.graph[id].is_leaf() && workspace.graph[id].device != Some(device))
        .collect()
}

/// The checks that need the graph around the match.
pub fn admit(setting: Setting, workspace: &Workspace, rule: &Rule, patch: &Patch<Value>) -> Result<(), Reason> {
    let (graph, kept) = (&workspace.graph, existing(workspace, patch));
    let outputs = patch.graph.output_values().map(|output| locate(patch, &kept, output));
    if outputs.zip(&patch.roots).all(|(output, root)| output == Some(*root)) && placements(workspace, patch).is_empty()
    {
        return Err(Reason::Declined("the replacement is what it matched"));
    }
    if !rule.may_duplicate() {
        let retained = retained(workspace, patch, &kept);
        let costly = |id: &NodeId| setting.library.op_is(graph[*id].op, Trait::Costly) && !retained.contains(id);
        if patch.matched.iter().map(|value| value.node).filter(costly).any(|id| survives(workspace, patch, id)) {
            return Err(Reason::Declined("a product or convolution in the match has other users"));
        }
    }
    if patch.roots.len() > 1 && reaches_root(workspace, patch, used_inputs(patch)) {
        return Err(Reason::Declined("one of its roots depends on another"));
    }
    match fold::overflows(setting.library, &patch.graph, graph, &patch.inputs) {
        true => Err(Reason::Overflow),
        false => Ok(()),
    }
}

/// Whether the nodes that the patch adds cost less than the matched ones that then go.
pub fn gains(costs: &CostModel, workspace: &Workspace, patch: &Patch<Value>) -> bool {
    let (graph, kept) = (&workspace.graph, existing(workspace, patch));
    let retained = retained(workspace, patch, &kept);
    let new = patch.graph.iter().filter(|(id, node)| !node.is_leaf() && kept[id.index()].is_none());
    let added: Option<u64> = new.map(|(_, node)| costs.node_cost(&patch.graph, node)).sum();
    let gone = patch.matched.iter().map(|value| value.node).unique();
    let gone = gone.filter(|&id| !retained.contains(&id) && !survives(workspace, patch, id));
    added.is_some_and(|added| added < gone.filter_map(|id| costs.node_cost(graph, &graph[id])).sum())
}

fn used_inputs(patch: &Patch<Value>) -> Vec<Value> {
    let (used, inputs) = (patch.graph.use_counts(), patch.graph.inputs.iter().zip(&patch.inputs));
    inputs.filter(|(input, _)| used[input.value.node.index()] > 0).map(|(_, id)| *id).collect()
}

/// The nodes that the replacement still needs. `kept` is what [`existing`] found.
fn retained(workspace: &Workspace, patch: &Patch<Value>, kept: &[Option<NodeId>]) -> Vec<NodeId> {
    let read = used_inputs(patch).into_iter().map(|value| value.node);
    with_matched_sources(workspace, patch, read.chain(kept.iter().flatten().copied()).collect())
}

/// `nodes`, and then what they read, as far back as the leaves of the match.
fn with_matched_sources(workspace: &Workspace, patch: &Patch<Value>, mut nodes: Vec<NodeId>) -> Vec<NodeId> {
    let mut next = 0;
    while let Some(&id) = nodes.get(next) {
        next += 1;
        if patch.matched.contains(&id.result(0)) {
            let read = workspace.graph[id].reads().map(|value| value.node);
            nodes.extend(read.filter(|source| !nodes.contains(source)).collect_vec());
        }
    }
    nodes
}

/// Whether something outside the match will still need a matched node.
fn survives(workspace: &Workspace, patch: &Patch<Value>, id: NodeId) -> bool {
    let mut results = (0..workspace.graph[id].results.len()).map(|index| id.result(index));
    results.any(|value| {
        let outside = |user: NodeId| !patch.matched.contains(&user.result(0)) || survives(workspace, patch, user);
        !patch.roots.contains(&value) && (workspace.is_output(value) || workspace.readers(value).any(outside))
    })
}

/// Whether any of `inputs` is computed from a root, so that replacing the roots together would make a cycle.
fn reaches_root(workspace: &Workspace, patch: &Patch<Value>, mut pending: Vec<Value>) -> bool {
    let graph = &workspace.graph;
    // What every root is computed from cannot come from any of them, which ends most searches at once.
    let sources = |root: &Value| {
        with_matched_sources(workspace, patch, vec![root.node]).into_iter().skip(1).collect::<FxHashSet<NodeId>>()
    };
    let mut seen = patch.roots.iter().map(sources).reduce(|a, b| &a & &b).unwrap_or_default();
    while let Some(value) = pending.pop() {
        if patch.roots.contains(&value) {
            return true;
        }
        if !graph[value].constant && seen.insert(value.node) {
            pending.extend(graph[value.node].reads());
        }
    }
    false
}

/// Splices a patch in. `stale` gains the nodes whose operands' infos changed. Gives the nodes to visit next, in order.
pub fn apply(workspace: &mut Workspace, patch: &Patch<Value>, stale: &mut FxHashSet<NodeId>) -> Vec<NodeId> {
    let place = patch.roots[0].node;
    let (source, device) = (workspace.graph[place].origin.name.clone(), workspace.graph[place].device);
    let op = Some(workspace.graph[place].source_op());
    let mut nodes = existing(workspace, patch);
    for (id, device) in placements(workspace, patch) {
        workspace.graph.nodes[id.index()].device = Some(device);
    }
    workspace.graph.fresh_symbols = workspace.graph.fresh_symbols.max(patch.graph.fresh_symbols);
    let first_new = workspace.graph.nodes.len();
    for (id, node) in patch.graph.iter().filter(|(_, node)| !node.is_input()) {
        if nodes[id.index()].is_none() {
            let copy = node.with_reads(|value| locate(patch, &nodes, value).expect("operands are placed first"));
            let origin = Origin { name: source.clone(), op, rule: Some(patch.rule), ..Origin::default() };
            let copy = if node.is_leaf() { copy } else { Node { origin, device: copy.device.or(device), ..copy } };
            nodes[id.index()] = Some(workspace.add(copy, place));
        }
    }
    let own: Vec<NodeId> = nodes.iter().flatten().copied().collect();
    for (&root, output) in patch.roots.iter().zip(patch.graph.output_values()) {
        let new = locate(patch, &nodes, output).expect("every node is placed");
        if new.node.index() >= first_new
            && let Some(name) = workspace.graph[root.node].origin.results.get(root.index as usize).cloned()
        {
            let names = &mut workspace.graph.nodes[new.node.index()].origin.results;
            names.resize(names.len().max(new.index as usize + 1), "".into());
            names[new.index as usize] = name;
        }
        let readers = if new == root { vec![] } else { workspace.redirect(root, new, &own) };
        if workspace.graph[root] != workspace.graph[new] {
            stale.extend(readers);
        }
    }
    // Dead start-up code has a pass of its own, which takes the effects behind it too and says what went.
    let goes = |value: &&Value| !workspace.initializes(value.node) || patch.roots.contains(value);
    let named: Vec<NodeId> = patch.matched.iter().filter(goes).map(|value| value.node).collect();
    patch.roots.iter().map(|root| root.node).chain(own.iter().copied()).for_each(|id| workspace.release(id, &named));
    own.into_iter().filter(|id| !patch.matched.contains(&id.result(0))).collect()
}

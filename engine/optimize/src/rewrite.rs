//! `rewrite` passes: replace every match, sweeping the graph until none is left.

use std::collections::VecDeque;
use std::sync::Arc;

use itertools::Itertools;
use rulec_dsl::Rule;
use rulec_ir::{Graph, Name, Node, NodeId, OpError, Origin, Value, refuse};
use rulec_rules::{Patch, Reason, find_patches};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::constants;
use crate::pipeline::Setting;
use crate::report::Log;
use crate::workspace::Workspace;

/// A pass that fires more often than this, for each node and once more, is taken never to end.
const FIRINGS_PER_NODE: usize = 20;
const FIRINGS_AT_LEAST: usize = 500;

struct Rewriter<'a> {
    setting: Setting<'a>,
    rules: &'a [Arc<Rule>],
    log: &'a mut Log,
    /// The rules that can start at each op.
    by_op: FxHashMap<Name, Arc<[usize]>>,
    firings_left: usize,
    latest: VecDeque<Name>,
}

pub fn rewrite(setting: Setting, mut graph: Graph, rules: &[Arc<Rule>], log: &mut Log) -> Result<Graph, OpError> {
    let firings_left = FIRINGS_AT_LEAST + FIRINGS_PER_NODE * graph.nodes.len();
    let mut rewriter =
        Rewriter { setting, rules, log, by_op: FxHashMap::default(), firings_left, latest: VecDeque::new() };
    loop {
        let before = rewriter.firings_left;
        let mut workspace = Workspace::new(setting.library, graph);
        rewriter.sweep(&mut workspace)?;
        graph = workspace.finish();
        if rewriter.firings_left == before {
            return Ok(graph);
        }
    }
}

impl Rewriter<'_> {
    /// Visits each node in order, and each new node as soon as it is made.
    fn sweep(&mut self, workspace: &mut Workspace) -> Result<(), OpError> {
        let mut pending: Vec<NodeId> = workspace.graph.iter().rev().map(|(id, _)| id).collect();
        let mut stale: FxHashSet<NodeId> = FxHashSet::default();
        while let Some(id) = pending.pop().filter(|_| self.log.trace.left() > 0) {
            if !workspace.is_alive(id) || workspace.graph[id].is_leaf() {
                continue;
            }
            if stale.remove(&id) && workspace.refresh(id) {
                stale.extend(
                    (0..workspace.graph[id].results.len()).flat_map(|index| workspace.readers(id.result(index))),
                );
            }
            let patch = self.first_patch(workspace, id)?;
            if let Some(watch) = &mut self.log.watch {
                watch.visit(self.setting, self.log.trace.pass, workspace, id, patch.as_ref());
            }
            let Some(patch) = patch else { continue };
            self.count(patch.rule, &workspace.graph[id])?;
            let first_new = workspace.graph.nodes.len();
            apply(workspace, &patch, &mut stale);
            pending.extend((first_new..workspace.graph.nodes.len()).rev().map(NodeId::new));
        }
        Ok(())
    }

    fn count(&mut self, rule: Name, node: &Node) -> Result<(), OpError> {
        self.log.count(rule, Some(node));
        self.log.trace.step(Some(rule), Some(node), 0);
        self.latest.truncate(63);
        self.latest.push_front(rule);
        if self.firings_left == 0 {
            let names = self.latest.iter().unique().sorted().map(|name| format!("`{name}`")).join(", ");
            refuse!(
                "these rules keep rewriting their own results: {names}; make each a step forward, or use a `saturate` pass"
            );
        }
        self.firings_left -= 1;
        Ok(())
    }

    fn first_patch(&mut self, workspace: &Workspace, id: NodeId) -> Result<Option<Patch<Value>>, OpError> {
        let (node, library, rules) = (&workspace.graph[id], self.setting.library, self.rules);
        let starts =
            |rule: &Arc<Rule>| rule.roots[0].pattern().may_start_at(node.op, &|name| library.op_is(node.op, &name));
        let candidates = self.by_op.entry(node.op).or_insert_with(|| rules.iter().positions(starts).collect()).clone();
        let context = self.setting.context(&workspace.graph.facts);
        for (rule, index) in candidates.iter().map(|&at| &rules[at]).cartesian_product(0..node.results.len()) {
            let mut found = None;
            let miss = find_patches(context, workspace, rule, id.result(index), &mut |_| true, &mut |patch| {
                if !patch.roots.is_empty() {
                    admit(self.setting, workspace, rule, &patch)?;
                }
                found = Some(patch);
                Ok(true)
            });
            miss.into_iter().for_each(|miss| miss.keep_if_best(rule.name(), &mut self.log.misses));
            let Some(patch) = found else { continue };
            patch.notes.iter().try_for_each(|note| self.log.note(patch.rule, note, Some(node)))?;
            if !patch.roots.is_empty() {
                return Ok(Some(patch));
            }
        }
        Ok(None)
    }
}

/// The values that a patch's nodes have in the workspace already: its inputs, and matched nodes that it writes again.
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
        found[id.index()] = patch.matched.iter().map(|value| value.node).find(|&old| {
            let old = &workspace.graph[old];
            (old.op, &old.attrs, old.operands.len(), old.results.len())
                == (node.op, &node.attrs, node.operands.len(), node.results.len())
                && (node.device.is_none() || node.device == old.device)
                && !node.effect
                && node.operands.iter().zip(&old.operands).all(same_operand)
        });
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
    if patch
        .roots
        .iter()
        .zip(patch.graph.output_values())
        .all(|(root, output)| locate(patch, &kept, output) == Some(*root))
        && placements(workspace, patch).is_empty()
    {
        return Err(Reason::Declined("the replacement is what it matched"));
    }
    let used = patch.graph.use_counts();
    let inputs: Vec<Value> = patch
        .graph
        .inputs
        .iter()
        .zip(&patch.inputs)
        .filter(|(input, _)| used[input.value.node.index()] > 0)
        .map(|(_, id)| *id)
        .collect();
    if !rule.may_duplicate() {
        let mut retained: Vec<NodeId> =
            inputs.iter().map(|value| value.node).chain(kept.iter().flatten().copied()).collect();
        let mut next = 0;
        while let Some(&id) = retained.get(next) {
            next += 1;
            if patch.matched.contains(&id.result(0)) {
                retained.extend(
                    graph[id].reads().map(|value| value.node).filter(|inner| !retained.contains(inner)).collect_vec(),
                );
            }
        }
        let costly = |id: &NodeId| setting.library.op_is(graph[*id].op, "costly") && !retained.contains(id);
        if patch.matched.iter().map(|value| value.node).filter(costly).any(|id| survives(workspace, patch, id)) {
            return Err(Reason::Declined("a product or convolution in the match has other users"));
        }
    }
    if patch.roots.len() > 1 && reaches_root(workspace, patch, inputs) {
        return Err(Reason::Declined("one of its roots depends on another"));
    }
    match constants::overflows(setting.library, &patch.graph, graph, &patch.inputs) {
        true => Err(Reason::Overflow),
        false => Ok(()),
    }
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
        let mut found = vec![root.node];
        let mut next = 0;
        while let Some(&id) = found.get(next) {
            next += 1;
            if patch.matched.contains(&id.result(0)) {
                found.extend(
                    graph[id].reads().map(|value| value.node).filter(|inner| !found.contains(inner)).collect_vec(),
                );
            }
        }
        found[1..].iter().copied().collect::<FxHashSet<NodeId>>()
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

/// Splices a patch in. `stale` gains the nodes whose operands' infos changed.
fn apply(workspace: &mut Workspace, patch: &Patch<Value>, stale: &mut FxHashSet<NodeId>) {
    let place = patch.roots[0].node;
    let (source, device) = (workspace.graph[place].origin.name.clone(), workspace.graph[place].device);
    let mut nodes = existing(workspace, patch);
    for (id, device) in placements(workspace, patch) {
        workspace.graph.nodes[id.index()].device = Some(device);
    }
    let first_new = workspace.graph.nodes.len();
    for (id, node) in patch.graph.iter().filter(|(_, node)| !node.is_input()) {
        if nodes[id.index()].is_none() {
            let copy = node.with_reads(|value| locate(patch, &nodes, value).expect("operands are placed first"));
            let origin = Origin { name: source.clone(), rule: Some(patch.rule), ..Origin::default() };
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
    patch.roots.iter().map(|root| root.node).chain(own).for_each(|id| workspace.release(id, &named));
}

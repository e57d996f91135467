//! `remove_dead_initializers`: drops the start-up code of the variables that no run uses, and says what went.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use rulec_dsl::Trait;
use rulec_ir::{Attr, Graph, Node, NodeId};

use crate::edges::{connected_parts, mark_sources};
use crate::log::Log;
use crate::setting::{Purpose, Setting};

/// How many variables the report names.
const NAMED: usize = 3;

/// From each dead initialiser it follows edges both ways, so that effects which only feed it or share its data go
/// too. It stops at whatever a run needs, and at any effect that touches such a thing.
pub fn remove_dead(setting: Setting, mut graph: Graph, log: &mut Log) -> Graph {
    let is =
        |node: &Node, traits: &[Trait]| node.effect && traits.iter().any(|name| setting.library.op_is(node.op, *name));
    let initializes = |node: &Node| is(node, &[Trait::Initializing, Trait::Restoring]);
    if !graph.nodes.iter().any(initializes) {
        return graph;
    }
    let mut needed: Vec<bool> =
        graph.nodes.iter().map(|node| node.is_input() || is(node, &[Trait::Reading, Trait::Assigning])).collect();
    graph.output_values().for_each(|value| needed[value.node.index()] = true);
    mark_sources(&graph, &mut needed);
    let mut touches = vec![false; needed.len()];
    for (id, node) in graph.iter().filter(|(_, node)| !initializes(node)) {
        let is_live = |value: rulec_ir::Value| needed[value.node.index()] && !graph[value].constant;
        touches[id.index()] = node.reads().any(|value| is_live(value) || touches[value.node.index()]);
    }
    graph.iter().for_each(|(id, node)| needed[id.index()] |= node.effect && touches[id.index()]);
    mark_sources(&graph, &mut needed);

    let parts = connected_parts(&graph, |reader, value| !needed[reader.index()] && !needed[value.node.index()]);
    let idle = graph.iter().filter(|(id, node)| initializes(node) && !needed[id.index()]);
    let dead_parts: BTreeSet<usize> = idle.map(|(id, _)| parts[id.index()]).collect();
    let dead = parts.iter().map(|part| dead_parts.contains(part)).collect_vec();
    let removed =
        graph.iter().filter(|(id, node)| dead[id.index()] && !node.is_leaf()).map(|(_, node)| node).collect_vec();
    removed.iter().filter(|node| initializes(node)).for_each(|node| log.count(log.pass, Some(node)));
    // Every SavedModel has start-up code to lose, so a run hears only of effects that nothing is known about.
    let unknown = removed.iter().filter(|node| node.effect && setting.library.op(node.op).is_none()).collect_vec();
    if !unknown.is_empty() {
        let nodes = unknown.iter().map(|node| node.describe()).join(", ");
        log.remarks.insert(format!("the start-up code of unused variables took side effects with it: {nodes}"));
    }
    if !removed.is_empty() && matches!(setting.purpose, Purpose::File(_)) {
        log.remarks.insert(summary(&graph, &removed, &initializes));
    }
    graph.reorder((0..dead.len()).filter(|&index| !dead[index]).map(NodeId::new));
    graph
}

fn summary(graph: &Graph, removed: &[&Node], initializes: &dyn Fn(&Node) -> bool) -> String {
    let handles = removed.iter().filter(|node| initializes(node)).flat_map(|node| node.reads());
    let names = handles.filter_map(|value| graph[value.node].attrs.get("shared_name").and_then(Attr::as_str));
    let names = names.unique().map(|name| format!("`{name}`")).collect_vec();
    let more = if names.len() > NAMED { format!(" and {} more", names.len() - NAMED) } else { String::new() };
    let counts: BTreeMap<&str, usize> = removed.iter().map(|node| node.op.as_str()).counts().into_iter().collect();
    let ops = counts.iter().map(|(op, count)| format!("{count} {op}")).join(", ");
    format!("removed dead start-up code, of {}{more}: {ops}", names.iter().take(NAMED).join(", "))
}

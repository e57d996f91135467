//! An order of the nodes that makes sections long.

use rulec_ir::{Dim, Graph, Info, NodeId, Type};
use rustc_hash::FxHashSet;

/// Moves each node that is likely to end a section behind all that does not depend on it. Effects keep their order.
pub fn delay_open_nodes(graph: &mut Graph) {
    // Ordinary nodes take even turns, and those that end a section take odd ones.
    let mut turns: Vec<usize> = Vec::with_capacity(graph.nodes.len());
    let (mut last_effect, mut last_symbol, mut symbols) = (0, 0, FxHashSet::default());
    let untyped = |info: &Info| matches!(info.ty, Type::Unranked(_) | Type::Unknown);
    for node in &graph.nodes {
        let mut turn = node.reads().map(|value| turns[value.node.index()]).fold(0, usize::max);
        if node.effect {
            turn = turn.max(last_effect);
        }
        if node.attrs.any_dim(&Dim::has_fresh_symbol) {
            turn = turn.max(last_symbol);
        }
        let known = symbols.len();
        for dim in node.results.iter().flat_map(Info::all_dims).filter(|dim| dim.has_fresh_symbol()) {
            dim.visit_symbols(&mut |symbol| _ = symbols.insert(symbol));
        }
        let opens = symbols.len() > known
            || node.attrs.regions().next().is_some()
            || (node.results.iter().any(untyped) && !node.reads().any(|value| untyped(&graph[value])));
        turn = turn.next_multiple_of(2) + usize::from(opens && !node.is_leaf());
        if node.effect {
            last_effect = turn;
        }
        if symbols.len() > known {
            last_symbol = last_symbol.max(turn);
        }
        turns.push(turn);
    }
    if !turns.is_sorted() {
        let mut order: Vec<NodeId> = (0..turns.len()).map(NodeId::new).collect();
        order.sort_by_key(|id| turns[id.index()]);
        graph.reorder(order);
    }
}

//! An order in which each node of a file comes after those that it needs.

use rustc_hash::FxHashMap;

/// `starts` and what they need, otherwise in the order given. The error is a node that needs itself.
pub fn needs_first(starts: Vec<usize>, needs: impl Fn(usize) -> Vec<usize>) -> Result<Vec<usize>, usize> {
    // A stack of its own, since a chain may be as long as the graph.
    let mut pending: Vec<(usize, bool)> = starts.into_iter().rev().map(|node| (node, false)).collect();
    let (mut order, mut finished) = (vec![], FxHashMap::default());
    while let Some((node, needs_done)) = pending.pop() {
        match (needs_done, finished.get(&node)) {
            (true, _) => {
                finished.insert(node, true);
                order.push(node);
            }
            (_, Some(true)) => {}
            (_, Some(false)) => return Err(node),
            (_, None) => {
                finished.insert(node, false);
                pending.push((node, true));
                pending.extend(needs(node).into_iter().rev().map(|need| (need, false)));
            }
        }
    }
    Ok(order)
}

//! Runs rules on an e-graph until they add nothing, or it has used up its budget of e-nodes.
//!
//! A transpose sinks through one op in each iteration, so a chain of 200 takes 200 of them. That is quick because an
//! iteration looks only at the classes that the last one changed, and at those near enough above for a pattern to see it.

use std::sync::Arc;

use egg::Id;
use itertools::Itertools;
use rulec_dsl::Rule;
use rulec_dsl::pattern::{Pattern, Root};
use rulec_rules::{TensorGraph, egg_rewrite};
use rustc_hash::{FxHashMap, FxHashSet};

/// Whether the rules have nothing more to add.
pub fn grow(egraph: &mut TensorGraph, rules: &[Arc<Rule>], budget: usize) -> bool {
    let rewrites = rules.iter().map(|rule| (egg_rewrite(rule), reach(rule))).collect_vec();
    let mut sizes = FxHashMap::default();
    loop {
        let distances = distances(egraph, changed(egraph, &mut sizes), rewrites.iter().filter_map(|own| own.1).max());
        let classes = egraph.classes().map(|class| class.id).sorted().collect_vec();
        let mut found = vec![];
        for (rewrite, reach) in &rewrites {
            let may_be_new =
                |class: &&Id| reach.is_none_or(|reach| distances.get(*class).is_some_and(|far| *far <= reach));
            let matches =
                classes.iter().filter(may_be_new).filter_map(|&class| rewrite.searcher.search_eclass(egraph, class));
            found.extend(matches.map(|matches| (rewrite, matches)));
        }
        // A searcher gives each match only once.
        if found.is_empty() {
            return true;
        }
        // `total_size` is quick to ask, but it also counts the e-nodes that have turned out to be the same as others.
        let limit = egraph.total_size() + budget.saturating_sub(egraph.total_number_of_nodes());
        for (rewrite, matches) in found {
            if egraph.total_size() >= limit {
                egraph.rebuild();
                return false;
            }
            // It gives only a few at a time, so the class may have more.
            sizes.remove(&matches.eclass);
            rewrite.apply(egraph, &[matches]);
        }
        egraph.rebuild();
    }
}

/// How many steps below its root a rule can look, if it looks nowhere else.
fn reach(rule: &Rule) -> Option<usize> {
    fn regroups(pattern: &Pattern) -> bool {
        matches!(pattern, Pattern::Terms(..)) || pattern.parts().any(regroups)
    }
    match &rule.roots[..] {
        // An op with several results is a step further down than its picks.
        [Root::One(pattern)] if !regroups(pattern) => Some(2 * pattern.depth()),
        _ => None,
    }
}

/// The classes that are new, or have been merged or gained a user, since `sizes` was last brought up to date.
fn changed(egraph: &TensorGraph, sizes: &mut FxHashMap<Id, [usize; 2]>) -> Vec<Id> {
    let now = egraph.classes().map(|class| (class.id, [class.len(), class.parents().len()]));
    now.filter(|&(class, size)| sizes.insert(class, size) != Some(size)).map(|(class, _)| class).collect()
}

/// How many steps each class is above the nearest of `layer`, up to `most`.
fn distances(egraph: &TensorGraph, mut layer: Vec<Id>, most: Option<usize>) -> FxHashMap<Id, usize> {
    let mut found = FxHashMap::default();
    for distance in most.into_iter().flat_map(|most| 0..=most) {
        found.extend(layer.iter().map(|&class| (class, distance)));
        let above = layer.iter().flat_map(|&class| egraph[class].parents()).map(|parent| egraph.find(parent));
        layer = above.filter(|class| !found.contains_key(class)).collect::<FxHashSet<_>>().into_iter().collect();
    }
    found
}

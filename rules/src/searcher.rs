//! A rule as egg's searcher and applier.

use std::sync::Arc;

use egg::{Applier, Id, PatternAst, Rewrite, SearchMatches, Searcher, Subst, Symbol};
use rulec_dsl::Rule;

use crate::egraph::{Shapes, TensorGraph, Term};
use crate::matcher::find_patches;

/// The most replacements that one rule gives one class in one iteration.
const MAX_PATCHES: usize = 8;

/// egg's substitutions hold only classes, so the searcher leaves whole patches in the analysis for the applier.
struct Driver(Arc<Rule>);

impl Driver {
    /// Tells it from the other way of a two-way rule, which has the same name.
    fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }
}

/// The rule from left to right.
pub fn egg_rewrite<'a>(rule: &Arc<Rule>) -> Rewrite<Term, Shapes<'a>> {
    Rewrite::new(rule.name().as_str(), Driver(rule.clone()), Driver(rule.clone())).expect("neither side has variables")
}

impl<'a> Searcher<Term, Shapes<'a>> for Driver {
    fn search_eclass_with_limit(
        &self,
        egraph: &TensorGraph<'a>,
        eclass: Id,
        limit: usize,
    ) -> Option<SearchMatches<'_, Term>> {
        let (shapes, name, data) = (&egraph.analysis, self.0.name(), &egraph[eclass].data);
        // What is constant gets folded, however it is written.
        if data.results.len() > 1 || data.results[0].constant {
            return None;
        }
        let mut patches = vec![];
        let is_new = &mut |hash| shapes.seen.borrow_mut().insert((self.identity(), hash));
        let miss = find_patches(shapes.context, egraph, &self.0, eclass, is_new, &mut |patch| {
            if patch.graph.nodes.iter().any(|node| node.effect || node.attrs.regions().next().is_some()) {
                return Err(crate::Reason::Declined(
                    "an effect or a region cannot stand in an e-graph; use a `rewrite` pass",
                ));
            }
            patches.push(patch);
            Ok(patches.len() >= limit.min(MAX_PATCHES))
        });
        if let Some(miss) = miss {
            miss.keep_if_best(name, &mut shapes.misses.borrow_mut());
        }
        if patches.is_empty() {
            return None;
        }
        shapes.pending.borrow_mut().insert((self.identity(), eclass), patches);
        Some(SearchMatches { eclass, substs: vec![Subst::default()], ast: None })
    }

    fn vars(&self) -> Vec<egg::Var> {
        vec![]
    }
}

impl<'a> Applier<Term, Shapes<'a>> for Driver {
    fn apply_one(
        &self,
        egraph: &mut TensorGraph<'a>,
        eclass: Id,
        _: &Subst,
        _: Option<&PatternAst<Term>>,
        _: Symbol,
    ) -> Vec<Id> {
        let name = self.0.name();
        let (mut changed, node) = (vec![], egraph[eclass].data.node);
        if egraph.analysis.fired.len() >= egraph.analysis.budget {
            return changed;
        }
        for patch in egraph.analysis.pending.get_mut().remove(&(self.identity(), eclass)).unwrap_or_default() {
            let source = egraph[eclass].data.node;
            egraph.analysis.notes.extend(patch.notes.iter().map(|note| (name, note.clone(), source)));
            let classes = Shapes::splice(egraph, &patch.graph, &patch.inputs, |_| (source, Some(name)));
            for (&root, value) in patch.roots.iter().zip(patch.graph.output_values()) {
                if egraph.union(root, classes[value.node.index()][value.index as usize]) {
                    changed.push(root);
                }
            }
        }
        egraph.analysis.fired.extend(changed.first().map(|&root| (name, root, node)));
        changed
    }
}

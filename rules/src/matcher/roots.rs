//! Matching a rule's roots. The first is given; the others are found among the users of what it shares with them.

use itertools::Itertools;
use rulec_dsl::pattern::{Each, Pattern, Root};

use super::{Bound, Matcher, Next, Target};
use crate::subject::Subject;

/// The most values that are tried as a further root.
const MAX_CANDIDATES: usize = 2048;

impl<Id: Copy> Bound<Id> {
    /// The tensor that it is, or those that it lists.
    fn tensors(&self) -> Vec<Id> {
        let items = if let Bound::List(items) = self { items } else { std::slice::from_ref(self) };
        items.iter().filter_map(|item| if let Bound::Tensor(id) = item { Some(*id) } else { None }).collect()
    }
}

impl<'a, S: Subject> Matcher<'a, S> {
    pub(super) fn roots(&mut self, roots: &'a [Root], start: Option<S::Id>, next: Next<'_, 'a, S>) -> bool {
        let Some((root, later)) = roots.split_first() else { return next(self) };
        let joins = self.rule.roots.len() > 1 || matches!(root, Root::Siblings(_));
        let candidates = start.map_or_else(|| self.candidates(root.pattern()), |start| vec![start]);
        let next: Next<'_, 'a, S> = &mut |this| this.roots(later, None, next);
        candidates.into_iter().any(|id| {
            (!joins || self.is_free(id))
                && match root {
                    Root::One(pattern) => self.root(pattern, id, next),
                    Root::Siblings(each) => self.undoing(|this| this.siblings(each, id) && next(this)),
                }
        })
    }

    fn is_free(&self, id: S::Id) -> bool {
        self.subject.may_join(id) && !self.matched.contains(&id) && self.targets.iter().all(|target| target.id != id)
    }

    fn root(&mut self, pattern: &'a Pattern, id: S::Id, next: Next<'_, 'a, S>) -> bool {
        let mut replace = |this: &mut Self, targets: Vec<Target<S::Id>>| {
            this.undoing(|this| {
                this.targets.extend(targets);
                next(this)
            })
        };
        match pattern {
            Pattern::Alternatives(choices) => choices.iter().any(|choice| self.root(choice, id, next)),
            Pattern::Terms(op, terms, site) => self.terms(*op, terms, *site, id, true, &mut |this, others| {
                replace(this, vec![Target { id, others: (!others.is_empty()).then(|| (*op, others.to_vec())) }])
            }),
            _ => self.pattern(pattern, id, &mut |this| {
                let all = if pattern.is_all_results() { this.matched_results(id) } else { None };
                let ids = all.unwrap_or(vec![id]);
                replace(this, ids.into_iter().map(|id| Target { id, others: None }).collect())
            }),
        }
    }

    /// Matches `first` and every other value that fits with it, in the order of their ids.
    fn siblings(&mut self, each: &'a Each, first: S::Id) -> bool {
        let Some(row) = self.row(each, first) else { return false };
        let mut rows = vec![(first, row)];
        for id in self.candidates(&each.pattern) {
            if id != first && self.is_free(id) {
                rows.extend(self.row(each, id).map(|row| (id, row)));
            }
        }
        rows.sort_by_key(|(id, _)| *id);
        let (ids, rows): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        self.targets.extend(ids.into_iter().map(|id| Target { id, others: None }));
        rows.len() > 1 && self.bind_rows(each, &rows)
    }

    /// The tensor that `pattern` is named after, if an earlier root bound it. Otherwise the values near enough below a
    /// tensor that is bound already and that `pattern` mentions.
    fn candidates(&self, pattern: &Pattern) -> Vec<S::Id> {
        if let Pattern::Bind(var, _) = pattern
            && let Some(Bound::Tensor(id)) = self.bound(*var)
        {
            return vec![*id];
        }
        let mentioned = self.bindings.iter().filter(|(var, _)| pattern.mentions(*var));
        let shared = mentioned.map(|(_, bound)| bound.tensors());
        // A constant such as 1.0 may have users all over the model.
        let Some(mut layer) = shared.filter(|ids| !ids.is_empty()).min_by_key(|ids| self.subject.info(ids[0]).constant)
        else {
            return vec![];
        };
        let mut found = vec![];
        for _ in 0..pattern.depth() {
            let users = layer.iter().flat_map(|&id| self.subject.users(id));
            layer = users.unique().take(MAX_CANDIDATES - found.len()).collect();
            found.extend(&layer);
        }
        found.into_iter().sorted().dedup().collect()
    }
}

//! Branch and bound on each group of linked choices.
//!
//! A class that every selection needs is paid for whatever its users choose, so it separates the choices above it
//! from those below. What stays linked, by an optional class or by a possible cycle, is one group.

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::Problem;

/// The search recurses once for each class that it decides.
const MAX_GROUP: usize = 400;
const MAX_STEPS: usize = 20_000;
/// Finding the groups takes a set of classes for each class.
const MAX_CLASSES: usize = 4000;

pub fn improve(problem: &Problem, chosen: &mut [usize]) {
    let count = problem.classes.len();
    if count > MAX_CLASSES {
        return;
    }
    let certain = certainly_needed(problem);
    let group = linked_groups(problem, &certain);
    for members in (0..count).into_group_map_by(|&class| group[class]).into_values().sorted() {
        if members.len() > MAX_GROUP || members.iter().all(|&class| problem.classes[class].len() == 1) {
            continue;
        }
        let Some((_, needed)) = problem.evaluate(chosen) else { return };
        let ours = needed.iter().filter(|class| group[**class] == group[members[0]]);
        let best = ours.map(|&class| problem.classes[class][chosen[class]].cost).fold(0, u64::saturating_add);
        let mut search =
            Search { problem, decided: vec![None; count], queued: certain.clone(), best, winner: None, steps: 0 };
        let mut open: Vec<usize> = members.iter().copied().filter(|&class| certain[class]).collect();
        let least = open.iter().map(|&class| search.least(class)).fold(0, u64::saturating_add);
        search.decide(&mut open, least);
        for (class, choice) in search.winner.into_iter().flatten().enumerate() {
            chosen[class] = choice.unwrap_or(chosen[class]);
        }
    }
}

/// The group of each class.
fn linked_groups(problem: &Problem, certain: &FixedBitSet) -> Vec<usize> {
    let count = problem.classes.len();
    let children = |class: usize| problem.classes[class].iter().flat_map(|choice| &choice.children);
    let reach = fixpoint(problem, FixedBitSet::with_capacity(count), |class, sets| union(count, children(class), sets));
    let mut group: Vec<usize> = (0..count).collect();
    for class in 0..count {
        for &child in children(class) {
            let (from, to) = (group[child], group[class]);
            if from != to && (!certain[child] || reach[child][class]) {
                group.iter_mut().filter(|member| **member == from).for_each(|member| *member = to);
            }
        }
    }
    group
}

/// Runs `update` on every class's set until none changes.
fn fixpoint(
    problem: &Problem,
    start: FixedBitSet,
    update: impl Fn(usize, &[FixedBitSet]) -> FixedBitSet,
) -> Vec<FixedBitSet> {
    let mut sets = vec![start; problem.classes.len()];
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for class in 0..sets.len() {
            let set = update(class, &sets);
            changed |= set != sets[class];
            sets[class] = set;
        }
    }
    sets
}

fn union<'p>(count: usize, classes: impl IntoIterator<Item = &'p usize>, sets: &[FixedBitSet]) -> FixedBitSet {
    let mut all = FixedBitSet::with_capacity(count);
    for &class in classes {
        all.union_with(&sets[class]);
        all.insert(class);
    }
    all
}

fn certainly_needed(problem: &Problem) -> FixedBitSet {
    let count = problem.classes.len();
    let mut everything = FixedBitSet::with_capacity(count);
    everything.insert_range(..);
    let below = fixpoint(problem, everything, |class, sets| {
        let of_choices = problem.classes[class].iter().map(|choice| union(count, &choice.children, sets));
        of_choices.reduce(|a, b| &a & &b).expect("a class has a choice")
    });
    union(count, &problem.roots, &below)
}

struct Search<'p> {
    problem: &'p Problem,
    decided: Vec<Option<usize>>,
    /// The classes that are paid for: decided, waiting to be, or another group's.
    queued: FixedBitSet,
    best: u64,
    winner: Option<Vec<Option<usize>>>,
    steps: usize,
}

impl Search<'_> {
    fn least(&self, class: usize) -> u64 {
        self.problem.classes[class].iter().map(|choice| choice.cost).min().unwrap_or(0)
    }

    /// `bound` is the cost of what is decided, and the least that the open classes can cost.
    fn decide(&mut self, open: &mut Vec<usize>, bound: u64) {
        self.steps += 1;
        if bound >= self.best || self.steps > MAX_STEPS {
            return;
        }
        let Some(class) = open.pop() else {
            (self.best, self.winner) = (bound, Some(self.decided.clone()));
            return;
        };
        let (problem, waiting) = (self.problem, open.len());
        for (at, choice) in problem.classes[class].iter().enumerate() {
            if self.leads_to(&choice.children, class) {
                continue;
            }
            let mut bound = (bound - self.least(class)).saturating_add(choice.cost);
            for &child in &choice.children {
                if !self.queued.put(child) {
                    open.push(child);
                    bound = bound.saturating_add(self.least(child));
                }
            }
            self.decided[class] = Some(at);
            self.decide(open, bound);
            self.decided[class] = None;
            open.drain(waiting..).for_each(|child| self.queued.remove(child));
        }
        open.push(class);
    }

    /// Whether the decided choices lead from any of `starts` to `goal`.
    fn leads_to(&self, starts: &[usize], goal: usize) -> bool {
        let (mut pending, mut seen) = (starts.to_vec(), vec![]);
        while let Some(class) = pending.pop() {
            if class == goal {
                return true;
            }
            if let Some(at) = self.decided[class].filter(|_| !seen.contains(&class)) {
                seen.push(class);
                pending.extend(&self.problem.classes[class][at].children);
            }
        }
        false
    }
}

//! Local search: switch one needed class, or all those that would share a new one, and keep what costs less.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::Problem;

/// Classes that may be visited, over all the selections tried.
const MAX_WORK: usize = 20_000_000;

pub fn improve(problem: &Problem, chosen: &mut Vec<usize>) {
    let Some((mut best, mut needed)) = problem.evaluate(chosen) else { return };
    let mut work = 0;
    loop {
        let mut live = vec![false; chosen.len()];
        needed.iter().for_each(|&class| live[class] = true);
        choose_unneeded(problem, &live, chosen);
        let before = best;
        for switches in moves(problem, &needed, &live, chosen) {
            let mut trial = chosen.clone();
            switches.into_iter().for_each(|(class, choice)| trial[class] = choice);
            work += chosen.len();
            if let Some((cost, order)) = problem.evaluate(&trial).filter(|(cost, _)| *cost < best) {
                (best, needed, *chosen) = (cost, order, trial);
            }
            if work > MAX_WORK {
                return;
            }
        }
        if best == before {
            return;
        }
    }
}

/// Gives each class that is not needed the choice that adds least, taking the needed ones as free.
pub fn choose_unneeded(problem: &Problem, live: &[bool], chosen: &mut [usize]) {
    let mut costs: Vec<Option<u64>> = live.iter().map(|&live| live.then_some(0)).collect();
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (class, choices) in problem.classes.iter().enumerate().filter(|(class, _)| !live[*class]) {
            for (at, choice) in choices.iter().enumerate() {
                // The 1 makes a cycle of free choices cost something, so that none is chosen.
                let add = |sum: u64, &child: &usize| Some(sum.saturating_add(costs[child]?));
                let cost = choice.children.iter().try_fold(choice.cost.saturating_add(1), add);
                if cost.is_some_and(|cost| costs[class].is_none_or(|known| cost < known)) {
                    (costs[class], chosen[class], changed) = (cost, at, true);
                }
            }
        }
    }
}

/// Each move is a list of classes and their new choices.
fn moves(problem: &Problem, needed: &[usize], live: &[bool], chosen: &[usize]) -> Vec<Vec<(usize, usize)>> {
    let mut singles = vec![];
    let mut sharing: BTreeMap<usize, Vec<(usize, usize)>> = BTreeMap::new();
    for &class in needed {
        for (at, choice) in problem.classes[class].iter().enumerate().filter(|(at, _)| *at != chosen[class]) {
            singles.push(vec![(class, at)]);
            let (mut added, mut pending) = (vec![], choice.children.clone());
            while let Some(child) = pending.pop() {
                if !live[child] && !added.contains(&child) {
                    added.push(child);
                    pending.extend(&problem.classes[child][chosen[child]].children);
                    sharing.entry(child).or_default().push((class, at));
                }
            }
        }
    }
    // A class with several ways to the shared one tries its first, and its last.
    let together = sharing
        .into_values()
        .filter(|switches| switches.len() > 1)
        .flat_map(|switches| [switches.iter().rev().copied().collect(), switches]);
    together.unique().chain(singles).collect()
}

//! Extraction: one choice for each class that the roots need, with no cycle, at the least total cost.
//!
//! ```text
//! q = { x·A at 10, first half of m at 0 }     m = { x·[A B] at 15 }
//! k = { x·B at 10, second half of m at 0 }
//! ```
//!
//! The input costs 20. Switching `q` or `k` alone costs 25, but a shared class is paid for once, so both cost 15.
//! The search takes only strict gains. First comes a local one, which tries such joint moves, from the input and from
//! the cheapest trees. Then comes an exact one on each group of linked choices, within a budget of steps.

mod exact;
mod layouts;
mod local;
mod problem;

pub use layouts::{Layout, Layouts};
pub use problem::{Choice, Problem};

/// The position of each class's choice.
pub fn solve(problem: &Problem) -> Vec<usize> {
    let mut chosen = vec![0; problem.classes.len()];
    local::improve(problem, &mut chosen);
    // The best form may be many switches away, none of which gains by itself.
    let mut fresh = vec![0; chosen.len()];
    local::choose_unneeded(problem, &vec![false; chosen.len()], &mut fresh);
    if problem.layouts.is_some() || cost(problem, &fresh) < cost(problem, &chosen) {
        local::improve(problem, &mut fresh);
    }
    let nearly = std::cmp::min_by_key(chosen, fresh, |chosen| cost(problem, chosen));
    let mut exactly = nearly.clone();
    // It adds up the choices' own costs, and so knows nothing of layouts.
    exact::improve(problem, &mut exactly);
    std::cmp::min_by_key(exactly, nearly, |chosen| cost(problem, chosen))
}

/// That of a cycle is the greatest.
fn cost(problem: &Problem, chosen: &[usize]) -> u64 {
    problem.evaluate(chosen).map_or(u64::MAX, |(cost, _)| cost)
}

/// What `chosen` would cost with another choice for one class, or the input would if `chosen` does not need the class.
pub fn cost_with(problem: &Problem, chosen: &[usize], class: usize, choice: usize) -> Option<u64> {
    [chosen.to_vec(), vec![0; chosen.len()]].into_iter().find_map(|mut trial| {
        let mut live = vec![false; trial.len()];
        problem.evaluate(&trial)?.1.into_iter().for_each(|needed| live[needed] = true);
        local::choose_unneeded(problem, &live, &mut trial);
        trial[class] = choice;
        problem.evaluate(&trial).filter(|_| live[class]).map(|(cost, _)| cost)
    })
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// Each class's first choice reads earlier classes; its others read any, so they share and form cycles.
    fn random_problem(random: &mut fastrand::Rng) -> Problem {
        let count = random.usize(2..9);
        let class = |index: usize| {
            let choice = |at: usize| {
                let limit = if at == 0 { index } else { count };
                let children = (0..random.usize(0..3).min(limit)).map(|_| random.usize(..limit)).collect();
                Choice { cost: random.u64(..if at == 0 { 30 } else { 20 }), children }
            };
            (0..1 + index % 3).map(choice).collect()
        };
        let classes = (0..count).map(class).collect();
        Problem { classes, roots: vec![count - 1, random.usize(..count)], layouts: None }
    }

    #[test]
    fn it_finds_the_optimum_that_brute_force_finds() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut improved, mut cyclic) = (0, 0);
        for _ in 0..2000 {
            let problem = random_problem(&mut random);
            let selections = problem.classes.iter().map(|choices| 0..choices.len()).multi_cartesian_product();
            let costs: Vec<Option<u64>> =
                selections.map(|chosen| problem.evaluate(&chosen).map(|(cost, _)| cost)).collect();
            let best = costs.iter().flatten().min().copied();
            assert_eq!(problem.evaluate(&solve(&problem)).map(|(cost, _)| cost), best);
            improved += usize::from(best < costs[0]);
            cyclic += usize::from(costs.contains(&None));
        }
        assert!(improved > 500 && cyclic > 500, "the problems are too easy: {improved} improved, {cyclic} with cycles");
    }

    #[test]
    fn a_change_of_layout_is_repaid_by_three_layers_and_not_by_one() {
        let chosen = |layers: usize| {
            // Class 0 is the input. Each layer costs 10 along the pixels, or 7 along the channels.
            let layer = |below| [10, 7].map(|cost| Choice { cost, children: vec![below] }).into();
            let classes = [vec![Choice { cost: 0, children: vec![] }]].into_iter().chain((0..layers).map(layer));
            let ways = [3, 1].map(|axis| Layout::Works { wants: Some(axis), gives: axis });
            let choices = [vec![ways[..1].to_vec()], vec![ways.to_vec(); layers]].concat();
            let layouts = Layouts { choices, classes: vec![(4, 4); layers + 1], outputs: vec![(layers, 3)] };
            solve(&Problem { classes: classes.collect(), roots: vec![layers], layouts: Some(layouts) })
        };
        assert_eq!((chosen(1), chosen(3)), (vec![0, 0], vec![0, 1, 1, 1]));
    }

    #[test]
    fn the_local_search_moves_the_roots_of_a_merge_together() {
        let choice = |cost, children: &[usize]| Choice { cost, children: children.to_vec() };
        // Two products at 10 each, or two free picks of one merged product at 15.
        let classes =
            vec![vec![choice(15, &[])], vec![choice(10, &[]), choice(0, &[0])], vec![choice(10, &[]), choice(0, &[0])]];
        let problem = Problem { classes, roots: vec![1, 2], layouts: None };
        let mut chosen = vec![0; 3];
        local::improve(&problem, &mut chosen);
        assert_eq!(chosen, [0, 1, 1]);
    }
}

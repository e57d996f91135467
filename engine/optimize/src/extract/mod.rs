//! Extraction: one choice for each class that the roots need, with no cycle, at the least total cost.
//!
//! A shared class is paid for once. The search starts from the input and takes only strict gains: first a local
//! search, then an exact one on each group of linked choices, within a budget of steps.

mod exact;
mod local;

pub struct Choice {
    pub cost: u64,
    pub children: Vec<usize>,
}

pub struct Problem {
    /// Taking the first choice of every class must give no cycle.
    pub classes: Vec<Vec<Choice>>,
    pub roots: Vec<usize>,
}

impl Problem {
    /// The position of each class's choice.
    pub fn solve(&self) -> Vec<usize> {
        let mut chosen = vec![0; self.classes.len()];
        local::improve(self, &mut chosen);
        exact::improve(self, &mut chosen);
        chosen
    }

    /// The cost of a selection, and the classes that it needs with children first. `None` if it has a cycle.
    pub fn evaluate(&self, chosen: &[usize]) -> Option<(u64, Vec<usize>)> {
        #[derive(Clone, Copy, PartialEq)]
        enum Mark {
            New,
            Open,
            Done,
        }
        let mut marks = vec![Mark::New; self.classes.len()];
        let mut pending: Vec<(usize, bool)> = self.roots.iter().rev().map(|&root| (root, false)).collect();
        let (mut total, mut order) = (0u64, vec![]);
        while let Some((class, children_done)) = pending.pop() {
            let choice = &self.classes[class][chosen[class]];
            match marks[class] {
                _ if children_done => {
                    marks[class] = Mark::Done;
                    total = total.saturating_add(choice.cost);
                    order.push(class);
                }
                Mark::New => {
                    marks[class] = Mark::Open;
                    pending.push((class, true));
                    pending.extend(choice.children.iter().rev().map(|&child| (child, false)));
                }
                Mark::Open => return None,
                Mark::Done => {}
            }
        }
        Some((total, order))
    }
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
        Problem { classes, roots: vec![count - 1, random.usize(..count)] }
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
            assert_eq!(problem.evaluate(&problem.solve()).map(|(cost, _)| cost), best);
            improved += usize::from(best < costs[0]);
            cyclic += usize::from(costs.contains(&None));
        }
        assert!(improved > 500 && cyclic > 500, "the problems are too easy: {improved} improved, {cyclic} with cycles");
    }

    #[test]
    fn the_local_search_moves_the_roots_of_a_merge_together() {
        let choice = |cost, children: &[usize]| Choice { cost, children: children.to_vec() };
        // Two products at 10 each, or two free picks of one merged product at 15.
        let classes =
            vec![vec![choice(15, &[])], vec![choice(10, &[]), choice(0, &[0])], vec![choice(10, &[]), choice(0, &[0])]];
        let problem = Problem { classes, roots: vec![1, 2] };
        let mut chosen = vec![0; 3];
        local::improve(&problem, &mut chosen);
        assert_eq!(chosen, [0, 1, 1]);
    }
}

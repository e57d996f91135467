//! An e-graph as extraction sees it: only costs and children.

use super::layouts::Layouts;

pub struct Choice {
    pub cost: u64,
    pub children: Vec<usize>,
}

pub struct Problem {
    /// Taking the first choice of every class must give no cycle.
    pub classes: Vec<Vec<Choice>>,
    pub roots: Vec<usize>,
    /// If the choices differ in how they lay values out.
    pub layouts: Option<Layouts>,
}

impl Problem {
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
        Some((total.saturating_add(self.turns(chosen, &order)), order))
    }

    fn turns(&self, chosen: &[usize], order: &[usize]) -> u64 {
        let steps = order.iter().map(|&class| (class, chosen[class], &self.classes[class][chosen[class]].children[..]));
        self.layouts.as_ref().map_or(0, |layouts| layouts.cost(steps))
    }

    /// What the first choices cost in changes of layout.
    pub fn first_turns(&self) -> u64 {
        let first = vec![0; self.classes.len()];
        self.evaluate(&first).map_or(0, |(_, order)| self.turns(&first, &order))
    }

    /// For each class, the most steps from a leaf by first choices.
    pub fn depths(&self) -> Vec<usize> {
        let mut depths = vec![0; self.classes.len()];
        for _ in 0..self.classes.len() {
            let above = |choices: &Vec<Choice>| choices[0].children.iter().map(|&child| depths[child] + 1).max();
            let next = Vec::from_iter(self.classes.iter().map(|choices| above(choices).unwrap_or(0)));
            if std::mem::replace(&mut depths, next) == depths {
                break;
            }
        }
        depths
    }
}

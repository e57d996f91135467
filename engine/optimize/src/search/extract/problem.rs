//! An e-graph as extraction sees it: only costs and children.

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

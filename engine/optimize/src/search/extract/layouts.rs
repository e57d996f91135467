//! The cost that no choice has by itself: that of changing which axis of a value lies innermost in memory.
//!
//! ```text
//! x, an input               innermost: the pixels
//! a = ChannelsLastConv(x)   wants the channels, so x is turned; gives the channels
//! b = Relu(a)               keeps them
//! b is an output            wants the pixels, so b is turned
//! ```
//!
//! A plain `Conv` needs neither turn, and so may win here though it would lose between two such layers.

/// How a choice treats the innermost axis.
#[derive(Clone, Debug, PartialEq)]
pub enum Layout {
    /// It has that of its first operand with one, which the others must share.
    Keeps,
    Permutes(Vec<usize>),
    /// It `wants` one of its first operand.
    Works {
        wants: Option<usize>,
        gives: usize,
    },
    /// It suits any, and so does its result.
    Forgets,
}

pub struct Layouts {
    /// For each choice of each class.
    pub choices: Vec<Vec<Layout>>,
    /// For each class, its rank, and what turning it costs.
    pub classes: Vec<(usize, u64)>,
    /// The classes that are read from outside, with the axis that is wanted innermost there.
    pub outputs: Vec<(usize, usize)>,
}

impl Layouts {
    /// `order` lists each needed class after its children, with its choice and those children.
    pub fn cost<'p>(&self, order: impl Iterator<Item = (usize, usize, &'p [usize])>) -> u64 {
        let (mut innermost, mut turned) = (vec![None; self.classes.len()], vec![]);
        for (class, choice, children) in order {
            let mut want = |child: usize, axis: Option<usize>| {
                turned.extend(innermost[child].zip(axis).filter(|(own, wanted)| own != wanted).map(|_| child));
            };
            let own = match &self.choices[class][choice] {
                Layout::Keeps => {
                    let alike =
                        || children.iter().copied().filter(|&child| self.classes[child].0 == self.classes[class].0);
                    let kept = alike().find_map(|child| innermost[child]);
                    alike().for_each(|child| want(child, kept));
                    kept
                }
                Layout::Permutes(perm) => perm.iter().position(|&axis| Some(axis) == innermost[children[0]]),
                Layout::Works { wants, gives } => {
                    children.first().into_iter().for_each(|&child| want(child, *wants));
                    Some(*gives)
                }
                Layout::Forgets => None,
            };
            // A value with a single line has no order to speak of.
            innermost[class] = own.filter(|_| self.classes[class].1 > 0);
        }
        let unfit = self.outputs.iter().filter(|&&(class, axis)| innermost[class].is_some_and(|own| own != axis));
        turned.extend(unfit.map(|(class, _)| class));
        turned.into_iter().map(|class| self.classes[class].1).fold(0, u64::saturating_add)
    }
}

//! Where samples are aimed. Most rules that are wrong and pass small tests are wrong in one of these places.

use itertools::Itertools;

use crate::vocabulary::Vocabulary;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    /// Small ranks, sizes and counts.
    Plain,
    /// Ranks of 5 and more.
    Deep,
    /// Sizes at and just past the rule's own integers, and their multiples.
    Edges,
    /// Sizes that are products of unequal factors.
    Factors,
    /// An axis long enough that a position on it, or a sum over it, overflows a narrow dtype.
    Long,
    /// Four or more operands, parts or siblings.
    Many,
    /// Some sizes are symbols, and others numbers.
    Symbols,
    /// The strings that a pattern leaves to its `..` are given. They pick modes, which may override what it names.
    Modes,
}

/// Past the positions of `u8` and `bf16`, of `f16`, and of `u16`.
const LONG: [usize; 3] = [300, 2100, 70_000];
/// The greatest rank or count that one of the rule's integers is taken for.
const MAX_COUNT: usize = 9;

impl Aim {
    pub const HARD: [Aim; 7] = [Aim::Deep, Aim::Edges, Aim::Factors, Aim::Long, Aim::Many, Aim::Symbols, Aim::Modes];

    /// The most elements of an operand.
    pub fn most_elements(self) -> usize {
        match self {
            Aim::Edges => 1 << 20,
            Aim::Long => 1 << 18,
            _ => 1 << 12,
        }
    }

    /// The sizes that it is after, with their weights. The simplest come first.
    pub fn sizes(self, vocabulary: &Vocabulary) -> Vec<(usize, u32)> {
        let sizes = match self {
            Aim::Plain | Aim::Symbols | Aim::Modes => vec![],
            Aim::Deep => return vec![(2, 6), (3, 1)],
            Aim::Long => return LONG.into_iter().zip([5, 3, 3 * u32::from(vocabulary.has_short_integers())]).collect(),
            Aim::Factors => vec![6, 8, 9, 10, 12, 15, 18, 24],
            Aim::Many => vec![4, 5, 6, 7, 8, 12],
            Aim::Edges => {
                let own = vocabulary.sizes(self.most_elements());
                let products = own.iter().tuple_combinations().map(|(a, b)| a * b + 1).filter(|_| own.len() <= 4);
                let near = own.iter().flat_map(|&n| [n - 1, n, n + 1, n + n / 2, 2 * n, 2 * n + 1, 3 * n, n * n + 1]);
                near.chain(products).filter(|size| (2..=self.most_elements()).contains(size)).collect()
            }
        };
        sizes.into_iter().sorted().dedup().map(|size| (size, 1)).collect()
    }

    /// The ranks that most tensors of a sample have.
    pub fn ranks(self, vocabulary: &Vocabulary) -> Vec<(usize, u32)> {
        match self {
            Aim::Deep => [(5, 8), (6, 3)].into_iter().chain(beyond(6, vocabulary)).collect(),
            Aim::Edges | Aim::Factors | Aim::Long => vec![(1, 4), (2, 6), (3, 3), (4, 2)],
            _ => vec![(0, 1), (1, 3), (2, 6), (3, 6), (4, 4)],
        }
    }

    /// The counts of operands, parts and siblings, if not the usual ones.
    pub fn counts(self, vocabulary: &Vocabulary) -> Option<Vec<(usize, u32)>> {
        let usual = [(1, 1), (2, 1), (3, 1), (4, 8), (5, 5), (6, 2)];
        (self == Aim::Many).then(|| usual.into_iter().chain(beyond(6, vocabulary)).collect())
    }
}

/// The rule's own small integers and those after them, where they exceed `usual`.
fn beyond(usual: usize, vocabulary: &Vocabulary) -> impl Iterator<Item = (usize, u32)> {
    let own = vocabulary.sizes(MAX_COUNT).into_iter().flat_map(|count| [count, count + 1]);
    own.filter(move |&count| count > usual).sorted().dedup().map(|count| (count, 3))
}

//! The finite choices that an instance is made from. They can be drawn, varied, or walked through in full.

use std::hash::{BuildHasher, Hash};

use fastrand::Rng;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// The option taken at each choice. A key names a place in the pattern, so changing one choice leaves the others alone.
pub type Recipe = FxHashMap<u64, Pick>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pick {
    This(usize),
    /// Any other, by weight.
    Not(usize),
}

#[derive(Clone, Copy, Hash)]
pub struct Choice {
    pub key: u64,
    pub taken: usize,
    pub count: usize,
    /// How many of a hundred draws would take the same option.
    pub percent: u8,
}

pub enum Source<'a> {
    /// Follows the recipe, and draws by weight where it says nothing.
    Sample(&'a Recipe, &'a mut Rng),
    /// Follows the path, and then takes the first option, or with a generator any one.
    Exhaust(&'a [usize], Option<&'a mut Rng>),
}

pub struct Choices<'a> {
    source: Source<'a>,
    pub place: u64,
    repeats: FxHashMap<u64, u32>,
    pub made: Vec<Choice>,
}

pub fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

pub fn recipe_of(made: &[Choice]) -> Recipe {
    made.iter().map(|choice| (choice.key, Pick::This(choice.taken))).collect()
}

impl<'a> Choices<'a> {
    pub fn new(source: Source<'a>) -> Choices<'a> {
        Choices { source, place: 1, repeats: FxHashMap::default(), made: vec![] }
    }

    pub fn exhausts(&self) -> bool {
        matches!(self.source, Source::Exhaust(..))
    }

    /// One of the options, which come simplest first. Those of weight 0 are never taken.
    pub fn weighted<T>(&mut self, label: &str, options: impl IntoIterator<Item = (T, u32)>) -> Option<T> {
        let mut options: Vec<(T, u32)> = options.into_iter().filter(|(_, weight)| *weight > 0).collect();
        let taken = self.take(label, options.len(), |at| options[at].1)?;
        Some(options.swap_remove(taken).0)
    }

    /// One of the numbers below `count`.
    pub fn below(&mut self, label: &str, count: usize) -> Option<usize> {
        self.take(label, count, |_| 1)
    }

    fn take(&mut self, label: &str, count: usize, weight: impl Fn(usize) -> u32) -> Option<usize> {
        if count < 2 {
            return count.checked_sub(1);
        }
        let name = hash((self.place, label));
        let key = hash((name, self.repeats.entry(name).and_modify(|seen| *seen += 1).or_default()));
        let taken = match &mut self.source {
            Source::Sample(recipe, random) => match recipe.get(&key).copied() {
                Some(Pick::This(at)) if at < count => at,
                pick => {
                    let mut open = (0..count).filter(|&at| pick != Some(Pick::Not(at)));
                    let mut left = i64::from(random.u32(..open.clone().map(&weight).sum::<u32>()));
                    open.find(|&at| {
                        left -= i64::from(weight(at));
                        left < 0
                    })?
                }
            },
            Source::Exhaust(path, random) => match (path.get(self.made.len()), random) {
                (Some(&taken), _) => taken,
                (None, Some(random)) => random.usize(..count),
                (None, None) => 0,
            },
        };
        let percent = (100 * weight(taken) / (0..count).map(&weight).sum::<u32>()) as u8;
        self.made.push(Choice { key, taken, count, percent });
        Some(taken)
    }

    pub fn any<T>(&mut self, label: &str, options: impl IntoIterator<Item = T>) -> Option<T> {
        self.weighted(label, options.into_iter().map(|option| (option, 1)))
    }

    /// Both answers are part of the full walk.
    pub fn flag(&mut self, label: &str, percent: u32) -> bool {
        match percent {
            0 | 100 => percent == 100,
            _ => self.take(label, 2, |at| [100 - percent, percent][at]) == Some(1),
        }
    }

    /// A variation that only samples have.
    pub fn sometimes(&mut self, label: &str, percent: u32) -> bool {
        !self.exhausts() && self.flag(label, percent)
    }
}

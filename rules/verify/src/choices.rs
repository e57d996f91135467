//! The finite choices that an instance is made from. They can be drawn, varied, or walked through in full.

use std::hash::{BuildHasher, Hash};

use fastrand::Rng;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// The option taken at each choice. A key names a place in the pattern, so changing one choice leaves the others alone.
pub type Recipe = FxHashMap<u64, usize>;

#[derive(Clone, Copy, Hash)]
pub struct Choice {
    pub key: u64,
    pub taken: usize,
    pub count: usize,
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
    made.iter().map(|choice| (choice.key, choice.taken)).collect()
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
        let count = options.len();
        if count < 2 {
            return options.pop().map(|(option, _)| option);
        }
        let name = hash((self.place, label));
        let key = hash((name, self.repeats.entry(name).and_modify(|seen| *seen += 1).or_default()));
        let taken = match &mut self.source {
            Source::Sample(recipe, random) => recipe.get(&key).copied().filter(|&at| at < count).or_else(|| {
                let mut left = i64::from(random.u32(..options.iter().map(|(_, weight)| weight).sum::<u32>()));
                options.iter().position(|(_, weight)| {
                    left -= i64::from(*weight);
                    left < 0
                })
            })?,
            Source::Exhaust(path, random) => match (path.get(self.made.len()), random) {
                (Some(&taken), _) => taken,
                (None, Some(random)) => random.usize(..count),
                (None, None) => 0,
            },
        };
        self.made.push(Choice { key, taken, count });
        Some(options.swap_remove(taken).0)
    }

    pub fn any<T>(&mut self, label: &str, options: impl IntoIterator<Item = T>) -> Option<T> {
        self.weighted(label, options.into_iter().map(|option| (option, 1)))
    }

    /// Both answers are part of the full walk.
    pub fn flag(&mut self, label: &str, percent: u32) -> bool {
        self.weighted(label, [(false, 100 - percent), (true, percent)]) == Some(true)
    }

    /// A variation that only samples have.
    pub fn sometimes(&mut self, label: &str, percent: u32) -> bool {
        !self.exhausts() && self.flag(label, percent)
    }
}

//! Finds instances by repair: a draft that fails has a few of its choices made again, and is kept if it gets as far.

use fastrand::Rng;
use rulec_rules::Miss;
use rustc_hash::FxHashSet;

use crate::case::{Case, fire};
use crate::choices::{Choice, Recipe, Source, hash, recipe_of};
use crate::generate::{Aim, Problem, Walk};

/// Steps without progress after which a draft is given up.
const PATIENCE: usize = 60;
/// How many instances a search with another aim takes over.
const INHERITED: usize = 24;
/// Drawing this many elements of constants takes as long as a draft.
const ELEMENTS_PER_ATTEMPT: usize = 4096;
/// The score of a draft that was built whole.
const BUILT: usize = 1 << 20;

pub struct Sample {
    pub made: Vec<Choice>,
    /// Empty if it is no instance.
    pub cases: Vec<Case>,
    score: usize,
}

pub struct Search<'a> {
    problem: &'a Problem<'a>,
    pub aim: Aim,
    random: Rng,
    /// The choices of instances so far. Where instances are rare, their neighbours are the best place to look.
    found: Vec<Vec<Choice>>,
    seen: FxHashSet<u64>,
    pub attempts: usize,
    /// How many of the attempts started from nothing, and not from an instance.
    fresh_attempts: usize,
    pub nearest: Option<Miss>,
    /// How many of the attempts called for more elements than are generated.
    pub too_large: usize,
}

impl<'a> Search<'a> {
    pub fn new(problem: &'a Problem<'a>, aim: Aim, seed: u64) -> Search<'a> {
        let (random, seen) = (Rng::with_seed(seed), FxHashSet::default());
        Search {
            problem,
            aim,
            random,
            found: vec![],
            seen,
            attempts: 0,
            fresh_attempts: 0,
            nearest: None,
            too_large: 0,
        }
    }

    /// A search with another aim, which sets out from the instances of this one too.
    pub fn aimed(&mut self, aim: Aim) -> Search<'a> {
        let found = self.found.iter().rev().take(INHERITED).cloned().collect();
        Search { found, ..Search::new(self.problem, aim, self.random.u64(..)) }
    }

    pub fn follow(&mut self, recipe: &Recipe) -> Sample {
        let attempt =
            self.problem.attempt(Source::Sample(recipe, &mut self.random), Walk { aim: self.aim, ..Walk::FULL });
        self.attempts += 1 + attempt.elements / ELEMENTS_PER_ATTEMPT;
        self.too_large += usize::from(attempt.is_too_large);
        let (cases, score) = match attempt.draft.map(|draft| fire(self.problem, draft)) {
            Err(progress) => (vec![], progress),
            Ok(firings) => {
                let reach = |miss: &Miss| {
                    if miss.progress == usize::MAX { BUILT + miss.site.span.start } else { miss.progress }
                };
                let score = BUILT + firings.miss.as_ref().map_or(0, reach);
                self.nearest = self.nearest.take().into_iter().chain(firings.miss).max_by_key(reach);
                (firings.cases, score)
            }
        };
        Sample { made: attempt.made, cases, score }
    }

    /// A draft that was cut short most likely failed for one of its `latest` choices.
    fn varied(&mut self, made: &[Choice], latest: bool) -> Recipe {
        let mut recipe = recipe_of(made);
        for _ in 0..[1, 1, 2, 2, 3, 5][self.random.usize(..6)].min(made.len()) {
            let reach = if latest { made.len().min(2 << self.random.u32(..6)) } else { made.len() };
            let choice = made[made.len() - 1 - self.random.usize(..reach)];
            match self.random.u8(..4) {
                0 => recipe.insert(choice.key, self.random.usize(..choice.count)),
                _ => recipe.remove(&choice.key),
            };
        }
        recipe
    }

    /// A new instance, unless the attempts reach `limit` first.
    pub fn next(&mut self, limit: usize) -> Option<Sample> {
        while self.attempts < limit {
            let start = self.attempts;
            let fresh = self.found.is_empty() || self.fresh_attempts * 5 < self.attempts * 3;
            let recipe = match fresh {
                true => Recipe::default(),
                false => {
                    let parent = self.found[self.random.usize(..self.found.len())].clone();
                    self.varied(&parent, false)
                }
            };
            let (mut best, mut stalled) = (self.follow(&recipe), 0);
            let patience = |best: &Sample| if fresh { PATIENCE.max(4 * best.made.len()) } else { PATIENCE / 2 };
            while best.cases.is_empty() && stalled < patience(&best) && self.attempts < limit {
                let recipe = self.varied(&best.made, best.score < BUILT);
                let next = self.follow(&recipe);
                stalled = if next.score > best.score { 0 } else { stalled + 1 };
                if next.score >= best.score || !next.cases.is_empty() {
                    best = next;
                }
            }
            self.fresh_attempts += if fresh { self.attempts - start } else { 0 };
            if !best.cases.is_empty() && self.seen.insert(hash(&best.made)) {
                if best.cases.iter().any(Case::has_elements) {
                    self.found.push(best.made.clone());
                }
                return Some(best);
            }
        }
        None
    }
}

impl Case {
    /// Two empty results agree whatever the rule does.
    pub fn has_elements(&self) -> bool {
        self.left.output_values().any(|value| !self.left[value].ty.dims().contains(&rulec_ir::Dim::ZERO))
    }
}

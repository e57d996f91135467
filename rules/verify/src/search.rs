//! Finds instances by repair: a draft that fails has a few of its choices made again, and is kept if it gets as far.

use fastrand::Rng;
use rulec_rules::Miss;
use rustc_hash::FxHashMap;

use crate::case::{Case, fire};
use crate::choices::{Choice, Pick, Recipe, Source, hash, recipe_of};
use crate::generate::{Aim, Problem, Walk};

/// Steps without progress after which a draft is given up.
const PATIENCE: usize = 60;
/// How many instances a search with another aim takes over.
const INHERITED: usize = 24;
/// Drawing this many elements of constants takes as long as a draft.
const ELEMENTS_PER_ATTEMPT: usize = 4096;
/// The score of a draft that was built whole.
const BUILT: usize = 1 << 20;
/// That of one on which the rule fires.
const FIRES: usize = usize::MAX;

pub struct Sample {
    pub made: Vec<Choice>,
    /// Empty if it is no instance, or one that the search has had before.
    pub cases: Vec<Case>,
    score: usize,
}

pub struct Search<'a> {
    problem: &'a Problem<'a>,
    pub aim: Aim,
    random: Rng,
    /// The choices of instances so far. Where instances are rare, their neighbours are the best place to look.
    found: Vec<Vec<Choice>>,
    /// The score of each draft that the matcher has seen.
    seen: FxHashMap<u64, usize>,
    pub attempts: usize,
    /// How many of the attempts started from nothing, and not from an instance.
    fresh_attempts: usize,
    pub nearest: Option<Miss>,
    /// How many of the attempts called for more elements than are generated.
    pub too_large: usize,
}

impl<'a> Search<'a> {
    pub fn new(problem: &'a Problem<'a>, aim: Aim, seed: u64) -> Search<'a> {
        let (random, seen) = (Rng::with_seed(seed), FxHashMap::default());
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
        let (made, key) = (&attempt.made, hash(&attempt.made));
        let (cases, score) = match (attempt.draft, self.seen.get(&key)) {
            (Err(progress), _) => (vec![], progress),
            (_, Some(&score)) => (vec![], score),
            (Ok(draft), None) => {
                let firings = fire(self.problem, draft);
                let reach = |miss: &Miss| {
                    if miss.progress == usize::MAX { BUILT + miss.site.span.start } else { miss.progress }
                };
                let score =
                    if firings.cases.is_empty() { BUILT + firings.miss.as_ref().map_or(0, reach) } else { FIRES };
                self.nearest = self.nearest.take().into_iter().chain(firings.miss).max_by_key(reach);
                self.seen.insert(key, score);
                self.found.extend(firings.cases.iter().any(Case::has_elements).then(|| made.clone()));
                (firings.cases, score)
            }
        };
        Sample { made: attempt.made, cases, score }
    }

    /// Makes a few choices again. If all come out as they were, which is often, nothing needs to be built.
    /// A draft that was cut short most likely failed for one of its `latest` choices.
    fn vary(&mut self, made: &[Choice], latest: bool) -> Option<Sample> {
        let mut changes = vec![];
        for _ in 0..[1, 1, 2, 2, 3, 5][self.random.usize(..6)].min(made.len()) {
            let reach = if latest { made.len().min(2 << self.random.u32(..6)) } else { made.len() };
            let choice = made[made.len() - 1 - self.random.usize(..reach)];
            let pick = match self.random.u8(..4) {
                0 => Pick::This(self.random.usize(..choice.count)),
                _ if self.random.u8(..100) < choice.percent => continue,
                _ => Pick::Not(choice.taken),
            };
            changes.extend((pick != Pick::This(choice.taken)).then_some((choice.key, pick)));
        }
        if changes.is_empty() {
            self.attempts += 1;
            return None;
        }
        let mut recipe = recipe_of(made);
        recipe.extend(changes);
        Some(self.follow(&recipe))
    }

    /// A new instance, unless the attempts reach `limit` first.
    pub fn next(&mut self, limit: usize) -> Option<Sample> {
        while self.attempts < limit {
            let start = self.attempts;
            let fresh = self.found.is_empty() || self.fresh_attempts * 5 < self.attempts * 3;
            let first = match fresh {
                true => Some(self.follow(&Recipe::default())),
                false => {
                    let parent = self.found[self.random.usize(..self.found.len())].clone();
                    self.vary(&parent, false)
                }
            };
            let (Some(mut best), mut stalled) = (first, 0) else { continue };
            let patience = |best: &Sample| if fresh { PATIENCE.max(4 * best.made.len()) } else { PATIENCE / 2 };
            while best.score != FIRES && stalled < patience(&best) && self.attempts < limit {
                stalled += 1;
                if let Some(next) = self.vary(&best.made, best.score < BUILT).filter(|next| next.score >= best.score) {
                    stalled = if next.score > best.score { 0 } else { stalled };
                    best = next;
                }
            }
            self.fresh_attempts += if fresh { self.attempts - start } else { 0 };
            if !best.cases.is_empty() {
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

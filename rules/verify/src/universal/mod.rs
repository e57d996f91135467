//! Proves a rule for all ranks, sizes and counts at once. `docs/verify.md` gives the argument.
//!
//! It runs the rule on terms in place of values. For `Transpose(Transpose(x, perm = p), perm = q)` and its replacement
//! `Transpose(x, perm = [p[i] for i in q])`:
//!
//! ```text
//! pattern.rs      x is any tensor, and p and q are any lists
//! call.rs, ops.rs both nodes are well typed, so p and q are permutations, as long as x's shape
//! expression.rs   the new `perm` is Pick[p, q]
//! element.rs      at any index i, the left side is x[Permuted[p, Permuted[q, i]]]
//! index.rs        which is x[Permuted[Pick[p, q], i]], as the right side is
//! normal.rs       the two are one term, so the rule holds
//! ```
//!
//! It never finds a counterexample: where it fails, the rule may still be right.

mod builtins;
mod call;
mod counts;
mod element;
mod expression;
mod facts;
mod index;
mod laws;
mod layers;
mod lists;
mod normal;
mod offsets;
mod ops;
mod path;
mod pattern;
mod summaries;
mod term;

use rulec_dsl::{Library, Rule};
use rustc_hash::FxHashMap;

use normal::Normaliser;
use path::{Bodies, Depth, Path};
use term::{Halt, Head, Id, Step};

/// The steps that all the paths may take together.
const MAX_STEPS: usize = 800_000;
/// The same for one depth, until a path has been proved. A rule with so many dead paths has too many others.
const MAX_STEPS_TO_FIRST: usize = 60_000;
/// What starting a path counts for.
const STEPS_PER_PATH: usize = 100;
/// No one path takes more, which bounds the depth of its terms too.
const MAX_STEPS_OF_PATH: usize = 20_000;

const DEPTHS: [Depth; 7] = [
    Depth { named_patterns: 0, bodies: Bodies::None, functions: true },
    Depth { named_patterns: 1, bodies: Bodies::None, functions: true },
    Depth { named_patterns: usize::MAX, bodies: Bodies::None, functions: true },
    Depth { named_patterns: 0, bodies: Bodies::Outermost, functions: false },
    Depth { named_patterns: usize::MAX, bodies: Bodies::Outermost, functions: true },
    Depth { named_patterns: 0, bodies: Bodies::All, functions: true },
    Depth { named_patterns: usize::MAX, bodies: Bodies::All, functions: true },
];

/// Whether the rule, which is not lossy, is shown to hold wherever it fires.
pub fn proves(library: &Library, rule: &Rule) -> bool {
    let mut steps_left = MAX_STEPS;
    crate::general::is_understood(library, rule)
        && DEPTHS.into_iter().any(|depth| proves_at(library, rule, depth, &mut steps_left))
}

fn proves_at(library: &Library, rule: &Rule, depth: Depth, steps_left: &mut usize) -> bool {
    let (mut choices, mut steps, mut can_fire) = (vec![], 0, false);
    let mut repeatable = FxHashMap::default();
    while *steps_left > 0 && (can_fire || steps < MAX_STEPS_TO_FIRST) {
        let mut path = Path::new(library, rule, depth, choices, MAX_STEPS_OF_PATH);
        path.repeatable = repeatable;
        match path.prove() {
            _ if path.terms.spoilt || path.steps_left == 0 => return false,
            Ok(()) => can_fire = true,
            Err(Halt::Dead) => {}
            Err(Halt::Stuck) => return false,
        }
        let taken = STEPS_PER_PATH + MAX_STEPS_OF_PATH - path.steps_left;
        (steps, *steps_left) = (steps + taken, steps_left.saturating_sub(taken));
        (choices, repeatable) = (path.choices, path.repeatable);
        while choices.pop_if(|(taken, count)| *taken + 1 == *count).is_some() {}
        let Some((taken, _)) = choices.last_mut() else { return can_fire };
        *taken += 1;
    }
    false
}

impl Path<'_> {
    fn prove(&mut self) -> Step {
        let (rule, targets) = (self.rule, self.roots()?);
        // A result with no element has none to differ in.
        if let [root] = targets.entries[..] {
            self.terms.filled = self.tensor(root).ok().map(|root| root.shape);
        }
        rule.item.statements.iter().try_for_each(|statement| self.execute(statement))?;
        self.terms.spell_out_reshapes()?;
        let replacement = self.eval(&rule.item.replacement)?;
        let pairs = self.pairs(&targets.entries, replacement)?;
        // The matcher fires a rule only if its replacement keeps the type.
        for &(before, after) in &pairs {
            let (before, after) = (self.tensor(before)?, self.tensor(after)?);
            self.terms.equate(before.dtype, after.dtype)?;
            if !targets.may_be_partial {
                self.terms.equate(before.shape, after.shape)?;
            }
        }
        // The parts of a `Split` lie where the sizes of all its other parts put them.
        if self.members_differ && self.has_split {
            return Err(Halt::Stuck);
        }
        self.terms.frozen = true;
        pairs.into_iter().try_for_each(|(before, after)| self.compare(before, after)).map_err(|_| Halt::Stuck)
    }

    /// Each root with the tensor that replaces it. For siblings, those of the member in view.
    fn pairs(&mut self, targets: &[Id], replacement: Id) -> Step<Vec<(Id, Id)>> {
        if let [target] = *targets
            && (self.terms.is_item(target) || self.is_tensor(replacement))
        {
            // One tensor replaces the results of a `Split` only if there is just one.
            let target = self.member(target).map_or(target, |(_, item)| item);
            return Ok(vec![(target, self.operand(replacement)?)]);
        }
        let entries = self.entries_of(replacement)?;
        (entries.len() == targets.len()).then_some(()).ok_or(Halt::Stuck)?;
        let pair = |(&before, after): (&Id, Id)| match (self.member(before), self.member(after)) {
            (Some((run, before)), Some((other, after))) if run == other => Ok((before, after)),
            (None, None) if self.terms.is_item(after) => Ok((before, self.operand(after)?)),
            _ => Err(Halt::Stuck),
        };
        targets.iter().zip(entries).map(pair).collect()
    }

    fn compare(&mut self, before: Id, after: Id) -> Step {
        let index = self.terms.atom(Head::Index);
        self.compared_dtype = Some(self.tensor(before)?.dtype);
        let (left, right) = (self.element(before, index)?, self.element(after, index)?);
        let is_paired = !self.members_differ || self.has_each_run_once(left, &mut FxHashMap::default());
        let mut normaliser = Normaliser::new(self);
        let (left, right) = (normaliser.normal(left)?, normaliser.normal(right)?);
        if is_paired && left == right { Ok(()) } else { Err(Halt::Stuck) }
    }

    /// Two lists over a run are equal if their items are for each member. Where members take different paths, each of
    /// those must pair the same lists, as it does if there is only one.
    fn has_each_run_once(&self, term: Id, seen: &mut FxHashMap<usize, Id>) -> bool {
        let is_first = !matches!(self.terms.head(term), Head::Many(run) if *seen.entry(run).or_insert(term) != term);
        is_first && self.terms.arguments(term).iter().all(|&argument| self.has_each_run_once(argument, seen))
    }
}

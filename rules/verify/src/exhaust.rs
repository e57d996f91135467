//! A proof within bounds: every instance is built, and the solver shows its sides equal for all values.
//!
//! This picks the bounds. It tries the widest first, and settles for narrower ones where there are too many instances.

use std::collections::BTreeSet;

use itertools::Itertools;
use rulec_dsl::{Library, Rule};
use rulec_ir::{DType, Name};

use crate::general::{self, Ignored};
use crate::generate::{BOUND, Limit, LimitKind, ORDINARY, Problem, Walk, has_runs};
use crate::prove::Solver;
use crate::verdict::Verdict;
use crate::walk::{Covered, Halt, Walker, open};

/// The most work that a walk through all shapes may take. A draft counts 1.
const MAX_WORK: usize = 16_000;
/// The same for a walk that proves a rule outright, and for the last that is tried.
const LAST_WORK: usize = 60_000;
/// The same, within bounds that the user has widened.
const WIDENED_WORK: usize = 10_000_000;
/// The most for a walk that only adds dtypes.
const SPARE_WORK: usize = 6_000;
/// A trait with more ops than this has each taken at a lower rank.
const FEW_OPS: usize = 40;

fn listed(dtypes: &BTreeSet<DType>) -> String {
    ORDINARY.iter().filter(|dtype| dtypes.contains(dtype)).sorted().join(" ")
}

fn described(shapes: String, dtypes: String, limits: BTreeSet<Limit>) -> String {
    let parts =
        ["all values".to_string(), shapes, dtypes].into_iter().chain(limits.into_iter().map(|limit| limit.text));
    parts.filter(|part| !part.is_empty()).join("; ")
}

/// How far a proof within bounds goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub rank: usize,
    pub size: usize,
    /// Of operands, siblings, parts and repeats.
    pub count: usize,
}

impl Default for Bounds {
    fn default() -> Bounds {
        Bounds { rank: BOUND, size: BOUND, count: BOUND }
    }
}

impl Bounds {
    fn walk(self) -> Walk {
        Walk { rank: self.rank, sizes: (0, self.size), run: self.count, parts: self.count, ..Walk::FULL }
    }

    /// Whether the user has asked for more than the default, and so will wait for it and take nothing less.
    fn are_widened(self) -> bool {
        self.rank.max(self.size).max(self.count) > BOUND
    }
}

struct Prover<'a> {
    walker: Walker<'a>,
    bounds: Bounds,
}

/// `Proved`, `Bounded` or `Refuted`, or why it is none of them.
pub fn exhaust(library: &Library, rule: &Rule, solver: &mut Solver, bounds: Bounds) -> Result<Verdict, String> {
    let mut prover = Prover { walker: Walker { library, rule, ignored: Ignored::ContentsAndShapes, solver }, bounds };
    let mut outcome = if general::builds_pointwise(library, rule) { prover.pointwise() } else { Err(open()) };
    if let Err(Halt::TooLong | Halt::Unproved(_) | Halt::NeedsCondition) = outcome {
        outcome = prover.bounded(Ignored::Contents);
    }
    if matches!(outcome, Err(Halt::Unproved(_) | Halt::NeedsCondition)) && general::asks_of_graph(library, rule) {
        outcome = prover.bounded(Ignored::Weights);
    }
    outcome.or_else(|halt| match halt {
        Halt::Refuted(test) => Ok(Verdict::Refuted { test }),
        Halt::Unproved(why) | Halt::Undecided(why) => Err(why),
        Halt::NeedsCondition => Err("it relies on a condition that a proof passes over".into()),
        Halt::TooLong => Err("it has too many instances to go through".into()),
    })
}

fn shapes(Walk { rank, sizes: (least, most), .. }: Walk) -> String {
    format!(
        "ranks up to {rank}; free sizes {}",
        if least == most { format!("of {most}") } else { format!("{least} to {most}") }
    )
}

fn no_instance() -> Halt {
    Halt::Unproved("it has no instance within the bounds of a proof".into())
}

/// The text before the last dot of an op's name.
fn dialect(op: &Name) -> &str {
    op.rsplit_once('.').map_or("", |(dialect, _)| dialect)
}

impl Prover<'_> {
    /// Where both sides are pointwise and nothing looks at a shape, one element stands for those of all shapes.
    fn pointwise(&mut self) -> Result<Verdict, Halt> {
        let walk = Walk { pointwise: true, rank: 1, sizes: (1, 1), ..self.bounds.walk() };
        let covered = self.longest(walk, self.allowed(2 * LAST_WORK))?;
        covered.first.ok_or_else(open)?;
        let is_whole = covered.limits.iter().all(|limit| limit.kind == LimitKind::Scope);
        let text = described("all ranks and sizes".into(), listed(&covered.dtypes), covered.limits);
        Ok(if is_whole { Verdict::Proved { scope: text } } else { Verdict::Bounded { bounds: text } })
    }

    fn allowed(&self, work: usize) -> usize {
        if self.bounds.are_widened() { WIDENED_WORK } else { work }
    }

    fn bounded(&mut self, ignored: Ignored) -> Result<Verdict, Halt> {
        self.walker.ignored = ignored;
        let ops = Problem::new(self.walker.library, self.walker.rule).open_ops();
        let mut bounds = match (self.all_ops(), ops) {
            (Err(Halt::TooLong | Halt::Unproved(_) | Halt::Undecided(_)), Some(ops)) if !self.bounds.are_widened() => {
                self.each_op(ops)?
            }
            (outcome, _) => outcome?,
        };
        // Many a wrong rule holds up to rank 3, and one size is enough to show that.
        let rank = self.bounds.rank + 1;
        let beyond = Walk { rank, sizes: (2, 2), dtype: Some(DType::F32), run: 2, is_narrow: true, ..Walk::FULL };
        if let Err(refuted @ Halt::Refuted(_)) = self.walker.walk(beyond, SPARE_WORK / 3) {
            return Err(refuted);
        }
        if ignored == Ignored::Weights {
            bounds += "; no constants but the pattern's, and no other users";
        }
        Ok(Verdict::Bounded { bounds })
    }

    /// Goes through all shapes in one dtype, and through all dtypes in a few shapes, unless all of both are few.
    fn all_ops(&mut self) -> Result<String, Halt> {
        let full = self.bounds.walk();
        if let Some((_, all)) = unless_too_long(self.first_with_instance([full], SPARE_WORK))? {
            return Ok(described(shapes(full), listed(&all.dtypes), all.limits));
        }
        let small = [(2, (2, 2)), (2, (1, 2)), (3, (2, 2)), (4, (2, 2))];
        let small = small.map(|(rank, sizes)| Walk { rank, sizes, run: 2, is_narrow: true, ..Walk::FULL });
        let few = unless_too_long(self.first_with_instance(small, SPARE_WORK))?;
        let dtype = few.as_ref().and_then(|(_, few)| few.first).unwrap_or(DType::F32);
        let (walk, all) = self.widest(Walk { dtype: Some(dtype), ..full })?;
        let mut dtypes = listed(&all.dtypes);
        if let Some((small, few)) = few.filter(|(_, few)| !few.dtypes.is_subset(&all.dtypes)) {
            let is_known = |own: &Limit| own.kind == LimitKind::Scope || all.limits.contains(own);
            let limits = few.limits.into_iter().filter(|own| !is_known(own)).map(|own| own.text);
            let within = [shapes(small)].into_iter().chain(limits).join("; ");
            dtypes += &format!(", and {} ({within})", listed(&(&few.dtypes - &all.dtypes)));
        }
        Ok(described(shapes(walk), dtypes, all.limits))
    }

    /// The widest bounds up to those of `full` that the work allows. The rank goes beyond them if the rule needs that.
    fn widest(&mut self, full: Walk) -> Result<(Walk, Covered), Halt> {
        let narrow = Walk { is_narrow: true, run: 2, parts: 2, ..full };
        let steps = [
            (full, MAX_WORK),
            (Walk { sizes: (1, 2), ..full }, MAX_WORK),
            (Walk { sizes: (2, 2), ..full }, MAX_WORK),
            (Walk { sizes: (1, 2), ..narrow }, MAX_WORK),
            (Walk { sizes: (2, 2), ..narrow }, LAST_WORK),
            (Walk { sizes: (1, 2), rank: 2, ..narrow }, MAX_WORK),
            (Walk { sizes: (1, 2), ..narrow }, LAST_WORK),
            (Walk { sizes: (2, 2), rank: 2, ..narrow }, LAST_WORK),
        ];
        let mut too_long: Vec<(Walk, usize)> = vec![];
        for (walk, most) in steps.into_iter().take(if self.bounds.are_widened() { 1 } else { steps.len() }) {
            let is_within = |(other, work): &(Walk, usize)| {
                *work >= most && other.is_narrow && other.rank <= walk.rank && other.sizes.0 >= walk.sizes.0
            };
            if too_long.iter().any(is_within) {
                continue;
            }
            let ranks = if walk.rank < full.rank { walk.rank..=walk.rank } else { walk.rank..=walk.rank + 2 };
            match self.first_with_instance(ranks.map(|rank| Walk { rank, ..walk }), self.allowed(most)) {
                Ok(Some(found)) => return Ok(found),
                Ok(None) => {}
                Err(Halt::TooLong) => too_long.push((walk, most)),
                Err(halt) => return Err(halt),
            }
        }
        Err(if too_long.is_empty() { no_instance() } else { Halt::TooLong })
    }

    /// The first of these walks in which the written rule fires. They get longer, so it stops at one that is too long.
    fn first_with_instance(
        &mut self,
        walks: impl IntoIterator<Item = Walk>,
        most: usize,
    ) -> Result<Option<(Walk, Covered)>, Halt> {
        // Where only the conditions that are passed over keep it from firing, a higher rank is unlikely to help.
        let mut hopeless = vec![];
        for walk in walks {
            if hopeless.contains(&walk.sizes) {
                continue;
            }
            let covered = self.longest(walk, most)?;
            if covered.is_witnessed {
                return Ok(Some((walk, covered)));
            }
            hopeless.extend((covered.drafts > 0).then_some(walk.sizes));
        }
        Ok(None)
    }

    /// The walk with the longest runs that the work allows.
    fn longest(&mut self, walk: Walk, most: usize) -> Result<Covered, Halt> {
        if !has_runs(self.walker.rule) || walk.run <= 2 || self.bounds.are_widened() {
            return self.walker.walk(walk, most);
        }
        match self.walker.walk(walk, most / 2) {
            Err(Halt::TooLong) => self.walker.walk(Walk { run: 2, ..walk }, most),
            done => done,
        }
    }

    /// For a rule about any op with a trait: a small walk for each such op of the user's, and of the dialects that the
    /// pattern names. The bounds list those for which it came to a proof, which must be most of those that it fired on.
    fn each_op(&mut self, ops: &[Name]) -> Result<String, Halt> {
        let Walker { library, rule, .. } = self.walker;
        let named = Problem::new(library, rule).listed_ops();
        let is_near = |op: &Name| {
            named.iter().any(|other| dialect(other) == dialect(op))
                || library.op(*op).is_some_and(|(key, _)| !library.is_standard(key.file))
        };
        let ops: Vec<Name> = ops.iter().copied().filter(is_near).collect();
        let (rank, most) = if ops.len() > FEW_OPS { (2, 700) } else { (3, 3_000) };
        for sizes in [(2, 2), (1, 2)] {
            let walk = Walk { rank, sizes, dtype: Some(DType::F32), run: 2, parts: 2, is_narrow: true, ..Walk::FULL };
            let (mut proved, mut missed, mut all) = (vec![], 0, Covered::default());
            let mut work = 0;
            self.walker.staged(false, |stage| {
                for &op in &ops {
                    let mut covered = Covered::default();
                    match stage.advance(Walk { op: Some(op), ..walk }, &mut vec![], &mut covered, most) {
                        Err(halt @ (Halt::Refuted(_) | Halt::NeedsCondition)) => return Err(halt),
                        Ok(true) if covered.is_witnessed => {
                            proved.push(op);
                            all.dtypes.append(&mut covered.dtypes);
                            all.limits.append(&mut covered.limits);
                        }
                        Ok(true) => {}
                        _ => missed += usize::from(covered.drafts > 0),
                    }
                    work += covered.work;
                    if proved.is_empty() && work > SPARE_WORK {
                        break;
                    }
                }
                Ok(())
            })?;
            if proved.len() > missed {
                // Many ops leave many settings at their defaults.
                let count = all.limits.len();
                all.limits.retain(|limit| limit.kind != LimitKind::Default);
                let defaults = if all.limits.len() < count { "; other attributes at their defaults" } else { "" };
                let names = proved.iter().map(|op| op.strip_prefix("onnx.").unwrap_or(op)).sorted().join(" ");
                return Ok(format!(
                    "{}{defaults}; only the ops {names}",
                    described(shapes(walk), listed(&all.dtypes), all.limits)
                ));
            }
            if missed > 0 {
                return Err(Halt::Unproved(
                    "most of its ops have too many instances, or need more than normal forms".into(),
                ));
            }
        }
        Err(no_instance())
    }
}

fn unless_too_long<T>(outcome: Result<Option<T>, Halt>) -> Result<Option<T>, Halt> {
    if let Err(Halt::TooLong) = outcome { Ok(None) } else { outcome }
}

#[cfg(test)]
mod tests {
    use rulec_dsl::ItemKind;

    use super::*;

    /// With no tests before it, which would refute most of these first.
    #[test]
    fn no_wrong_rule_is_proved() {
        let mut library = Library::new(rulec_stdlib::FILES);
        let file = library.set_file("subtle.rules", include_str!("../tests/subtle.rules"));
        assert_eq!(library.check(file), []);
        let mut solver = Solver::start().expect("`z3` is installed");
        for key in library.items(file).filter(|key| key.kind == ItemKind::Rule) {
            let verdict = exhaust(&library, &library.rule(key).unwrap(), &mut solver, Bounds::default());
            assert!(
                !matches!(verdict, Ok(Verdict::Proved { .. } | Verdict::Bounded { .. })),
                "{}: {verdict:?}",
                key.name
            );
        }
    }
}

//! A proof within bounds: every instance is built, and the solver shows its sides equal for all values.

use std::collections::BTreeSet;

use fastrand::Rng;
use itertools::Itertools;
use rulec_dsl::{Library, Need, Rule};
use rulec_ir::{DType, Dim, OpError, Tensor};
use rulec_rules::Reason;

use crate::case::{Case, fire};
use crate::choices::Source;
use crate::general::{self, CONTENTS, CONTENTS_AND_SHAPES};
use crate::generate::{BOUND, Draft, Limit, LimitKind, ORDINARY, Problem, Walk, has_runs};
use crate::judge::Finding;
use crate::prove::{Answer, Claim, Solver};
use crate::verdict::Verdict;

/// The most work that a walk through all shapes may take. A draft counts 1.
const MAX_WORK: usize = 200_000;
/// The same, within bounds that the user has widened.
const WIDENED_WORK: usize = 10_000_000;
/// The most for a walk that only adds dtypes.
const SPARE_WORK: usize = 40_000;
/// The work after which the library, with all the instances that it has kept, is dropped.
const STAGE_WORK: usize = 45_000;
const INSTANCE: usize = 10;
const QUERY: usize = 100;
const PROBES: usize = 300;
const STRIDE: usize = 3;
/// A `~c` with fewer digits would excuse more than rounding.
const MAX_SLACK: f64 = 1e-4;

/// Why a walk ended early.
enum Halt {
    TooLong,
    Unproved(String),
    Refuted(String),
}

fn open() -> Halt {
    Halt::Unproved("it has a setting or constant that can only be sampled".into())
}

fn needs_elements() -> Halt {
    Halt::Unproved("its result depends on the elements of a constant".into())
}

/// What a whole walk went through.
#[derive(Default)]
struct Covered {
    /// The first instance's first dtype, other than `bool` where it has one, if there was an instance.
    first: Option<DType>,
    dtypes: BTreeSet<DType>,
    limits: BTreeSet<Limit>,
}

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

impl Draft {
    /// Empty results have no elements to differ in, and the matcher checks their types.
    fn is_empty(&self) -> bool {
        let mut results = self.graph.output_values().flat_map(|value| &self.graph[value.node].results);
        results.all(|info| info.ty.dims().contains(&Dim::ZERO))
    }
}

struct Prover<'a> {
    library: &'a Library,
    rule: &'a Rule,
    /// What the conditions that the walks pass over look at.
    ignored: &'static [&'static str],
    solver: &'a mut Solver,
    /// Whether the written rule has fired in a walk. If it never does, the walks say nothing of it.
    witnessed: bool,
    bounds: Bounds,
    was_too_long: bool,
}

/// The rule, in a library that lasts for a part of a walk.
struct Stage<'a> {
    written: Problem<'a>,
    /// One that fires wherever that does.
    general: Problem<'a>,
    solver: &'a mut Solver,
    witnessed: &'a mut bool,
}

/// `Proved`, `Bounded` or `Refuted`, or why it is none of them.
pub fn exhaust(library: &Library, rule: &Rule, solver: &mut Solver, bounds: Bounds) -> Result<Verdict, String> {
    let mut prover =
        Prover { library, rule, ignored: CONTENTS_AND_SHAPES, solver, witnessed: false, bounds, was_too_long: false };
    let mut outcome = if general::builds_pointwise(library, rule) { prover.pointwise() } else { Err(open()) };
    if let Err(Halt::TooLong | Halt::Unproved(_)) = outcome {
        outcome = Prover { ignored: CONTENTS, witnessed: false, ..prover }.bounded();
    }
    outcome.or_else(|halt| match halt {
        Halt::Refuted(test) => Ok(Verdict::Refuted { test }),
        Halt::Unproved(why) => Err(why),
        Halt::TooLong => Err("it has too many instances to go through".into()),
    })
}

impl Prover<'_> {
    /// Where both sides are pointwise and nothing looks at a shape, one element stands for those of all shapes.
    fn pointwise(&mut self) -> Result<Verdict, Halt> {
        let walk = Walk { pointwise: true, rank: 1, sizes: (1, 1), ..self.bounds.walk() };
        let covered = self.longest(walk, self.most_work())?;
        covered.first.ok_or_else(open)?;
        let is_whole = covered.limits.iter().all(|limit| limit.kind == LimitKind::Scope);
        let text = described("all ranks and sizes".into(), listed(&covered.dtypes), covered.limits);
        Ok(if is_whole { Verdict::Proved { scope: text } } else { Verdict::Bounded { bounds: text } })
    }

    fn most_work(&self) -> usize {
        if self.bounds.are_widened() { WIDENED_WORK } else { MAX_WORK }
    }

    /// What a walk covers, unless it is too long or the written rule does not fire in it.
    fn try_walk(&mut self, walk: Walk, most: usize) -> Result<Option<Covered>, Halt> {
        self.witnessed = false;
        match self.longest(walk, most) {
            Ok(covered) => Ok(Some(covered).filter(|covered| covered.first.is_some() && self.witnessed)),
            Err(Halt::TooLong) => {
                self.was_too_long = true;
                Ok(None)
            }
            Err(halt) => Err(halt),
        }
    }

    /// Goes through all shapes in one dtype, and through all dtypes in a few shapes, unless all of both are few. If
    /// even one dtype has too many shapes, it settles for smaller bounds.
    fn bounded(&mut self) -> Result<Verdict, Halt> {
        let (full, most) = (self.bounds.walk(), self.most_work());
        let shapes =
            |Walk { rank, sizes: (least, most), .. }| format!("ranks up to {rank}; free sizes {least} to {most}");
        if let Some(all) = self.try_walk(full, SPARE_WORK)? {
            return Ok(Verdict::Bounded { bounds: described(shapes(full), listed(&all.dtypes), all.limits) });
        }
        let (mut few, mut few_shapes) = (Covered::default(), String::new());
        for (rank, sizes) in [(2, (2, 2)), (3, (2, 2)), (2, (1, 2)), (4, (2, 2))] {
            if let Some(covered) = self.try_walk(Walk { rank, sizes, run: 2, ..Walk::FULL }, SPARE_WORK / 2)? {
                let sizes = (sizes.0..=sizes.1).join(" or ");
                (few, few_shapes) = (covered, format!("ranks up to {rank} and size {sizes}"));
                break;
            }
        }
        let full = Walk { dtype: Some(few.first.unwrap_or(DType::F32)), ..full };
        let smaller = [(0, (1, 2)), (1, (1, 2)), (2, (1, 2)), (-1, (1, 2)), (0, (2, 2)), (1, (2, 2)), (2, (2, 2))];
        let smaller = smaller.into_iter().filter(|_| !self.bounds.are_widened()).collect_vec();
        self.was_too_long = false;
        for (more, sizes) in [(0, full.sizes), (1, full.sizes)].into_iter().chain(smaller) {
            if sizes == full.sizes && self.was_too_long {
                continue;
            }
            let walk = Walk { rank: full.rank.saturating_add_signed(more), sizes, ..full };
            let Some(mut all) = self.try_walk(walk, most)? else { continue };
            let mut dtypes = listed(&all.dtypes);
            if !few.dtypes.is_subset(&all.dtypes) {
                dtypes += &format!(", and {} at {few_shapes}", listed(&(&few.dtypes - &all.dtypes)));
                let known = all.limits.iter().map(|limit| limit.text.clone()).collect_vec();
                all.limits.extend(
                    few.limits.into_iter().filter(|own| own.kind != LimitKind::Runs && !known.contains(&own.text)),
                );
            }
            return Ok(Verdict::Bounded { bounds: described(shapes(walk), dtypes, all.limits) });
        }
        Err(if self.was_too_long {
            Halt::TooLong
        } else {
            Halt::Unproved("it has no instance within the bounds of a proof".into())
        })
    }

    /// The walk with the longest runs that the work allows.
    fn longest(&mut self, walk: Walk, most: usize) -> Result<Covered, Halt> {
        if !has_runs(self.rule) || walk.run <= 2 || self.bounds.are_widened() {
            return self.walk(walk, most);
        }
        match self.walk(walk, most / 4) {
            Err(Halt::TooLong) => self.walk(Walk { run: 2, ..walk }, most),
            done => done,
        }
    }

    fn staged<T>(&mut self, work: impl FnOnce(Stage) -> Result<T, Halt>) -> Result<T, Halt> {
        let (library, key) = self.library.blank_copy(self.rule.key);
        let forward = library.rule(key).ok_or_else(open)?;
        let rule = forward.reversed.clone().filter(|_| !self.rule.item.both_ways).unwrap_or(forward);
        let general = general::without(&library, &rule, self.ignored).ok_or_else(needs_elements)?;
        let (written, general) =
            (Problem::new(&library, &rule), Problem::for_walks(&library, &rule, &general, self.ignored));
        work(Stage { written, general, solver: self.solver, witnessed: &mut self.witnessed })
    }

    fn walk(&mut self, walk: Walk, most: usize) -> Result<Covered, Halt> {
        if self.staged(|stage| stage.estimate(walk, most))? > most as f64 {
            return Err(Halt::TooLong);
        }
        let (mut path, mut covered) = (vec![], Covered::default());
        // The estimate may fall short.
        for _ in 0..(most + most / 2).div_ceil(STAGE_WORK) {
            if self.staged(|mut stage| stage.advance(walk, &mut path, &mut covered))? {
                return Ok(covered);
            }
        }
        Err(Halt::TooLong)
    }
}

impl Stage<'_> {
    /// Estimates a walk's work from random paths. Few of those get far, so after each [`STRIDE`] choices new ones set
    /// out from where the survivors are, each standing for an equal share of the paths that reach that depth.
    fn estimate(&self, walk: Walk, most: usize) -> Result<f64, Halt> {
        let (mut random, mut total, mut starts) = (Rng::with_seed(1), 0.0, vec![(vec![], 1.0)]);
        while !starts.is_empty() {
            let share = starts.iter().map(|(_, paths)| paths).sum::<f64>() / PROBES as f64;
            let (mut survivors, mut credit) = (vec![], -random.f64());
            for (start, paths) in &starts {
                credit += paths / share;
                while credit > 0.0 {
                    credit -= 1.0;
                    let attempt = self.general.attempt(Source::Exhaust(start, Some(&mut random)), walk);
                    attempt.limits.ok_or_else(open)?;
                    let made = &attempt.made[..attempt.made.len().min(start.len() + STRIDE)];
                    let paths = share * made[start.len()..].iter().map(|choice| choice.count as f64).product::<f64>();
                    if made.len() < attempt.made.len() {
                        survivors.push((made.iter().map(|choice| choice.taken).collect::<Vec<_>>(), paths));
                        continue;
                    }
                    let draft = attempt.draft.ok().filter(|draft| !draft.is_empty());
                    let instances = draft.map_or(0, |draft| fire(&self.general, draft).cases.len());
                    total += paths * (1 + INSTANCE * instances) as f64;
                }
            }
            starts = if total > most as f64 { vec![] } else { survivors };
        }
        Ok(total)
    }

    /// Goes on from the draft that `path` leads to, and says whether the walk is over.
    fn advance(&mut self, walk: Walk, path: &mut Vec<usize>, covered: &mut Covered) -> Result<bool, Halt> {
        let (mut work, queries) = (0, self.solver.queries());
        while work + QUERY * (self.solver.queries() - queries) < STAGE_WORK {
            let mut attempt = self.general.attempt(Source::Exhaust(path, None), walk);
            covered.limits.append(&mut attempt.limits.ok_or_else(open)?);
            work += 1;
            if let Some(draft) = attempt.draft.ok().filter(|draft| !draft.is_empty()) {
                work += INSTANCE * self.draft(draft, covered)?;
            }
            while attempt.made.pop_if(|choice| choice.taken + 1 == choice.count).is_some() {}
            *path = attempt.made.iter().map(|choice| choice.taken).collect();
            let Some(last) = path.last_mut() else { return Ok(true) };
            *last += 1;
        }
        Ok(false)
    }

    /// Proves each firing on a draft, and gives their number.
    fn draft(&mut self, draft: Draft, covered: &mut Covered) -> Result<usize, Halt> {
        let relative = |(tensor, unit): &(Tensor, f64)| Some(unit / tensor.to_f64s().ok()?.first()?.abs());
        let slack = draft.approximate.iter().map(relative).sum::<Option<f64>>().filter(|slack| *slack <= MAX_SLACK);
        let (numerics, markers) = (self.general.rule.item.numerics, draft.markers.clone());
        let claim = Claim { numerics, slack: slack.ok_or_else(open)?, markers };
        *self.witnessed = *self.witnessed || !fire(&self.written, draft.clone()).cases.is_empty();
        let firings = fire(&self.general, draft.clone());
        if firings.incomplete {
            return Err(Halt::TooLong);
        }
        // With real elements in its constants, the rule might fire here.
        if let Some(Reason::Invalid(error)) = firings.miss.as_ref().map(|miss| &miss.reason)
            && matches!(error.root(), OpError::Blocked(Need::Values(_)))
        {
            return Err(needs_elements());
        }
        for case in &firings.cases {
            match self.solver.equal(self.general.library, &case.left, &case.right, &claim) {
                Answer::Equal => {}
                Answer::Unknown(why) => return Err(Halt::Unproved(why)),
                Answer::Differ(inputs) => return Err(self.suspected(draft, case, &inputs)),
            }
            let inputs = case.left.inputs.iter().filter_map(|input| input.declared.dtype());
            let dtypes: Vec<DType> = inputs
                .chain(claim.markers.iter().filter(|_| case.left.inputs.is_empty()).map(|own| own.dtype))
                .collect();
            let all = case.left.nodes.iter().filter_map(|node| node.results.first()?.ty.dtype());
            let first = dtypes.iter().copied().chain(all).find(|dtype| *dtype != DType::Bool);
            covered.first = covered.first.or(first).or(Some(DType::Bool));
            covered.dtypes.extend(dtypes);
        }
        Ok(firings.cases.len())
    }

    /// Only the evaluator refutes, and only where the written rule fires.
    fn suspected(&self, draft: Draft, case: &Case, inputs: &[Tensor]) -> Halt {
        // Constants were inputs to the solver, and with these values the rule might not fire.
        let fires = case.left.inputs.iter().all(|input| !case.left[input.value].constant)
            && fire(&self.written, draft).cases.iter().any(|own| own.left == case.left && own.right == case.right);
        match self.written.judge(case, inputs) {
            Finding::Differ(found) if fires => Halt::Refuted(self.written.as_test(case, found)),
            Finding::Differ(_) => Halt::Unproved("it relies on a condition that a proof passes over".into()),
            _ => Halt::Unproved("the solver suspects inputs that show no fault".into()),
        }
    }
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

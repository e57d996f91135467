//! A proof within bounds: every instance is built, and the solver shows its sides equal for all values.

use std::collections::BTreeSet;

use fastrand::Rng;
use itertools::Itertools;
use rulec_dsl::{Library, Need, Rule, Stop};
use rulec_ir::{DType, Dim, Tensor};
use rulec_rules::Reason;

use crate::case::{Case, fire};
use crate::choices::Source;
use crate::general::{self, CONTENTS, CONTENTS_AND_SHAPES};
use crate::generate::{BOUND, Draft, ORDINARY, Problem, Walk, has_runs};
use crate::prove::{Answer, Claim, Solver};
use crate::{Finding, Verdict};

/// The most work that a walk through all shapes may take. A draft counts 1.
const MAX_WORK: usize = 700_000;
/// The most for a walk that only adds dtypes.
const SPARE_WORK: usize = 60_000;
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
    limits: BTreeSet<String>,
}

fn listed(dtypes: &BTreeSet<DType>) -> String {
    ORDINARY.iter().filter(|dtype| dtypes.contains(dtype)).sorted().join(" ")
}

fn proved(parts: impl IntoIterator<Item = String>) -> Verdict {
    let parts = ["all values".to_string()].into_iter().chain(parts);
    Verdict::Proved { bounds: parts.filter(|part| !part.is_empty()).join("; ") }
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
}

/// The rule, in a library that lasts for a part of a walk.
struct Stage<'a> {
    written: Problem<'a>,
    /// One that fires wherever that does.
    general: Problem<'a>,
    solver: &'a mut Solver,
    witnessed: &'a mut bool,
}

/// `Proved` or `Refuted`, or why it is neither.
pub fn exhaust(library: &Library, rule: &Rule, solver: &mut Solver) -> Result<Verdict, String> {
    let mut prover = Prover { library, rule, ignored: CONTENTS_AND_SHAPES, solver, witnessed: false };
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
        let walk = Walk { pointwise: true, rank: 1, sizes: &[1], ..Walk::FULL };
        let covered = self.longest(walk, MAX_WORK / 4)?;
        covered.first.ok_or_else(open)?;
        Ok(proved(["all ranks and sizes".into(), listed(&covered.dtypes)].into_iter().chain(covered.limits)))
    }

    /// Goes through all shapes in one dtype, and through all dtypes in a few shapes, unless all of both are few.
    fn bounded(&mut self) -> Result<Verdict, Halt> {
        let none = || Halt::Unproved("it has no instance within the bounds of a proof".into());
        let shapes = |rank| format!("ranks up to {rank}; free sizes 0 to {BOUND}");
        match self.walk(Walk::FULL, SPARE_WORK) {
            Ok(all) if all.first.is_some() && self.witnessed => {
                return Ok(proved([shapes(BOUND), listed(&all.dtypes)].into_iter().chain(all.limits)));
            }
            Ok(_) | Err(Halt::TooLong) => {}
            Err(halt) => return Err(halt),
        }
        let (mut few, mut few_shapes) = (Covered::default(), String::new());
        for (rank, sizes) in [(2, &[2][..]), (3, &[2]), (2, &[1, 2]), (4, &[2])] {
            match self.walk(Walk { rank, sizes, run: 2, ..Walk::FULL }, SPARE_WORK) {
                Ok(covered) if covered.first.is_some() && !self.witnessed => return Err(none()),
                Ok(covered) if covered.first.is_some() => {
                    (few, few_shapes) = (covered, format!("ranks up to {rank} and size {}", sizes.iter().join(" or ")));
                    break;
                }
                Ok(_) | Err(Halt::TooLong) => {}
                Err(halt) => return Err(halt),
            }
        }
        for rank in [BOUND, BOUND + 1] {
            self.witnessed = false;
            let walk = Walk { rank, dtype: Some(few.first.unwrap_or(DType::F32)), ..Walk::FULL };
            let mut all = self.longest(walk, MAX_WORK)?;
            if all.first.is_none() || !self.witnessed {
                continue;
            }
            let mut dtypes = listed(&all.dtypes);
            if !few.dtypes.is_subset(&all.dtypes) {
                dtypes += &format!(", and {} at {few_shapes}", listed(&(&few.dtypes - &all.dtypes)));
                all.limits.extend(few.limits.into_iter().filter(|limit| !limit.starts_with("runs")));
            }
            return Ok(proved([shapes(rank), dtypes].into_iter().chain(all.limits)));
        }
        Err(none())
    }

    /// The walk with the longest runs that the work allows.
    fn longest(&mut self, walk: Walk, most: usize) -> Result<Covered, Halt> {
        if !has_runs(self.rule) {
            return self.walk(walk, most);
        }
        match self.walk(walk, most / 4) {
            Err(Halt::TooLong) => self.walk(Walk { run: 2, ..walk }, most),
            done => done,
        }
    }

    fn staged<T>(&mut self, work: impl FnOnce(Stage) -> Result<T, Halt>) -> Result<T, Halt> {
        let (library, key) = self.library.blank_copy(self.rule.key);
        let rule = library.rule(key).ok_or_else(open)?;
        let general = general::without(&library, &rule, self.ignored).ok_or_else(needs_elements)?;
        let (written, general) =
            (Problem::new(&library, &rule), Problem::for_walks(&library, &rule, &general, self.ignored));
        work(Stage { written, general, solver: self.solver, witnessed: &mut self.witnessed })
    }

    fn walk(&mut self, walk: Walk, most: usize) -> Result<Covered, Halt> {
        if self.staged(|stage| stage.estimate(walk))? > most as f64 {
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
    fn estimate(&self, walk: Walk) -> Result<f64, Halt> {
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
            starts = if total > MAX_WORK as f64 { vec![] } else { survivors };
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
        if let Some(Reason::Invalid(why)) = firings.miss.as_ref().map(|miss| &miss.reason)
            && why.contains(&Stop::Blocked(Need::Values(vec![])).to_string())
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
            let verdict = exhaust(&library, &library.rule(key).unwrap(), &mut solver);
            assert!(!matches!(verdict, Ok(Verdict::Proved { .. })), "{}: {verdict:?}", key.name);
        }
    }
}

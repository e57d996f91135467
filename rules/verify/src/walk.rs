//! One walk through all the generator's choices, with a proof for each instance that it meets.

use std::collections::BTreeSet;

use fastrand::Rng;
use rulec_dsl::{Library, Need, Rule};
use rulec_ir::{DType, Dim, OpError, Tensor};
use rulec_rules::Reason;

use crate::case::{Case, Firings, fire, with_weights};
use crate::choices::Source;
use crate::general::{self, Ignored};
use crate::generate::{Aim, Draft, Limit, Problem, Walk};
use crate::judge::Finding;
use crate::prove::{Answer, Claim, Solver};
use crate::values::Draw;

/// The work after which a walk goes on in a blank library, since one keeps all the instances that it is asked for.
const STAGE_WORK: usize = 100_000;
/// The work of an instance and of a question to Z3. A draft counts 1.
const INSTANCE: usize = 8;
const QUERY: usize = 100;
const PROBES: usize = 60;
const WITNESS_TRIES: u64 = 40;
const STRIDE: usize = 3;
/// A `~c` with fewer digits would excuse more than rounding.
const MAX_SLACK: f64 = 1e-4;

/// Why a walk ended early.
pub enum Halt {
    TooLong,
    Unproved(String),
    /// Z3 has reached its limit, as it would again in another walk.
    Undecided(String),
    /// The sides differ where only a condition that the walk passes over keeps the rule from firing.
    NeedsCondition,
    Refuted(String),
}

pub fn open() -> Halt {
    Halt::Unproved("it has a setting or constant that can only be sampled".into())
}

fn needs_elements() -> Halt {
    Halt::Unproved("its result depends on the elements of a constant".into())
}

/// What a walk went through.
#[derive(Default)]
pub struct Covered {
    /// The first instance's first dtype, other than `bool` where it has one, if there was an instance.
    pub first: Option<DType>,
    pub dtypes: BTreeSet<DType>,
    pub limits: BTreeSet<Limit>,
    /// Whether the written rule has fired. If it never does, the walk says nothing of it.
    pub is_witnessed: bool,
    /// How many drafts the rule has fired on.
    pub drafts: u64,
    pub work: usize,
}

impl Draft {
    /// Empty results have no elements to differ in, and the matcher checks their types.
    fn is_empty(&self) -> bool {
        let mut results = self.graph.output_values().flat_map(|value| &self.graph[value.node].results);
        results.all(|info| info.ty.dims().contains(&Dim::ZERO))
    }
}

/// The rule, in a library that lasts for a part of a walk.
pub struct Stage<'a> {
    written: Problem<'a>,
    /// One that fires wherever that does.
    general: Problem<'a>,
    solver: &'a mut Solver,
}

pub struct Walker<'a> {
    pub library: &'a Library,
    pub rule: &'a Rule,
    pub ignored: Ignored,
    pub solver: &'a mut Solver,
}

impl Walker<'_> {
    pub fn staged<T>(&mut self, is_blank: bool, work: impl FnOnce(&mut Stage) -> Result<T, Halt>) -> Result<T, Halt> {
        let blank = is_blank.then(|| self.library.blank_copy(self.rule.key));
        let forward = blank.as_ref().map(|(library, key)| library.rule(*key).ok_or_else(open)).transpose()?;
        let copy = forward.map(|rule| rule.reversed.clone().filter(|_| !self.rule.item.both_ways).unwrap_or(rule));
        let (library, rule) =
            (blank.as_ref().map_or(self.library, |(own, _)| own), copy.as_deref().unwrap_or(self.rule));
        let general = general::without(library, rule, self.ignored).ok_or_else(needs_elements)?;
        let general = Problem::for_walks(library, rule, &general, self.ignored);
        work(&mut Stage { written: Problem::new(library, rule), general, solver: self.solver })
    }

    /// Goes through all of `walk`, unless that would take more than about `most` work.
    pub fn walk(&mut self, walk: Walk, most: usize) -> Result<Covered, Halt> {
        let mut probed = Covered::default();
        let estimate = self.staged(false, |stage| stage.estimate(walk, most, &mut probed))?;
        if estimate > most as f64 {
            return Err(Halt::TooLong);
        }
        // Going through so many instances is not worth the small chance that the written rule fires on one.
        if !probed.is_witnessed && probed.drafts > WITNESS_TRIES && !walk.pointwise {
            return Ok(probed);
        }
        let (mut path, mut covered) = (vec![], Covered { is_witnessed: probed.is_witnessed, ..Covered::default() });
        // The estimate may fall short.
        let most = most + most / 2;
        while covered.work < most {
            let until = (covered.work + STAGE_WORK).min(most);
            if self.staged(covered.work > 0, |stage| stage.advance(walk, &mut path, &mut covered, until))? {
                return Ok(covered);
            }
        }
        Err(Halt::TooLong)
    }
}

impl Stage<'_> {
    /// Estimates a walk's work from random paths. Few of those get far, so after each [`STRIDE`] choices new ones set
    /// out from where the survivors are, each standing for an equal share of the paths that reach that depth.
    fn estimate(&self, walk: Walk, most: usize, probed: &mut Covered) -> Result<f64, Halt> {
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
                    let instances = draft.map_or(0, |draft| self.firings(&draft, probed).cases.len());
                    total += paths * (1 + INSTANCE * instances) as f64;
                }
            }
            starts = if total > most as f64 { vec![] } else { survivors };
        }
        Ok(total)
    }

    /// Goes on from the draft that `path` leads to, `until` that much work is done. Says whether the walk is over.
    pub fn advance(
        &mut self,
        walk: Walk,
        path: &mut Vec<usize>,
        covered: &mut Covered,
        until: usize,
    ) -> Result<bool, Halt> {
        while covered.work < until {
            let mut attempt = self.general.attempt(Source::Exhaust(path, None), walk);
            covered.limits.append(&mut attempt.limits.ok_or_else(open)?);
            covered.work += 1;
            if let Some(draft) = attempt.draft.ok().filter(|draft| !draft.is_empty()) {
                let queries = self.solver.queries();
                let instances = self.draft(draft, walk, covered)?;
                covered.work += INSTANCE * instances + QUERY * (self.solver.queries() - queries);
            }
            while attempt.made.pop_if(|choice| choice.taken + 1 == choice.count).is_some() {}
            *path = attempt.made.iter().map(|choice| choice.taken).collect();
            let Some(last) = path.last_mut() else { return Ok(true) };
            *last += 1;
        }
        Ok(false)
    }

    /// Proves each firing on a draft, and gives their number.
    fn draft(&mut self, draft: Draft, walk: Walk, covered: &mut Covered) -> Result<usize, Halt> {
        let relative = |(tensor, unit): &(Tensor, f64)| Some(unit / tensor.to_f64s().ok()?.first()?.abs());
        let slack = draft.approximate.iter().map(relative).sum::<Option<f64>>().filter(|slack| *slack <= MAX_SLACK);
        let (numerics, markers) = (self.general.rule.item.numerics, draft.markers.clone());
        let claim = Claim { numerics, slack: slack.ok_or_else(open)?, markers, may_ask: walk.op.is_none() };
        let firings = self.firings(&draft, covered);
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
                Answer::TooHard(why) => return Err(Halt::Undecided(why)),
                Answer::Unknown(why) => return Err(self.sampled(&draft, case).unwrap_or(Halt::Unproved(why))),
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

    fn firings(&self, draft: &Draft, covered: &mut Covered) -> Firings {
        let firings = fire(&self.general, draft.clone());
        if !firings.cases.is_empty() {
            covered.drafts += 1;
            covered.is_witnessed = covered.is_witnessed || self.witnesses(draft, covered.drafts);
        }
        firings
    }

    /// Whether the written rule fires on the draft: as it is, or with weights in its constants. A condition on typical
    /// sizes may also need some of them to be symbols, which a run can then give the draft's own sizes.
    fn witnesses(&self, draft: &Draft, seed: u64) -> bool {
        let fires = |draft: Draft| !fire(&self.written, draft).cases.is_empty();
        let mut random = Rng::with_seed(seed);
        fires(draft.clone())
            || with_weights(&self.written, &draft.graph, &mut random).is_some_and(|graph| {
                let symbols = if seed.is_multiple_of(3) { 0 } else { random.u8(1..4) << 2 };
                fires(Draft { graph, symbols, ..draft.clone() })
            })
    }

    /// Looks for a counterexample in an instance that the solver has no answer for.
    fn sampled(&self, draft: &Draft, case: &Case) -> Option<Halt> {
        let mut random = Rng::with_seed(1);
        let draws = Draw::of(Aim::Plain).iter().filter_map(|&draw| self.written.inputs(&case.left, draw, &mut random));
        draws.map(|inputs| self.suspected(draft.clone(), case, &inputs)).find(|halt| matches!(halt, Halt::Refuted(_)))
    }

    /// Only the evaluator refutes, and only where the written rule fires.
    fn suspected(&self, draft: Draft, case: &Case, inputs: &[Tensor]) -> Halt {
        // Constants were inputs to the solver, and with these values the rule might not fire.
        let fires = case.left.inputs.iter().all(|input| !case.left[input.value].constant)
            && fire(&self.written, draft).cases.iter().any(|own| own.left == case.left && own.right == case.right);
        match case.unless_endless(self.written.library, || self.written.judge(case, inputs)) {
            Some(Finding::Differ(found)) if fires => Halt::Refuted(self.written.as_test(case, found)),
            Some(Finding::Differ(_)) => Halt::NeedsCondition,
            _ => Halt::Unproved("the solver suspects inputs that show no fault".into()),
        }
    }
}

//! Tests a rule on samples: small ones first, and then some at each place where rules are known to break.

use fastrand::Rng;
use rulec_ir::Name;
use rustc_hash::FxHashSet;

use crate::case::{Case, Difference};
use crate::choices::hash;
use crate::generate::{Aim, Problem, has_runs};
use crate::judge::Finding;
use crate::loss::{Loss, tolerance};
use crate::search::{Sample, Search};
use crate::values::Draw;
use crate::verdict::Verdict;
use crate::written;

/// How hard to test. It counts work and not time, so that a verdict is the same on every machine.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    pub seed: u64,
    small: Budget,
    /// For each of the places where rules break.
    aimed: Option<Budget>,
    /// The most drafts in search of the first instance, once one round of all the aims has found none.
    last_attempts: usize,
}

#[derive(Clone, Copy, Debug)]
struct Budget {
    instances: usize,
    /// The most drafts, once there is an instance.
    attempts: usize,
}

impl Effort {
    /// The first round, for a rule with no proof by indices.
    pub const FULL: Effort = Effort {
        seed: 0,
        small: Budget { instances: 400, attempts: 3_000 },
        aimed: Some(Budget { instances: 57, attempts: 1_400 }),
        last_attempts: 100_000,
    };

    /// For a rule that has such a proof. That covers all shapes, and leaves to the tests only what small ones show.
    pub(crate) fn beside_proof(self) -> Effort {
        let (small, aimed) = (Budget { instances: 150, attempts: 1_500 }, Budget { instances: 20, attempts: 250 });
        Effort { small, aimed: Some(aimed), ..self }
    }

    /// The second round, which is longer for a rule that rests on its tests alone.
    pub(crate) fn again(self, is_bounded: bool) -> Effort {
        let small = Budget { instances: 400, attempts: if is_bounded { 2_000 } else { 8_000 } };
        Effort { seed: hash((self.seed, "again")), small, aimed: None, last_attempts: FIRST_ATTEMPTS }
    }
}

/// The drafts in search of the first instance, before the aims have their turn.
const FIRST_ATTEMPTS: usize = 10_000;
/// Instances smaller than this are cheap, so more of them are drawn.
const NODES_PER_INSTANCE: usize = 12;
/// Those that come to more primitives than this are dear, so fewer are drawn.
const STEPS_PER_INSTANCE: usize = 30;
/// The work of all runs for one aim, and that of a run which is not started.
const AIM_WORK: usize = 2_500_000;
const MAX_RUN_WORK: usize = 1 << 22;
/// The share of instances that a lossy rule must keep within its tolerance. A few always show a large error, as where
/// the result has one element, and that is next to 0.
const SHARE_WITHIN: f64 = 0.9;

/// The runs that one aim may give up as endless, each of which has taken long.
const MOST_ENDLESS: usize = 8;
const ENDLESS: &str = "a loop takes too many trips";

/// What the tests of a rule have shown, if they have not refuted it.
pub struct Passed {
    pub instances: usize,
    /// Those of the instances.
    pub ops: FxHashSet<Name>,
    /// That which [`SHARE_WITHIN`] of a lossy rule's instances keep to.
    pub error: Option<f64>,
}

struct Tester<'a> {
    problem: &'a Problem<'a>,
    random: Rng,
    held: usize,
    /// How many runs it has given up.
    endless: usize,
    ops: FxHashSet<Name>,
    /// Whether an instance with elements has run.
    is_telling: bool,
    obstacle: Option<String>,
    needs_more_elements: bool,
    losses: Vec<(Loss, Case)>,
}

pub fn test(problem: &Problem, effort: Effort) -> Result<Passed, Verdict> {
    let random = Rng::with_seed(!effort.seed);
    let mut tester = Tester {
        problem,
        random,
        held: 0,
        endless: 0,
        ops: FxHashSet::default(),
        is_telling: false,
        obstacle: None,
        needs_more_elements: false,
        losses: vec![],
    };
    let mut plain = Search::new(problem, Aim::Plain, effort.seed);
    let mut nearest = None;
    for first_attempts in [FIRST_ATTEMPTS, effort.last_attempts] {
        tester.sample(&mut plain, effort.small, first_attempts)?;
        for aim in Aim::HARD.into_iter().filter(|&aim| is_worth(problem, aim)) {
            let Some(budget) = effort.aimed else { break };
            let mut search = plain.aimed(aim);
            // A rule that only large operands fit has all its instances here.
            let is_last_hope = aim == Aim::Edges && !tester.is_telling;
            tester.sample(&mut search, budget, if is_last_hope { FIRST_ATTEMPTS } else { budget.attempts })?;
            tester.needs_more_elements |= is_last_hope && search.too_large > search.attempts / 4;
            nearest = nearest.or(search.nearest);
        }
        if !tester.is_telling {
            tester.try_written()?;
        }
        if tester.is_telling {
            return tester.conclude();
        }
        if tester.obstacle.is_some() || tester.needs_more_elements {
            break;
        }
    }
    let reason = match (tester.obstacle, plain.nearest.or(nearest)) {
        (Some(why), _) => format!("no instance can be run: {why}"),
        _ if tester.held > 0 => "only instances with empty results were found".into(),
        (None, Some(miss)) if !tester.needs_more_elements => {
            let source = problem.library.source(miss.site.item, miss.site.span);
            format!("no instance was found; the nearest stopped at `{source}`: {}", miss.reason)
        }
        _ if tester.needs_more_elements => {
            format!(
                "it needs larger operands than are generated, which have up to {} elements",
                Aim::Edges.most_elements()
            )
        }
        _ => "no instance was found that is well typed and replaces something".into(),
    };
    Err(Verdict::Unknown { reason })
}

fn is_worth(problem: &Problem, aim: Aim) -> bool {
    match aim {
        Aim::Edges => !problem.vocabulary.sizes(usize::MAX).is_empty(),
        Aim::Many => has_runs(problem.rule) || problem.has_parts(),
        Aim::Modes => problem.has_open_settings(),
        _ => true,
    }
}

impl Tester<'_> {
    fn sample(&mut self, search: &mut Search, budget: Budget, first_attempts: usize) -> Result<(), Verdict> {
        let (mut limit, mut is_telling, mut nodes, mut work) = (first_attempts, false, 0, 0);
        let (mut steps, most_endless) = (0, self.endless + MOST_ENDLESS);
        let is_aimed = search.aim != Aim::Plain;
        let most_work = match (search.aim, &self.problem.vocabulary) {
            (Aim::Long, words) if words.has_short_integers() => 24 * AIM_WORK,
            (Aim::Long, words) if words.has_casts => 5 * AIM_WORK,
            _ => AIM_WORK,
        };
        for drawn in 0.. {
            let has_enough = drawn >= budget.instances && nodes >= budget.instances * NODES_PER_INSTANCE;
            if has_enough || is_telling && steps > budget.instances * STEPS_PER_INSTANCE || is_aimed && work > most_work
            {
                break;
            }
            if self.endless >= most_endless {
                break;
            }
            let Some(Sample { made, cases, .. }) = search.next(limit) else { break };
            let mut agreed = false;
            for case in cases {
                nodes += case.left.nodes.len();
                steps += case.steps(self.problem.library);
                let run = case.work(self.problem.library);
                if run > MAX_RUN_WORK {
                    search.too_large += 1;
                    continue;
                }
                let (draws, has_elements) = (Draw::of(search.aim), case.has_elements());
                let draws =
                    &draws[..if case.left.inputs.is_empty() { 1 } else { (AIM_WORK / run).clamp(3, draws.len()) }];
                work += run * draws.len();
                let ran = match self.problem.is_lossy() {
                    true => self.measure(case),
                    false => match self.run(&case, draws) {
                        Ok(ran) => ran,
                        Err(difference) => {
                            let (case, difference) = self.problem.shrink(search.aim, made, case, difference);
                            return Err(Verdict::Refuted { test: self.problem.as_test(&case, difference) });
                        }
                    },
                };
                agreed |= ran;
                if ran && has_elements && !is_telling {
                    (is_telling, self.is_telling, limit) = (true, true, search.attempts + budget.attempts);
                }
            }
            self.held += usize::from(agreed);
        }
        Ok(())
    }

    /// For a rule whose sizes are tied in ways that the search does not find.
    fn try_written(&mut self) -> Result<(), Verdict> {
        let problem = self.problem;
        let can_run = |case: &Case| case.has_elements() && case.work(problem.library) <= MAX_RUN_WORK;
        for case in written::cases(problem).into_iter().filter(can_run) {
            let ran = match problem.is_lossy() {
                true => self.measure(case),
                false => self
                    .run(&case, Draw::of(Aim::Plain))
                    .map_err(|difference| Verdict::Refuted { test: problem.as_test(&case, difference) })?,
            };
            self.is_telling |= ran;
            self.held += usize::from(ran);
        }
        Ok(())
    }

    /// Whether both sides ran on some of the inputs.
    fn run(&mut self, case: &Case, draws: &[Draw]) -> Result<bool, Difference> {
        let mut ran = false;
        for &draw in draws {
            let Some(inputs) = self.problem.inputs(&case.left, draw, &mut self.random) else { continue };
            let Some(finding) = case.unless_endless(self.problem.library, || self.problem.judge(case, &inputs)) else {
                (self.obstacle, self.endless) = (Some(ENDLESS.into()), self.endless + 1);
                break;
            };
            match finding {
                Finding::Agree => ran = true,
                Finding::Unbound(why) => self.obstacle = Some(why),
                Finding::Differ(difference) => return Err(difference),
            }
        }
        if ran {
            self.ops.extend(case.left.ops().map(|node| node.op));
        }
        Ok(ran)
    }

    fn measure(&mut self, case: Case) -> bool {
        let loss = case.unless_endless(self.problem.library, || self.problem.loss(&case, &mut self.random));
        self.endless += usize::from(loss.is_none());
        match loss.unwrap_or_else(|| Err(ENDLESS.into())) {
            Ok(loss) if case.has_elements() => self.losses.push((loss, case)),
            Ok(_) => {}
            Err(why) => {
                self.obstacle = Some(why);
                return false;
            }
        }
        true
    }

    fn conclude(mut self) -> Result<Passed, Verdict> {
        self.losses.sort_by(|(a, _), (b, _)| a.error.total_cmp(&b.error));
        let at = (self.losses.len() as f64 * SHARE_WITHIN) as usize;
        let (error, allowed) = (self.losses.get(at).map(|(loss, _)| loss.error), tolerance(self.problem.rule));
        let Some(error) = error.filter(|&error| error > allowed) else {
            return Ok(Passed { instances: self.held, ops: self.ops, error });
        };
        // The smallest instance that is beyond the tolerance, unless it has too few elements to show much.
        let beyond = self.losses.into_iter().filter(|(loss, _)| loss.error > allowed);
        let size = |(loss, case): &(Loss, Case)| (loss.elements < 4, case.work(self.problem.library));
        let (loss, case) = beyond.min_by_key(size).expect("the one that was measured is among them");
        let heading = format!(
            "// One instance in ten is off by {error:.1e} of its result or more. {}\n",
            self.problem.allowance()
        );
        Err(Verdict::Refuted { test: heading + &self.problem.written_as_test(&case, loss.worst) })
    }
}

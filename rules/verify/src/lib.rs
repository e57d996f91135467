//! Tests and proves rewrite rules, with nothing from the author but the rule.
//!
//! The generator drafts left sides from the patterns, the real matcher gives their right sides, and the judge holds the
//! two to the rule's numerics class. A proof walks through all the generator's choices, and asks the solver of each.

mod case;
mod choices;
mod counterexample;
mod exhaust;
mod flow;
mod general;
mod generate;
mod judge;
mod prove;
mod search;
mod trace;
mod values;
mod vocabulary;

use fastrand::Rng;
use rulec_dsl::ast::{Argument, ExprKind, Numerics};
use rulec_dsl::pattern::{Ops, Pattern};
use rulec_dsl::{Library, Rule};

use generate::Problem;
use judge::Finding;
pub use prove::Solver;
use search::Search;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It passed its tests, and holds for every instance within the bounds.
    Proved { bounds: String },
    /// It held for this many samples. `unproved` says why an attempt at a proof came to nothing.
    Tested { instances: usize, unproved: Option<String> },
    /// `test` is a counterexample, as a `test` item.
    Refuted { test: String },
    /// No instance could be found and run.
    Unknown { reason: String },
    /// It promises no equality.
    Exempt { reason: &'static str },
}

impl Verdict {
    pub fn name(&self) -> &'static str {
        match self {
            Verdict::Proved { .. } => "proved",
            Verdict::Tested { .. } => "tested",
            Verdict::Refuted { .. } => "refuted",
            Verdict::Unknown { .. } => "unknown",
            Verdict::Exempt { .. } => "exempt",
        }
    }
}

/// How hard to test. It counts work and not time, so that a verdict is the same on every machine.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    pub seed: u64,
    instances: usize,
    /// The most drafts, once there is an instance.
    attempts: usize,
    /// The most drafts in search of the first.
    first_attempts: usize,
}

impl Effort {
    /// For a rule that is about to be applied.
    pub const QUICK: Effort = Effort { seed: 0, instances: 100, attempts: 2000, first_attempts: 8000 };
    pub const FULL: Effort = Effort { seed: 0, instances: 400, attempts: 12_000, first_attempts: 100_000 };

    /// For a rule that has no proof, and so rests on its tests alone.
    fn again(self) -> Effort {
        Effort { seed: choices::hash((self.seed, "again")), attempts: self.attempts / 2, ..self }
    }
}

/// Instances smaller than this are cheap, so more of them are drawn.
const NODES_PER_INSTANCE: usize = 12;
/// Sets of inputs for each instance: one of each flavour, and two that mix them.
const ROUNDS: usize = 9;

/// Whether the rule is `y @ ... => on(device, y)`. One that also rewrites what it places is held to its class.
fn is_only_placed(rule: &Rule) -> bool {
    let (ExprKind::Call(_, arguments), [root]) = (&rule.item.replacement.kind, &rule.item.roots[..]) else {
        return false;
    };
    let (Some(Argument::Positional(placed)), ExprKind::Bind(name, _)) = (arguments.last(), &root.kind) else {
        return false;
    };
    placed.as_name() == Some(name.name)
}

/// Whether the pattern can match only at an op that makes or uses a variable's handle.
fn handles_variable(library: &Library, pattern: &Pattern) -> bool {
    match pattern {
        Pattern::Bind(_, inner) => handles_variable(library, inner),
        Pattern::Alternatives(choices) => choices.iter().all(|choice| handles_variable(library, choice)),
        Pattern::Op(pattern) => matches!(&pattern.ops, Ops::Listed(ops)
            if ops.iter().all(|&op| library.op(op).is_some_and(|(_, op)| op.handles_variable()))),
        _ => false,
    }
}

fn exemption(rule: &Rule) -> Option<&'static str> {
    if rule.item.numerics == Numerics::Lossy {
        return Some("it is lossy");
    }
    let ExprKind::Call(callee, _) = &rule.item.replacement.kind else { return None };
    match callee.as_name().as_deref() {
        Some("remark" | "error") => Some("it replaces nothing"),
        Some("on") if is_only_placed(rule) => Some("it only places a node"),
        _ => None,
    }
}

/// Tests `rule`. Given a solver, it then tries to prove it, and failing that tests it more.
pub fn verify(library: &Library, rule: &Rule, effort: Effort, solver: Option<&mut Solver>) -> Verdict {
    if let Some(reason) = exemption(rule) {
        return Verdict::Exempt { reason };
    }
    if rule.roots.iter().any(|root| handles_variable(library, root.pattern())) {
        return Verdict::Exempt { reason: "it is about variables, which only a session has" };
    }
    let problem = Problem::new(library, rule);
    let instances = match test(&problem, effort) {
        Ok(passed) => passed,
        Err(verdict) => return verdict,
    };
    match solver.map(|solver| exhaust::exhaust(library, rule, solver)).transpose() {
        Ok(Some(verdict)) => verdict,
        Ok(None) => Verdict::Tested { instances, unproved: None },
        Err(why) => match test(&problem, effort.again()) {
            Err(refuted @ Verdict::Refuted { .. }) => refuted,
            more => Verdict::Tested { instances: instances + more.unwrap_or(0), unproved: Some(why) },
        },
    }
}

/// How many instances held.
fn test(problem: &Problem, effort: Effort) -> Result<usize, Verdict> {
    let (mut search, mut random) = (Search::new(problem, effort.seed), Rng::with_seed(!effort.seed));
    let (mut held, mut telling, mut obstacle, mut limit) = (0, false, None, effort.first_attempts);
    let mut nodes = 0;
    for drawn in 0.. {
        if drawn >= effort.instances && nodes >= effort.instances * NODES_PER_INSTANCE {
            break;
        }
        let Some(sample) = search.next(limit) else { break };
        let mut agreed = false;
        nodes += sample.cases.iter().map(|case| case.left.nodes.len()).sum::<usize>();
        for case in sample.cases {
            let mut ran = false;
            for round in 0..if case.left.inputs.is_empty() { 1 } else { ROUNDS } {
                let Some(inputs) = problem.inputs(&case.left, round, &mut random) else { continue };
                match problem.judge(&case, &inputs) {
                    Finding::Agree => ran = true,
                    Finding::Unbound(why) => obstacle = Some(why),
                    Finding::Differ(difference) => {
                        let (case, difference) = problem.shrink(sample.made, case, difference);
                        return Err(Verdict::Refuted { test: problem.as_test(&case, difference) });
                    }
                }
            }
            agreed |= ran;
            if ran && !telling && case.has_elements() {
                (telling, limit) = (true, search.attempts + effort.attempts);
            }
        }
        held += usize::from(agreed);
    }
    telling.then_some(held).ok_or_else(|| {
        let reason = match (obstacle, &search.nearest) {
            (Some(why), _) => format!("no instance can be run: {why}"),
            _ if held > 0 => "only instances with empty results were found".into(),
            (None, Some(miss)) => {
                let source = problem.library.source(miss.site.item, miss.site.span);
                format!("no instance was found; the nearest stopped at `{source}`: {}", miss.reason)
            }
            (None, None) => "no instance was found that is well typed and replaces something".into(),
        };
        Verdict::Unknown { reason }
    })
}

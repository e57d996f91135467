//! Tests and proves rewrite rules, with nothing from the author but the rule.
//!
//! The generator drafts left sides from the patterns, the real matcher gives their right sides, and the judge holds the
//! two to the rule's numerics class. A rule that passes is then run on terms, for a proof at all ranks and sizes.
//! Failing that, a walk through all the generator's choices asks the solver of each, for a proof within bounds.

mod arithmetic;
mod case;
mod choices;
mod counterexample;
mod exhaust;
mod flow;
mod general;
mod generate;
mod in_place;
mod judge;
mod loss;
mod narrow;
mod prove;
mod search;
mod testing;
mod trace;
mod universal;
mod values;
mod verdict;
mod vocabulary;
mod walk;
mod written;

use rulec_dsl::{Library, Rule};

pub use exhaust::Bounds;
use generate::Problem;
pub use in_place::InPlace;
pub use prove::Solver;
pub use testing::Effort;
use testing::{Passed, test};
pub use verdict::Verdict;

/// Tests `rule`, and then tries to prove it. Without a solver it has only the proofs that need none. A rule that is not
/// proved for all ranks and sizes is tested a second time. A two-way rule gets the weaker verdict of its two ways.
pub fn verify(library: &Library, rule: &Rule, effort: Effort, mut solver: Option<(&mut Solver, Bounds)>) -> Verdict {
    let mut verdict =
        |way: &Rule| one_way(library, way, effort, solver.as_mut().map(|(z3, bounds)| (&mut **z3, *bounds)));
    let forward = verdict(rule);
    match rule.reversed.as_deref().map(verdict) {
        Some(backward) if backward.doubt() > forward.doubt() => backward,
        _ => forward,
    }
}

fn one_way(library: &Library, rule: &Rule, effort: Effort, solver: Option<(&mut Solver, Bounds)>) -> Verdict {
    if let Some(reason) = general::exemption(library, rule) {
        return Verdict::Exempt { reason };
    }
    let problem = Problem::new(library, rule);
    let has_proof = is_proved(library, rule);
    let first = match test(&problem, if has_proof { effort.beside_proof() } else { effort }) {
        Ok(Passed { instances, error: Some(error), .. }) => {
            return Verdict::Measured { instances, error, tolerance: loss::tolerance(rule) };
        }
        Ok(passed) => passed,
        Err(verdict) => return verdict,
    };
    if has_proof {
        return Verdict::Proved { scope: "all values; all ranks, sizes and counts".into() };
    }
    let walked = solver.map(|(solver, bounds)| exhaust::exhaust(library, rule, solver, bounds));
    if let Some(Ok(verdict @ (Verdict::Proved { .. } | Verdict::Refuted { .. }))) = walked {
        return verdict;
    }
    match (test(&problem, effort.again(matches!(walked, Some(Ok(_))))), walked) {
        (Err(refuted @ Verdict::Refuted { .. }), _) => refuted,
        (_, Some(Ok(bounded))) => bounded,
        (more, walked) => {
            let rounds = Vec::from_iter([first].into_iter().chain(more));
            let is_met = |op| rounds.iter().any(|round| round.ops.contains(op));
            Verdict::Tested {
                instances: rounds.iter().map(|round| round.instances).sum(),
                ops: problem.open_ops().map(|ops| (ops.iter().filter(|&op| is_met(op)).count(), ops.len())),
                unproved: walked.and_then(Result::err),
            }
        }
    }
}

/// Whether the rule, from left to right, has a proof for all ranks, sizes and counts that needs no solver. This
/// runs no test. [`verify`] says `proved` only of a rule that has passed its tests too.
pub fn is_proved(library: &Library, rule: &Rule) -> bool {
    rule.item.numerics != rulec_dsl::ast::Numerics::Lossy && universal::proves(library, rule)
}

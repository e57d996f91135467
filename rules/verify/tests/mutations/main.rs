//! Verification must refute the standard rules once they are broken on purpose.
//!
//! A mutant is taken to change the meaning unless `equivalent.txt` argues that it still holds. So one that passes
//! counts as missed, whatever the verifier thinks of it, and one that is refuted must not be in that file.

mod mutant;

use std::sync::Mutex;
use std::thread;

use rulec_dsl::ast::{Item, Numerics};
use rulec_dsl::{ItemKind, Library};
use rulec_optimize::run_test;
use rulec_verify::{Bounds, Effort, Solver, Verdict, verify};

use mutant::Mutant;

const SEED: u64 = 1;
const EQUIVALENT: &str = include_str!("equivalent.txt");

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Caught,
    Missed,
    Equivalent,
    /// It is listed as equivalent, and has a counterexample.
    Misjudged,
    /// It has no instance, which `verify` reports as a failure too.
    Dead,
    /// `verify` says that it does not check this rule, and a `test` item of its file fails.
    Exempt,
}

fn judge(mutant: &Mutant) -> Outcome {
    let (library, key) = mutant.library().unwrap();
    let (rule, listed) = (library.rule(key).unwrap(), EQUIVALENT.lines().any(|line| line == mutant.title));
    let mut solver = if listed { None } else { Solver::start() };
    let mut tests = library.items(key.file).filter(|item| item.kind == ItemKind::Test);
    let outcome = match (
        verify(&library, &rule, Effort::FULL, solver.as_mut().map(|solver| (solver, Bounds::default()))),
        listed,
    ) {
        (Verdict::Refuted { .. }, false) => Outcome::Caught,
        (Verdict::Refuted { .. }, true) => Outcome::Misjudged,
        (Verdict::Unknown { .. }, _) => Outcome::Dead,
        (Verdict::Exempt { .. }, _) if tests.any(|test| run_test(&library, test).is_err()) => Outcome::Exempt,
        (_, false) => Outcome::Missed,
        (_, true) => Outcome::Equivalent,
    };
    println!("{outcome:?} {:?} {}", mutant.kind, mutant.title);
    outcome
}

fn mutants(wanted: impl Fn(&str) -> bool) -> Vec<Mutant> {
    let library = Library::new(rulec_stdlib::FILES);
    let keys = library.standard_files().iter().flat_map(|&file| library.items(file));
    let rules = keys.filter(|key| key.kind == ItemKind::Rule && wanted(&key.name));
    rules
        .filter(|&key| matches!(library.parse(key), Ok(Item::Rule(rule)) if rule.numerics != Numerics::Lossy))
        .flat_map(|key| mutant::draw(&library, key, SEED))
        .collect()
}

fn assert_caught(mutants: &[Mutant], least: usize) {
    let (pending, outcomes) = (Mutex::new(mutants.iter()), Mutex::new(vec![]));
    let next = || pending.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            let work = || std::iter::from_fn(next).map(judge).for_each(|found| outcomes.lock().unwrap().push(found));
            thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, work).unwrap();
        }
    });
    let outcomes = outcomes.into_inner().unwrap();
    let count = |wanted| outcomes.iter().filter(|outcome| **outcome == wanted).count();
    let [caught, missed, equivalent, dead, exempt] =
        [Outcome::Caught, Outcome::Missed, Outcome::Equivalent, Outcome::Dead, Outcome::Exempt].map(count);
    println!("{caught} caught, {missed} missed, {equivalent} equivalent, {dead} dead, {exempt} exempt");
    assert_eq!(count(Outcome::Misjudged), 0, "equivalent.txt lists a mutant that is refuted");
    assert!(caught >= least && 100 * caught >= 95 * (caught + missed), "too few were caught");
}

#[test]
fn mutants_of_some_rules_are_caught() {
    let some = [
        "fuse_gelu",
        "choose_known_side",
        "merge_transposes",
        "flatten_concat",
        "drop_idle_slice",
        "swap_negated_choice",
    ];
    assert_caught(&mutants(|name| some.contains(&name)), 8);
}

/// `RULES=a,b` narrows it to those rules.
#[test]
#[ignore = "takes minutes"]
fn mutants_of_all_rules_are_caught() {
    match std::env::var("RULES") {
        Ok(names) => assert_caught(&mutants(|name| names.split(',').any(|own| own == name)), 0),
        Err(_) => assert_caught(&mutants(|_| true), 60),
    }
}

//! Files of rules that are known to be right, or wrong.

use rulec_dsl::{ItemKind, Library};
use rulec_verify::{Effort, Solver, Verdict, verify};

const UNSOUND: &str = include_str!("unsound.rules");
const WRONG: &str = include_str!("wrong.rules");
const RIGHT: &str = include_str!("right.rules");
const TOUR: &str = include_str!("../../../spec-tests/language/tour.rules");

fn verdicts(text: &str, effort: Effort, mut solver: Option<Solver>) -> Vec<(String, Verdict)> {
    let mut library = Library::new(rulec_stdlib::FILES);
    let file = library.set_file("test.rules", text);
    assert!(library.check(file).is_empty());
    let rules = library.items(file).filter(|key| key.kind == ItemKind::Rule).map(|key| library.rule(key).unwrap());
    rules.map(|rule| (rule.name().to_string(), verify(&library, &rule, effort, solver.as_mut()))).collect()
}

fn only(rule: &str) -> Verdict {
    let solver = Solver::start().expect("these tests need the `z3` program");
    verdicts(&format!("use onnx\n{rule}"), Effort::QUICK, Some(solver)).remove(0).1
}

#[test]
fn wrong_rules_are_refuted_with_tests_that_check() {
    for (text, effort, least) in [(UNSOUND, Effort::QUICK, 10), (WRONG, Effort::FULL, 30)] {
        let (found, mut pasted) = (verdicts(text, effort, None), text.to_string());
        assert!(found.len() >= least);
        for (name, verdict) in found {
            let Verdict::Refuted { test } = verdict else { panic!("{name}: {verdict:?}") };
            pasted += &test;
        }
        let mut library = Library::new(rulec_stdlib::FILES);
        let file = library.set_file("pasted.rules", &pasted);
        assert!(library.check(file).is_empty(), "{pasted}");
    }
}

#[test]
fn right_rules_hold() {
    for (text, least) in [(TOUR, 8), (RIGHT, 30)] {
        let found = verdicts(text, Effort::FULL, None);
        assert!(found.len() >= least);
        for (name, verdict) in found {
            assert!(matches!(verdict, Verdict::Tested { instances: 1.., .. }), "{name}: {verdict:?}");
        }
    }
}

#[test]
fn a_proof_names_its_bounds() {
    for (rule, bounds) in [
        ("rule halve { (x: f32[_]) / (2: []) => x * 0.5 }", "ranks up to 3; free sizes 0 to 3; f32"),
        ("rule halve { (x: f32) / 2 => x * 0.5 }", "all ranks and sizes; f32"),
        ("rule peek { (x: f32) * (c: const) if splat(c) == 1 => x }", "all ranks and sizes; f32"),
        ("rule slope { -LeakyRelu(-(-(x: f32)), alpha = a) => -LeakyRelu(x, alpha = a) }", "all ranks and sizes; f32"),
        ("rule deep { Transpose(Transpose(x: f32)) if x.rank == 4 => x }", "ranks up to 4; free sizes 0 to 3; f32"),
    ] {
        assert_eq!(only(rule), Verdict::Proved { bounds: format!("all values; {bounds}") }, "{rule}");
    }
}

#[test]
fn the_solver_finds_a_value_that_samples_miss() {
    let verdict = only("rule rare { Equal((x: i32[]) * (7: []), 864197523: []) => bool(false) }");
    assert!(matches!(&verdict, Verdict::Refuted { test } if test.contains("123456789")), "{verdict:?}");
}

#[test]
fn what_can_only_be_sampled_is_never_proved() {
    for rule in [
        "rule slope { LeakyRelu(x: f32[], alpha = a) if a > 0 => LeakyRelu(x, alpha = abs(a)) }",
        "rule peek { (x: f32[]) * (c: const[]) => x * f32(splat(c)) }",
        "rule whole { y @ Slice(x: f32[_], _, _) if y.shape == x.shape => x }",
    ] {
        assert!(matches!(only(rule), Verdict::Tested { unproved: Some(_), .. }), "{rule}");
    }
}

#[test]
fn empty_results_alone_are_no_evidence() {
    assert!(matches!(only("rule hollow { Relu(x) if x.size == 0 => x }"), Verdict::Unknown { .. }));
}

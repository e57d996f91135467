//! Files of rules that are known to be right, or wrong.

use std::sync::Arc;

use rulec_dsl::{ItemKind, Library, Rule};
use rulec_verify::{Bounds, Effort, Solver, Verdict, is_proved, verify};

const UNSOUND: &str = include_str!("unsound.rules");
const WRONG: &str = include_str!("wrong.rules");
const OVERCLAIMED: &str = include_str!("overclaimed.rules");
const RIGHT: &str = include_str!("right.rules");
const UNIVERSAL: &str = include_str!("universal.rules");
const TOUR: &str = include_str!("../../../spec-tests/language/tour.rules");

fn rules_of(text: &str) -> (Library, Vec<Arc<Rule>>) {
    let mut library = Library::new(rulec_stdlib::FILES);
    let file = library.set_file("test.rules", text);
    assert_eq!(library.check(file), []);
    let keys = library.items(file).filter(|key| key.kind == ItemKind::Rule);
    let rules = keys.map(|key| library.rule(key).unwrap()).collect();
    (library, rules)
}

/// With no solver.
fn verdicts(text: &str) -> Vec<(String, Verdict)> {
    let (library, rules) = rules_of(text);
    rules.iter().map(|rule| (rule.name().to_string(), verify(&library, rule, Effort::FULL, None))).collect()
}

fn within(rule: &str, bounds: Bounds) -> Verdict {
    let mut solver = Solver::start().expect("these tests need the `z3` program");
    let (library, rules) = rules_of(&format!("use onnx\n{rule}"));
    verify(&library, &rules[0], Effort::FULL, Some((&mut solver, bounds)))
}

fn only(rule: &str) -> Verdict {
    within(rule, Bounds::default())
}

/// Checks that the rules which `wanted` picks are refuted, with tests that can be pasted beside them.
fn assert_refuted(text: &str, least: usize, wanted: impl Fn(&str) -> bool) {
    let ((library, mut rules), mut pasted) = (rules_of(text), text.to_string());
    rules.retain(|rule| wanted(&rule.name()));
    assert!(rules.len() >= least);
    for rule in rules {
        let verdict = verify(&library, &rule, Effort::FULL, None);
        let Verdict::Refuted { test } = verdict else { panic!("{}: {verdict:?}", rule.name()) };
        pasted += &test;
    }
    rules_of(&pasted);
}

#[test]
fn wrong_rules_are_refuted_with_tests_that_check() {
    assert_refuted(UNSOUND, 10, |_| true);
    assert_refuted(WRONG, 30, |_| true);
}

#[test]
fn a_rule_is_refuted_at_each_place_where_rules_break() {
    let some = [
        "ends_in_place",
        "limit_in_an_op",
        "shuffle_groups",
        "count_in_u8",
        "last_of_four",
        "magnitude_by_square",
        "spell_out_rms_norm",
    ];
    assert_refuted(OVERCLAIMED, some.len(), |name| some.contains(&name));
}

#[test]
#[ignore = "takes a minute"]
fn all_rules_that_hold_only_on_small_instances_are_refuted() {
    assert_refuted(OVERCLAIMED, 25, |_| true);
}

/// Checks one rule in `step` of the files of right rules.
fn assert_hold(step: usize) {
    for (text, least) in [(TOUR, 8), (RIGHT, 30)] {
        let (library, rules) = rules_of(text);
        assert!(rules.len() >= least);
        for rule in rules.iter().step_by(step) {
            let verdict = verify(&library, rule, Effort::FULL, None);
            let holds = matches!(verdict, Verdict::Proved { .. } | Verdict::Tested { instances: 1.., .. });
            assert!(holds, "{}: {verdict:?}", rule.name());
        }
    }
}

#[test]
fn some_right_rules_hold() {
    assert_hold(4);
}

#[test]
#[ignore = "takes two minutes"]
fn all_right_rules_hold() {
    assert_hold(1);
}

#[test]
fn the_models_of_ops_give_proofs() {
    let (library, rules) = rules_of(UNIVERSAL);
    let unproved: Vec<_> = rules.iter().filter(|rule| !is_proved(&library, rule)).map(|rule| rule.name()).collect();
    assert!(rules.len() >= 20 && unproved.is_empty(), "{unproved:?}");
}

#[test]
#[ignore = "takes a minute"]
fn the_models_of_ops_agree_with_the_evaluator() {
    let found = verdicts(UNIVERSAL);
    assert!(found.len() >= 20);
    for (name, verdict) in found {
        assert!(matches!(verdict, Verdict::Proved { .. }), "{name}: {verdict:?}");
    }
}

/// With no tests before it, which would refute most of these first.
#[test]
fn no_wrong_rule_is_proved_for_all_sizes() {
    for text in [include_str!("almost.rules"), include_str!("subtle.rules"), UNSOUND, WRONG, OVERCLAIMED] {
        let (library, rules) = rules_of(text);
        let proved: Vec<_> = rules.iter().filter(|rule| is_proved(&library, rule)).map(|rule| rule.name()).collect();
        // Equal over the reals, they lose digits or overflow in their own dtypes, which only the tests can tell.
        let loses_digits =
            ["merge_addends", "merge_factors", "scale_before_offset", "regroup_inputs", "spell_out_rms_norm"];
        assert!(proved.iter().all(|name| loses_digits.contains(&name.as_str())), "{proved:?}");
    }
}

#[test]
fn a_proof_names_its_scope() {
    for rule in [
        "rule halve { (x: f32) / 2 => x * 0.5 }",
        "rule peek { (x: f32) * (c: const) if splat(c) == 1 => x }",
        "rule slope { -LeakyRelu(-(-(x: f32)), alpha = a) => -LeakyRelu(x, alpha = a) }",
    ] {
        assert_eq!(only(rule), Verdict::Proved { scope: "all values; all ranks and sizes; f32".into() }, "{rule}");
    }
}

#[test]
fn a_proof_within_bounds_names_them_and_they_can_be_widened() {
    let halve = "rule halve { (x: f32[_]) / (2: []) => x * 0.5 }";
    for (rule, bounds, text) in [
        (halve, Bounds::default(), "ranks up to 3; free sizes 0 to 3; f32"),
        (halve, Bounds { rank: 5, size: 9, count: 3 }, "ranks up to 5; free sizes 0 to 9; f32"),
        (
            "rule twice { Max(-(-(x: f32)), x, others..) => Max(x, others..) }",
            Bounds::default(),
            "all ranks and sizes; f32; runs of up to 3 operands in all",
        ),
    ] {
        assert_eq!(within(rule, bounds), Verdict::Bounded { bounds: format!("all values; {text}") }, "{rule}");
    }
}

#[test]
fn a_lossy_rule_is_measured() {
    let verdict = only("lossy rule quick within 0.05 { Gelu(x) => x * Sigmoid(1.702 * x) }");
    assert!(matches!(verdict, Verdict::Measured { error: 1e-3..0.05, tolerance: 0.05, .. }), "{verdict:?}");
    let (_, rule) = OVERCLAIMED.split_once("lossy rule swapped_zero_points").unwrap();
    let mended = format!("lossy rule mended{}", rule.replace("a, sa, zb, b, sb, za", "a, sa, za, b, sb, zb"));
    assert!(matches!(only(&mended), Verdict::Measured { .. }));
}

#[test]
fn large_operands_are_generated_or_named_as_the_obstacle() {
    assert!(matches!(only("rule wide { Abs(x: f32[300, 300]) => x }"), Verdict::Refuted { .. }));
    let verdict = only("rule huge { Abs(x: f32[4096, 4096]) => x }");
    assert!(matches!(&verdict, Verdict::Unknown { reason } if reason.contains("larger operands")), "{verdict:?}");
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
        "rule whole { Slice(x: f32[N], [from], [to]) if from == 0 and to >= N => Slice(x, [0], [N]) }",
    ] {
        assert!(matches!(only(rule), Verdict::Tested { unproved: Some(_), .. }), "{rule}");
    }
}

#[test]
fn a_test_gives_instances_where_none_can_be_generated() {
    let verdict = |right: &str, tests: &str| {
        verdicts(&format!("use onnx\nrule rare {{ -(-x) if x.rank == 3 * 3 + 2 and x.size > 0 => {right} }}\n{tests}"))
            .remove(0)
            .1
    };
    let test = "test \"deep\" { graph(x: f32[N, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2]) { Exp(-(-x)) } => Exp(x) }";
    assert!(matches!(verdict("Abs(x)", ""), Verdict::Unknown { .. }));
    assert!(matches!(verdict("Abs(x)", test), Verdict::Refuted { .. }));
    assert!(!matches!(verdict("x", test), Verdict::Unknown { .. } | Verdict::Refuted { .. }));
}

#[test]
fn a_rule_for_finite_products_is_excused_no_more_than_that() {
    let is_refuted = |rule: &str| matches!(verdicts(&format!("use onnx\n{rule}"))[0].1, Verdict::Refuted { .. });
    assert!(is_refuted("rounding rule nothing { (x: f32) * 0 + y if x.shape == y.shape => y }"));
    assert!(!is_refuted("rounding rule nothing is finite_products { (x: f32) * 0 + y if x.shape == y.shape => y }"));
    assert!(is_refuted("rounding rule nothing is finite_products { (x: f32) * 1 + y if x.shape == y.shape => y }"));
}

#[test]
fn empty_results_alone_are_no_evidence() {
    assert!(matches!(only("rule hollow { Relu(x) if x.size == 0 => x }"), Verdict::Unknown { .. }));
}

#[test]
fn a_loop_of_as_many_trips_as_a_drawn_number_is_given_up() {
    let spin = "op spin(x: f32[], trips: i64[]) -> f32[] {
        Loop(trips, none, x, body = graph(i: i64[], go: bool[], now: f32[]) { go, -now })
    }";
    let verdict = |replacement| only(&format!("{spin}\nrule turn {{ spin(-x, n) => {replacement} }}"));
    assert!(matches!(verdict("-spin(x, n)"), Verdict::Tested { instances: 1.., .. }));
    assert!(matches!(verdict("spin(x, n)"), Verdict::Refuted { .. }));
}

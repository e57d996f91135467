//! `explain`, `opt --expect`, `opt --validate` and `inspect --around`.

use crate::workspace::{Workspace, assert_mentions};

const GELUS: &str = "use onnx
graph(x: f32[N, 4]) {
    let y = x * (Erf(x / 1.4142135) + 1) * 0.5
    y * (Erf(y / 1.4142135) + 1.25) * 0.5
}";

#[test]
fn explain_shows_the_firings_and_then_the_nearest_miss() {
    let workspace = Workspace::with(&[("m.graph", GELUS)]);
    let out = workspace.succeeds("explain m.graph --rule fuse_gelu");
    assert_mentions(&out, &["`fuse_gelu` fired once\n  at `Mul_2` (Mul), in the pass `recognise`", "(1 + gate)"]);
    assert!(out.split("near miss: ").nth(1).unwrap().starts_with("expected 1, found 1.25\n  at `Mul_4`"), "{out}");

    let out = workspace.succeeds("explain m.graph --rule fuse_gelu --at Erf_2");
    assert_mentions(&out, &["did not fire at `Erf_2`", "found `Erf`"]);
    assert!(!out.contains("1.25"), "{out}");
    assert_mentions(&workspace.succeeds("explain m.graph --rule fuse_gelu --opset 17"), &["`Gelu` needs opset 20"]);

    workspace.refuses("explain m.graph --rule fuse_gleu", &["did you mean `fuse_gelu`"]);
    workspace.refuses("explain m.graph --rule fuse_gelu --at Erf_3", &["no node `Erf_3`"]);
    workspace.refuses("explain m.graph --rule fuse_gelu --numerics exact", &["needs `--numerics rounding`"]);
}

#[test]
fn explain_gives_each_kind_of_reason() {
    let rules = "use onnx
        rule single { Neg(x: f32[B, _]) if B == 1 => x * -1 }
        rule deep { Neg(x) if x.rank == 3 => x * -1 }
        rule last_axis { Softmax(x) => Softmax(x * 1) }
        rule longer { Abs(x) => Abs(Abs(x)) }
        rule first { Neg(x) => x * -1 }
        rule second { Neg(x) => x / -1 }
        rule late { Neg(x) => -1 * x }
        pass grow = saturate [longer] minimize nodes
        pass race = rewrite [single, deep, last_axis, first, second]
        pass after = rewrite [late]
        pipeline mine = [grow, race, after]";
    let model = "use onnx\ngraph(x: f32[batch, 4]) { Softmax(Abs(Neg(x)), axis = 0) }";
    let workspace = Workspace::with(&[("m.graph", model), ("my.rules", rules)]);
    for (rule, reason) in [
        ("single", "cannot prove `batch == 1`"),
        ("deep", "`x.rank` is 2"),
        ("last_axis", "`axis` is 0, but a pattern that leaves it out"),
        ("longer", "matched, but extraction chose something cheaper"),
        ("second", "matched, but `first` fired there first"),
        ("late", "matched before the pass `race`"),
    ] {
        let out = workspace.succeeds(&format!("explain m.graph --rules my.rules --pipeline mine --rule {rule}"));
        assert_mentions(&out, &["did not fire", reason, "my.rules:"]);
    }
}

#[test]
fn an_unmet_expectation_fails_and_writes_nothing() {
    let workspace = Workspace::with(&[("m.graph", GELUS)]);
    workspace.refuses("opt m.graph -o o.graph --expect fuse_gelu=2", &["expected `fuse_gelu=2`, found 1", "explain"]);
    workspace.refuses("opt m.graph -o o.graph --expect fuse_gleu=0", &["did you mean `fuse_gelu`"]);
    workspace.exits(2, "opt m.graph -o o.graph --expect fuse_gelu");
    assert!(!workspace.path("o.graph").exists());
    workspace.succeeds("opt m.graph -o o.graph --expect fuse_gelu=1 --expect fuse_tanh_gelu=0");
}

#[test]
fn validation_finds_the_one_firing_that_is_wrong() {
    let rules = "use onnx
        rule positive { Abs(x) => x }
        pass in_place = rewrite [positive]
        pass by_cost = saturate [positive] minimize nodes";
    let model = "use onnx\ngraph(x: f32[N, 4]) { Abs(Exp(Abs(Abs(Exp(x)) - 1))) }";
    let workspace = Workspace::with(&[("m.graph", model), ("gelus.graph", GELUS), ("my.rules", rules)]);
    for pass in ["in_place", "by_cost"] {
        let line = format!("opt m.graph -o o.graph --validate --no-verify --rules my.rules --pipeline {pass}");
        workspace.refuses(&line, &["is off by", &format!("`positive` fires at `Abs_2` (Abs), in the pass `{pass}`")]);
        assert!(!workspace.path("o.graph").exists());
    }
    workspace
        .succeeds("opt m.graph -o o.graph --validate --tolerance 9 --no-verify --rules my.rules --pipeline in_place");
    assert_mentions(&workspace.succeeds("opt gelus.graph -o o.graph --validate"), &["validated"]);
}

#[test]
fn the_pattern_around_a_node_checks_and_matches_it() {
    let model = r#"use onnx
        graph(x: f32[N, 6], keep: bool[]) {
            let a, b = Split(MatMul(x, seeded(f32, [6, 8], 1)), split = [4, 4], axis = 1)
            let y = LeakyRelu(b * -0.3, alpha = 0.2)
            let z = Pad(Clip(y + y, none, 6), [0, 1, 0, 1], mode = "edge")
            let values, positions = TopK(Where(keep, z, -inf), [2])
            Transpose(Cast(positions + -1, to = f16)), Gather(Shape(a), 0), values
        }"#;
    let workspace = Workspace::with(&[("m.graph", model)]);
    for node in ["Split_1", "Add_1", "Pad_1", "Transpose_1", "Gather_1"] {
        workspace.write("around.rules", workspace.succeeds(&format!("inspect m.graph --around {node} --depth 4")));
        workspace.succeeds("check around.rules");
        let out = workspace.succeeds(&format!("explain m.graph --rules around.rules --rule around --at {node}"));
        assert!(out.starts_with("`around` fired once"), "{out}{}", workspace.text("around.rules"));
    }
    let out = workspace.succeeds("inspect m.graph --around Add_1 --depth 2");
    assert_mentions(&out, &["Add(x1 @ LeakyRelu(x2: f32[_, 4], alpha = 0.2), x1)"]);
    workspace.refuses("inspect m.graph --around Pda_1", &["did you mean `Pad_1`"]);
}

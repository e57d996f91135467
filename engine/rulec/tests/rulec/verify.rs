//! `rulec verify`, and the test of a user's rules in other commands.

use crate::workspace::{Workspace, assert_mentions};

const MODEL: &str = "use onnx\ngraph(x: f32[4]) { Gelu(x) }";
const WRONG: &str = "use onnx\nrounding rule cheap { Gelu(x) => Relu(x) }\n";
const OPAQUE: &str = "use onnx\nop Fast(x: T[S..]) -> T[S..] is pure\nrule fast { Gelu(x) => Fast(x) }\n";

#[test]
fn json_gives_each_verdict() {
    let others = "rule idle { Identity(x) => x }
        rule never { Relu(x) if x.rank < 0 => x }
        lossy rule coarse { Gelu(x) => Relu(x) }
        rule notice { Relu(_) => remark(\"seen\") }";
    let workspace = Workspace::with(&[("mine.rules", &format!("{WRONG}{others}"))]);
    let (out, _) = workspace.exits(1, "verify mine.rules --json");
    let rows: Vec<serde_json::Value> = serde_json::from_str(&out).unwrap();
    let verdicts: Vec<_> = rows.iter().map(|row| ["rule", "verdict"].map(|key| row[key].as_str().unwrap())).collect();
    let wanted =
        [["cheap", "refuted"], ["idle", "proved"], ["never", "unknown"], ["coarse", "exempt"], ["notice", "exempt"]];
    assert_eq!(verdicts, wanted);
    assert_mentions(&workspace.succeeds("verify mine.rules --rule idle"), &["proved  idle: all values", "1 proved"]);
    workspace.refuses("verify mine.rules --rule absent", &["no rule `absent`"]);
}

#[test]
fn without_z3_rules_are_only_tested() {
    let workspace = Workspace::with(&[("mine.rules", "use onnx\nrule idle { Identity(x) => x }")]);
    let output = workspace.command("verify mine.rules").env("PATH", "").output().unwrap();
    assert!(output.status.success());
    assert_mentions(&String::from_utf8_lossy(&output.stdout), &["tested  idle"]);
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["no `z3`"]);
}

#[test]
fn a_pasted_counterexample_fails_until_the_rule_is_mended() {
    let workspace = Workspace::with(&[("mine.rules", "use onnx\nrule same { Abs(x) => x }")]);
    let (out, _) = workspace.exits(1, "verify mine.rules");
    let test = &out[out.find("test \"").unwrap()..=out.rfind('}').unwrap()];
    workspace.write("mine.rules", format!("use onnx\nrule same {{ Abs(x) => x }}\n{test}"));
    assert_mentions(&workspace.exits(1, "test mine.rules").0, &["0 passed, 1 failed"]);
    workspace.write("mine.rules", format!("use onnx\nrule same {{ Abs(x: unsigned) => x }}\n{test}"));
    assert_mentions(&workspace.succeeds("test mine.rules"), &["1 passed"]);
}

#[test]
fn a_refuted_rule_is_refused_unless_it_will_not_run() {
    let workspace = Workspace::with(&[("m.graph", MODEL), ("mine.rules", WRONG)]);
    for command in ["opt m.graph -o out.graph", "run m.graph --device reference", "bench m.graph --device reference"] {
        workspace.refuses(&format!("{command} --rules mine.rules"), &["`cheap` changes results", "--no-verify"]);
    }
    assert!(!workspace.path("out.graph").exists());
    for (flag, op) in [("--no-verify", "Relu"), ("--disable cheap", "Gelu"), ("--numerics exact", "Gelu")] {
        workspace.succeeds(&format!("opt m.graph -o out.graph --rules mine.rules {flag}"));
        assert_mentions(&workspace.text("out.graph"), &[op]);
    }
}

#[test]
fn a_rule_that_cannot_be_tested_is_applied_with_a_warning() {
    let workspace = Workspace::with(&[("m.graph", MODEL), ("mine.rules", OPAQUE)]);
    let (_, warnings) = workspace.exits(0, "opt m.graph -o out.graph --rules mine.rules");
    assert_mentions(&warnings, &["`fast` is applied untested", "has no body"]);
    assert_mentions(&workspace.text("out.graph"), &["Fast"]);
}

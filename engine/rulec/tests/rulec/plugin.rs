//! The example plug-in, sound and with faults.

use std::process::Command;

use crate::workspace::{Workspace, assert_mentions};

const MODEL: &str = r#"use onnx
graph(x: f32[2, N, 4]) {
    let y = Gelu(MatMul(Exp(x), seeded(f32, [4, 8], 1)) + seeded(f32, [8], 2))
    Tanh(on("acme", Relu(Reshape(y, [-1, 4]))))
}"#;

const RUN: &str = "run m.graph --plugin faulty.so --rules acme.rules --no-verify --seed 1 --out out";

fn with_plugin() -> Workspace {
    let runtime = concat!(env!("CARGO_MANIFEST_DIR"), "/../runtime");
    let rules = include_str!("../../../runtime/examples/accelerator/acme.rules");
    let workspace =
        Workspace::with(&[("m.graph", MODEL), ("acme.rules", rules), ("f.c", include_str!("faulty_plugin.c"))]);
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-pthread", "-Wall", "-Werror"]);
    cc.args(["include", "examples/accelerator"].map(|folder| format!("-I{runtime}/{folder}")));
    assert!(
        cc.arg(workspace.path("f.c")).arg("-o").arg(workspace.path("faulty.so")).arg("-lm").status().unwrap().success()
    );
    workspace
}

/// Whether it succeeded, and all that it printed. Nothing may leak or crash.
#[track_caller]
fn attempt(workspace: &Workspace, fault: &str, line: &str) -> (bool, String) {
    let output = workspace.command(line).env("FAULT", fault).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)) && text.contains(" calls, 0 leaked"), "{fault}: {text}");
    (output.status.success(), text)
}

fn expected(workspace: &Workspace) -> Vec<f64> {
    workspace.succeeds("run m.graph --device reference --seed 1 --out wanted");
    workspace.floats("wanted/output_0.pb")
}

fn agrees(workspace: &Workspace, wanted: &[f64]) -> bool {
    let found = workspace.floats("out/output_0.pb");
    found.len() == wanted.len() && found.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1e-5)
}

#[test]
fn a_model_is_split_and_only_a_clusters_border_is_copied() {
    let workspace = with_plugin();
    workspace.succeeds("test acme.rules");
    assert_mentions(&attempt(&workspace, "", "devices --plugin faulty.so").1, &["cpu ", "acme:1 ", "reference "]);
    let shown = attempt(&workspace, "", "inspect m.graph --clusters --plugin faulty.so --rules acme.rules").1;
    assert_mentions(&shown, &["cluster_1 on acme: 1 acme.DenseGelu, 1 Relu, 1 Reshape", "different devices"]);
    let wanted = expected(&workspace);
    for flags in ["", " --jit off", " --jit lazy", " --device acme", " --device cuda-sim"] {
        let (succeeded, text) = attempt(&workspace, "", &format!("{RUN}{flags}"));
        assert!(succeeded && agrees(&workspace, &wanted), "{flags}: {text}");
    }
    let bench = "bench m.graph --plugin faulty.so --rules acme.rules --dim N=3 --json --profile --runs 2";
    let report: serde_json::Value = serde_json::from_str(&workspace.succeeds(bench)).unwrap();
    // In, the reshape, and out. A warm run allocates nothing there.
    let warm =
        serde_json::json!({ "device": "acme", "allocations": 0, "allocated_bytes": 0, "copied_bytes": 96 + 192 + 192 });
    assert_eq!((&report["memory"][0][0], &report["fallback_ops"]), (&warm, &0.into()));
    assert_mentions(&report["profile"].to_string(), &["acme.DenseGelu"]);
}

#[test]
fn the_rules_work_with_no_plugin_and_an_op_with_a_kernel_needs_no_body() {
    let workspace = with_plugin();
    let wanted = expected(&workspace);
    let warned = workspace.exits(0, &RUN.replace(" --plugin faulty.so", "")).1;
    assert!(warned.contains("there is no device `acme`") && agrees(&workspace, &wanted), "{warned}");

    let declared = workspace.text("acme.rules").replace("{\n    Gelu(MatMul(x, w) + bias)\n}", "is pure");
    workspace.write("acme.rules", declared);
    assert!(attempt(&workspace, "", RUN).0 && agrees(&workspace, &wanted));
    workspace.refuses(&RUN.replace(" --plugin faulty.so", ""), &["unsupported op: acme.DenseGelu"]);
}

#[test]
fn a_table_that_is_wrong_is_refused_and_one_of_another_age_works() {
    let workspace = with_plugin();
    for (fault, cause) in [
        ("no-table", "gave NULL"),
        ("no-size", "no `struct_size`"),
        ("no-name", "lacks `name`"),
        ("bad-name", "`ACME:1` must be"),
        ("taken-name", "`cpu` is rulec's own"),
        ("no-entries", "lacks `open`, `copy_on_device`"),
        ("next-major", "version 2"),
        ("too-old", "lacks `launch`"),
    ] {
        let (succeeded, text) = attempt(&workspace, fault, RUN);
        assert!(!succeeded);
        assert_mentions(&text, &["faulty.so: cannot load the plug-in", cause]);
    }
    assert_mentions(&attempt(&workspace, "no-devices", &format!("{RUN} --device acme")).1, &["its plug-in has 0"]);
    assert_mentions(&attempt(&workspace, "", &format!("{RUN} --plugin faulty.so")).1, &["two plug-ins have the name"]);
    workspace.refuses("run m.graph --plugin m.graph", &["m.graph: cannot load the plug-in"]);
    workspace.refuses("run m.graph --device acme", &["there is no device `acme`", "--plugin"]);

    let wanted = expected(&workspace);
    for fault in ["older", "newer", "synchronize"] {
        let (succeeded, text) = attempt(&workspace, fault, RUN);
        assert!(succeeded && agrees(&workspace, &wanted), "{fault}: {text}");
        assert_eq!(text.contains("synchronize"), fault == "synchronize");
    }
    assert!(attempt(&workspace, "older", "bench m.graph --plugin faulty.so --profile --runs 1").0);
}

#[test]
fn any_call_may_fail() {
    let workspace = with_plugin();
    let (wanted, text) = (expected(&workspace), attempt(&workspace, "", RUN).1);
    let calls: usize = text.lines().find_map(|line| line.strip_suffix(" calls, 0 leaked")?.parse().ok()).unwrap();
    let mut failures = 0;
    for call in 1..=calls {
        // A node that the plug-in declines runs elsewhere.
        match attempt(&workspace, &call.to_string(), RUN) {
            (true, _) => assert!(agrees(&workspace, &wanted), "call {call}"),
            (false, text) => {
                assert_mentions(&text, &["`acme`", "a planted fault"]);
                failures += 1;
            }
        }
    }
    assert!(failures > 20, "{failures} of {calls}");
}

#[test]
fn fuel_finds_a_wrong_kernel() {
    let workspace = with_plugin();
    let chain = r#"Abs(Sin(Cos(on("acme", Relu(Neg(Exp(Tanh(Erf(x)))))))))"#;
    workspace.write("m.graph", format!("use onnx\ngraph(x: f32[4]) {{ {chain} }}"));
    let wanted = expected(&workspace);
    let is_right = |fuel: &usize| {
        assert!(attempt(&workspace, "wrong-relu", &format!("{RUN} --fuel {fuel}")).0);
        agrees(&workspace, &wanted)
    };
    let last_right = Vec::from_iter(0..=8).partition_point(is_right) - 1;
    let shown = workspace.succeeds(&format!("inspect m.graph --clusters --plugin faulty.so --fuel {last_right}"));
    assert_mentions(&shown, &["left out: 4\n  node `Relu_1` (onnx.Relu): the fuel is spent"]);
}

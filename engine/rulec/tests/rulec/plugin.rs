//! The example plug-in, with a fault in each of its calls in turn.

use crate::residents::on_a_plugin;
use crate::workspace::{Workspace, assert_mentions};

const RUN: &str = "run m.graph --plugin faulty.so --rules acme.rules --no-verify --seed 1 --out out";

/// Whether it succeeded, and all that it printed. Nothing may leak or crash.
#[track_caller]
fn attempt(workspace: &Workspace, fault: &str, line: &str) -> (bool, String) {
    let output = workspace.command(line).env("FAULT", fault).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)) && text.contains(" calls, 0 leaked"), "{fault}: {text}");
    (output.status.success(), text)
}

fn agrees(workspace: &Workspace, wanted: &[f64]) -> bool {
    let found = workspace.floats("out/output_0.pb");
    found.len() == wanted.len() && found.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1e-5)
}

fn fail_each_call(workspace: &Workspace) {
    let (wanted, text) = (workspace.floats("wanted/output_0.pb"), attempt(workspace, "", RUN).1);
    let calls: usize = text.lines().find_map(|line| line.strip_suffix(" calls, 0 leaked")?.parse().ok()).unwrap();
    let mut failures = 0;
    for call in 1..=calls {
        // A node that the plug-in declines runs elsewhere.
        match attempt(workspace, &call.to_string(), RUN) {
            (true, _) => assert!(agrees(workspace, &wanted), "call {call}"),
            (false, text) => {
                assert_mentions(&text, &["`acme`", "a planted fault"]);
                failures += 1;
            }
        }
    }
    assert!(failures > 20, "{failures} of {calls}");
}

#[test]
fn any_call_may_fail() {
    let workspace = Workspace::with(&[]);
    workspace.output_of("sh -e $ROOT/spec-tests/commands/devices/plugin.sh");
    fail_each_call(&workspace);

    // Here a variable is sent by itself, and the outputs are fetched after the run.
    workspace.write("m.graph", on_a_plugin());
    workspace.succeeds("run m.graph --device reference --rules acme.rules --no-verify --seed 1 --out wanted");
    fail_each_call(&workspace);
}

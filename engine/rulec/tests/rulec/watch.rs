//! `rulec watch`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::workspace::Workspace;

const RULES: &str = "use onnx
rule twice { Neg(Neg(x)) => x }
/// No sign.
rule absolute { Abs(Neg(x)) => Abs(x) }
";

/// Ends the process even if the test fails.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn watch_runs_only_the_tests_that_an_edit_touches() {
    let tests = "use onnx\nuse \"lib.rules\"
test \"a\" with twice { graph(x: f32[2]) { Exp(Neg(Neg(x))) } => Exp(x) }
test \"b\" with absolute { graph(x: f32[2]) { Abs(Neg(x)) } => Abs(x) }";
    let workspace = Workspace::with(&[("a.rules", tests), ("lib.rules", RULES)]);
    let mut command = workspace.command("watch a.rules");
    let mut watcher = Running(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let mut lines = BufReader::new(watcher.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "a.rules: 2 passed, 0 failed, 0 unaffected");
    for (new, expected) in [
        ("=> Abs(y)", "1 mistake"),
        ("=> Relu(x)", "0 passed, 1 failed, 1 unaffected"),
        ("if x.rank == 1 => Abs(x)", "1 passed, 0 failed, 1 unaffected"),
    ] {
        workspace.write("draft", RULES.replace("=> Abs(x)", new));
        fs::rename(workspace.path("draft"), workspace.path("lib.rules")).unwrap();
        assert_eq!(lines.next().unwrap(), format!("a.rules: {expected}"));
    }
}

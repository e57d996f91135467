//! The compile cache: what its key covers, and that nothing which befalls it gives a wrong result.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use rulec::Tensor;
use serde_json::Value;

use crate::workspace::{Workspace, assert_mentions};

/// The entry refers to `w`, and stores the product of the two.
const MODEL: &str = r#"use onnx
graph(x: f32[N, 64]) -> (y) {
    let w = stored("w.bin", 0, f32, [64, 64])
    MatMul(MatMul(x, w), Tanh(w)) + 1.0
}"#;

const RUN: &str = "run m.graph --data data";

fn weights(last: f32) -> Tensor {
    Tensor::vector((1..64 * 64).map(|at| (at as f32).sin()).chain([last]).collect())
}

fn with_model() -> Workspace {
    let workspace = Workspace::with(&[("m.graph", MODEL)]);
    workspace.write("w.bin", weights(1.0).bytes());
    workspace.write_tensor("data/input_0.pb", "x", Tensor::new(vec![2, 64], vec![0.5f32; 128]));
    workspace
}

fn is_cached(workspace: &Workspace, flags: &str) -> bool {
    let report = workspace.succeeds(format!("bench m.graph --runs 1 --json {flags}").trim());
    serde_json::from_str::<Value>(&report).unwrap()["cached"].as_bool().unwrap()
}

fn files(workspace: &Workspace) -> Vec<PathBuf> {
    let listing = fs::read_dir(workspace.path(".cache/entries"));
    listing.into_iter().flatten().map(|file| file.unwrap().path()).collect()
}

fn uncached(workspace: &Workspace) -> String {
    workspace.succeeds(&format!("{RUN} --no-cache"))
}

/// Runs after a line of shell, such as one that sets a limit.
fn run_after(workspace: &Workspace, shell: &str) -> Output {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{shell}; exec \"$0\" {RUN}"), env!("CARGO_BIN_EXE_rulec")]);
    command.current_dir(workspace.path(".")).env("RULEC_CACHE_DIR", ".cache").output().unwrap()
}

#[track_caller]
fn assert_warns(output: Output, wanted: &str, cause: &str) {
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["warning", "not cached", cause]);
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stdout)), (Some(0), wanted));
}

#[test]
fn the_key_covers_the_model_the_rules_the_options_and_the_cpu() {
    let workspace = with_model();
    let rule = |right: &str| format!("use onnx\nlossy rule other {{ x + 1.0 => {right} }}");
    workspace.write("r.rules", rule("x + 2.0"));
    let with_rules = "--rules r.rules --numerics lossy";
    let lesser = if cfg!(target_arch = "x86_64") { "--cpu x86-64" } else { "--cpu aarch64" };
    for flags in ["", with_rules, "--numerics exact", "--dim N=2", "--pipeline none", lesser] {
        assert_eq!([is_cached(&workspace, flags), is_cached(&workspace, flags)], [false, true], "{flags}");
    }
    assert!(is_cached(&workspace, "--threads 3") && !is_cached(&workspace, "--no-cache"));
    workspace.write("r.rules", rule("x + 3.0"));
    assert!(!is_cached(&workspace, with_rules));

    let before = workspace.succeeds(RUN);
    assert_eq!(before, uncached(&workspace));
    workspace.write("w.bin", weights(9.0).bytes());
    let after = workspace.succeeds(RUN);
    assert!(after != before && after == uncached(&workspace));
}

#[test]
fn a_cached_start_repeats_the_warnings_and_still_dumps() {
    let workspace = with_model();
    workspace.write("r.rules", "use onnx\nrule idle { Neg(Neg(x)) => x }");
    let line = format!("{RUN} --rules r.rules --no-verify");
    let first = workspace.exits(0, &line);
    assert_mentions(&first.1, &["idle"]);
    assert_eq!(workspace.exits(0, &line), first);
    workspace.succeeds(&format!("{line} --dump passes"));
    assert!(fs::read_dir(workspace.path("passes")).unwrap().count() > 1);
}

#[test]
fn a_model_in_stages_is_cached_with_its_code() {
    let text = "use onnx\ngraph(x: f32[N, 64]) {
        let found = NonZero(x > 0.0)
        If(ReduceSum(x, keepdims = 0) > 0.0, then_branch = graph() { Exp(x) }, else_branch = graph() { x }), found + 1
    }";
    let workspace = with_model();
    workspace.write("m.graph", text);
    let identities = || files(&workspace).iter().map(|file| file.metadata().unwrap().ino()).collect::<Vec<_>>();
    let (first, written) = (workspace.succeeds(RUN), identities());
    assert!(written.len() > 2);
    assert_eq!((workspace.succeeds(RUN), uncached(&workspace)), (first.clone(), first));
    assert_eq!(identities(), written, "nothing is written again");
}

#[test]
fn a_damaged_entry_is_a_miss_and_is_replaced() {
    let workspace = with_model();
    let wanted = workspace.succeeds(RUN);
    let [entry] = &files(&workspace)[..] else { panic!("one entry") };
    let whole = fs::read(entry).unwrap();
    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    for damaged in [vec![], whole[..whole.len() / 2].to_vec(), flipped(60), flipped(whole.len() - 100)] {
        fs::write(entry, damaged).unwrap();
        assert_eq!(workspace.exits(0, RUN), (wanted.clone(), String::new()));
        assert!(fs::read(entry).unwrap() == whole);
    }
}

#[test]
fn a_kill_in_mid_write_and_a_full_disk_leave_no_entry() {
    let workspace = with_model();
    let wanted = uncached(&workspace);
    assert_warns(run_after(&workspace, "trap '' XFSZ; ulimit -f 4"), &wanted, "cannot write the file");
    assert_eq!(files(&workspace).len(), 0);

    assert_eq!(run_after(&workspace, "ulimit -c 0; ulimit -f 4").status.code(), None, "a signal ends it");
    assert_eq!(files(&workspace).len(), 1, "its draft is left");
    assert_eq!([is_cached(&workspace, ""), is_cached(&workspace, "")], [false, true]);
    assert_eq!(workspace.succeeds(RUN), wanted);
    assert_mentions(&workspace.succeeds("cache"), &["entries  1\n"]);
    assert_mentions(&workspace.succeeds("cache clear"), &["deleted  1\n"]);
    assert_eq!(files(&workspace).len(), 0);
}

#[test]
fn a_read_only_cache_is_read_and_otherwise_warned_of() {
    let workspace = with_model();
    let wanted = workspace.succeeds(RUN);
    let set_mode = |name, mode| fs::set_permissions(workspace.path(name), fs::Permissions::from_mode(mode)).unwrap();
    // Root may write anywhere, so another user runs a copy that it can reach.
    assert!(
        Command::new("cp").arg(env!("CARGO_BIN_EXE_rulec")).arg(workspace.path("rulec")).status().unwrap().success()
    );
    assert!(Command::new("chmod").args(["-R", "a+rX"]).arg(workspace.path(".")).status().unwrap().success());
    set_mode(".cache/entries", 0o555);
    let run = |flags: &[&str]| {
        let mut command = Command::new(workspace.path("rulec"));
        if workspace.path("rulec").metadata().unwrap().uid() == 0 {
            command.uid(65534);
        }
        command.args(RUN.split(' ')).args(flags).current_dir(workspace.path("."));
        command.env("RULEC_CACHE_DIR", ".cache").env_remove("RULEC_STDLIB").output().unwrap()
    };
    let hit = run(&[]);
    assert_eq!((hit.stdout, hit.stderr), (wanted.clone().into_bytes(), vec![]));
    assert_warns(run(&["--dim", "N=2"]), &wanted, "ermission denied");
    set_mode(".cache/entries", 0o755);
}

#[test]
fn a_cache_that_cannot_hold_the_entry_is_warned_of() {
    let workspace = with_model();
    let wanted = uncached(&workspace);
    assert_warns(run_after(&workspace, "export RULEC_CACHE_MB=0"), &wanted, "RULEC_CACHE_MB");
    assert_warns(run_after(&workspace, "export RULEC_CACHE_DIR=m.graph"), &wanted, "a file stands where a folder");
    let refused = run_after(&workspace, "export RULEC_CACHE_MB=lots");
    assert_mentions(&String::from_utf8_lossy(&refused.stderr), &["error", "RULEC_CACHE_MB", "`lots`"]);
}

#[test]
fn processes_that_start_together_agree() {
    let workspace = with_model();
    let start = |_| workspace.command(RUN).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (children, wanted) = ([0; 4].map(start), uncached(&workspace));
    for output in children.map(|child| child.wait_with_output().unwrap()) {
        assert_eq!((output.stdout, output.stderr), (wanted.clone().into_bytes(), vec![]));
    }
    assert!(files(&workspace).len() == 1 && is_cached(&workspace, ""));
}

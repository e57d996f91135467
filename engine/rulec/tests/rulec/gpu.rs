//! `cuda` against a mock of NVIDIA's driver, `cuda-sim`, and PTX files.

use std::process::Command;

use rulec::{Device, Model, Options, SessionOptions};

use crate::workspace::{Workspace, assert_mentions};

const MODEL: &str = "use onnx
graph(i: i64[N]) { Softmax(MatMul(Gather(seeded(f32, [5, 8], 1), i), seeded(f32, [8, 4], 2))) }";

const BENCH: &str = "bench model.graph --device cuda --runs 4";

fn with_driver(source: &str) -> Workspace {
    let workspace = Workspace::with(&[("model.graph", MODEL), ("mock.c", source)]);
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o"]).args([workspace.path("libcuda.so"), workspace.path("mock.c")]);
    assert!(cc.status().unwrap().success());
    workspace
}

/// The exit status, and standard error.
fn bench(workspace: &Workspace, settings: &[(&str, &str)]) -> (Option<i32>, String) {
    let mut command = workspace.command(BENCH);
    let output = command
        .env("LD_LIBRARY_PATH", workspace.path("libcuda.so").parent().unwrap())
        .envs(settings.iter().copied())
        .output()
        .unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn weights_go_up_once_runs_are_replayed_and_any_call_may_fail() {
    let workspace = with_driver(include_str!("mock_cuda.c"));
    let (status, log) = bench(&workspace, &[]);
    assert_eq!(status, Some(0), "{log}");
    let calls: Vec<&str> = log.lines().filter(|line| line.starts_with("cu")).collect();
    let count = |name: &str| calls.iter().filter(|call| call.starts_with(name)).count();
    let runs = count("cuMemsetD8Async");
    assert!(runs >= 4, "{log}");
    assert_eq!(count("cuMemcpyHtoD"), 2 + runs, "{log}");
    assert_eq!((count("cuModuleLoad"), count("cuMemAlloc"), count("cuGraphInstantiate")), (1, 4, 1), "{log}");
    assert_eq!(
        (count("cuLaunchKernel"), count("cuGraphLaunch")),
        (2 * count("cuModuleGetFunction") - 2, runs - 1),
        "{log}"
    );

    let first_replay = calls.iter().position(|call| *call == "cuGraphLaunch").unwrap();
    for (number, call) in (1..).zip(&calls[..first_replay + 3]) {
        let (status, log) = bench(&workspace, &[("MOCK_FAIL", &number.to_string())]);
        assert_eq!(status, Some(1), "call {number}:\n{log}");
        assert_mentions(&log, &[&format!("{} failed with CUDA_ERROR_MOCK: as asked", call.trim_end_matches("_v2"))]);
        assert_eq!(log.contains("the assembler's log"), *call == "cuModuleLoadDataEx");
    }
    assert_eq!(bench(&workspace, &[("MOCK_MAJOR", "12")]).0, Some(0));
}

#[test]
fn a_machine_that_cannot_run_it_gets_a_reason() {
    let (mock, empty) = (with_driver(include_str!("mock_cuda.c")), with_driver("int nothing;"));
    for (workspace, setting, reason) in [
        (&mock, ("MOCK_VERSION", "11040"), "CUDA 11.4, and 11.8 or later"),
        (&mock, ("MOCK_DEVICES", "0"), "finds no GPU"),
        (&mock, ("MOCK_MAJOR", "7"), "compute capability 7.5"),
        (&empty, ("MOCK_DEVICES", "1"), "is not installed"),
    ] {
        let (status, log) = bench(workspace, &[setting]);
        assert_eq!(status, Some(1), "{log}");
        assert_mentions(&log, &["the `cuda` device is not available", reason, "cuda-sim"]);
    }
}

#[test]
fn the_simulator_agrees_with_the_evaluator_from_the_cache_too() {
    let workspace = Workspace::with(&[("model.graph", MODEL)]);
    let run = |device: &str| {
        workspace.succeeds(&format!("run model.graph --seed 1 --out out --device {device}"));
        workspace.floats("out/output_0.pb")
    };
    let wanted = run("reference");
    for got in ["cpu", "cuda-sim", "cuda-sim"].map(run) {
        assert!(got.len() == wanted.len() && got.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 1e-6));
    }
    let output = workspace.command("run model.graph --device cuda-sim").env("RULEC_SIM_ORDER", "up").output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["RULEC_SIM_ORDER is `up`"]);
}

#[test]
fn build_writes_ptx_with_tensor_cores_only_if_lossy() {
    let workspace = Workspace::with(&[("model.graph", MODEL)]);
    for (flags, target, lossy) in [("--emit ptx", "sm_80", false), ("--arch sm_90 --numerics lossy", "sm_90", true)] {
        workspace.succeeds(&format!("build model.graph -o model.ptx --device cuda {flags}"));
        let text = workspace.text("model.ptx");
        assert_mentions(&text, &["At most 4 launches", &format!(".target {target}"), "shfl.sync", "ld.global.v4"]);
        assert_eq!(text.contains("mma.sync"), lossy);
    }
    for flags in ["--emit ptx", "--arch sm_90", "--device cuda --emit so", "--device cuda --cpu avx2"] {
        workspace.refuses(&format!("build model.graph -o other {flags}"), &["`--device cuda` goes with"]);
    }
    workspace.exits(2, "build model.graph -o other --device cuda --arch sm_70");
}

#[test]
fn extraction_gives_more_traffic_for_a_launch_on_a_gpu() {
    let rules = "use onnx
rounding rule negate_once { Neg(a) + Neg(b) => Neg(a + b) }
pass choose = saturate [negate_once] minimize latency
pipeline mine = [choose]";
    let graph = "use onnx\ngraph(a: f32[256, 1], b: f32[1, 256]) { Neg(a) + Neg(b) }";
    let workspace = Workspace::with(&[("mine.rules", rules), ("model.graph", graph)]);
    let options =
        Options { rules: vec![workspace.path("mine.rules")], pipeline: Some("mine".into()), ..Options::default() };
    let model = Model::load(workspace.path("model.graph"), &options).unwrap();
    for (device, ops) in [(Device::Cpu, 3), (Device::CudaSim, 2)] {
        let session = model.session(&SessionOptions { device: device.clone(), ..SessionOptions::default() }).unwrap();
        assert_eq!(session.report().unwrap().ops_after.values().sum::<usize>(), ops, "{device:?}");
    }
}

//! `cuda` against a mock of NVIDIA's driver, and the costs of a GPU.

use rulec::{Device, Model, Options, SessionOptions};

use crate::workspace::{Workspace, assert_mentions};

const MODEL: &str = "use onnx
graph(i: i64[N]) { Softmax(MatMul(Gather(seeded(f32, [5, 8], 1), i), seeded(f32, [8, 4], 2))) }";

const BENCH: &str = "bench model.graph --device cuda --runs 4";

fn with_driver() -> Workspace {
    let workspace = Workspace::with(&[("model.graph", MODEL), ("mock.c", include_str!("mock_cuda.c"))]);
    workspace.output_of("cc -shared -fPIC -o libcuda.so.1 mock.c");
    workspace
}

/// The exit status, and standard error.
fn bench(workspace: &Workspace, settings: &[(&str, &str)]) -> (Option<i32>, String) {
    let mut command = workspace.command(BENCH);
    let output = command
        .env("LD_LIBRARY_PATH", workspace.path("libcuda.so.1").parent().unwrap())
        .envs(settings.iter().copied())
        .output()
        .unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

/// The calls of a benchmark that succeeds.
fn calls(workspace: &Workspace, settings: &[(&str, &str)]) -> Vec<String> {
    let (status, log) = bench(workspace, settings);
    assert_eq!(status, Some(0), "{log}");
    log.lines().filter(|line| line.starts_with("cu")).map(String::from).collect()
}

fn count(calls: &[String], name: &str) -> usize {
    calls.iter().filter(|call| call.starts_with(name)).count()
}

#[test]
fn weights_go_up_once_and_a_warm_run_is_one_copy_each_way_and_one_replay() {
    let calls = calls(&with_driver(), &[]);
    let [loads, allocations, recordings] =
        ["cuModuleLoad", "cuMemAlloc", "cuGraphInst"].map(|name| count(&calls, name));
    // Only the kernels that these sizes launch are loaded.
    assert_eq!((loads, allocations, recordings), (count(&calls, "cuLaunchKernel"), 4, 1), "{calls:?}");
    let warm = &calls[calls.iter().position(|call| call == "cuGraphLaunch").unwrap() + 3..];
    let run = ["cuMemcpyHtoDAsync_v2", "cuGraphLaunch", "cuMemcpyDtoHAsync_v2", "cuStreamSynchronize"];
    assert!(warm.len() >= 12 && warm.chunks(4).all(|calls| calls == run), "{warm:?}");
}

#[test]
fn a_graph_that_cannot_be_made_falls_back_on_launches_and_other_failures_are_named() {
    let (workspace, hopper) = (with_driver(), ("MOCK_CAPABILITY", "90"));
    let usual = calls(&workspace, &[hopper]);
    let first_replay = usual.iter().position(|call| call == "cuGraphLaunch").unwrap();
    for (number, call) in (1..).zip(&usual[..first_replay + 3]) {
        let settings = [hopper, ("MOCK_FAIL", &number.to_string())];
        if call.starts_with("cuGraph") && call != "cuGraphLaunch" {
            let calls = calls(&workspace, &settings);
            assert_eq!((count(&calls, "cuGraphCreate"), count(&calls, "cuGraphLaunch")), (1, 0), "{calls:?}");
            assert_eq!(
                count(&calls, "cuLaunchKernel"),
                count(&usual, "cuLaunchKernel") * count(&calls, "cuMemcpyDtoH")
            );
            continue;
        }
        let (status, log) = bench(&workspace, &settings);
        assert_eq!(status, Some(1), "call {number}:\n{log}");
        let cause = if number == 1 { "error 700" } else { "CUDA_ERROR_MOCK: as asked" };
        assert_mentions(&log, &[&format!("{} failed with {cause}", call.trim_end_matches("_v2"))]);
        assert_eq!(log.contains("the assembler's log"), call == "cuModuleLoadDataEx");
    }
}

#[test]
fn any_call_may_fail_while_a_variable_stays_on_the_gpu_between_sections() {
    let workspace = with_driver();
    let model = r#"use onnx
    graph(x: f32[4], flag: bool[]) {
        let v = tf.InitializeVariable(tf.VarHandleOp(shared_name = "v", dtype = f32, shape = [4]), seeded(f32, [4], 1))
        let sum = x + tf.ReadVariableOp(v)
        let done = tf.AssignVariableOp(v, sum)
        If(flag, then_branch = graph() { Neg(sum) }, else_branch = graph() { Abs(sum) })
    }"#;
    workspace.write("model.graph", model);
    let usual = calls(&workspace, &[]);
    // The variable is sent once, and `sum` never leaves the GPU.
    assert_eq!(count(&usual, "cuMemcpyHtoD"), count(&usual, "cuMemcpyDtoH") + 1, "{usual:?}");
    let first_fetch = usual.iter().position(|call| call.starts_with("cuMemcpyDtoH")).unwrap();
    let opening = usual.iter().position(|call| call.starts_with("cuStreamCreate")).unwrap();
    for number in opening + 1..=first_fetch + 2 {
        let (status, log) = bench(&workspace, &[("MOCK_FAIL", &number.to_string())]);
        assert_eq!(status, Some(1), "call {number}:\n{log}");
        assert_mentions(&log, &["failed with CUDA_ERROR_MOCK"]);
    }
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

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
fn run(workspace: &Workspace, line: &str, settings: &[(&str, &str)]) -> (Option<i32>, String) {
    let mut command = workspace.command(line);
    let output = command
        .env("LD_LIBRARY_PATH", workspace.path("libcuda.so.1").parent().unwrap())
        .envs(settings.iter().copied())
        .output()
        .unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

/// The calls of a benchmark that succeeds.
fn calls(workspace: &Workspace, settings: &[(&str, &str)]) -> Vec<String> {
    let (status, log) = run(workspace, BENCH, settings);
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
        let (status, log) = run(&workspace, BENCH, &settings);
        assert_eq!(status, Some(1), "call {number}:\n{log}");
        let cause = if number == 1 { "error 700" } else { "CUDA_ERROR_MOCK: as asked" };
        assert_mentions(&log, &[&format!("{} failed with {cause}", call.trim_end_matches("_v2"))]);
        assert_eq!(log.contains("the assembler's log"), call == "cuModuleLoadDataEx");
    }
}

/// The launches of one run of `graph`, as the driver sees them: their blocks, and whether they use tensor cores.
fn launches(workspace: &Workspace, graph: &str) -> Vec<(u32, bool)> {
    std::fs::write(workspace.path("model.graph"), format!("use onnx\n{graph}")).unwrap();
    let (status, log) = run(workspace, "bench model.graph --device cuda --once", &[]);
    assert_eq!(status, Some(0), "{log}");
    // The setup's launches come before the inputs do.
    let (_, of_the_run) = log.rsplit_once("cuMemcpyHtoDAsync").unwrap();
    let launched = of_the_run.lines().filter_map(|line| line.strip_prefix("launched ")?.split_once(" blocks"));
    launched.map(|(blocks, rest)| (blocks.parse().unwrap(), !rest.is_empty())).collect()
}

#[test]
fn no_launch_of_a_long_job_has_few_blocks() {
    let workspace = with_driver();
    for graph in [
        r#"graph(x: f32[1048576]) { ScatterElements(x, i64(Abs(Sin(x)) * 1e6), x, reduction = "add") }"#,
        "graph(x: f32[1048576]) { ReduceSum(x) }",
        "graph(x: f32[1048576]) { CumSum(x, 0) }",
        "graph(x: f32[1048576]) { let values, _ = TopK(x, [1048576])\n values }",
        "graph(x: f32[8, 131072]) { MatMul(x, Transpose(x)) }",
        "graph(x: f32[4, 262144]) { Softmax(x) }",
    ] {
        let launches = launches(&workspace, graph);
        assert!(!launches.is_empty() && launches.iter().all(|(blocks, _)| *blocks >= 128), "{graph}: {launches:?}");
    }
}

#[test]
fn attention_in_half_floats_is_one_launch_on_tensor_cores_that_splits_a_long_cache() {
    let workspace = with_driver();
    for dtype in ["f16", "bf16"] {
        let graph = format!(
            "graph(q: {dtype}[2, 1, 64], k: {dtype}[2, 8192, 64], v: {dtype}[2, 8192, 64]) {{
                MatMul(Softmax(MatMul(q, Transpose(k, perm = [0, 2, 1])) * 0.125), v)
            }}"
        );
        let launches = launches(&workspace, &graph);
        assert!(matches!(launches[..], [(128.., true)]), "{dtype}: {launches:?}");
    }
}

#[test]
fn quantised_products_take_few_launches() {
    let workspace = with_driver();
    let of_bytes = "graph(x: f32[128, 384]) {
        let codes, scale, zero = DynamicQuantizeLinear(x)
        f32(MatMulInteger(codes, seeded(i8, [384, 384], 1), zero)) * (scale * seeded(f32, [384], 2))
    }";
    // The extremes with the scale, the codes, and the product.
    let launched = launches(&workspace, of_bytes);
    assert!(matches!(launched[..], [_, _, (_, true)]), "{launched:?}");
    let of_four_bits = "graph(x: f32[1, 1024]) {
        let codes = seeded(u8, [1024, 32, 16], 1)
        let scales = seeded(f32, [32768], 2)
        com.microsoft.MatMulNBits(x, codes, scales, K = 1024, N = 1024, block_size = 32)
    }";
    let launched = launches(&workspace, of_four_bits);
    assert!(matches!(launched[..], [(128.., _)]), "{launched:?}");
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
        let (status, log) = run(&workspace, BENCH, &[("MOCK_FAIL", &number.to_string())]);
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

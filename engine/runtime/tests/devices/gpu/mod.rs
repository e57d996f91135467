//! The same graphs as PTX, in the simulator. If `RULEC_PTXAS` names NVIDIA's assembler, it must accept each too.
//! If `RULEC_TEST_GPU` is set, those that need no simulator run on the GPU instead, as code for every architecture.

mod attention;
mod busy;
mod elementwise;
mod faults;
mod long;
mod products;

use std::io::Write;
use std::process::{Command, Stdio};

use rulec_codegen::Target;
use rulec_codegen::gpu::{Architecture, Gpu, Precision};
use rulec_ir::{Bindings, Datum, Graph, Tensor};
use rulec_runtime::gpu::{Card, Cuda, Driver, Order, Simulator};
use rulec_runtime::{Executable, RunError, Timing};

use crate::case::{Case, POOL, Program, assert_close, bind, evaluate};

const EXACT: (f64, f64) = (0.0, 0.0);

struct OnGpu(Box<dyn Executable>);

fn assemble(ptx: &str, architecture: Architecture) {
    let Some(ptxas) = std::env::var_os("RULEC_PTXAS").filter(|_| ptx.contains(".entry")) else { return };
    let mut command = Command::new(ptxas);
    command.args(["-O1", "-arch", architecture.name(), "-o", "/dev/null", "-"]).stdin(Stdio::piped());
    let mut child = command.spawn().expect("RULEC_PTXAS names a program");
    child.stdin.take().unwrap().write_all(ptx.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success(), "ptxas refuses this for {}:\n{ptx}", architecture.name());
}

fn assert_as_evaluated(
    got: &[Tensor],
    graph: &Graph,
    (inputs, bindings): (&[Tensor], &Bindings),
    tolerance: (f64, f64),
    name: &str,
) {
    let wanted = evaluate(graph, inputs, bindings);
    assert_eq!(got.len(), wanted.len());
    for ((got, wanted), output) in got.iter().zip(&wanted).zip(&graph.outputs) {
        let context = format!("{name} with {bindings:?}, {} from {}", output.name, graph[output.value.node].op);
        assert_close(got, wanted, tolerance, &context);
    }
}

impl OnGpu {
    fn on(driver: impl Driver, architecture: Architecture, precision: Precision, graph: &Graph) -> OnGpu {
        OnGpu(Program::load(graph, &Target::Gpu(Gpu { architecture, precision }), &Card::new(driver)).unwrap().0)
    }

    /// Variants take the simulator's orders in turn.
    fn with(graph: &Graph, architecture: Architecture, precision: Precision, variant: u64) -> OnGpu {
        if std::env::var_os("RULEC_TEST_GPU").is_some() {
            let gpu = Cuda::open(0).unwrap();
            let newest = gpu.architecture();
            return OnGpu::on(gpu, architecture.min(newest), precision, graph);
        }
        let order = [Order::Forward, Order::Reverse, Order::Shuffled(variant)][variant as usize % 3];
        let mut simulator = Simulator::new(architecture, order);
        simulator.tamper = Box::new(move |ptx| {
            assemble(ptx, architecture);
            ptx.into()
        });
        OnGpu::on(simulator, architecture, precision, graph)
    }

    /// They take the architectures in turn too.
    fn new(graph: &Graph, variant: u64) -> OnGpu {
        OnGpu::with(graph, Architecture::ALL[variant as usize % 4], Precision::Split, variant)
    }

    /// For the oldest architecture and the newest.
    fn each(graph: &Graph) -> [OnGpu; 2] {
        [0, 7].map(|variant| OnGpu::new(graph, variant))
    }

    fn run(&self, inputs: &[Tensor], bindings: &Bindings) -> Result<Vec<Tensor>, RunError> {
        let mut data = inputs.iter().cloned().map(Datum::from).collect();
        self.0.run(&POOL, &mut data, bindings, None)?;
        Ok(data.iter().filter_map(Datum::as_tensor).cloned().collect())
    }

    fn profile(&self, inputs: &[Tensor], bindings: &Bindings) -> (Vec<Tensor>, Vec<Timing>) {
        let (mut data, mut launches) = (inputs.iter().cloned().map(Datum::from).collect(), vec![]);
        self.0
            .run(&POOL, &mut data, bindings, Some(&mut launches))
            .unwrap_or_else(|error| panic!("{bindings:?}: {error}"));
        (data.iter().filter_map(Datum::as_tensor).cloned().collect(), launches)
    }

    fn compare(&self, graph: &Graph, inputs: &[Tensor], bindings: &Bindings, tolerance: (f64, f64), name: &str) {
        let got = self.run(inputs, bindings).unwrap_or_else(|error| panic!("{name} with {bindings:?}: {error}"));
        assert_as_evaluated(&got, graph, (inputs, bindings), tolerance, name);
    }

    /// Wants the evaluator's results, and gives the launches that made them.
    fn check_launches(&self, case: &mut Case, sizes: [i64; 3], tolerance: (f64, f64)) -> Vec<Timing> {
        let bindings = bind(&sizes);
        let inputs = case.inputs(&bindings);
        let (got, launches) = self.profile(&inputs, &bindings);
        assert_as_evaluated(&got, &case.graph, (&inputs, &bindings), tolerance, &format!("{launches:?}"));
        launches
    }

    /// Wants the evaluator's results at each of `sizes` that the graph's facts allow.
    fn check(&self, case: &mut Case, sizes: &[[i64; 3]], tolerance: (f64, f64), name: &str) {
        for bindings in sizes.iter().map(|sizes| bind(sizes)) {
            if case.graph.facts.broken_by(&bindings).is_none() {
                let inputs = case.inputs(&bindings);
                self.compare(&case.graph, &inputs, &bindings, tolerance, name);
            }
        }
    }
}

/// `RULEC_SEEDS` asks for more graphs.
#[test]
fn random_graphs_match_the_evaluator() {
    for seed in 0..std::env::var("RULEC_SEEDS").map_or(120, |count| count.parse().unwrap()) {
        let mut case = crate::random::generate(seed);
        OnGpu::new(&case.graph, seed).check(&mut case, &crate::random::SIZES, EXACT, &format!("seed {seed}"));
    }
}

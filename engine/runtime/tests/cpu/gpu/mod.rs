//! The same graphs as PTX, in the simulator. If `RULEC_PTXAS` names NVIDIA's assembler, it must accept each too.

mod faults;
mod kernels;

use std::io::Write;
use std::process::{Command, Stdio};

use rulec_ir::{Bindings, Datum, Graph, OpError, Tensor};
use rulec_runtime::gpu::{Architecture, Compiler, Order, Simulator};
use rulec_runtime::{Backend, Executable};

use crate::case::{Case, POOL, assert_close, bind, evaluate};

const EXACT: (f64, f64) = (0.0, 0.0);

struct Simulated(Box<dyn Executable>);

fn assemble(ptx: &str, architecture: Architecture) {
    let Some(ptxas) = std::env::var_os("RULEC_PTXAS").filter(|_| ptx.contains(".entry")) else { return };
    let mut command = Command::new(ptxas);
    command.args(["-O1", "-arch", architecture.name(), "-o", "/dev/null", "-"]).stdin(Stdio::piped());
    let mut child = command.spawn().expect("RULEC_PTXAS names a program");
    child.stdin.take().unwrap().write_all(ptx.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success(), "ptxas refuses this for {}:\n{ptx}", architecture.name());
}

impl Simulated {
    fn on(simulator: Simulator, tf32: bool, graph: &Graph) -> Simulated {
        let backend = Compiler::new(simulator, tf32);
        Simulated(backend.load(backend.emit(backend.schedule(graph).unwrap()).unwrap(), &POOL).unwrap())
    }

    /// Variants take the architectures and the orders in turn.
    fn new(graph: &Graph, variant: u64, tf32: bool) -> Simulated {
        let architecture = [Architecture::Sm80, Architecture::Sm90][variant as usize % 2];
        let order = [Order::Forward, Order::Reverse, Order::Shuffled(variant)][variant as usize / 2 % 3];
        let mut simulator = Simulator::new(architecture, order);
        simulator.tamper = Box::new(move |ptx| {
            assemble(ptx, architecture);
            ptx.into()
        });
        Simulated::on(simulator, tf32, graph)
    }

    /// For each architecture.
    fn both(graph: &Graph) -> [Simulated; 2] {
        [0, 3].map(|variant| Simulated::new(graph, variant, false))
    }

    fn run(&self, inputs: &[Tensor], bindings: &Bindings) -> Result<Vec<Tensor>, OpError> {
        let mut data = inputs.iter().cloned().map(Datum::from).collect();
        self.0.run(&POOL, &mut data, bindings, None)?;
        Ok(data.iter().filter_map(Datum::as_tensor).cloned().collect())
    }

    /// The labels of a run's launches.
    fn labels(&self, case: &mut Case, sizes: [i64; 3]) -> Vec<String> {
        let (mut data, mut profile) = (case.inputs(&bind(&sizes)).into_iter().map(Datum::from).collect(), vec![]);
        self.0.run(&POOL, &mut data, &bind(&sizes), Some(&mut profile)).unwrap();
        profile.into_iter().map(|timing| timing.label).collect()
    }

    fn compare(&self, graph: &Graph, inputs: &[Tensor], bindings: &Bindings, tolerance: (f64, f64), name: &str) {
        let got = self.run(inputs, bindings).unwrap_or_else(|error| panic!("{name} with {bindings:?}: {error}"));
        let wanted = evaluate(graph, inputs, bindings);
        assert_eq!(got.len(), wanted.len());
        for ((got, wanted), output) in got.iter().zip(&wanted).zip(&graph.outputs) {
            let context = format!("{name} with {bindings:?}, {} from {}", output.name, graph[output.value.node].op);
            assert_close(got, wanted, tolerance, &context);
        }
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
        Simulated::new(&case.graph, seed, false).check(
            &mut case,
            &crate::random::SIZES,
            EXACT,
            &format!("seed {seed}"),
        );
    }
}

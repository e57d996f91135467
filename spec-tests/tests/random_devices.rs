//! Random graphs with variables, branches, uncompilable ops and several devices mean the same however they are run.

use std::collections::HashMap;
use std::fs;

use fastrand::Rng;
use rulec::{DType, Datum, Device, Jit, Model, Options, Session, SessionOptions, Tensor};
use rulec_optimize::largest_difference;

use crate::clusters::PLUGIN;

const VARIABLES: usize = 3;
const DEVICES: &[&str] = &["cpu", "cpu:1", "cuda-sim", "acme", "acme:1", "reference", "/device:GPU:0"];

/// Every value is `f32[4]`, and stays small, so that rounding does too.
fn expression(random: &mut Rng, values: usize, depth: usize) -> String {
    let [a, b] = [(); 2].map(|()| format!("v{}", values - 1 - random.usize(..values).min(random.usize(..values))));
    let mut inner = || expression(random, values, depth + 1);
    let (first, second) = if depth < 2 { (inner(), inner()) } else { (a.clone(), b.clone()) };
    let text = match random.usize(..if depth < 2 { 11 } else { 8 }) {
        0 => format!("Tanh({a} + {b})"),
        1 => format!("Relu({a})"),
        2 => format!("Sin({a} * {b})"),
        3 => format!("Softmax(MatMul({a}, seeded(f32, [4, 4], {})))", random.u8(..)),
        4 => format!("Reshape(Transpose(Reshape({a}, [2, 2])), [4])"),
        5 => format!("Cos(Cast(Cast({a}, to = str), to = f32))"),
        6 => format!("Tanh({a} + f32(Size(NonZero(picks))))"),
        7 => format!("Tanh({a} + ReduceSum(Slice({b}, [0], end)))"),
        8 | 9 => format!("If(flag, then_branch = graph() {{ {first} }}, else_branch = graph() {{ {second} }})[0]"),
        _ => format!(
            "Loop(i64(2), none, {a}, body = graph(i: i64[], go: bool[], s: f32[4]) {{ go, Tanh(s + {first}) }})[0]"
        ),
    };
    if random.usize(..3) > 0 { text } else { format!("on({:?}, {text})", random.choice(DEVICES).unwrap()) }
}

fn graph(random: &mut Rng) -> String {
    let mut text = "use onnx\ngraph(v0: f32[4], flag: bool[], picks: i64[3], end: i64[1]) {\n".to_string();
    for variable in 0..VARIABLES {
        let handle = format!("tf.VarHandleOp(shared_name = \"w{variable}\", dtype = f32, shape = [4])");
        text += &format!("let w{variable} = tf.InitializeVariable({handle}, seeded(f32, [4], {variable}))\n");
    }
    let count = random.usize(6..20);
    for value in 1..count {
        let variable = random.usize(..VARIABLES);
        text += &match random.usize(..4) {
            0 => format!("let v{value} = Neg(tf.ReadVariableOp(w{variable}))\n"),
            _ => format!("let v{value} = {}\n", expression(random, value, 0)),
        };
        if random.usize(..4) == 0 || value + 1 == count {
            text += &format!("let done{value} = tf.AssignVariableOp(w{}, v{value})\n", random.usize(..VARIABLES));
        }
    }
    text + &format!("v{}, v{} }}\n", count - 1, random.usize(1..count))
}

fn inputs(random: &mut Rng) -> [(&'static str, Tensor); 4] {
    [
        ("v0", Tensor::vector((0..4).map(|_| random.f32() * 2.0 - 1.0).collect())),
        ("flag", Tensor::from_raw(DType::Bool, vec![], vec![random.u8(..2)])),
        ("picks", Tensor::vector((0..3).map(|_| random.i64(0..2)).collect())),
        ("end", Tensor::vector(vec![random.i64(1..3)])),
    ]
}

fn compare(seeds: std::ops::Range<u64>) {
    let folder = tempfile::tempdir().unwrap();
    let (source, saved) = (folder.path().join("model.graph"), folder.path().join("variables.safetensors"));
    let (mut clusters, mut early_runs) = (0, 0);
    for seed in seeds.clone() {
        let mut random = Rng::with_seed(seed);
        let text = graph(&mut random);
        fs::write(&source, &text).unwrap();
        let fail = |error: rulec::Error| -> ! { panic!("seed {seed}: {error}\n{text}") };
        let model = Model::load(&source, &Options::default()).unwrap_or_else(|error| fail(error));
        let options = SessionOptions {
            threads: Some(2),
            plugins: vec![PLUGIN.clone()],
            largest_cluster: random.choice([None, None, Some(3)]).unwrap(),
            smallest_cluster: random.choice([None, None, Some(2)]).unwrap(),
            ..SessionOptions::default()
        };
        let open = |device, jit| {
            model.session(&SessionOptions { device, jit, ..options.clone() }).unwrap_or_else(|error| fail(error))
        };
        let reference = open(Device::Reference, Jit::On);
        let sessions = [Jit::On, Jit::Lazy, Jit::Off].map(|jit| (jit, open(Device::Cpu, jit)));
        let agree = |jit, wanted: &Datum, found: &Datum| {
            let (wanted, found) = (wanted.as_tensor().unwrap(), found.as_tensor().unwrap());
            // Against 1, since the values are about that size and may cancel.
            let padded = |tensor: &Tensor| Tensor::vector([&tensor.elements::<f32>()[..], &[1.0]].concat()).into();
            assert!(largest_difference(&padded(wanted), &padded(found)) < 1e-3, "seed {seed}, {jit:?}\n{text}");
        };
        for run in 0..4 {
            let inputs = inputs(&mut random);
            let wanted = reference.run(inputs.clone()).unwrap_or_else(|error| fail(error));
            for (jit, session) in &sessions {
                let found = session.run(inputs.clone()).unwrap_or_else(|error| fail(error));
                wanted.iter().zip(&found).for_each(|(wanted, found)| agree(*jit, wanted, found));
                if run == 1 {
                    session.wait_until_compiled().unwrap_or_else(|error| fail(error));
                }
            }
        }
        let variables = |session: &Session| -> HashMap<String, Tensor> {
            session.save_variables(&saved).unwrap();
            let values = rulec_formats::safetensors::read(&saved).unwrap().into_iter();
            values.map(|(name, tensor)| (name, Tensor::vector(tensor.elements::<f32>().to_vec()))).collect()
        };
        let wanted = variables(&reference);
        for (jit, session) in &sessions {
            // The others are frozen, and only the evaluator has those.
            for (name, found) in variables(session) {
                agree(*jit, &wanted[&name].clone().into(), &found.into());
            }
        }
        // A graph lists each node after those that it reads, so there is no cycle if it could be labelled at all.
        clusters += model.describe_clusters(&options).unwrap_or_else(|error| fail(error)).matches(" on ").count();
        early_runs += sessions[1].1.statistics().early_runs;
    }
    assert!(clusters > 3 * seeds.clone().count() && early_runs > 0, "{clusters} clusters, {early_runs} early runs");
}

#[test]
fn outputs_and_variables_do_not_depend_on_the_jit() {
    compare(0..30);
}

#[test]
#[ignore = "slow; `make test-all` runs it"]
fn nor_do_those_of_many_more_graphs() {
    compare(30..200);
}

//! Bad data and bad sizes are errors, after which the program still runs.

use rulec_codegen::Cpu;
use rulec_ir::DType::{self, F32, I64};
use rulec_ir::{Core, Dim, Tensor, Unary};

use crate::case::{Case, POOL, Program, bind, dims};

fn error(program: &Program, inputs: &[Tensor], sizes: &[i64]) -> String {
    program.run(&POOL, inputs, &bind(sizes), None).unwrap_err().to_string()
}

#[test]
fn an_index_out_of_range_names_its_node() {
    for (op, lowest) in [
        (Core::Index { size: Dim::named("M") }, -5),
        (Core::Gather { axis: 0 }, 0),
        (Core::Scatter { combine: None }, 0),
    ] {
        let mut case = Case::new(0);
        let [x, i, updates] =
            [(F32, "M 2"), (I64, "N"), (F32, "N 2")].map(|(dtype, shape)| case.input(dtype, &dims(shape)));
        let operands = match op {
            Core::Index { .. } => vec![i],
            Core::Gather { .. } => vec![x, i],
            _ => vec![x, i, updates],
        };
        let y = case.op(op, &operands);
        case.graph.nodes[y.node.index()].origin.name = Some("lookup".into());
        case.output(y);
        let program = Program::compile(&case.graph).unwrap();
        let mut with = |rows: i64, place: usize, position: i64| {
            let (mut inputs, mut positions) = (case.inputs(&bind(&[rows, 20])), vec![0; 20]);
            positions[place] = position;
            inputs[1] = Tensor::vector(positions);
            inputs
        };
        for (place, position) in [(0, 5), (19, lowest - 1), (7, i64::MAX), (16, i64::MIN), (3, 1 << 32)] {
            let message = error(&program, &with(5, place, position), &[5, 20]);
            let cause = format!("the index {} is out of range for an axis of size 5", position.max(i64::MIN + 1));
            assert!(message.contains("`lookup`") && message.ends_with(&cause), "{message}");
        }
        assert!(error(&program, &with(0, 0, 0), &[0, 20]).contains("out of range"));
        for position in [lowest, 4] {
            program.run(&POOL, &with(5, 19, position), &bind(&[5, 20]), None).unwrap();
        }
    }
}

#[test]
fn sizes_and_inputs_are_checked() {
    let mut case = Case::new(0);
    let x = case.input(F32, &[]);
    let y = case.op(Core::Broadcast { shape: dims("M N K") }, &[x]);
    case.output(y);
    let (program, inputs) = (Program::compile(&case.graph).unwrap(), [Tensor::scalar(1f32)]);
    assert!(error(&program, &inputs, &[1 << 30; 3]).contains("too large"));
    assert!(error(&program, &inputs, &[1 << 18; 3]).contains("cannot allocate"));
    assert!(error(&program, &inputs, &[1, -1, 1]).contains("is -1"));
    assert!(error(&program, &inputs, &[1, 1]).contains("no value"));
    assert!(error(&program, &[], &[1; 3]).contains("takes 1 inputs"));
    assert!(error(&program, &[Tensor::scalar(1i32)], &[1; 3]).contains("must be f32[]"));
    assert!(error(&program, &[Tensor::vector(vec![1f32])], &[1; 3]).contains("must be f32[]"));
    assert!(program.run(&POOL, &inputs, &bind(&[1 << 30, 1 << 30, 0]), None).unwrap()[0].is_empty());
}

#[test]
fn unsupported_nodes_and_cpus_are_refused() {
    let mut case = Case::new(0);
    let x = case.op(Core::Random { shape: dims("2"), dtype: F32, normal: false, seed: None }, &[]);
    let narrow = case.op(Core::Cast { to: DType::F8E5M2 }, &[x]);
    let negated = case.op(Core::Unary(Unary::Neg), &[x]);
    let supported = [x, narrow, negated].map(|value| rulec_codegen::supports(&case.graph, &case.graph[value.node]));
    assert_eq!(supported, [false, false, true]);
    assert!(Program::compile(&case.graph).is_err_and(|error| error.to_string().contains("core.random")));
    assert!(Cpu::named("pentium").unwrap_err().to_string().contains("x86-64-v3"));
}

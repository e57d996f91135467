use rulec_ir::DType::{F32, I32, I64};
use rulec_ir::{Binary, Bindings, Compare, Core, Demands, Dim, Fold, Graph, Info, Known, Tensor, Unary, Value};

use crate::fixtures::{counting, dims, ints, run_graph, unknown};

fn facts_of(op: Core, operands: &[Info]) -> Vec<String> {
    let mut demands = Demands::default();
    op.infer(&operands.iter().cloned().map(Some).collect::<Vec<_>>(), &[], &mut demands).unwrap();
    demands.facts.iter().map(ToString::to_string).collect()
}

fn vector(graph: &mut Graph, values: &[Dim]) -> Value {
    graph.add_core(Core::Dims { values: values.into(), shape: vec![values.len()] }, &[]).unwrap()
}

#[test]
fn undecided_relations_become_facts() {
    let (n, m) = (Dim::named("N"), Dim::named("M"));
    let (x, y) = (unknown(F32, &[Dim::named("N")]), unknown(F32, &[Dim::named("M")]));
    assert_eq!(facts_of(Core::Binary(Binary::Add), &[x.clone(), y]), ["N == M"]);
    assert_eq!(facts_of(Core::Broadcast { shape: vec![m.clone()] }, std::slice::from_ref(&x)), ["broadcasts(N, M)"]);
    assert_eq!(facts_of(Core::Reshape { shape: vec![m.clone(), 2i64.into()] }, &[x]), ["N == 2 * M"]);
    let table = [unknown(F32, &dims(&[512]))];
    let slice = |start, size| Core::Slice { starts: vec![start], sizes: vec![size], steps: vec![1] };
    assert_eq!(facts_of(slice(Dim::ZERO, n.clone()), &table), ["N <= 512"]);
    assert_eq!(facts_of(slice(m, n), &table), ["min(M + N - 512, N) <= 0"]);
}

#[test]
fn errors_give_the_types_and_leave_the_graph_alone() {
    let mut graph = Graph::default();
    let [a, b] = [2, 3].map(|size| graph.add_input("x", unknown(F32, &dims(&[size]))));
    let before = graph.clone();
    let error = graph.add_core(Core::Binary(Binary::Add), &[a, b]).unwrap_err();
    assert_eq!(error.to_string(), "core.add(f32[2], f32[3]): the sizes must be equal, but are 2 and 3");
    assert_eq!(graph, before);
}

#[test]
fn a_run_checks_the_facts() {
    let mut graph = Graph::default();
    let [a, b] = ["N", "M"].map(|name| graph.add_input(name, unknown(F32, &[Dim::named(name)])));
    let sum = graph.add_core(Core::Binary(Binary::Add), &[a, b]).unwrap();
    graph.add_output("sum", sum);
    let error = run_graph(&graph, &[counting(F32, &[2]), counting(F32, &[3])], &Bindings::new()).unwrap_err();
    assert_eq!(error.to_string(), "the sizes of this run break `N == M`");
}

#[test]
fn splats_survive_symbolic_shapes() {
    let mut graph = Graph::default();
    let two = graph.add_constant(Tensor::scalar(2f32));
    let wide = graph.add_core(Core::Broadcast { shape: vec![Dim::named("N")] }, &[two]).unwrap();
    let negated = graph.add_core(Core::Unary(Unary::Neg), &[wide]).unwrap();
    assert_eq!((&graph[negated].known, graph[negated].constant), (&Known::Splat(Tensor::scalar(-2f32)), false));
    let large = graph.add_core(Core::Broadcast { shape: dims(&[100]) }, &[two]).unwrap();
    let sum = graph.add_core(Core::Reduce { fold: Fold::Sum, axes: vec![0] }, &[large]).unwrap();
    assert!(graph[large].constant);
    assert_eq!(graph[sum].tensor(), Some(&Tensor::scalar(200f32)));
}

#[test]
fn what_fails_or_is_random_is_not_constant() {
    let mut graph = Graph::default();
    let x = graph.add_constant(ints(&[1], &[5]));
    let outside = graph.add_core(Core::Gather { axis: 0 }, &[x, x]).unwrap();
    assert_eq!(graph[outside], unknown(I64, &dims(&[1])));
    let random = graph.add_core(Core::Random { shape: vec![], dtype: F32, normal: false, seed: Some(1) }, &[]).unwrap();
    assert!(graph[random.node].effect && !graph[random].constant);
}

#[test]
fn shape_arithmetic_stays_symbolic() {
    let mut graph = Graph::default();
    let shape = vector(&mut graph, &[Dim::named("B"), Dim::named("S"), 768i64.into()]);
    let (ends, twelve) = (vector(&mut graph, &dims(&[-1, 0])), vector(&mut graph, &dims(&[12, 12])));
    let minus_one = vector(&mut graph, &dims(&[-1, -1, -1]));
    let mut add = |op, operands: &[Value], expected: &str| {
        let value = graph.add_core(op, operands).unwrap();
        assert_eq!(format!("{:?}", graph[value].dims().unwrap_or_default()), expected);
        value
    };
    let positions = add(Core::Index { size: 3i64.into() }, &[ends], "[2, 0]");
    let picked = add(Core::Gather { axis: 0 }, &[shape, positions], "[768, B]");
    let heads = add(Core::Binary(Binary::Div), &[picked, twelve], "[64, (B / 12)]");
    add(Core::Concat { axis: 0 }, &[heads, shape], "[64, (B / 12), B, S, 768]");
    let count = add(Core::Reduce { fold: Fold::Prod, axes: vec![0] }, &[shape], "[768 * B * S]");
    add(Core::Cast { to: I32 }, &[shape], "[B, S, 768]");
    add(Core::Cast { to: I32 }, &[count], "[]");
    let free = add(Core::Compare(Compare::Eq), &[shape, minus_one], "[0, 0, 0]");
    add(Core::Select, &[free, minus_one, shape], "[B, S, 768]");
}

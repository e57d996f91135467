use rulec_ir::DType::{Bool, F32, I64};
use rulec_ir::{Binary, Bindings, Compare, Core, Demands, Dim, Graph, Info, Node, Region, Tensor, Type, Value};

use crate::fixtures::{dims, ints, run_graph, typed, unknown};

/// A region that gives back its one capture.
fn echo(info: Info) -> Region {
    let mut graph = Graph::default();
    let x = graph.add_input("x", info);
    graph.add_output("y", x);
    Region { graph: graph.into(), captures: 1 }
}

/// A graph of one node, whose inputs are the operands that are present and then the captures.
fn graph_of(op: Core, operands: &[Option<Info>], captures: &[Info]) -> Graph {
    let mut graph = Graph::default();
    let results = op.infer(operands, captures, &mut Demands::default()).unwrap();
    let operands = operands.iter().map(|info| Some(graph.add_input("x", info.clone()?))).collect();
    let captures = captures.iter().map(|info| graph.add_input("c", info.clone())).collect();
    let (name, attrs) = op.encode();
    let id = graph.push(Node { captures, ..Node::new(name, attrs, operands, results) });
    (0..graph[id].results.len()).for_each(|index| graph.add_output("y", id.result(index)));
    graph
}

fn output_types(graph: &Graph) -> Vec<String> {
    graph.output_values().map(|value| graph[value].ty.to_string()).collect()
}

/// A body that doubles its state, stacks the old one, and goes on while `i < 2`.
fn doubling(grow: Core) -> Core {
    let mut graph = Graph::default();
    let i = graph.add_input("i", unknown(I64, &[]));
    graph.add_input("go", unknown(Bool, &[]));
    let state = graph.add_input("state", unknown(I64, &[Dim::named("N")]));
    let two = graph.add_constant(ints(&[], &[2]));
    let go = graph.add_core(Core::Compare(Compare::Lt), &[i, two]).unwrap();
    let next = graph.add_core(grow, &[state, state]).unwrap();
    [go, next, state].into_iter().for_each(|value: Value| graph.add_output("y", value));
    Core::Loop { body: Region { graph: graph.into(), captures: 0 } }
}

#[test]
fn a_branch_joins_its_types_and_picks_its_captures() {
    let (long, short) = (unknown(I64, &dims(&[1, 2])), unknown(I64, &dims(&[1, 1])));
    let op = Core::If { then_branch: echo(long.clone()), else_branch: echo(short.clone()) };
    let graph = graph_of(op, &[Some(unknown(Bool, &[]))], &[short, long]);
    assert_eq!(output_types(&graph), ["i64[1, ?0]"]);
    let sides = [ints(&[1, 1], &[7]), ints(&[1, 2], &[8, 9])];
    for truth in [0, 1] {
        let inputs = [typed(Bool, &[], &[truth]), sides[0].clone(), sides[1].clone()];
        assert_eq!(run_graph(&graph, &inputs, &Bindings::new()).unwrap(), [sides[truth as usize].clone()]);
    }
}

#[test]
fn branches_of_other_ranks_loosen_and_of_other_dtypes_fail() {
    let join = |a: Info, b: Info| {
        let op = Core::If { then_branch: echo(a.clone()), else_branch: echo(b.clone()) };
        Ok::<_, rulec_ir::OpError>(
            op.infer(&[Some(unknown(Bool, &[]))], &[b, a], &mut Demands::default())?.remove(0).ty,
        )
    };
    assert_eq!(join(unknown(F32, &[]), unknown(F32, &dims(&[2]))), Ok(Type::Unranked(F32)));
    assert!(join(unknown(F32, &[]), unknown(I64, &[])).is_err());
    let sequence = |size| Type::Sequence(unknown(F32, &dims(&[size])).ty.into()).into();
    assert_eq!(join(sequence(1), sequence(2)).unwrap().to_string(), "sequence(f32)");
}

#[test]
fn a_counted_loop_ignores_its_own_condition() {
    let state = Some(unknown(I64, &[Dim::named("N")]));
    for (trips, last, rows) in [(4, 16, ints(&[4, 1], &[1, 2, 4, 8])), (-1, 1, ints(&[0, 1], &[]))] {
        let trips = Tensor::scalar(trips as i64);
        let operands = [Some(Info::of_constant(&trips)), None, state.clone()];
        let graph = graph_of(doubling(Core::Binary(Binary::Add)), &operands, &[]);
        assert_eq!(output_types(&graph), ["i64[N]".into(), format!("i64[{}, N]", rows.len())]);
        assert_eq!(
            run_graph(&graph, &[trips, ints(&[1], &[1])], &Bindings::new()),
            Ok(vec![ints(&[1], &[last]), rows])
        );
    }
}

#[test]
fn a_conditional_loop_stacks_an_unknown_number_of_rows() {
    let operands = [None, Some(unknown(Bool, &[])), Some(unknown(I64, &[Dim::named("N")]))];
    let inputs = [typed(Bool, &[], &[1]), ints(&[1], &[1])];
    let graph = graph_of(doubling(Core::Binary(Binary::Add)), &operands, &[]);
    assert_eq!(output_types(&graph), ["i64[N]", "i64[?0, N]"]);
    assert_eq!(run_graph(&graph, &inputs, &Bindings::new()), Ok(vec![ints(&[1], &[8]), ints(&[3, 1], &[1, 2, 4])]));

    let growing = graph_of(doubling(Core::Concat { axis: 0 }), &operands, &[]);
    assert_eq!(output_types(&growing)[0], "i64[?0]");
    assert!(
        run_graph(&growing, &inputs, &Bindings::new())
            .unwrap_err()
            .to_string()
            .contains("cannot stack i64[2] on i64[1]")
    );
}

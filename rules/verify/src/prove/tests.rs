use rulec_dsl::ast::Item;
use rulec_dsl::{Evaluator, ItemKind};
use rulec_ir::{Bindings, Compare, Datum};

use super::*;

struct Bench {
    library: Library,
    solver: Solver,
}

impl Bench {
    fn new() -> Bench {
        Bench { library: Library::new(rulec_stdlib::FILES), solver: Solver::start().expect("`z3` is installed") }
    }

    fn graphs(&mut self, inputs: &str, left: &str, right: &str) -> [Graph; 2] {
        let text = format!("use onnx\ntest \"t\" {{ graph({inputs}) {{ {left} }} => {right} }}");
        let file = self.library.set_file("t.rules", &text);
        let key = self.library.items(file).find(|key| key.kind == ItemKind::Test).unwrap();
        let Item::Test(test) = self.library.parse(key).unwrap() else { unreachable!() };
        [&test.graph.result, test.expected.as_ref().unwrap()].map(|result| {
            self.library.build_graph(key, &test.graph, result).unwrap_or_else(|error| panic!("{text}: {error}"))
        })
    }

    fn run(&self, graph: &Graph, inputs: &[Tensor]) -> Tensor {
        let inputs = inputs.iter().cloned().map(Datum::from).collect();
        Evaluator::new(&self.library, 0).run(graph, inputs, Bindings::new()).unwrap()[0].as_tensor().unwrap().clone()
    }

    fn answer(&mut self, numerics: Numerics, (inputs, left, right): (&str, &str, &str)) -> (Answer, [Graph; 2]) {
        let graphs = self.graphs(inputs, left, right);
        (self.solver.equal(&self.library, &graphs[0], &graphs[1], &numerics.into()), graphs)
    }

    /// Checks that the terms of `expression` have the evaluator's values, on inputs that `draw` gives.
    fn agrees(&mut self, inputs: &str, expression: &str, draw: impl Fn(usize, usize) -> f64) {
        let [graph, _] = self.graphs(inputs, expression, expression);
        let tensor = |(index, input): (usize, &rulec_ir::Input)| {
            let ty = input.declared.as_tensor().unwrap();
            let shape = ty.fixed_shape().unwrap();
            let values = (0..shape.iter().product()).map(|at| draw(index, at)).collect();
            Tensor::new(shape, values).cast(ty.dtype).unwrap()
        };
        let tensors: Vec<Tensor> = graph.inputs.iter().enumerate().map(tensor).collect();
        let mut machine = Machine::new(&self.library);
        let truth = machine.terms.number(DType::Bool, 1.0).unwrap();
        let mut arrays: Vec<Array> =
            tensors.iter().map(|x| machine.array(&Symbolic::Known(x.clone().into())).unwrap()).collect();
        // Hidden from the simplifier, so that Z3 does the arithmetic.
        let dtype = arrays[0].dtype;
        arrays[0].elements.iter_mut().for_each(|id| *id = machine.terms.add(dtype, Op::Select, vec![truth, *id, *id]));
        let found = machine.side(&graph, &arrays.into_iter().map(Symbolic::Terms).collect::<Vec<_>>()).unwrap();
        let terms = &mut machine.terms;
        let wanted = terms.constants(&self.run(&graph, &tensors)).unwrap();
        assert_eq!(found[0].elements.len(), wanted.len());
        let position = terms.add(DType::I32, Op::Variable(0), vec![]);
        let mut excerpt = Excerpt::default();
        let [left, right] = [&found[0].elements, &wanted].map(|elements| {
            let chosen = elements.iter().enumerate().fold(elements[0], |other, (at, &element)| {
                let at = terms.number(DType::I32, at as f64).unwrap();
                let is_at = terms.compare(Compare::Eq, position, at);
                terms.select(is_at, element, other)
            });
            excerpt.copy(terms, chosen)
        });
        let query = Query {
            terms: excerpt.terms,
            left,
            right,
            assumptions: vec![],
            over_reals: false,
            slack: 0,
            finite: vec![false],
            positions: vec![],
        };
        assert_eq!(query.decide(&mut self.solver.z3), Ok(None), "{expression} on {inputs}");
    }
}

#[test]
fn arithmetic_means_what_the_evaluator_computes() {
    const VALUES: [f64; 12] =
        [0.0, -0.0, 1.0, -1.0, 2.0, -2.5, 7.0, 3e-39, 7e4, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let draw = |input, at| VALUES[if input == 0 { at % 12 } else { at / 12 }];
    let mut bench = Bench::new();
    let dtypes = ["f16", "bf16", "f32", "f64", "i4", "i8", "i64", "u8", "u64"];
    for dtype in dtypes {
        let (unary, binary) = match dtype.contains('f') {
            true => ("neg abs floor ceil round sqrt", "add sub mul div min max eq lt le"),
            false => ("neg abs not", "add sub mul div rem min max and or xor shl shr eq lt le"),
        };
        for op in binary.split(' ') {
            bench.agrees(&format!("x: {dtype}[144], y: {dtype}[144]"), &format!("core.{op}(x, y)"), draw);
        }
        let casts = dtypes.iter().chain(&["bool"]).filter(|to| !(dtype.ends_with("64") && to.ends_with("f16")));
        let casts = casts.map(|to| format!("core.cast(x, to = {to})"));
        for expression in unary.split(' ').map(|op| format!("core.{op}(x)")).chain(casts) {
            bench.agrees(&format!("x: {dtype}[12]"), &expression, draw);
        }
    }
}

#[test]
fn folds_and_index_maps_mean_what_the_evaluator_computes() {
    let mut bench = Bench::new();
    let window = "strides = [2, 1], dilations = [1, 2], low = [1, -1], high = [0, 2]";
    for (inputs, expression) in [
        ("x: i32[2, 4, 3, 4], w: i32[4, 2, 2, 2]", &*format!("core.conv(x, w, groups = 2, {window})")),
        ("x: f32[1, 2, 3, 4]", &format!("core.pool(x, fold = \"max\", sizes = [2, 2], {window})")),
        ("x: i32[3, 2, 4], y: i32[2, 5, 3]", "core.dot(x, y, batch_a = [1], batch_b = [0], sum_a = [0], sum_b = [2])"),
        ("x: f16[2, 3, 4]", "ReduceSum(x / 7, axes = [0, 2])"),
        ("x: i8[2, 0]", "ReduceMin(x, axes = [1])"),
        ("x: f16[2, 3, 2]", "core.scan(x / 7, fold = \"prod\", axis = 1)"),
        ("i: i64[4], x: f32[2, 9, 2]", "Gather(x, i, axis = 1)"),
        ("i: i64[4], x: f16[9, 2], u: f16[4, 2]", "core.scatter(x, Abs(i), u / 7, combine = \"sum\")"),
        ("x: f32[2, 3]", "Pad(Transpose(Concat(x, x * x, axis = 1)), [1, 0, 0, 2])"),
    ] {
        bench.agrees(inputs, expression, |input, at| ((at * at + 5 * at + 3 * input) % 17) as f64 - 8.0);
    }
}

#[test]
fn right_rules_are_proved() {
    let mut bench = Bench::new();
    for case in [
        ("x: f32[2, 3, 0]", "Transpose(Transpose(x))", "x"),
        ("x: f32[2, 3], y: f32[3, 2]", "Transpose(MatMul(x, y))", "MatMul(Transpose(y), Transpose(x))"),
        ("x: f32[3]", "x + x", "x * 2"),
        ("x: f16[3], y: f16[3]", "-Max(x, y)", "Min(-x, -y)"),
        ("x: i32[3], y: i32[3]", "Not(Less(x, y))", "GreaterOrEqual(x, y)"),
        ("x: i8[3]", "x / x", "x * 0 + 1"),
        ("x: f32[3, 2], i: i64[2]", "Gather(Exp(x), i)", "Exp(Gather(x, i))"),
    ] {
        assert_eq!(bench.answer(Numerics::Exact, case).0, Answer::Equal, "{case:?}");
    }
    for case in [
        ("x: f32[3]", "0.5 * x * (1 + Erf(x * 0.70710678))", "Gelu(x)"),
        ("x: f32[2, 3], y: f32[3, 2], c: f32[]", "MatMul(x, y) / c", "MatMul(x / c, y)"),
        ("x: f32[3]", "x * Min(Max(x + 3, 0), 6) / 6", "HardSwish(x)"),
        ("x: f32[3]", "ReduceMax(x * 2)", "ReduceMax(x) * 2"),
    ] {
        assert_eq!(bench.answer(Numerics::Rounding, case).0, Answer::Equal, "{case:?}");
    }
}

#[test]
fn wrong_rules_get_a_counterexample_that_the_evaluator_confirms() {
    let mut bench = Bench::new();
    for (numerics, case) in [
        (Numerics::Exact, ("x: i32[2]", "Greater(x, 1234566)", "Greater(x, 1234567)")),
        (Numerics::Exact, ("x: f32[]", "x + 0", "x")),
        (Numerics::Exact, ("x: f16[], y: f16[], z: f16[]", "(x + y) + z", "x + (y + z)")),
        (Numerics::Exact, ("x: f32[2]", "Cast(Cast(x, to = f16), to = f32)", "x")),
        (Numerics::Exact, ("x: f32[2], y: f32[2]", "Not(Less(x, y))", "GreaterOrEqual(x, y)")),
        (Numerics::Exact, ("x: f32[2, 2]", "Transpose(x)", "x")),
        (Numerics::Rounding, ("x: i32[2], c: i32[2]", "(x / c) * c", "x")),
        (Numerics::Rounding, ("x: f32[3], c: f32[]", "ReduceMax(x * c)", "ReduceMax(x) * c")),
        (Numerics::Rounding, ("x: f32[2]", "x * 1.001", "x")),
        (Numerics::Rounding, ("x: f32[2], y: f32[2]", "Abs(x) + Abs(y) * 0", "Abs(x)")),
    ] {
        let (answer, graphs) = bench.answer(numerics, case);
        let Answer::Differ(inputs) = answer else { panic!("{case:?}: {answer:?}") };
        assert_ne!(bench.run(&graphs[0], &inputs).bytes(), bench.run(&graphs[1], &inputs).bytes(), "{case:?}");
    }
}

#[test]
fn rounding_excuses_no_more_than_rounding() {
    let mut bench = Bench::new();
    for case in [
        ("x: f32[]", "Sqrt(x * x)", "x"),
        ("x: f32[]", "x * x / x", "x"),
        ("x: f32[]", "Floor(x * 0.99999994)", "Floor(x)"),
        ("x: f32[]", "Cast(Cast(x, to = f16), to = f32)", "x"),
        ("x: f32[], c: bool[]", "Where(c, x, 0)", "Cast(c, to = f32) * x"),
        ("x: f32[]", "Where(IsNaN(x), 0, x)", "x"),
        ("x: f32[]", "Gelu(x, approximate = \"tanh\")", "Gelu(x)"),
        ("x: i32[], y: i32[]", "x", "x + 0 * (x / y)"),
    ] {
        assert_ne!(bench.answer(Numerics::Rounding, case).0, Answer::Equal, "{case:?}");
    }
}

#[test]
fn like_elements_share_one_query() {
    let mut bench = Bench::new();
    for inputs in ["x: i32[2, 3]", "x: i32[5]"] {
        assert_eq!(bench.answer(Numerics::Exact, (inputs, "x + x", "x * 2")).0, Answer::Equal);
    }
    assert_eq!(bench.solver.identities.len(), 1);
}

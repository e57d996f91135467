//! Builds a graph, and compares its compiled form with the evaluator on seeded inputs.

use std::sync::LazyLock;

use fastrand::Rng;
use rulec_codegen::{Cpu, Target};
use rulec_ir::DType::{self, *};
use rulec_ir::{
    Attr, Binary, Bindings, Core, Datum, Dim, Dot, Graph, Node, Symbol, Tensor, TensorType, Value, evaluate_core,
};
use rulec_runtime::cpu::Host;
use rulec_runtime::{Executable, Loader, Pool, Profile, RunError};

pub const DTYPES: [DType; 13] = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64];

pub static POOL: LazyLock<Pool> = LazyLock::new(|| Pool::new(3));

pub struct Program(pub Box<dyn Executable>);

impl Program {
    pub fn on(graph: &Graph, cpu: &Cpu) -> Result<Program, RunError> {
        Program::load(graph, &Target::Cpu(cpu.clone()), &Host::default())
    }

    pub fn compile(graph: &Graph) -> Result<Program, RunError> {
        Program::on(graph, &Cpu::chosen(None, Cpu::named)?)
    }

    pub fn load(graph: &Graph, target: &Target, device: &dyn Loader) -> Result<Program, RunError> {
        Ok(Program(device.load(target.emit(target.schedule(graph)?.with_families())?, &POOL)?))
    }

    pub fn run(
        &self,
        pool: &Pool,
        inputs: &[Tensor],
        bindings: &Bindings,
        profile: Profile,
    ) -> Result<Vec<Tensor>, RunError> {
        let mut data = inputs.iter().cloned().map(Datum::from).collect();
        self.0.run(pool, &mut data, bindings, profile)?;
        Ok(data.iter().filter_map(Datum::as_tensor).cloned().collect())
    }
}

/// The host, and those of the narrower targets that it can run.
pub fn targets() -> Vec<Cpu> {
    ["native", "x86-64-v4-bf16", "x86-64-v3", "x86-64"].iter().filter_map(|name| Cpu::named(name).ok()).collect()
}

/// Sizes and symbols, separated by spaces.
pub fn dims(text: &str) -> Vec<Dim> {
    text.split_whitespace().map(|word| word.parse::<i64>().map_or_else(|_| Dim::named(word), Dim::from)).collect()
}

/// Values for the symbols `M`, `N` and `K`.
pub fn bind(sizes: &[i64]) -> Bindings {
    ["M", "N", "K"].iter().map(|&name| Symbol::Named(name.into())).zip(sizes.iter().copied()).collect()
}

/// The same tensor at an odd address, as in a mapped file.
pub fn unaligned(tensor: &Tensor) -> Tensor {
    let bytes = bytes::Bytes::from([&[0], &tensor.bytes()[..]].concat()).slice(1..);
    Tensor::from_bytes(tensor.dtype(), tensor.shape().to_vec(), bytes).unwrap()
}

/// Small multiples of a quarter, whose sums and products are exact in any order.
pub fn seeded(rng: &mut Rng, dtype: DType, shape: Vec<usize>) -> Tensor {
    let values: Vec<i64> = (0..Tensor::count(&shape).unwrap()).map(|_| rng.i64(-9..10)).collect();
    let tensor = match dtype {
        Bool => Tensor::new(shape, values.iter().map(|value| value & 1).collect()),
        _ if dtype.is_float() => Tensor::new(shape, values.iter().map(|&value| value as f64 / 4.0).collect()),
        _ => Tensor::new(shape, values),
    };
    unaligned(&tensor.cast(dtype).unwrap())
}

pub fn evaluate(graph: &Graph, inputs: &[Tensor], bindings: &Bindings) -> Vec<Tensor> {
    let inputs: Vec<Datum> = inputs.iter().cloned().map(Datum::from).collect();
    evaluate_core(graph, &inputs, bindings).unwrap().iter().map(|datum| datum.as_tensor().unwrap().clone()).collect()
}

/// Floats may differ by `relative * |wanted| + absolute`, and any NaN equals any other.
pub fn assert_close(got: &Tensor, wanted: &Tensor, (relative, absolute): (f64, f64), context: &str) {
    assert_eq!((got.dtype(), got.shape()), (wanted.dtype(), wanted.shape()), "{context}");
    if !wanted.dtype().is_float() {
        return assert_eq!(got.to_i64s().unwrap(), wanted.to_i64s().unwrap(), "{context}");
    }
    for (at, (a, b)) in got.to_f64s().unwrap().into_iter().zip(wanted.to_f64s().unwrap()).enumerate() {
        let close = b.is_finite() && (a - b).abs() <= relative * b.abs() + absolute;
        assert!(a == b || close || (a.is_nan() && b.is_nan()), "{context}: element {at} is {a:e}, not {b:e}");
    }
}

pub struct Case {
    pub graph: Graph,
    pub rng: Rng,
    /// The fused forms that are compiled in the place of some values, which the evaluator computes from primitives.
    forms: Vec<(Value, Node)>,
}

impl Case {
    pub fn new(seed: u64) -> Case {
        Case { graph: Graph::default(), rng: Rng::with_seed(seed), forms: vec![] }
    }

    pub fn input(&mut self, dtype: DType, shape: &[Dim]) -> Value {
        let name = format!("x{}", self.graph.inputs.len());
        self.graph.add_input(name, TensorType::new(dtype, shape.iter().cloned()).into())
    }

    pub fn weights(&mut self, dtype: DType, shape: &[usize]) -> Value {
        let tensor = seeded(&mut self.rng, dtype, shape.to_vec());
        self.graph.add_constant(tensor)
    }

    pub fn op(&mut self, op: Core, operands: &[Value]) -> Value {
        self.graph.add_core(op.clone(), operands).unwrap_or_else(|error| panic!("{op:?}: {error}"))
    }

    pub fn output(&mut self, value: Value) {
        self.graph.add_output(format!("y{}", self.graph.outputs.len()), value);
    }

    pub fn shape(&self, value: Value) -> Vec<Dim> {
        self.graph[value].ty.dims().to_vec()
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.graph[value].ty.dtype().unwrap()
    }

    /// `b` is broadcast to the shape of `a`.
    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        let b = self.op(Core::Broadcast { shape: self.shape(a) }, &[b]);
        self.op(Core::Binary(op), &[a, b])
    }

    pub fn with_scalar(&mut self, op: Binary, a: Value, scalar: f64) -> Value {
        let scalar = self.graph.add_constant(Tensor::scalar(scalar).cast(self.dtype(a)).unwrap());
        self.binary(op, a, scalar)
    }

    /// The axes of `b` before its last two are the batch.
    pub fn matmul(&mut self, a: Value, b: Value) -> Value {
        let batch: Vec<usize> = (0..self.shape(b).len() - 2).collect();
        let (sum_a, sum_b) = (vec![self.shape(a).len() - 1], vec![batch.len()]);
        self.op(Core::Dot(Dot { batch_a: batch.clone(), batch_b: batch, sum_a, sum_b }), &[a, b])
    }

    /// Has `value` compiled as the fused form `op` of these operands, with the same attributes.
    pub fn compile_as(&mut self, value: Value, op: &str, operands: [Value; 2]) -> &mut Node {
        let node = Node { op: op.into(), operands: operands.map(Some).into(), ..self.graph[value.node].clone() };
        self.forms.push((value, node));
        &mut self.forms.last_mut().unwrap().1
    }

    /// A product of narrow integers. If it is `small`, `b` must be within ±64.
    pub fn narrow_matmul(&mut self, a: Value, b: Value, small: bool) -> Value {
        let [left, right] = [a, b].map(|narrow| self.op(Core::Cast { to: I32 }, &[narrow]));
        let product = self.matmul(left, right);
        self.compile_as(product, "core.narrow_dot", [a, b]).attrs.set("small", Attr::Bool(small));
        product
    }

    pub fn with_forms(&self) -> Graph {
        let mut graph = self.graph.clone();
        self.forms.iter().for_each(|(value, node)| graph.nodes[value.node.index()] = node.clone());
        if !self.forms.is_empty() {
            graph.prune();
        }
        graph
    }

    /// `core.attention`, with the operands up to `bias`.
    pub fn attention(&mut self, [q, k, v]: [Value; 3], factor: f32, bias: Value) -> Value {
        let (factor, mut shape) = (self.graph.add_constant(Tensor::scalar(factor)), self.shape(q));
        shape.pop();
        let attrs = [("rows", Attr::List(shape.iter().cloned().map(Attr::Int).collect()))].into_iter().collect();
        let result = TensorType::new(self.dtype(q), shape.into_iter().chain(self.shape(v).pop()));
        let operands = vec![Some(q), Some(k), Some(v), Some(factor), None, Some(bias)];
        self.graph.push(Node::new("core.attention".into(), attrs, operands, vec![result.into()])).result(0)
    }

    pub fn inputs(&mut self, bindings: &Bindings) -> Vec<Tensor> {
        let types = self.graph.inputs.iter().map(|input| input.declared.as_tensor().unwrap());
        types.map(|ty| seeded(&mut self.rng, ty.dtype, ty.eval_shape(bindings).unwrap())).collect()
    }

    /// Wants exactly the evaluator's results at each of `sizes` that the graph's facts allow.
    pub fn check(&mut self, target: &Cpu, sizes: &[[i64; 3]], name: &str) -> Program {
        let program = Program::on(&self.with_forms(), target).unwrap_or_else(|error| panic!("{name}: {error}"));
        for bindings in sizes.iter().map(|sizes| bind(sizes)) {
            if self.graph.facts.broken_by(&bindings).is_some() {
                continue;
            }
            let (inputs, context) = (self.inputs(&bindings), format!("{name} on {} with {bindings:?}", target.cpu()));
            let got = program.run(&POOL, &inputs, &bindings, None).unwrap_or_else(|error| panic!("{context}: {error}"));
            let wanted = evaluate(&self.graph, &inputs, &bindings);
            assert_eq!(got.len(), wanted.len());
            for ((got, wanted), output) in got.iter().zip(&wanted).zip(&self.graph.outputs) {
                let node = self.graph[output.value.node].op;
                assert_close(got, wanted, (0.0, 0.0), &format!("{context}, {} from {node}", output.name));
            }
        }
        program
    }
}

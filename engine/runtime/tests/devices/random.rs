//! Random graphs over the primitives whose results do not depend on the order of evaluation.

use rulec_ir::{Binary, Compare, Core, DType, Dim, Dot, Fold, Unary, Value, Window};

use crate::case::{Case, DTYPES, dims, targets};

pub const SIZES: [[i64; 3]; 6] = [[3, 5, 3], [1, 1, 1], [0, 4, 1], [2, 0, 2], [19, 2, 1], [4, 33, 4]];

/// Keeps the evaluator quick.
const MAX_ELEMENTS: i64 = 20_000;

struct Generator {
    case: Case,
    values: Vec<Value>,
}

impl Generator {
    fn choose<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.case.rng.usize(..choices.len())].clone()
    }

    fn below(&mut self, end: usize) -> usize {
        self.case.rng.usize(..end)
    }

    fn size(&mut self) -> Dim {
        self.choose(&dims("M M N N 1 2 3 4 16 18"))
    }

    fn shape(&mut self, max_rank: usize) -> Vec<Dim> {
        (0..self.below(max_rank + 1)).map(|_| self.size()).collect()
    }

    fn order(&mut self, rank: usize) -> Vec<usize> {
        let mut axes: Vec<usize> = (0..rank).collect();
        self.case.rng.shuffle(&mut axes);
        axes
    }

    /// An earlier value of this type, or a new constant or input.
    fn value(&mut self, dtype: DType, shape: &[Dim]) -> Value {
        let fits = |value: &Value| self.case.shape(*value) == shape && self.case.dtype(*value) == dtype;
        let earlier: Vec<Value> = self.values.iter().copied().filter(fits).collect();
        match shape.iter().map(Dim::as_usize).collect::<Option<Vec<_>>>() {
            _ if !earlier.is_empty() && self.below(2) == 0 => self.choose(&earlier),
            Some(fixed) if self.below(2) == 0 => self.case.weights(dtype, &fixed),
            _ => self.case.input(dtype, shape),
        }
    }

    fn cast(&mut self, x: Value, to: DType) -> Value {
        self.case.op(Core::Cast { to }, &[x])
    }

    /// -1, 0 or 1, so that sums and products of floats are exact.
    fn tamed(&mut self, x: Value) -> Value {
        let dtype = self.case.dtype(x);
        if !dtype.is_float() {
            return x;
        }
        let whole = self.cast(x, DType::I8);
        let small = self.case.with_scalar(Binary::Rem, whole, 2.0);
        self.cast(small, dtype)
    }

    /// Positions on an axis of this size, through `Index`.
    fn positions(&mut self, shape: &[Dim], size: &Dim) -> Option<Value> {
        self.case.graph.facts.assume(&rulec_ir::Fact::AtMost(Dim::ONE, size.clone())).ok()?;
        let any = self.value(DType::I64, shape);
        let limit = self.case.op(Core::Dims { values: vec![size.clone()], shape: vec![] }, &[]);
        let signed = self.case.binary(Binary::Rem, any, limit);
        Some(self.case.op(Core::Index { size: size.clone() }, &[signed]))
    }

    fn window(&mut self, rank: usize) -> (Vec<usize>, Window) {
        let mut list = |choices: &[usize]| (0..rank).map(|_| self.choose(choices)).collect::<Vec<_>>();
        let (sizes, strides, dilations) = (list(&[1, 2, 3]), list(&[1, 1, 2, 3]), list(&[1, 1, 2]));
        let mut pads = || (0..rank).map(|_| self.choose(&dims("0 0 1 1 2 -1 K"))).collect();
        (sizes, Window { strides, dilations, low: pads(), high: pads() })
    }

    fn elementwise(&mut self, x: Value) -> Option<(Core, Vec<Value>)> {
        use Unary::*;
        let (dtype, shape) = (self.case.dtype(x), self.case.shape(x));
        Some(match self.below(8) {
            0 => (Core::Unary(self.choose(&[Neg, Abs, Not, Floor, Ceil, Round, Sqrt])), vec![x]),
            1 => (Core::Compare(self.choose(Compare::ALL)), vec![x, self.value(dtype, &shape)]),
            2 => (Core::Select, vec![self.value(DType::Bool, &shape), x, self.value(dtype, &shape)]),
            3 => (Core::Cast { to: self.choose(&DTYPES) }, vec![x]),
            // The bits of a computed NaN are not specified.
            4 if dtype.is_int() => {
                let twins: Vec<DType> = DTYPES[1..].iter().copied().filter(|to| to.bits() == dtype.bits()).collect();
                (Core::Bitcast { to: self.choose(&twins) }, vec![x])
            }
            _ => {
                let op = Some(self.choose(Binary::ALL)).filter(|&op| op != Binary::Pow || !dtype.is_float())?;
                let skipped = self.below(shape.len() + 1);
                let other = self.value(dtype, &shape[skipped..]);
                (Core::Binary(op), vec![x, self.case.op(Core::Broadcast { shape }, &[other])])
            }
        })
    }

    fn view(&mut self, x: Value) -> Option<(Core, Vec<Value>)> {
        let mut shape = self.case.shape(x);
        let op = match self.below(5) {
            0 => Core::Transpose { perm: self.order(shape.len()) },
            1 => {
                let grown = shape.iter().map(|size| if *size == Dim::ONE { self.size() } else { size.clone() });
                let grown: Vec<Dim> = grown.collect();
                Core::Broadcast { shape: [self.shape(1), grown].concat() }
            }
            2 => {
                let (mut starts, mut steps) = (vec![], vec![]);
                for size in &mut shape {
                    let (last, half) = (&*size - &Dim::ONE, size.floor_div(&2usize.into()));
                    let ways = [(Dim::ZERO, size.clone(), 1), (last, size.clone(), -1), (Dim::ZERO, half.clone(), 2)];
                    let (start, count, step) = self.choose(&[&ways[..], &[(half.clone(), half, 1)]].concat());
                    *size = count;
                    starts.push(start);
                    steps.push(step);
                }
                Core::Slice { starts, sizes: shape, steps }
            }
            _ => {
                let at = self.below(shape.len() + 1);
                match (self.below(3), shape.get(at).and_then(|size| size.exact_div(&2usize.into()))) {
                    (0, _) => self.case.rng.shuffle(&mut shape),
                    (1, Some(half)) => drop(shape.splice(at..=at, [2usize.into(), half])),
                    _ => {
                        let merged = at..(at + 2).min(shape.len());
                        shape.splice(merged.clone(), [Dim::product(&shape[merged])]);
                    }
                }
                Core::Reshape { shape }
            }
        };
        Some((op, vec![x]))
    }

    fn movement(&mut self, x: Value) -> Option<(Core, Vec<Value>)> {
        let (dtype, mut shape) = (self.case.dtype(x), self.case.shape(x));
        let axis = self.case.rng.choice(0..shape.len())?;
        Some(match self.below(6) {
            0 => {
                shape[axis] = self.size();
                (Core::Concat { axis }, vec![x, self.value(dtype, &shape), x])
            }
            1 => {
                let mut pads = || shape.iter().map(|_| self.choose(&dims("0 0 1 K"))).collect();
                let (low, high, interior) = (pads(), pads(), shape.iter().map(|_| self.below(3) / 2).collect());
                (Core::Pad { low, high, interior }, vec![x, self.value(dtype, &[])])
            }
            2 => {
                let chosen = self.shape(2);
                (Core::Gather { axis }, vec![x, self.positions(&chosen, &shape[axis])?])
            }
            3 => {
                let count = self.size();
                let rows = self.positions(std::slice::from_ref(&count), &shape[0])?;
                shape[0] = count;
                let combine = Fold::ALL.get(self.below(6)).copied();
                (Core::Scatter { combine }, vec![x, rows, self.value(dtype, &shape)])
            }
            4 => (Core::Iota { shape, axis }, vec![]),
            _ => (Core::Argsort { axis, descending: self.case.rng.bool() }, vec![x]),
        })
    }

    fn reduction(&mut self, x: Value) -> Option<(Core, Vec<Value>)> {
        let (dtype, shape, fold) = (self.case.dtype(x), self.case.shape(x), self.choose(Fold::ALL));
        let (small, rank) = (self.tamed(x), shape.len());
        let folded = if matches!(fold, Fold::Min | Fold::Max) { x } else { small };
        Some(match self.below(7) {
            0 | 1 => (Core::Reduce { fold, axes: (0..rank).filter(|_| self.case.rng.bool()).collect() }, vec![folded]),
            2 => (Core::Scan { fold, axis: self.case.rng.choice(0..rank)? }, vec![folded]),
            3 => {
                let (sizes, window) = self.window(rank.checked_sub(2)?);
                (Core::Pool { fold, sizes, window }, vec![folded])
            }
            4 => {
                let ((sizes, window), channels) = (self.window(rank.checked_sub(2)?), shape[1].as_usize()?);
                let groups = Some(self.choose(&[1, 2, channels.max(1)])).filter(|groups| channels % groups == 0)?;
                let filters = [vec![groups * self.choose(&[1, 3, 9]), channels / groups], sizes].concat();
                (Core::Conv { groups, window }, vec![small, self.case.weights(dtype, &filters)])
            }
            _ => {
                let (axes, batch) = (self.order(rank), self.below(rank + 1));
                let shared = batch + self.below(rank - batch + 1);
                let sizes: Vec<Dim> =
                    axes[..shared].iter().map(|&axis| shape[axis].clone()).chain(self.shape(2)).collect();
                let places = self.order(sizes.len());
                let mut other = sizes.clone();
                places.iter().zip(sizes).for_each(|(&place, size)| other[place] = size);
                let other = self.value(dtype, &other);
                let [(batch_a, sum_a), (batch_b, sum_b)] =
                    [axes, places].map(|axes| (axes[..batch].to_vec(), axes[batch..shared].to_vec()));
                (Core::Dot(Dot { batch_a, batch_b, sum_a, sum_b }), vec![small, self.tamed(other)])
            }
        })
    }

    /// Adds one op, unless it turns out ill-typed, unsupported or too large.
    fn step(&mut self) -> Option<Value> {
        let age = self.below(self.values.len().min(3));
        let x = self.values[self.values.len() - 1 - age];
        let ways = [Self::elementwise, Self::elementwise, Self::view, Self::view, Self::movement, Self::reduction];
        let (op, operands) = self.choose(&ways)(self, x)?;
        let value = self.case.graph.add_core(op, &operands).ok()?;
        let graph = &self.case.graph;
        let small = graph.nodes.iter().all(|node| {
            let count = Dim::product(node.results[0].ty.dims());
            SIZES.iter().all(|sizes| count.eval(&crate::case::bind(sizes)) <= Some(MAX_ELEMENTS))
        });
        (small && self.case.shape(value).len() <= 5 && rulec_codegen::supports(graph, &graph[value.node]))
            .then_some(value)
    }
}

pub fn generate(seed: u64) -> Case {
    let mut generator = Generator { case: Case::new(seed), values: vec![] };
    let dtype = if seed.is_multiple_of(3) { DType::F32 } else { generator.choose(&DTYPES) };
    let shape = [generator.shape(2), vec![generator.size()]].concat();
    generator.values.push(generator.case.input(dtype, &shape));
    for _ in 0..14 {
        let before = generator.case.graph.clone();
        match generator.step() {
            Some(value) => generator.values.push(value),
            None => generator.case.graph = before,
        }
    }
    let Generator { mut case, values } = generator;
    let uses = case.graph.use_counts();
    for value in values {
        if uses[value.node.index()] == 0 || case.rng.usize(..8) == 0 {
            case.output(value);
        }
    }
    case
}

/// `RULEC_SEEDS` asks for more graphs.
#[test]
fn random_graphs_match_the_evaluator() {
    let (targets, seeds) = (targets(), std::env::var("RULEC_SEEDS").map_or(120, |count| count.parse().unwrap()));
    for seed in 0..seeds {
        generate(seed).check(&targets[(seed / 3) as usize % targets.len()], &SIZES, &format!("seed {seed}"));
    }
}

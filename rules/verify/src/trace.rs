//! Runs a graph primitive by primitive, to see what the evaluator does not say: whether the result is defined, whether
//! something overflowed, and what it would be with every float in 64 bits.

use std::cell::OnceCell;
use std::sync::Arc;

use fastrand::Rng;
use rulec_dsl::{Evaluator, Form, Instance, Library};
use rulec_ir::{Binary, Bindings, Core, DType, Datum, Graph, Node, OpError, Tensor, Unary, refuse};

use crate::arithmetic::{Rounding, differs_between_runtimes};

/// The greatest `f16`.
const MAX_POSITION: f64 = 65_504.0;

/// Errors put in on purpose. How far they move a result says how far rounding can.
pub struct Noise<'a> {
    pub random: Rng,
    /// Whether constants may be off by a rounding in their own dtype, because the rule computed some.
    pub constants: bool,
    /// Whether that goes for whole numbers too, which as exponents and bounds are better left alone.
    pub whole_numbers: bool,
    pub approximate: &'a [(Tensor, f64)],
}

/// The instance of each node that is no input, and the same for its body. A side is run often, and looks them up once.
pub struct Expansion(Vec<OnceCell<(Arc<Instance>, Expansion)>>);

pub type Side<'a> = (&'a Graph, &'a Expansion);

impl Expansion {
    pub fn of(graph: &Graph) -> Expansion {
        Expansion(graph.nodes.iter().filter(|node| !node.is_input()).map(|_| OnceCell::new()).collect())
    }
}

pub struct Trace<'a> {
    library: &'a Library,
    evaluator: Evaluator<'a>,
    wide: bool,
    pub noise: Option<Noise<'a>>,
    /// An integer was divided by zero, or a float was cast to an integer that cannot hold it.
    pub undefined: bool,
    /// A product of floats, or a sum of such, was NaN or infinite.
    pub has_wild_product: bool,
    /// A float overflowed or underflowed.
    pub out_of_range: bool,
    /// The elements of the float constants that it met.
    pub constants: Vec<(DType, f64)>,
    /// How much it has rounded. One that is wide tells only whether that is `Unknown` for the ops that it has met.
    pub rounding: Rounding,
    /// Finite operands that are not all constants gave an infinity in `f16`.
    pub has_overflowed: bool,
    /// An integer was cast to a float of 16 bits that has only a neighbour of it.
    pub loses_position: bool,
    /// Whether such a cast rounds, even if the trace is wide.
    pub casts_positions: bool,
}

/// The elements of a tensor of any real dtype, and none for other data.
pub fn numbers(datum: &Datum) -> Vec<f64> {
    datum.as_tensor().and_then(|tensor| tensor.to_f64s().ok()).unwrap_or_default()
}

pub fn largest(values: &[f64]) -> f64 {
    values.iter().filter(|value| value.is_finite()).fold(0.0, |most, value| value.abs().max(most))
}

fn as_float(datum: &Datum, dtype: Option<DType>) -> Result<Datum, OpError> {
    match (datum, dtype) {
        (Datum::Tensor(tensor), Some(to)) if tensor.dtype().is_float() && tensor.dtype() != to => {
            Ok(tensor.cast(to)?.into())
        }
        _ => Ok(datum.clone()),
    }
}

impl<'a> Trace<'a> {
    /// With `wide`, every float is an `f64`.
    pub fn new(library: &'a Library, wide: bool) -> Trace<'a> {
        let evaluator = Evaluator::new(library, 1);
        let (constants, rounding) = (vec![], Rounding::Nothing);
        Trace {
            library,
            evaluator,
            wide,
            noise: None,
            undefined: false,
            has_wild_product: false,
            out_of_range: false,
            constants,
            rounding,
            has_overflowed: false,
            loses_position: false,
            casts_positions: false,
        }
    }

    fn widened(&self, datum: &Datum) -> Result<Datum, OpError> {
        as_float(datum, self.wide.then_some(DType::F64))
    }

    pub fn run(&mut self, (graph, expansion): Side, inputs: &[Datum]) -> Result<Vec<Datum>, OpError> {
        let mut typed = expansion.0.iter();
        let inputs: Vec<Datum> = inputs.iter().map(|datum| self.widened(datum)).collect::<Result<_, _>>()?;
        graph.interpret_owned(inputs, |node, reads| {
            match self.node(graph, node, typed.next().expect("each node has one"), &reads)? {
                results if results.len() < node.results.len() => refuse!("`{}` gives too few results", node.op),
                results => Ok(results),
            }
        })
    }

    fn node(
        &mut self,
        graph: &Graph,
        node: &Node,
        typed: &OnceCell<(Arc<Instance>, Expansion)>,
        reads: &[Datum],
    ) -> Result<Vec<Datum>, OpError> {
        if let Some(tensor) = node.as_constant() {
            return Ok(vec![self.constant(tensor)?]);
        }
        let (instance, inner) = match typed.get() {
            Some(known) => known,
            None => {
                let instance = self.library.instance_of(graph, node)?;
                let inner = if let Form::Body(body) = &instance.form { Expansion::of(body) } else { Expansion(vec![]) };
                typed.get_or_init(|| (instance, inner))
            }
        };
        let fixed = node.results.iter().all(|info| info.ty.as_tensor().is_some_and(|ty| ty.fixed_shape().is_some()));
        match &instance.form {
            Form::Body(body) if fixed => self.run((body, inner), reads),
            Form::Primitive(Core::Constant(tensor)) => Ok(vec![self.constant(tensor)?]),
            Form::Primitive(core)
                if fixed
                    && !matches!(
                        core,
                        Core::If { .. } | Core::Loop { .. } | Core::Bitcast { .. } | Core::Random { .. }
                    ) =>
            {
                let folded = node.results[0].ty.dtype().filter(|_| node.results[0].constant);
                self.primitive(core, reads, folded.map_or(0.0, DType::epsilon))
            }
            _ => {
                self.rounding = Rounding::Unknown;
                let narrow = node.reads().zip(reads).map(|(read, datum)| as_float(datum, graph[read].ty.dtype()));
                let results = self.evaluator.node(node, narrow.collect::<Result<_, _>>()?, &Bindings::new())?;
                // These were rounded in their own dtype, as a folded constant is.
                let widen = |datum: &Datum| datum.as_tensor().map_or(Ok(datum.clone()), |tensor| self.constant(tensor));
                let widened: Vec<Datum> = results.iter().map(widen).collect::<Result<_, _>>()?;
                let has_regions = node.attrs.regions().next().is_some();
                let blur = |(wide, own): (Datum, &Datum)| match own.ty().dtype() {
                    Some(dtype) if has_regions && dtype.is_float() => self.blurred(wide, reads, dtype),
                    _ => wide,
                };
                Ok(widened.into_iter().zip(&results).map(blur).collect())
            }
        }
    }

    /// A region computes in its own dtypes, where terms as large as any that it reads may have cancelled.
    fn blurred(&mut self, result: Datum, reads: &[Datum], dtype: DType) -> Datum {
        let (Some(noise), Some(tensor)) = (&mut self.noise, result.as_tensor()) else { return result };
        let error = dtype.epsilon() * largest(&reads.iter().flat_map(numbers).collect::<Vec<_>>());
        let elements = numbers(&result).into_iter().map(|element| element + (noise.random.f64() - 0.5) * error);
        Tensor::new(tensor.shape().to_vec(), elements.collect()).into()
    }

    fn constant(&mut self, tensor: &Tensor) -> Result<Datum, OpError> {
        let dtype = tensor.dtype();
        if !self.wide || !dtype.is_float() {
            return Ok(tensor.clone().into());
        }
        let mut elements = tensor.to_f64s()?;
        self.constants.extend(elements.iter().map(|&element| (dtype, element)));
        if let Some(noise) = &mut self.noise {
            let unit = noise.approximate.iter().find(|(own, _)| own == tensor).map(|(_, unit)| *unit);
            let least = if dtype == DType::F16 { 6e-8 } else { 1e-40 };
            for element in elements.iter_mut().filter(|element| element.is_finite()) {
                let rounds = unit.is_some() || noise.constants && (noise.whole_numbers || element.fract() != 0.0);
                let rounding = if rounds { element.abs() * dtype.epsilon() + least } else { 0.0 };
                *element += (rounding + unit.unwrap_or(0.0) / 8.0) * if noise.random.bool() { 1.0 } else { -1.0 };
            }
        }
        Ok(Tensor::new(tensor.shape().to_vec(), elements).into())
    }

    /// `folding` is the rounding that the result gets if the compiler computes it ahead of time.
    fn primitive(&mut self, core: &Core, reads: &[Datum], folding: f64) -> Result<Vec<Datum>, OpError> {
        let widened =
            matches!(core, Core::Cast { to } if self.wide && to.is_float()).then_some(Core::Cast { to: DType::F64 });
        let operands: Vec<_> = reads.iter().cloned().map(Some).collect();
        let mut results = widened.as_ref().unwrap_or(core).eval(&operands, &[], &mut self.evaluator)?;
        if !self.wide && self.rounding != Rounding::Unknown {
            let so_far = self.rounding;
            self.rounding = so_far.after(core, reads, &results[0], || self.widely(core, reads));
        }
        let on_floats = reads.first().and_then(Datum::as_tensor).is_some_and(|tensor| tensor.dtype().is_float());
        if on_floats && differs_between_runtimes(core) {
            self.rounding = Rounding::Unknown;
        }
        if on_floats && matches!(core, Core::Dot(_) | Core::Binary(Binary::Mul)) {
            self.has_wild_product |= results[0].as_tensor().is_some_and(|product| !product.all_finite());
        }
        if !self.wide && folding == 0.0 && self.overflows(core, reads, &results[0]) {
            self.has_overflowed = true;
        }
        match core {
            Core::Cast { to: to @ (DType::F16 | DType::BF16) }
                if self.wide && reads[0].ty().dtype().is_some_and(DType::is_int) =>
            {
                let rounded = as_float(&as_float(&results[0], Some(*to))?, Some(DType::F64))?;
                // One that is out of range is an overflow, which a rounding rule may add or take away.
                if rounded != results[0] && numbers(&rounded).iter().all(|value| value.abs() <= MAX_POSITION) {
                    self.loses_position = true;
                    if self.casts_positions {
                        results[0] = rounded;
                    }
                }
            }
            Core::Binary(Binary::Div | Binary::Rem) if !on_floats => {
                self.undefined |= numbers(&reads[1]).contains(&0.0)
            }
            Core::Cast { to } if on_floats && let Some((least, most)) = to.int_range() => {
                let fits = |value: &f64| value.is_finite() && (least..=most).contains(&(*value as i128));
                self.undefined |= !numbers(&reads[0]).iter().all(fits);
            }
            Core::Unary(Unary::Neg | Unary::Abs | Unary::Floor | Unary::Ceil | Unary::Round)
            | Core::Binary(Binary::Min | Binary::Max) => {}
            Core::Unary(_)
            | Core::Binary(_)
            | Core::Reduce { .. }
            | Core::Dot(_)
            | Core::Conv { .. }
            | Core::Scan { .. }
                if on_floats && self.wide =>
            {
                results[0] = self.rounded(core, reads, &results[0], folding);
            }
            _ => {}
        }
        Ok(results)
    }

    fn overflows(&mut self, core: &Core, reads: &[Datum], result: &Datum) -> bool {
        let is_narrow = result.as_tensor().is_some_and(|tensor| tensor.dtype() == DType::F16 && !tensor.all_finite());
        is_narrow
            && self.widely(core, reads).is_ok_and(|wide| {
                numbers(result).iter().zip(numbers(&wide)).any(|(own, wide)| own.is_infinite() && wide.is_finite())
            })
    }

    /// The result of a primitive, were its floats all `f64`.
    fn widely(&mut self, core: &Core, reads: &[Datum]) -> Result<Datum, OpError> {
        let operands = reads.iter().map(|read| as_float(read, Some(DType::F64)).map(Some));
        let core = if matches!(core, Core::Cast { .. }) { &Core::Cast { to: DType::F64 } } else { core };
        Ok(core.eval(&operands.collect::<Result<Vec<_>, _>>()?, &[], &mut self.evaluator)?.remove(0))
    }

    /// Looks at the result of arithmetic that rounds, and adds the noise.
    fn rounded(&mut self, core: &Core, reads: &[Datum], result: &Datum, folding: f64) -> Datum {
        let (Some(noise), Some(tensor)) = (&mut self.noise, result.as_tensor()) else { return result.clone() };
        let (operands, mut elements) = (reads.iter().map(numbers).collect::<Vec<_>>(), numbers(result));
        let grows = matches!(
            core,
            Core::Unary(Unary::Exp | Unary::Sinh | Unary::Cosh) | Core::Binary(Binary::Mul | Binary::Div | Binary::Pow)
        );
        let is_long = |value: f64| value.to_bits().trailing_zeros() < 12;
        // Terms may cancel inside a sum, so its error goes by their size and not by its own.
        let sums = !matches!(core, Core::Unary(_) | Core::Binary(_))
            && operands.iter().flatten().any(|value| value.to_bits().trailing_zeros() < 40);
        let terms: f64 = if sums { operands.iter().map(|all| largest(all)).product() } else { 0.0 };
        for (at, element) in elements.iter_mut().enumerate() {
            let plain = || operands.iter().all(|operand| operand[at].is_finite() && operand[at] != 0.0);
            self.out_of_range |= grows && !element.is_normal() && !element.is_nan() && plain();
            // Few digits in and few out mean no rounding, unless a function has flattened out or a term was lost.
            let saturated = matches!(core, Core::Unary(Unary::Tanh | Unary::Erf)) && plain();
            let absorbed = matches!(core, Core::Binary(Binary::Add | Binary::Sub))
                && plain()
                && operands.iter().any(|operand| operand[at].abs() == element.abs());
            let inherited = match core {
                Core::Unary(_) | Core::Binary(_) => operands.iter().any(|operand| is_long(operand[at])),
                _ => sums,
            };
            if sums {
                *element += (noise.random.f64() - 0.5) * terms * 1e-14;
            }
            if saturated || absorbed || inherited || is_long(*element) {
                *element *= 1.0 + (noise.random.f64() - 0.5) * if noise.constants { folding.max(1e-13) } else { 1e-13 };
            }
        }
        Tensor::new(tensor.shape().to_vec(), elements).into()
    }
}

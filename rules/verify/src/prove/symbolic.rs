//! Runs a graph on tensors of terms, through the ops' bodies, as the evaluator does on numbers.

use rulec_dsl::{Call, Evaluator, Form, Library};
use rulec_ir::{
    Attr, Binary, Bindings, Compare, DType, Datum, Graph, Info, Node, OpError, Tensor, TensorType, Unary, refuse,
};

use super::term::{Id, Terms, ieee};

/// Bounds the elements of one tensor, and the terms of one proof.
pub const MAX_TERMS: usize = 1 << 18;

#[derive(Clone)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub elements: Vec<Id>,
}

#[derive(Clone)]
pub enum Symbolic {
    Known(Datum),
    Terms(Array),
}

impl Symbolic {
    fn known(&self) -> Option<Datum> {
        if let Symbolic::Known(datum) = self { Some(datum.clone()) } else { None }
    }

    fn info(&self) -> Info {
        match self {
            // As in the evaluator, a body may go by the elements of a constant.
            Symbolic::Known(Datum::Tensor(tensor)) => Info::of_constant(tensor),
            Symbolic::Known(datum) => datum.ty().into(),
            Symbolic::Terms(array) => TensorType::new(array.dtype, array.shape.iter().map(|&size| size.into())).into(),
        }
    }
}

type Observer<'a> = &'a mut dyn FnMut(&Node, Vec<Symbolic>, &[Symbolic]);

pub struct Machine<'l> {
    library: &'l Library,
    pub evaluator: Evaluator<'l>,
    pub terms: Terms,
    /// Bool terms, which are all true where what has run is defined.
    pub conditions: Vec<Id>,
    /// Whether it stopped at something that is defined for no input.
    pub undefined: bool,
    /// Numbers that stand for variables.
    pub markers: Vec<(f64, Id)>,
    /// The variables that have been taken for positions, each with the size of its axis.
    pub positions: Vec<(usize, i64)>,
}

impl<'l> Machine<'l> {
    pub fn new(library: &'l Library) -> Machine<'l> {
        Machine {
            library,
            evaluator: Evaluator::new(library, 0),
            terms: Terms::default(),
            conditions: vec![],
            undefined: false,
            markers: vec![],
            positions: vec![],
        }
    }

    pub fn array(&mut self, value: &Symbolic) -> Result<Array, OpError> {
        match value {
            Symbolic::Terms(array) => Ok(array.clone()),
            Symbolic::Known(Datum::Tensor(tensor)) if tensor.len() <= MAX_TERMS => {
                let elements = self.terms.constants(tensor)?;
                Ok(Array { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), elements })
            }
            Symbolic::Known(other) => {
                refuse!(OpError::Unsupported, "the prover has no terms for a value of type {}", other.ty())
            }
        }
    }

    /// Runs one side of a rule.
    pub fn side(&mut self, graph: &Graph, inputs: &[Symbolic]) -> Result<Vec<Array>, OpError> {
        let mut steps = vec![];
        let outputs = self.run(graph, inputs, &mut |node, reads, results| {
            steps.extend(
                results.first().and_then(|result| result.info().ty.dtype()).map(|dtype| (node.op, reads, dtype)),
            );
        })?;
        // A body may rely on what the primitives give in these cases, so only the side's own nodes count.
        for (op, reads, result) in steps {
            match (op.as_str(), &reads[..]) {
                ("onnx.Div" | "onnx.Mod" | "core.div" | "core.rem", [_, divisor]) if result.is_int() => {
                    self.require_not_zero(divisor)?;
                }
                ("onnx.Cast" | "onnx.CastLike" | "core.cast", [x, ..]) => self.require_fit(x, result)?,
                _ => {}
            }
        }
        outputs.iter().map(|output| self.array(output)).collect()
    }

    fn require_not_zero(&mut self, divisor: &Symbolic) -> Result<(), OpError> {
        let Symbolic::Terms(divisor) = divisor else { return Ok(()) };
        let zero = self.terms.number(divisor.dtype, 0.0)?;
        for &element in &divisor.elements {
            let is_zero = self.terms.compare(Compare::Eq, element, zero);
            self.conditions.push(self.terms.unary(Unary::Not, is_zero));
        }
        Ok(())
    }

    fn require_fit(&mut self, x: &Symbolic, to: DType) -> Result<(), OpError> {
        let (Symbolic::Terms(x), Some((least, greatest))) = (x, to.int_range()) else { return Ok(()) };
        if ieee(x.dtype).is_none() {
            return Ok(());
        }
        let low = self.terms.number(DType::F64, ((least - 1) as f64).next_up().min(least as f64))?;
        let high = self.terms.number(DType::F64, (greatest + 1) as f64)?;
        for &element in &x.elements {
            let wide = self.terms.cast(element, DType::F64)?;
            self.require_within(low, wide, high);
        }
        Ok(())
    }

    /// Requires `low <= x < high`.
    pub fn require_within(&mut self, low: Id, x: Id, high: Id) {
        let (above, below) = (self.terms.compare(Compare::Le, low, x), self.terms.compare(Compare::Lt, x, high));
        self.conditions.push(self.terms.binary(Binary::And, above, below));
    }

    /// `observe` sees each node with its reads and its results.
    fn run(&mut self, graph: &Graph, inputs: &[Symbolic], observe: Observer) -> Result<Vec<Symbolic>, OpError> {
        if inputs.len() != graph.inputs.len() {
            refuse!("a graph with {} inputs was given {}", graph.inputs.len(), inputs.len());
        }
        graph.interpret(inputs, |node, reads| {
            let results = self.node(graph, node, &reads)?;
            if results.len() < node.results.len() {
                refuse!("`{}` gives too few results", node.op);
            }
            observe(node, reads, &results);
            Ok(results)
        })
    }

    fn node(&mut self, graph: &Graph, node: &Node, reads: &[Symbolic]) -> Result<Vec<Symbolic>, OpError> {
        if node.effect {
            refuse!(OpError::Unsupported, "`{}` has an effect", node.op);
        }
        let is_marker = |value: f64| self.markers.iter().any(|(marker, _)| *marker == value);
        let floats = node.as_constant().filter(|tensor| !self.markers.is_empty() && tensor.dtype().is_float());
        if let Some(tensor) = floats.filter(|tensor| tensor.to_f64s().is_ok_and(|all| all.into_iter().any(is_marker))) {
            let mut array = self.array(&Symbolic::Known(tensor.clone().into()))?;
            for (element, value) in array.elements.iter_mut().zip(tensor.to_f64s()?) {
                if let Some(&(_, variable)) = self.markers.iter().find(|(marker, _)| *marker == value) {
                    *element = self.terms.cast(variable, array.dtype)?;
                }
            }
            return Ok(vec![Symbolic::Terms(array)]);
        }
        let may_mark = |attr: &Attr| attr.as_float().is_some_and(is_marker) || matches!(attr, Attr::Tensor(_));
        let is_marked =
            !self.markers.is_empty() && !node.is_leaf() && node.attrs.iter().any(|(_, attr)| may_mark(attr));
        if let Some(data) = reads.iter().map(Symbolic::known).collect::<Option<_>>().filter(|_| !is_marked) {
            return Ok(self.evaluator.node(node, data, &Bindings::new())?.into_iter().map(Symbolic::Known).collect());
        }
        let (operands, captures) = node.split_reads(reads);
        // Typing has made the same call already, if this one says as much about what is constant.
        let info = |own: &Symbolic, at: rulec_ir::Value| {
            let info = own.info();
            Info { constant: info.constant || graph[at].constant, ..info }
        };
        let call = Call {
            op: node.op,
            attrs: node.attrs.clone(),
            operands: operands.iter().zip(&node.operands).map(|(own, at)| Some(info((*own)?, (*at)?))).collect(),
            captures: captures.into_iter().map(Symbolic::info).collect(),
            results: Some(node.results.len()),
        };
        let instance = self.library.instantiate_with(call, |at| operands[at]?.known()?.as_tensor().cloned())?;
        match &instance.form {
            Form::Body(body) => self.run(body, reads, &mut |_, _, _| {}),
            Form::Primitive(core) => {
                let ty = instance.results.first().and_then(|info| info.ty.as_tensor());
                let Some((dtype, shape)) = ty.and_then(|ty| Some((ty.dtype, ty.fixed_shape()?))) else {
                    refuse!(OpError::Unsupported, "the size of the result of `{}` depends on data", node.op);
                };
                if Tensor::count(&shape).is_none_or(|count| count + self.terms.len() > MAX_TERMS) {
                    refuse!(OpError::Limit, "the instance is too large to prove");
                }
                let arrays = reads.iter().map(|read| self.array(read)).collect::<Result<Vec<_>, _>>()?;
                let elements = self.primitive(core, &arrays, &shape)?;
                Ok(vec![Symbolic::Terms(Array { dtype, shape, elements })])
            }
            Form::Blocked(_) => {
                refuse!(OpError::Unsupported, "the body of `{}` depends on the value of an input", node.op)
            }
            Form::Native(_) | Form::Opaque => refuse!(OpError::Unsupported, "`{}` has no body", node.op),
        }
    }
}

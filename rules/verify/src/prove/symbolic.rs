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
        }
    }

    pub fn array(&mut self, value: &Symbolic) -> Result<Array, OpError> {
        match value {
            Symbolic::Terms(array) => Ok(array.clone()),
            Symbolic::Known(Datum::Tensor(tensor)) if tensor.len() <= MAX_TERMS => {
                let elements = self.terms.constants(tensor)?;
                Ok(Array { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), elements })
            }
            Symbolic::Known(other) => refuse!("the prover has no terms for a value of type {}", other.ty()),
        }
    }

    /// Runs one side of a rule.
    pub fn side(&mut self, graph: &Graph, inputs: &[Symbolic]) -> Result<Vec<Array>, OpError> {
        let values = self.values(graph, inputs)?;
        let read = |value: rulec_ir::Value| &values[value.node.index()][value.index as usize];
        // A body may rely on what the primitives give in these cases, so only the side's own nodes count.
        for (id, node) in graph.iter() {
            let Some(result) = values[id.index()].first().and_then(|result| result.info().ty.dtype()) else { continue };
            match (node.op.as_str(), &node.operands[..]) {
                ("onnx.Div" | "onnx.Mod" | "core.div" | "core.rem", [_, Some(divisor)]) if result.is_int() => {
                    self.require_not_zero(read(*divisor))?;
                }
                ("onnx.Cast" | "onnx.CastLike" | "core.cast", [Some(x), ..]) => self.require_fit(read(*x), result)?,
                _ => {}
            }
        }
        graph.output_values().map(|value| self.array(read(value))).collect()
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

    /// The results of every node.
    fn values(&mut self, graph: &Graph, inputs: &[Symbolic]) -> Result<Vec<Vec<Symbolic>>, OpError> {
        if inputs.len() != graph.inputs.len() {
            refuse!("a graph with {} inputs was given {}", graph.inputs.len(), inputs.len());
        }
        let mut values: Vec<Vec<Symbolic>> = vec![vec![]; graph.nodes.len()];
        for (input, value) in graph.inputs.iter().zip(inputs) {
            values[input.value.node.index()] = vec![value.clone()];
        }
        for (id, node) in graph.iter().filter(|(_, node)| !node.is_input()) {
            let reads: Vec<Symbolic> =
                node.reads().map(|value| values[value.node.index()][value.index as usize].clone()).collect();
            values[id.index()] = self.node(graph, node, &reads)?;
            if values[id.index()].len() < node.results.len() {
                refuse!("`{}` gives too few results", node.op);
            }
        }
        Ok(values)
    }

    fn node(&mut self, graph: &Graph, node: &Node, reads: &[Symbolic]) -> Result<Vec<Symbolic>, OpError> {
        if node.effect {
            refuse!("`{}` has an effect", node.op);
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
        let mut rest = reads.iter();
        let operands: Vec<Option<&Symbolic>> = node.operands.iter().map(|at| at.and_then(|_| rest.next())).collect();
        // Typing has made the same call already, if this one says as much about what is constant.
        let info = |own: &Symbolic, at: rulec_ir::Value| {
            let info = own.info();
            Info { constant: info.constant || graph[at].constant, ..info }
        };
        let call = Call {
            op: node.op,
            attrs: node.attrs.clone(),
            operands: operands.iter().zip(&node.operands).map(|(own, at)| Some(info((*own)?, (*at)?))).collect(),
            captures: rest.map(Symbolic::info).collect(),
            results: Some(node.results.len()),
        };
        let instance = self.library.instantiate_with(call, |at| operands[at]?.known()?.as_tensor().cloned())?;
        match &instance.form {
            Form::Body(body) => {
                let values = self.values(body, reads)?;
                Ok(body.output_values().map(|at| values[at.node.index()][at.index as usize].clone()).collect())
            }
            Form::Primitive(core) => {
                let ty = instance.results.first().and_then(|info| info.ty.as_tensor());
                let Some((dtype, shape)) = ty.and_then(|ty| Some((ty.dtype, ty.fixed_shape()?))) else {
                    refuse!("the size of the result of `{}` depends on data", node.op);
                };
                if Tensor::count(&shape).is_none_or(|count| count + self.terms.len() > MAX_TERMS) {
                    refuse!("the instance is too large to prove");
                }
                let arrays = reads.iter().map(|read| self.array(read)).collect::<Result<Vec<_>, _>>()?;
                let elements = self.primitive(core, &arrays, &shape)?;
                Ok(vec![Symbolic::Terms(Array { dtype, shape, elements })])
            }
            Form::Blocked(_) => refuse!("the body of `{}` depends on the value of an input", node.op),
            Form::Native(_) | Form::Opaque => refuse!("`{}` has no body", node.op),
        }
    }
}

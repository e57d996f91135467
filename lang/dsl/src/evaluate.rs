//! Runs any graph op by op: each op through its body, down to the core evaluator. This is the oracle.

use rulec_ir::{Bindings, Datum, Graph, Host, Info, Node, OpError, Region, Type, native, refuse};

use crate::instance::{Call, Form};
use crate::library::Library;

pub struct Evaluator<'l> {
    library: &'l Library,
    random: fastrand::Rng,
    draws: u64,
}

/// The symbols' values, from the inputs' shapes. Fails if an input does not have its declared type.
pub fn bind_inputs(graph: &Graph, inputs: &[Datum]) -> Result<Bindings, OpError> {
    if inputs.len() != graph.inputs.len() {
        refuse!(OpError::Argument, "the model has {} inputs, but {} were given", graph.inputs.len(), inputs.len());
    }
    let mut bindings = Bindings::new();
    for (input, datum) in graph.inputs.iter().zip(inputs) {
        bind_symbols(&input.declared, datum, &mut bindings);
    }
    for (input, datum) in graph.inputs.iter().zip(inputs) {
        if !fits(&input.declared, datum, &bindings) {
            let bound = input.declared.map_dims(&|dim| dim.bind(&bindings));
            let same_rank = bound.dims().len() == datum.ty().dims().len();
            let here = if bound != input.declared && same_rank {
                format!(", which is {bound} in this run")
            } else {
                String::new()
            };
            refuse!(
                OpError::Argument,
                "the input `{}` must be {}{here}, but is {}",
                input.name,
                input.declared,
                datum.ty()
            );
        }
    }
    if let Some((symbol, size)) = bindings.iter().find(|(_, size)| **size > rulec_ir::MAX_DIM) {
        refuse!(OpError::Limit, "`{symbol}` is {size}, but a symbolic dimension is at most {}", rulec_ir::MAX_DIM);
    }
    Ok(bindings)
}

fn bind_symbols(ty: &Type, datum: &Datum, bindings: &mut Bindings) {
    if let (Type::Tensor(ty), Some((_, shape))) = (ty, datum.layout())
        && ty.rank() == shape.len()
    {
        for (symbol, size) in ty.shape.iter().zip(shape).filter_map(|(dim, size)| Some((dim.as_symbol()?, size))) {
            bindings.entry(symbol).or_insert(*size as i64);
        }
    }
}

fn fits(ty: &Type, datum: &Datum, bindings: &Bindings) -> bool {
    match (ty, datum) {
        (Type::Unknown, _) | (Type::Optional(_), Datum::Optional(None)) => true,
        (Type::Unranked(wanted), _) => datum.layout().is_some_and(|(dtype, _)| dtype == *wanted),
        (Type::Tensor(ty), _) => datum.layout().is_some_and(|(dtype, shape)| {
            let agrees =
                |(dim, size): (&rulec_ir::Dim, &usize)| dim.eval(bindings).is_none_or(|value| value == *size as i64);
            ty.dtype == dtype && ty.rank() == shape.len() && ty.shape.iter().zip(shape).all(agrees)
        }),
        (Type::Sequence(item), Datum::Sequence(items)) => items.iter().all(|datum| fits(item, datum, bindings)),
        (Type::Map(key, value), Datum::Map { keys, values }) => {
            (*key, *value) == (keys.dtype(), values.dtype())
                && keys.shape().len() == 1
                && keys.shape() == values.shape()
        }
        (Type::Optional(item), Datum::Optional(Some(datum))) => fits(item, datum, bindings),
        _ => false,
    }
}

impl<'l> Evaluator<'l> {
    /// Random ops draw from `seed`.
    pub fn new(library: &'l Library, seed: u64) -> Evaluator<'l> {
        Evaluator { library, random: fastrand::Rng::with_seed(seed), draws: 0 }
    }

    /// Runs `graph`. Symbols that `bindings` lacks are taken from the shapes of the inputs and results.
    pub fn run(&mut self, graph: &Graph, inputs: Vec<Datum>, mut bindings: Bindings) -> Result<Vec<Datum>, OpError> {
        if inputs.len() != graph.inputs.len() {
            refuse!("a graph with {} inputs was given {}", graph.inputs.len(), inputs.len());
        }
        graph.inputs.iter().zip(&inputs).for_each(|(input, datum)| bind_symbols(&input.declared, datum, &mut bindings));
        graph.interpret_owned(inputs, |node, reads| {
            let named = node.origin.name.is_some() || !node.origin.results.is_empty();
            let results = self.node(node, reads, &bindings);
            let results = results.map_err(|error| if named { error.at(node.describe_source()) } else { error })?;
            node.results.iter().zip(&results).for_each(|(info, datum)| bind_symbols(&info.ty, datum, &mut bindings));
            Ok(results)
        })
    }

    /// The results of one node, given the data of [`Node::reads`].
    pub fn node(&mut self, node: &Node, mut reads: Vec<Datum>, bindings: &Bindings) -> Result<Vec<Datum>, OpError> {
        if let Some(tensor) = node.as_constant() {
            return Ok(vec![tensor.clone().into()]);
        }
        rulec_ir::interrupt::check()?;
        reads.iter_mut().try_for_each(Datum::fetch)?;
        let (operands, captures) = node.split_reads(reads.iter().cloned());
        let call = Call {
            op: node.op,
            attrs: node.attrs.map_dims(&|dim| dim.bind(bindings)),
            operands: operands.iter().map(|operand| operand.as_ref().map(|datum| Info::from(datum.ty()))).collect(),
            captures: captures.iter().map(|datum| datum.ty().into()).collect(),
            results: Some(node.results.len()),
        };
        // The library keeps these, and the caller may only have lent them.
        let elements = |position: usize| operands[position].as_ref()?.as_tensor().map(rulec_ir::Tensor::unshared);
        let instance = self.library.instantiate_with(call, elements)?;
        let mut results = match &instance.form {
            Form::Primitive(core) => core.eval(&operands, &captures, self)?,
            Form::Body(body) => self.run(body, reads, Bindings::new())?,
            Form::Native(name) => match native(name) {
                Some(function) => function(&instance.attrs(), &operands)?,
                None => refuse!(OpError::Unsupported, "there is no native function `{name}`"),
            },
            Form::Opaque => return Err(OpError::NoBody(node.op)),
            Form::Blocked(need) => {
                return Err(OpError::Blocked(need.clone()).within(format!("the body of `{}` cannot be built", node.op)));
            }
        };
        if results.len() < node.results.len() {
            refuse!("`{}` gives {} results, not {}", node.op, results.len(), node.results.len());
        }
        results.truncate(node.results.len());
        Ok(results)
    }
}

impl Host for Evaluator<'_> {
    fn run_region(&mut self, region: &Region, arguments: Vec<Datum>) -> Result<Vec<Datum>, OpError> {
        self.run(&region.graph, arguments, Bindings::new())
    }

    fn seed(&mut self) -> u64 {
        self.random.u64(..)
    }

    fn draws(&mut self) -> u64 {
        self.draws += 1;
        self.draws - 1
    }
}

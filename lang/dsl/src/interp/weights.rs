//! What a rule may ask of any constant: its elements, how large they are, and how finely they are rounded.

use rulec_ir::{Bindings, DType, Datum, Graph, Info, Known, Node, OpError, Tensor, Value, refuse};

use super::{Interpreter, Val, budget};
use crate::evaluate::Evaluator;
use crate::failure::Stop;
use crate::kind::elements;

/// The most elements that `value` lists.
const MAX_LISTED: usize = 1 << 20;

impl Interpreter<'_> {
    /// `value(tensor)`. It stops for matched weights that are not loaded yet, and for what only a run knows.
    pub(super) fn listed_elements(&self, tensor: &Val) -> Result<Val, Stop> {
        let info = self.info(tensor)?;
        if let Some(known) = elements(&info) {
            return Ok(Val::list(known.iter().map(Val::from)));
        }
        let computed = match *tensor {
            Val::Literal(ref literal) => literal.clone(),
            Val::Tensor { level: 0, value } if self.is_computable(value) => self.compute(value)?,
            Val::Tensor { level, value } => return self.need_elements(level, [value]),
            _ => return tensor.expected("a tensor of numbers or strings"),
        };
        if computed.len() > MAX_LISTED {
            refuse!(
                OpError::Limit,
                "`value` lists at most {MAX_LISTED} elements, so reduce {} first, as with `ReduceMax`",
                computed.ty()
            );
        }
        budget::spend(computed.len())?;
        match elements(&Info { known: Known::Tensor(computed), ..info }) {
            Some(elements) => Ok(Val::list(elements.iter().map(Val::from))),
            None => tensor.expected("a tensor of numbers or strings"),
        }
    }

    /// Whether `value` follows from constants alone. Unlike `Info::constant`, this sees through ops such as `NonZero`.
    fn is_computable(&self, value: Value) -> bool {
        let graph = &self.levels[0].builder.graph;
        let is_open = |node: &Node| match node.is_input() {
            true => !node.results[0].constant,
            false => node.effect || node.attrs.any_dim(&|dim| dim.as_int().is_none()),
        };
        let mut needed = vec![false; graph.nodes.len()];
        needed[value.node.index()] = true;
        for (id, node) in graph.iter().rev() {
            if needed[id.index()] && is_open(node) {
                return false;
            } else if needed[id.index()] {
                node.reads().for_each(|read| needed[read.node.index()] = true);
            }
        }
        true
    }

    /// The elements of a constant, or one that stands for all. It stops for matched weights that are not loaded yet.
    pub(super) fn constant_elements(&self, tensor: &Val) -> Result<Tensor, Stop> {
        let info = self.info(tensor)?;
        if let Some(known) = info.tensor().cloned().or_else(|| info.splat()) {
            return Ok(known);
        }
        match *tensor {
            Val::Literal(ref literal) => Ok(literal.clone()),
            Val::Tensor { level: 0, value } if info.constant => self.compute(value),
            _ => tensor.expected("a constant"),
        }
    }

    /// All the elements of a tensor that no run changes, computed now. Its size may be one that depends on data.
    pub(super) fn evaluated(&self, tensor: &Val) -> Result<Tensor, Stop> {
        match *tensor {
            Val::Literal(ref literal) => Ok(literal.clone()),
            Val::Tensor { level: 0, value } => self.compute(value),
            _ => tensor.expected("a tensor from outside any region"),
        }
    }

    fn compute(&self, value: Value) -> Result<Tensor, Stop> {
        let whole = &self.levels[0].builder.graph;
        let mut part = Graph { outputs: vec![], ..whole.clone() };
        part.add_output("", value);
        part.nodes.iter_mut().for_each(|node| node.effect = false);
        part.prune();
        let uses = part.use_counts();
        let mut arguments = vec![];
        for (ours, matched) in part.inputs.iter().zip(&whole.inputs) {
            let argument = match self.weights.get(&matched.value).or(whole[matched.value].tensor()) {
                Some(tensor) => tensor.clone(),
                None if uses[ours.value.node.index()] == 0 => Tensor::scalar(0f32),
                None => return self.need_elements(0, [matched.value]),
            };
            arguments.push(Datum::from(argument));
        }
        match &Evaluator::new(self.library, 0).run(&part, arguments, Bindings::new())?[..] {
            [Datum::Tensor(tensor)] => Ok(tensor.clone()),
            _ => refuse!("only a tensor has elements"),
        }
    }
}

/// Folds the absolute values of the elements, or gives NaN if one is not finite.
fn fold_sizes(tensor: &Tensor, start: f64, step: impl Fn(f64, f64) -> f64) -> Result<f64, OpError> {
    Ok(match tensor.dtype() {
        _ if !tensor.all_finite() => f64::NAN,
        // Most weights are these, and widening them all first would take longer than the fold.
        DType::F32 => {
            let elements = tensor.bytes().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
            elements.map(|element| f64::from(element.abs())).fold(start, step)
        }
        _ => tensor.to_f64s()?.into_iter().map(f64::abs).fold(start, step),
    })
}

/// The largest absolute value, or 0 if there is no element.
pub fn magnitude(tensor: &Tensor) -> Result<f64, OpError> {
    fold_sizes(tensor, 0.0, |most, size| if size > most { size } else { most })
}

/// The largest power of two of which every element is a multiple, or infinity if all are 0.
pub fn grain(tensor: &Tensor) -> Result<f64, OpError> {
    fold_sizes(tensor, f64::INFINITY, |least, size| {
        let bits = size.to_bits();
        let is_power_of_two = bits.trailing_zeros() >= f64::MANTISSA_DIGITS - 1;
        let last_digit = if is_power_of_two { size } else { size - f64::from_bits(bits & (bits - 1)) };
        if last_digit > 0.0 && last_digit < least { last_digit } else { least }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn measures_size_and_grain() {
        let measured = |elements: &[f32]| {
            let tensor = Tensor::vector(elements.to_vec());
            (magnitude(&tensor).unwrap(), grain(&tensor).unwrap())
        };
        assert_eq!(measured(&[-12.0, 0.0, 8.0]), (12.0, 4.0));
        assert_eq!(measured(&[0.25, -0.25]), (0.25, 0.25));
        assert_eq!(measured(&[0.1]).1, 2f64.powi(-27));
        assert_eq!(measured(&[]), (0.0, f64::INFINITY));
        assert!(measured(&[1.0, f32::INFINITY]).0.is_nan());
    }
}

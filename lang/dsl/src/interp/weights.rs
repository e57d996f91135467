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

/// The bits of each absolute value of f32s. They order as the numbers do, and a fold over integers is done in vectors.
fn size_bits(tensor: &Tensor) -> impl Iterator<Item = i32> {
    tensor.bytes().as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes) & i32::MAX)
}

fn size_of_bits(bits: i32) -> f64 {
    f32::from_bits(bits as u32).into()
}

/// The largest absolute value, or 0 if there is no element. It is NaN if one is not finite.
pub fn magnitude(tensor: &Tensor) -> Result<f64, OpError> {
    let most = match tensor.dtype() {
        DType::F32 => size_of_bits(size_bits(tensor).fold(0, i32::max)),
        _ if !tensor.all_finite() => f64::NAN,
        _ => tensor.to_f64s()?.into_iter().map(f64::abs).fold(0.0, f64::max),
    };
    Ok(if most.is_finite() { most } else { f64::NAN })
}

/// The largest power of two of which every element is a multiple, or infinity if all are 0. It is NaN if one is not
/// finite.
pub fn grain(tensor: &Tensor) -> Result<f64, OpError> {
    if !tensor.all_finite() {
        return Ok(f64::NAN);
    }
    // Clearing the lowest bit of a number takes off its last digit, unless it is a power of two.
    if tensor.dtype() == DType::F32 {
        let (fraction, infinity) = ((1 << (f32::MANTISSA_DIGITS - 1)) - 1, f32::INFINITY.to_bits() as i32);
        let last_digit = |bits: i32| {
            let rest = if bits & fraction == 0 { 0 } else { bits & bits.wrapping_sub(1) };
            let digit = (f32::from_bits(bits as u32) - f32::from_bits(rest as u32)).to_bits() as i32;
            if bits == 0 { infinity } else { digit }
        };
        return Ok(size_of_bits(size_bits(tensor).map(last_digit).fold(infinity, i32::min)));
    }
    let last_digit = |size: f64| match size.to_bits() {
        bits if bits.trailing_zeros() >= f64::MANTISSA_DIGITS - 1 => size,
        bits => size - f64::from_bits(bits & (bits - 1)),
    };
    let sizes = tensor.to_f64s()?.into_iter().map(f64::abs).filter(|size| *size > 0.0);
    Ok(sizes.map(last_digit).fold(f64::INFINITY, f64::min))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn measures_size_and_grain() {
        let measured = |elements: &[f32]| {
            let tensor = Tensor::vector(elements.to_vec());
            let both = |tensor: &Tensor| (magnitude(tensor).unwrap(), grain(tensor).unwrap());
            assert_eq!(format!("{:?}", both(&tensor)), format!("{:?}", both(&tensor.cast(DType::F64).unwrap())));
            both(&tensor)
        };
        assert_eq!(measured(&[-12.0, 0.0, 8.0]), (12.0, 4.0));
        assert_eq!(measured(&[0.25, -0.25]), (0.25, 0.25));
        assert_eq!(measured(&[0.1]).1, 2f64.powi(-27));
        assert_eq!(measured(&[f32::from_bits(6), -f32::MAX]).1, 2f64.powi(-148));
        assert!(measured(&[f32::NAN, 2.0]).1.is_nan());
        assert_eq!(measured(&[]), (0.0, f64::INFINITY));
        assert!(measured(&[1.0, f32::INFINITY]).0.is_nan());
    }
}

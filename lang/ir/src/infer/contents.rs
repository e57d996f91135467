//! What is known of a result's elements.

use super::{Demands, shape_values};
use crate::eval::{empty, filled};
use crate::{Core, Info, Known, Tensor, TensorType};

/// The most elements of a splat that typing writes out in order to fold an op.
const MAX_EXPANDED: usize = 1 << 16;

pub(super) fn describe(op: &Core, operands: &[&Info], ty: TensorType, demands: &mut Demands) -> Info {
    match op {
        Core::Constant(tensor) => return Info::of_constant(tensor),
        Core::Random { .. } => return ty.into(),
        _ => {}
    }
    let fixed = op.symbolic_attribute().is_none();
    let is_small = |shape: &Vec<usize>| Tensor::count(shape).is_some_and(|count| Known::is_small(ty.dtype, count));
    let known = splat(op, operands).map_or(Known::Nothing, Known::Splat);
    if let Some(shape) = ty.fixed_shape().filter(is_small) {
        if let Known::Splat(scalar) = &known {
            return Info::of_constant(&filled(scalar, shape));
        }
        if fixed && let Some(tensors) = operands.iter().map(|info| elements(info)).collect::<Option<Vec<_>>>() {
            // The failure belongs to the run, which may never reach this node.
            let result = op.compute(&tensors.iter().collect::<Vec<_>>());
            return result.map_or_else(|_| ty.into(), |tensor| Info::of_constant(&tensor));
        }
        if shape.contains(&0) {
            return Info::of_constant(&empty(ty.dtype, shape));
        }
        if let Some(info) = shape_values::propagate(op, operands, &ty, demands) {
            return info;
        }
    }
    Info { ty: ty.into(), constant: fixed && operands.iter().all(|info| info.constant), known }
}

fn elements(info: &Info) -> Option<Tensor> {
    match &info.known {
        Known::Tensor(tensor) => Some(tensor.clone()),
        Known::Splat(scalar) => {
            let shape = info.ty.as_tensor()?.fixed_shape()?;
            (Tensor::count(&shape)? <= MAX_EXPANDED).then(|| filled(scalar, shape))
        }
        Known::Nothing | Known::Dims(_) => None,
    }
}

/// The scalar that every element of the result equals.
fn splat(op: &Core, operands: &[&Info]) -> Option<Tensor> {
    match op {
        Core::Broadcast { .. } | Core::Reshape { .. } | Core::Transpose { .. } | Core::Slice { .. } => {
            operands[0].splat()
        }
        Core::Unary(_)
        | Core::Binary(_)
        | Core::Compare(_)
        | Core::Select
        | Core::Cast { .. }
        | Core::Bitcast { .. }
        | Core::Divisor
        | Core::Index { .. } => {
            let scalars = operands.iter().map(|info| info.splat()).collect::<Option<Vec<_>>>()?;
            op.compute(&scalars.iter().collect::<Vec<_>>()).ok()
        }
        _ => None,
    }
}

//! The reference evaluator of the primitives.
//!
//! The kernels trust their operands, which inference has checked, and are called only for results that have elements.

mod contraction;
mod control;
mod elementwise;
mod host;
mod interpreter;
mod movement;
mod number;
mod random;
mod reduction;
mod room;
mod window;

use crate::{Core, Datum, Demands, OpError, Tensor, TensorType, refuse};
pub use host::Host;
pub use interpreter::evaluate_core;
use movement::fixed;
pub(crate) use movement::{empty, filled, other_axes, transpose};
pub use random::random_key;
pub(crate) use room::{check_room, check_size};

fn allowed_shape(ty: &TensorType) -> Result<Vec<usize>, OpError> {
    let Some(shape) = ty.fixed_shape() else { refuse!("the size of a result of type {ty} is not known") };
    check_size(ty.dtype, &shape)?;
    Ok(shape)
}

impl Core {
    /// Runs the op. Its attributes must have no symbols, though its regions may.
    pub fn eval(
        &self,
        operands: &[Option<Datum>],
        captures: &[Datum],
        host: &mut dyn Host,
    ) -> Result<Vec<Datum>, OpError> {
        match self {
            Core::If { then_branch, else_branch } => {
                return control::branch(then_branch, else_branch, operands, captures, host);
            }
            Core::Loop { body } => return control::repeat(body, operands, captures, host),
            _ => {}
        }
        let tensors = operands.iter().enumerate().map(|(position, operand)| match operand {
            Some(Datum::Tensor(tensor)) => Ok(tensor),
            Some(other) => refuse!("operand {position} must be a tensor, not {}", other.ty()),
            None => refuse!("operand {position} is missing"),
        });
        let tensors = tensors.collect::<Result<Vec<_>, OpError>>()?;
        let result = match self {
            Core::Random { dtype, normal, seed, .. } => {
                random::draw(*dtype, allowed_shape(&self.checked_type(&tensors)?)?, *normal, *seed, host)?
            }
            _ => self.compute(&tensors)?,
        };
        Ok(vec![result.into()])
    }

    fn checked_type(&self, operands: &[&Tensor]) -> Result<TensorType, OpError> {
        if let Some(dim) = self.symbolic_attribute() {
            refuse!("the size `{dim}` has no value");
        }
        let types: Vec<TensorType> = operands.iter().map(|tensor| tensor.ty()).collect();
        self.result_type(&types.iter().collect::<Vec<_>>(), &mut Demands::default())
    }

    /// Runs an op that needs no [`Host`].
    pub(crate) fn compute(&self, operands: &[&Tensor]) -> Result<Tensor, OpError> {
        let ty = self.checked_type(operands)?;
        let shape = allowed_shape(&ty)?;
        let positions = match self {
            Core::Gather { axis } => movement::positions(operands[1], operands[0].shape()[*axis])?,
            Core::Scatter { .. } => movement::positions(operands[1], operands[0].shape()[0])?,
            _ => vec![],
        };
        if shape.contains(&0) {
            return Ok(empty(ty.dtype, shape));
        }
        Ok(match (self, operands) {
            (Core::Constant(tensor), _) => tensor.clone(),
            (Core::Dims { values, .. }, _) => Tensor::new(shape, fixed(values)),
            (Core::Iota { axis, .. }, _) => movement::iota(shape, *axis),
            (Core::Unary(op), [x]) => elementwise::unary(*op, x)?,
            (Core::Binary(op), [a, b]) => elementwise::binary(*op, a, b)?,
            (Core::Compare(op), [a, b]) => elementwise::compare(*op, a, b)?,
            (Core::Select, [condition, a, b]) => movement::select(condition, a, b),
            (Core::Cast { to }, [x]) => x.cast(*to)?,
            (Core::Bitcast { to }, [x]) => elementwise::bitcast(x, *to)?,
            (Core::Index { size }, [i]) => elementwise::index(i, size.as_int().unwrap_or(0))?,
            (Core::Divisor, [x]) => elementwise::divisor(x)?,
            (Core::Broadcast { .. }, [x]) => movement::broadcast(x, shape),
            (Core::Reshape { .. }, [x]) => x.reshaped(shape),
            (Core::Transpose { perm }, [x]) => transpose(x, perm),
            (Core::Slice { starts, steps, .. }, [x]) => movement::slice(x, &fixed(starts), steps, shape),
            (Core::Concat { axis }, parts) => movement::concat(parts, *axis, shape),
            (Core::Pad { low, interior, .. }, [x, fill]) => movement::pad(x, fill, &fixed(low), interior, shape),
            (Core::Gather { axis }, [x, _]) => movement::gather(x, &positions, *axis, shape),
            (Core::Scatter { combine: None }, [x, _, updates]) => movement::replace_rows(x, &positions, updates),
            (Core::Scatter { combine: Some(fold) }, [x, _, updates]) => {
                reduction::combine_rows(*fold, x, &positions, updates)?
            }
            (Core::Reduce { fold, axes }, [x]) => reduction::reduce(*fold, x, axes, shape)?,
            (Core::Scan { fold, axis }, [x]) => reduction::scan(*fold, x, *axis)?,
            (Core::Pool { fold, sizes, window }, [x]) => reduction::pool(*fold, x, sizes, window, shape)?,
            (Core::Dot(dot), [a, b]) => contraction::dot(dot, a, b, shape)?,
            (Core::Conv { groups, window }, [x, w]) => contraction::conv(*groups, window, x, w, shape)?,
            (Core::Argsort { axis, descending }, [x]) => reduction::argsort(x, *axis, *descending)?,
            _ => refuse!(OpError::Internal, "`{}` cannot run without a host", self.encode().0),
        })
    }
}

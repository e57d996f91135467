//! The reference evaluator of the primitives.
//!
//! The kernels trust their operands, which inference has checked, and are called only for results that have elements.

mod contraction;
mod control;
mod elementwise;
mod interpreter;
mod movement;
mod number;
mod random;
mod reduction;
mod window;

use bytes::Bytes;

use crate::{Core, DType, Datum, Demands, Dim, OpError, Region, Tensor, TensorType, refuse};
pub use interpreter::evaluate_core;
pub(crate) use movement::{filled, transpose};

/// A failed allocation aborts the process, so a result above this size is refused first.
const MAX_RESULT_BYTES: usize = 16 << 30;

/// What control flow and random numbers need from whoever runs the graph.
pub trait Host {
    /// The arguments are the region's parameters, then its captures.
    fn run_region(&mut self, region: &Region, arguments: Vec<Datum>) -> Result<Vec<Datum>, OpError>;
    /// Fresh entropy, for one [`Core::Random`] that has no seed.
    fn seed(&mut self) -> u64;
    /// A counter that advances with each call, so that a seeded [`Core::Random`] draws anew each time.
    fn draws(&mut self) -> u64;
}

fn check_size(dtype: DType, shape: &[usize]) -> Result<(), OpError> {
    let element = if dtype == DType::String { size_of::<Bytes>() } else { dtype.size() };
    if Tensor::count(shape).and_then(|count| count.checked_mul(element)).is_none_or(|size| size > MAX_RESULT_BYTES) {
        refuse!("a result of type {dtype}{shape:?} would take more than {} GiB", MAX_RESULT_BYTES >> 30);
    }
    Ok(())
}

fn allowed_shape(ty: &TensorType) -> Result<Vec<usize>, OpError> {
    let Some(shape) = ty.fixed_shape() else { refuse!("the size of a result of type {ty} is not known") };
    check_size(ty.dtype, &shape)?;
    Ok(shape)
}

/// The values of attributes that are known to be fixed.
fn fixed(dims: &[Dim]) -> Vec<i64> {
    dims.iter().filter_map(Dim::as_int).collect()
}

pub(crate) fn empty(dtype: DType, shape: Vec<usize>) -> Tensor {
    match dtype {
        DType::String => Tensor::from_strings(shape, vec![]),
        _ => Tensor::from_raw::<u128>(dtype, shape, vec![]),
    }
}

/// The axes of a tensor of this rank that are not `taken`, in order.
pub(crate) fn other_axes(rank: usize, taken: &[usize]) -> Vec<usize> {
    (0..rank).filter(|axis| !taken.contains(axis)).collect()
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
            _ => refuse!("`{}` cannot run without a host", self.encode().0),
        })
    }
}

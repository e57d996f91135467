//! Ops that treat each position by itself.

use super::number::{BLOCK, Number, blocks, carrier, with_number};
use crate::cast::extend;
use crate::{Binary, Compare, DType, OpError, Tensor, Unary};

/// Runs `kernel` on the operands in their carrier type, and casts its result to `to`.
fn widened(operands: &[&Tensor], to: DType, kernel: impl Fn(&[Tensor]) -> Tensor) -> Result<Tensor, OpError> {
    let (dtype, len) = (operands[0].dtype(), operands[0].len());
    if dtype == carrier(dtype) {
        return kernel(&operands.iter().copied().cloned().collect::<Vec<_>>()).cast(to);
    }
    let mut bytes = Vec::with_capacity(len * to.size());
    let mut operand_blocks = Vec::from_iter(operands.iter().map(|x| blocks(x, BLOCK)));
    for _ in 0..len.div_ceil(BLOCK) {
        let wide = operand_blocks.iter_mut().filter_map(Iterator::next).map(|block| block?.cast(carrier(dtype)));
        bytes.extend_from_slice(kernel(&wide.collect::<Result<Vec<_>, _>>()?).cast(to)?.bytes());
    }
    Tensor::from_bytes(to, operands[0].shape().to_vec(), bytes.into())
}

fn pairs<T, U>(a: &[T], b: &[T], combine: impl Fn(&T, &T) -> U) -> Vec<U> {
    a.iter().zip(b).map(|(a, b)| combine(a, b)).collect()
}

pub(super) fn unary(op: Unary, x: &Tensor) -> Result<Tensor, OpError> {
    fn kernel<T: Number>(op: Unary, x: &Tensor) -> Tensor {
        let values = x.elements::<T>();
        let values = values.iter();
        // An op that costs less than the choice of op gets a loop of its own.
        let results = match op {
            Unary::Neg => values.map(|&x| T::unary(Unary::Neg, x)).collect(),
            Unary::Abs => values.map(|&x| T::unary(Unary::Abs, x)).collect(),
            Unary::Sqrt => values.map(|&x| T::unary(Unary::Sqrt, x)).collect(),
            _ => values.map(|&x| T::unary(op, x)).collect(),
        };
        Tensor::new(x.shape().to_vec(), results)
    }
    if x.dtype() == DType::Bool {
        let negated = x.bytes().iter().map(|&truth| u8::from(truth == 0)).collect();
        return Ok(Tensor::from_raw(DType::Bool, x.shape().to_vec(), negated));
    }
    widened(&[x], x.dtype(), |wide| with_number!(wide[0].dtype(), kernel(op, &wide[0])))
}

pub(super) fn binary(op: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor, OpError> {
    fn kernel<T: Number>(op: Binary, a: &Tensor, b: &Tensor) -> Tensor {
        let (shape, a, b) = (a.shape().to_vec(), a.elements::<T>(), b.elements::<T>());
        let results = match op {
            Binary::Add => pairs(&a, &b, |&a, &b| T::binary(Binary::Add, a, b)),
            Binary::Sub => pairs(&a, &b, |&a, &b| T::binary(Binary::Sub, a, b)),
            Binary::Mul => pairs(&a, &b, |&a, &b| T::binary(Binary::Mul, a, b)),
            Binary::Div => pairs(&a, &b, |&a, &b| T::binary(Binary::Div, a, b)),
            Binary::Min => pairs(&a, &b, |&a, &b| T::binary(Binary::Min, a, b)),
            Binary::Max => pairs(&a, &b, |&a, &b| T::binary(Binary::Max, a, b)),
            _ => pairs(&a, &b, |&a, &b| T::binary(op, a, b)),
        };
        Tensor::new(shape, results)
    }
    widened(&[a, b], a.dtype(), |wide| with_number!(wide[0].dtype(), kernel(op, &wide[0], &wide[1])))
}

pub(super) fn compare(op: Compare, a: &Tensor, b: &Tensor) -> Result<Tensor, OpError> {
    fn truths<T: PartialOrd>(op: Compare, shape: &[usize], a: &[T], b: &[T]) -> Tensor {
        let results = match op {
            Compare::Eq => pairs(a, b, |a, b| u8::from(a == b)),
            Compare::Lt => pairs(a, b, |a, b| u8::from(a < b)),
            Compare::Le => pairs(a, b, |a, b| u8::from(a <= b)),
        };
        Tensor::from_raw(DType::Bool, shape.to_vec(), results)
    }
    fn kernel<T: Number>(op: Compare, a: &Tensor, b: &Tensor) -> Tensor {
        truths::<T>(op, a.shape(), &a.elements(), &b.elements())
    }
    if a.dtype() == DType::String {
        return Ok(truths(op, a.shape(), a.strings(), b.strings()));
    }
    widened(&[a, b], DType::Bool, |wide| with_number!(wide[0].dtype(), kernel(op, &wide[0], &wide[1])))
}

pub(super) fn bitcast(x: &Tensor, to: DType) -> Result<Tensor, OpError> {
    let bytes =
        if to.bits() < 8 { x.bytes().iter().map(|&byte| extend(byte, to)).collect() } else { x.bytes().clone() };
    Tensor::from_bytes(to, x.shape().to_vec(), bytes)
}

pub(super) fn divisor(x: &Tensor) -> Result<Tensor, OpError> {
    if x.bytes().chunks_exact(x.dtype().size()).any(|element| element.iter().all(|&byte| byte == 0)) {
        return Err(OpError::DivisionByZero);
    }
    Ok(x.clone())
}

pub(super) fn index(i: &Tensor, size: i64) -> Result<Tensor, OpError> {
    let mut positions = i.elements::<i64>().into_owned();
    for position in &mut positions {
        if !(-size..size).contains(position) {
            return Err(OpError::IndexOutOfRange { index: *position, size });
        }
        if *position < 0 {
            *position += size;
        }
    }
    Ok(Tensor::new(i.shape().to_vec(), positions))
}

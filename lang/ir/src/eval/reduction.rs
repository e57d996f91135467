//! Ops that combine or order the elements along axes.

use std::cmp::Ordering;

use super::number::{BLOCK, Number, blocks, carrier, with_number};
use super::window::Sliding;
use super::{filled, other_axes, transpose};
use crate::{Binary, DType, Fold, OpError, Tensor, Window};

/// Floats fold in f64, so that the order of a sum hardly shows in the oracle's answer.
fn accumulator(dtype: DType) -> DType {
    if dtype.is_float() { DType::F64 } else { carrier(dtype) }
}

impl Fold {
    pub(crate) fn binary(self) -> Binary {
        match self {
            Fold::Sum => Binary::Add,
            Fold::Prod => Binary::Mul,
            Fold::Min => Binary::Min,
            Fold::Max => Binary::Max,
        }
    }

    /// The identity for `dtype`, as a scalar of its accumulator.
    fn identity(self, dtype: DType) -> Result<Tensor, OpError> {
        let (least, greatest) = dtype.int_range().unwrap_or((0, 1));
        let scalar = match self {
            Fold::Sum => Tensor::scalar(0i64),
            Fold::Prod => Tensor::scalar(1i64),
            Fold::Min if dtype.is_float() => Tensor::scalar(f64::INFINITY),
            Fold::Max if dtype.is_float() => Tensor::scalar(f64::NEG_INFINITY),
            Fold::Min => Tensor::scalar(greatest as u64),
            Fold::Max => Tensor::scalar(least as i64),
        };
        scalar.cast(accumulator(dtype))
    }
}

fn fold_all<T: Number>(fold: Fold, identity: T, values: impl Iterator<Item = T>) -> T {
    match fold {
        Fold::Sum => values.fold(identity, |sum, value| T::binary(Binary::Add, sum, value)),
        _ => values.fold(identity, |so_far, value| T::binary(fold.binary(), so_far, value)),
    }
}

fn fold_each<T: Number>(fold: Fold, totals: &mut [T], values: &[T]) {
    let pairs = totals.iter_mut().zip(values);
    match fold {
        Fold::Sum => pairs.for_each(|(sum, &value)| *sum = T::binary(Binary::Add, *sum, value)),
        _ => pairs.for_each(|(so_far, &value)| *so_far = T::binary(fold.binary(), *so_far, value)),
    }
}

pub(super) fn reduce(fold: Fold, x: &Tensor, axes: &[usize], shape: Vec<usize>) -> Result<Tensor, OpError> {
    /// `x` is `[outer, length, inner]`, in whatever shape, and is widened a few runs at a time.
    fn kernel<T: Number>(fold: Fold, identity: &Tensor, x: &Tensor, sizes: [usize; 2]) -> Result<Tensor, OpError> {
        let [length, inner] = sizes;
        let mut totals = vec![identity.elements::<T>()[0]; x.len() / length];
        let run = if inner == 1 { length } else { inner };
        let at_once = BLOCK.div_ceil(run);
        for (number, block) in blocks(x, at_once * run).enumerate() {
            let block = block?.cast(identity.dtype())?;
            for (row, values) in (number * at_once..).zip(block.elements::<T>().chunks(run)) {
                match inner {
                    1 => totals[row] = fold_all(fold, totals[row], values.iter().copied()),
                    _ => fold_each(fold, &mut totals[row / length * inner..][..inner], values),
                }
            }
        }
        Ok(Tensor::vector(totals))
    }
    let identity = fold.identity(x.dtype())?;
    if x.is_empty() {
        return Ok(filled(&identity.cast(x.dtype())?, shape));
    }
    let length = axes.iter().map(|&axis| x.shape()[axis]).product();
    let (lines, inner) = match axes.last().filter(|_| axes.windows(2).all(|pair| pair[0] + 1 == pair[1])) {
        Some(last) => (x.clone(), x.shape()[last + 1..].iter().product()),
        None => (transpose(x, &[&other_axes(x.shape().len(), axes), axes].concat()), 1),
    };
    with_number!(identity.dtype(), kernel(fold, &identity, &lines, [length, inner]))?.reshaped(shape).cast(x.dtype())
}

pub(super) fn scan(fold: Fold, x: &Tensor, axis: usize) -> Result<Tensor, OpError> {
    fn kernel<T: Number>(fold: Fold, x: &Tensor, axis: usize) -> Tensor {
        let run: usize = x.shape()[axis + 1..].iter().product();
        let mut values = x.elements::<T>().into_owned();
        for block in values.chunks_mut(x.shape()[axis] * run) {
            for at in run..block.len() {
                block[at] = T::binary(fold.binary(), block[at - run], block[at]);
            }
        }
        Tensor::new(x.shape().to_vec(), values)
    }
    let wide = x.cast(accumulator(x.dtype()))?;
    with_number!(wide.dtype(), kernel(fold, &wide, axis)).cast(x.dtype())
}

pub(super) fn pool(
    fold: Fold,
    x: &Tensor,
    sizes: &[usize],
    window: &Window,
    shape: Vec<usize>,
) -> Result<Tensor, OpError> {
    fn kernel<T: Number>(fold: Fold, identity: &Tensor, x: &Tensor, sliding: &Sliding, shape: &[usize]) -> Tensor {
        let (identity, values, positions) = (identity.elements::<T>()[0], x.elements::<T>(), sliding.positions());
        let mut results = vec![identity; shape.iter().product()];
        for position in 0..positions {
            let taps = sliding.taps(position);
            for (plane, image) in values.chunks(sliding.image.iter().product()).enumerate() {
                let covered = taps.iter().map(|tap| image[tap.in_image]);
                results[plane * positions + position] = fold_all(fold, identity, covered);
            }
        }
        Tensor::new(shape.to_vec(), results)
    }
    let identity = fold.identity(x.dtype())?;
    if x.is_empty() {
        return Ok(filled(&identity.cast(x.dtype())?, shape));
    }
    let sliding = Sliding { window, sizes, image: &x.shape()[2..], result: &shape[2..] };
    let wide = x.cast(identity.dtype())?;
    with_number!(wide.dtype(), kernel(fold, &identity, &wide, &sliding, &shape)).cast(x.dtype())
}

pub(super) fn combine_rows(fold: Fold, x: &Tensor, positions: &[usize], updates: &Tensor) -> Result<Tensor, OpError> {
    fn kernel<T: Number>(fold: Fold, x: &Tensor, positions: &[usize], updates: &Tensor) -> Tensor {
        let (mut values, run) = (x.elements::<T>().into_owned(), x.len() / x.shape()[0]);
        for (position, row) in positions.iter().zip(updates.elements::<T>().chunks(run)) {
            for (value, &update) in values[position * run..].iter_mut().zip(row) {
                *value = T::binary(fold.binary(), *value, update);
            }
        }
        Tensor::new(x.shape().to_vec(), values)
    }
    let wide = carrier(x.dtype());
    with_number!(wide, kernel(fold, &x.cast(wide)?, positions, &updates.cast(wide)?)).cast(x.dtype())
}

pub(super) fn argsort(x: &Tensor, axis: usize, descending: bool) -> Result<Tensor, OpError> {
    fn nan_last<T: PartialOrd>(a: &T, b: &T) -> Ordering {
        let is_nan = |value: &T| value.partial_cmp(value).is_none();
        a.partial_cmp(b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)))
    }
    fn sort<T: PartialOrd>(values: &[T], shape: &[usize], axis: usize, descending: bool) -> Tensor {
        let (size, run) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
        let mut results = vec![0i64; values.len()];
        for start in (0..values.len()).step_by(size * run).flat_map(|block| block..block + run) {
            let mut order: Vec<usize> = (0..size).collect();
            order.sort_by(|a, b| {
                let ascending = nan_last(&values[start + a * run], &values[start + b * run]);
                if descending { ascending.reverse() } else { ascending }
            });
            order.into_iter().enumerate().for_each(|(rank, position)| results[start + rank * run] = position as i64);
        }
        Tensor::new(shape.to_vec(), results)
    }
    fn kernel<T: Number>(x: &Tensor, axis: usize, descending: bool) -> Tensor {
        sort::<T>(&x.elements(), x.shape(), axis, descending)
    }
    if x.dtype() == DType::String {
        return Ok(sort(x.strings(), x.shape(), axis, descending));
    }
    let wide = x.cast(carrier(x.dtype()))?;
    Ok(with_number!(wide.dtype(), kernel(&wide, axis, descending)))
}

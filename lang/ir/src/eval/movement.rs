//! Ops that move elements without reading them, and so need to know only their size.

use bytes::Bytes;

use crate::{DType, Dim, OpError, Tensor};

/// The side of a transpose's tile, whose source and target rows all stay in the first cache.
const TILE: usize = 32;

/// An element as it is stored. Byte arrays need no alignment, so a mapped weight is read in place.
trait Item: Clone {
    fn all(x: &Tensor) -> &[Self];
    fn tensor(dtype: DType, shape: Vec<usize>, items: Vec<Self>) -> Tensor;
}

impl<const N: usize> Item for [u8; N] {
    fn all(x: &Tensor) -> &[Self] {
        x.bytes().as_chunks().0
    }

    fn tensor(dtype: DType, shape: Vec<usize>, items: Vec<Self>) -> Tensor {
        Tensor::from_raw(dtype, shape, items.into_flattened())
    }
}

impl Item for Bytes {
    fn all(x: &Tensor) -> &[Self] {
        x.strings()
    }

    fn tensor(_: DType, shape: Vec<usize>, items: Vec<Self>) -> Tensor {
        Tensor::from_strings(shape, items)
    }
}

/// A tensor of the items that `$body` gives, with `$T` as the [`Item`] for `$dtype`.
macro_rules! build {
    ($dtype:expr, $shape:expr, |$T:ident| $body:expr) => {
        build!($dtype, $shape, $T, $body,
            1 => [u8; 1], 2 => [u8; 2], 4 => [u8; 4], 8 => [u8; 8], 16 => [u8; 16], _ => Bytes)
    };
    ($dtype:expr, $shape:expr, $T:ident, $body:expr, $($size:pat => $item:ty),*) => {
        match $dtype.size() {
            $($size => {
                type $T = $item;
                let items = $body;
                <$T>::tensor($dtype, $shape, items)
            })*
        }
    };
}

/// One axis of a walk through a tensor's elements.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    stride: isize,
}

impl Axis {
    fn at(self, start: usize, step: usize) -> usize {
        start.wrapping_add_signed(step as isize * self.stride)
    }
}

fn strides(shape: &[usize]) -> Vec<isize> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().product::<usize>() as isize).collect()
}

/// The same walk with the fewest axes, split into the outer ones and the innermost.
fn walk(shape: &[usize], strides: impl IntoIterator<Item = isize>) -> (Vec<Axis>, Axis) {
    let mut axes: Vec<Axis> = vec![];
    for (&size, stride) in shape.iter().zip(strides).filter(|(size, _)| **size != 1) {
        match axes.last_mut() {
            Some(last) if last.stride == stride * size as isize => *last = Axis { size: last.size * size, stride },
            _ => axes.push(Axis { size, stride }),
        }
    }
    let inner = axes.pop().unwrap_or(Axis { size: 1, stride: 1 });
    (axes, inner)
}

/// Visits the offset of each position of the walk, in row-major order.
fn for_each_offset(axes: &[Axis], start: usize, visit: &mut impl FnMut(usize)) {
    match axes {
        [] => visit(start),
        [axis, rest @ ..] => (0..axis.size).for_each(|step| for_each_offset(rest, axis.at(start, step), visit)),
    }
}

/// Appends a matrix whose columns are contiguous in `source`.
fn append_transposed<T: Item>(items: &mut Vec<T>, source: &[T], start: usize, rows: usize, columns: Axis) {
    let base = items.len();
    items.resize(base + rows * columns.size, source[start].clone());
    for first_row in (0..rows).step_by(TILE) {
        for first in (0..columns.size).step_by(TILE) {
            for row in first_row..rows.min(first_row + TILE) {
                let line = &mut items[base + row * columns.size..][first..columns.size.min(first + TILE)];
                for (column, item) in (first..).zip(line) {
                    *item = source[columns.at(start + row, column)].clone();
                }
            }
        }
    }
}

fn read_strided<T: Item>(source: &[T], start: usize, outer: &[Axis], inner: Axis) -> Vec<T> {
    let mut items = Vec::with_capacity(outer.iter().map(|axis| axis.size).product::<usize>() * inner.size);
    match (outer, inner.stride) {
        (_, 1) => for_each_offset(outer, start, &mut |at| items.extend_from_slice(&source[at..at + inner.size])),
        (_, 0) => for_each_offset(outer, start, &mut |at| items.resize(items.len() + inner.size, source[at].clone())),
        ([outer @ .., Axis { size: rows, stride: 1 }], _) => {
            for_each_offset(outer, start, &mut |at| append_transposed(&mut items, source, at, *rows, inner));
        }
        _ => for_each_offset(outer, start, &mut |at| {
            items.extend((0..inner.size).map(|step| source[inner.at(at, step)].clone()));
        }),
    }
    items
}

/// The tensor whose element at each position is that of `x` at `start` plus the position times `strides`.
fn view(x: &Tensor, start: usize, strides: impl IntoIterator<Item = isize>, shape: Vec<usize>) -> Tensor {
    let (outer, inner) = walk(&shape, strides);
    if outer.is_empty() && inner.stride == 1 && inner.size == x.len() {
        return x.reshaped(shape);
    }
    build!(x.dtype(), shape, |T| read_strided(T::all(x), start, &outer, inner))
}

/// Copies of a scalar. `shape` may have no elements.
pub(crate) fn filled(scalar: &Tensor, shape: Vec<usize>) -> Tensor {
    let count = Tensor::count(&shape).unwrap_or(0);
    build!(scalar.dtype(), shape, |T| vec![Clone::clone(&T::all(scalar)[0]); count])
}

pub(super) fn iota(shape: Vec<usize>, axis: usize) -> Tensor {
    let line = Tensor::vector((0..shape[axis] as i64).collect());
    view(&line, 0, (0..shape.len()).map(|other| isize::from(other == axis)), shape)
}

pub(super) fn broadcast(x: &Tensor, shape: Vec<usize>) -> Tensor {
    let own = strides(x.shape()).into_iter().zip(x.shape()).map(|(stride, &size)| if size == 1 { 0 } else { stride });
    view(x, 0, std::iter::repeat_n(0, shape.len() - x.shape().len()).chain(own), shape)
}

/// `x` must have elements.
pub(crate) fn transpose(x: &Tensor, perm: &[usize]) -> Tensor {
    let strides = strides(x.shape());
    view(x, 0, perm.iter().map(|&axis| strides[axis]), perm.iter().map(|&axis| x.shape()[axis]).collect())
}

fn offset(position: &[i64], strides: &[isize]) -> usize {
    position.iter().zip(strides).map(|(&step, &stride)| step as usize * stride as usize).sum()
}

pub(super) fn slice(x: &Tensor, starts: &[i64], steps: &[i64], shape: Vec<usize>) -> Tensor {
    let strides = strides(x.shape());
    // A stride can wrap only on an axis of size 1, where it is never used.
    let scaled = strides.iter().zip(steps).map(|(stride, &step)| stride.wrapping_mul(step as isize));
    view(x, offset(starts, &strides), scaled, shape)
}

pub(super) fn pad(x: &Tensor, fill: &Tensor, low: &[i64], interior: &[usize], shape: Vec<usize>) -> Tensor {
    fn place<T: Item>(x: &[T], fill: &[T], count: usize, start: usize, outer: &[Axis], inner: Axis) -> Vec<T> {
        let mut items = vec![fill[0].clone(); count];
        let mut rows = x.chunks(inner.size);
        for_each_offset(outer, start, &mut |at| match (rows.next().unwrap_or_default(), inner.stride) {
            (row, 1) => items[at..at + inner.size].clone_from_slice(row),
            (row, _) => row.iter().enumerate().for_each(|(step, item)| items[inner.at(at, step)] = item.clone()),
        });
        items
    }
    if x.is_empty() {
        return filled(fill, shape);
    }
    let (strides, count) = (strides(&shape), shape.iter().product());
    // As in `slice`, a stride that wraps is never used.
    let spread = strides.iter().zip(interior).map(|(stride, gap)| stride.wrapping_mul(gap.wrapping_add(1) as isize));
    let (outer, inner) = walk(x.shape(), spread);
    build!(x.dtype(), shape, |T| place(T::all(x), T::all(fill), count, offset(low, &strides), &outer, inner))
}

pub(super) fn concat(parts: &[&Tensor], axis: usize, shape: Vec<usize>) -> Tensor {
    let rows: usize = shape[..axis].iter().product();
    build!(parts[0].dtype(), shape, |T| {
        let mut items = Vec::with_capacity(shape.iter().product());
        for row in 0..rows {
            for part in parts.iter().map(|part| T::all(part)) {
                let run = part.len() / rows;
                items.extend_from_slice(&part[row * run..][..run]);
            }
        }
        items
    })
}

pub(super) fn select(condition: &Tensor, a: &Tensor, b: &Tensor) -> Tensor {
    fn choose<T: Item>(condition: &[u8], a: &[T], b: &[T]) -> Vec<T> {
        condition.iter().zip(a.iter().zip(b)).map(|(&truth, (a, b))| if truth != 0 { a } else { b }.clone()).collect()
    }
    build!(a.dtype(), a.shape().to_vec(), |T| choose(condition.bytes(), T::all(a), T::all(b)))
}

/// The elements of `i`, which must lie in `0..size`.
pub(super) fn positions(i: &Tensor, size: usize) -> Result<Vec<usize>, OpError> {
    let checked = |&position: &i64| match usize::try_from(position) {
        Ok(position) if position < size => Ok(position),
        _ => Err(OpError::IndexOutOfRange { index: position, size: size as i64 }),
    };
    i.elements().iter().map(checked).collect()
}

pub(super) fn gather(x: &Tensor, positions: &[usize], axis: usize, shape: Vec<usize>) -> Tensor {
    let run: usize = x.shape()[axis + 1..].iter().product();
    build!(x.dtype(), shape, |T| {
        let mut items = Vec::with_capacity(shape.iter().product());
        for block in T::all(x).chunks(x.shape()[axis] * run) {
            positions.iter().for_each(|position| items.extend_from_slice(&block[position * run..][..run]));
        }
        items
    })
}

pub(super) fn replace_rows(x: &Tensor, positions: &[usize], updates: &Tensor) -> Tensor {
    fn replace<T: Item>(x: &[T], positions: &[usize], updates: &[T], run: usize) -> Vec<T> {
        let mut items = x.to_vec();
        for (position, row) in positions.iter().zip(updates.chunks(run)) {
            items[position * run..][..run].clone_from_slice(row);
        }
        items
    }
    let run = x.len() / x.shape()[0];
    build!(x.dtype(), x.shape().to_vec(), |T| replace(T::all(x), positions, T::all(updates), run))
}

/// The values of attributes that are known to be fixed.
pub(super) fn fixed(dims: &[Dim]) -> Vec<i64> {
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

//! Ops whose result's size depends on the elements that they find.

use indexmap::IndexMap;

use super::arguments::{axis, int, tensor};
use super::key::Key;
use crate::eval::{other_axes, transpose};
use crate::{Attrs, Core, DType, Datum, OpError, Tensor};

/// The numbers from 0 to below a scalar.
pub fn count_to(_: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let shape = tensor(operands, 0)?.to_i64s()?.into_iter().map(Into::into).collect();
    Ok(vec![Core::Iota { shape, axis: 0 }.compute(&[])?.into()])
}

/// The coordinates of the elements that are not 0, one row for each axis.
pub fn non_zero(_: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let flags = tensor(operands, 0)?.cast(DType::Bool)?;
    let found: Vec<usize> = (0..flags.len()).filter(|&at| flags.bytes()[at] != 0).collect();
    let mut coordinates = vec![];
    for (axis, size) in flags.shape().iter().enumerate() {
        let stride: usize = flags.shape()[axis + 1..].iter().product();
        coordinates.extend(found.iter().map(|at| (at / stride % size) as i64));
    }
    Ok(vec![Tensor::new(vec![flags.shape().len(), found.len()], coordinates).into()])
}

/// The distinct slices along an axis, where each is first, which of them each slice is, and how often each occurs.
pub fn unique(attrs: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let x = tensor(operands, 0)?;
    let x = if attrs.get("axis").is_some() { x.clone() } else { x.reshaped(vec![x.len()]) };
    let axis = axis(attrs, x.shape().len())?;
    let perm = [vec![axis], other_axes(x.shape().len(), &[axis])].concat();
    let keys = if x.is_empty() { vec![] } else { Key::all(&transpose(&x, &perm))? };
    let slices = x.shape()[axis];
    let width = keys.len() / slices.max(1);
    let slice = |at: usize| &keys[at * width..(at + 1) * width];

    let mut found: IndexMap<&[Key], (i64, i64)> = IndexMap::new();
    for at in 0..slices {
        found.entry(slice(at)).or_insert((at as i64, 0)).1 += 1;
    }
    if int(attrs, "sorted") != Some(0) {
        found.sort_keys();
    }
    let inverse = (0..slices).filter_map(|at| found.get_index_of(slice(at))).map(|index| index as i64).collect();
    let (firsts, counts) = found.values().copied().unzip();
    let [firsts, inverse, counts] = [firsts, inverse, counts].map(Tensor::vector::<i64>);
    let distinct = Core::Gather { axis }.compute(&[&x, &firsts])?;
    Ok([distinct, firsts, inverse, counts].map(Datum::from).into())
}

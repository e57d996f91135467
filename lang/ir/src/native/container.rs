//! Sequences and optionals.

use super::arguments::{axis, int, place, single, tensor};
use crate::{Attrs, Core, DType, Datum, Dim, OpError, Tensor, refuse};

/// Bounds the parts of an empty tensor, whose other axes cost nothing however long they are.
const MAX_PARTS: usize = 1 << 24;

fn sequence(operands: &[Option<Datum>]) -> Result<&[Datum], OpError> {
    match operands.first() {
        Some(Some(Datum::Sequence(items))) => Ok(items),
        _ => refuse!("operand 0 must be a sequence"),
    }
}

/// The place that the operand at `operand` names among `count`, or else the last.
fn position(operands: &[Option<Datum>], operand: usize, count: usize) -> Result<usize, OpError> {
    let length = sequence(operands)?.len();
    let wanted = match single(operands, operand, "the position")? {
        Some(given) => given.to_i64s()?[0],
        None => count as i64 - 1,
    };
    place(wanted, length, count)
        .ok_or_else(|| OpError::Invalid(format!("the position {wanted} is outside a sequence of length {length}")))
}

pub fn sequence_construct(_: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    Ok(vec![Datum::Sequence(operands.iter().flatten().cloned().collect())])
}

pub fn sequence_length(_: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    Ok(vec![Tensor::scalar(sequence(operands)?.len() as i64).into()])
}

pub fn sequence_at(_: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let items = sequence(operands)?;
    Ok(vec![items[position(operands, 1, items.len())?].clone()])
}

pub fn sequence_insert(_: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let (mut items, item) = (sequence(operands)?.to_vec(), tensor(operands, 1)?);
    if let Some(first) = items.first().and_then(Datum::as_tensor).filter(|first| first.dtype() != item.dtype()) {
        refuse!("a sequence of {} cannot hold {}", first.dtype(), item.ty());
    }
    items.insert(position(operands, 2, items.len() + 1)?, item.clone().into());
    Ok(vec![Datum::Sequence(items.into())])
}

pub fn sequence_erase(_: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let mut items = sequence(operands)?.to_vec();
    items.remove(position(operands, 1, items.len())?);
    Ok(vec![Datum::Sequence(items.into())])
}

/// The lengths of the parts that `split` cuts from an axis: a scalar is each part's, a vector lists them.
fn part_lengths(split: &Tensor, size: usize) -> Result<Vec<usize>, OpError> {
    let given = split.to_i64s()?;
    let lengths: Option<Vec<usize>> = given.iter().map(|&length| length.try_into().ok()).collect();
    match (split.shape(), lengths) {
        ([], Some(each)) if each[0] > 0 && size / each[0] <= MAX_PARTS => {
            Ok((0..size).step_by(each[0]).map(|start| each[0].min(size - start)).collect())
        }
        ([_], Some(all)) if all.iter().try_fold(0usize, |sum, &length| sum.checked_add(length)) == Some(size) => {
            Ok(all)
        }
        _ => refuse!("an axis of size {size} cannot be split by {given:?}"),
    }
}

pub fn split_to_sequence(attrs: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let (x, split) = (tensor(operands, 0)?, tensor(operands, 1).ok());
    let rank = x.shape().len();
    let axis = axis(attrs, rank)?;
    let mut starts = vec![Dim::ZERO; rank];
    let mut parts = vec![];
    for length in part_lengths(split.unwrap_or(&Tensor::scalar(1i64)), x.shape()[axis])? {
        let mut shape = x.shape().to_vec();
        shape[axis] = length;
        let sizes = shape.iter().map(|&size| size.into()).collect();
        let part = Core::Slice { starts: starts.clone(), sizes, steps: vec![1; rank] }.compute(&[x])?;
        starts[axis] = &starts[axis] + &Dim::from(length);
        if split.is_none() && int(attrs, "keepdims") == Some(0) {
            shape.remove(axis);
        }
        parts.push(part.reshaped(shape).into());
    }
    Ok(vec![Datum::Sequence(parts.into())])
}

pub fn concat_from_sequence(attrs: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let stacks = int(attrs, "new_axis") == Some(1);
    let mut parts: Vec<Tensor> = sequence(operands)?.iter().filter_map(Datum::as_tensor).cloned().collect();
    let Some(rank) = parts.first().map(|first| first.shape().len()) else { refuse!("the sequence is empty") };
    let axis = axis(attrs, rank + usize::from(stacks))?;
    for part in &mut parts {
        if part.shape().len() != rank {
            refuse!("cannot join {} to tensors of rank {rank}", part.ty());
        }
        if stacks {
            *part = part.reshaped([&part.shape()[..axis], &[1], &part.shape()[axis..]].concat());
        }
    }
    Ok(vec![Core::Concat { axis }.compute(&parts.iter().collect::<Vec<_>>())?.into()])
}

pub fn optional(_: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    Ok(vec![Datum::Optional(operands.first().cloned().flatten().map(Into::into))])
}

/// A value that is not an optional is its own content.
fn content(operands: &[Option<Datum>]) -> Option<&Datum> {
    match operands.first()?.as_ref()? {
        Datum::Optional(item) => item.as_deref(),
        plain => Some(plain),
    }
}

pub fn optional_has_element(_: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    Ok(vec![Tensor::from_raw(DType::Bool, vec![], vec![u8::from(content(operands).is_some())]).into()])
}

pub fn optional_get_element(_: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    match content(operands) {
        Some(item) => Ok(vec![item.clone()]),
        None => refuse!("the optional is empty"),
    }
}

//! Reading a native function's operands and attributes.

use crate::{Attr, Attrs, Datum, OpError, Tensor, refuse};

pub fn tensor(operands: &[Option<Datum>], position: usize) -> Result<&Tensor, OpError> {
    match operands.get(position) {
        Some(Some(Datum::Tensor(tensor))) => Ok(tensor),
        _ => refuse!("operand {position} must be a tensor"),
    }
}

/// An optional operand that holds one number.
pub fn single<'a>(operands: &'a [Option<Datum>], position: usize, what: &str) -> Result<Option<&'a Tensor>, OpError> {
    match operands.get(position).and_then(Option::as_ref) {
        None => Ok(None),
        Some(Datum::Tensor(tensor)) if tensor.len() == 1 => Ok(Some(tensor)),
        Some(other) => refuse!("{what} must be one number, not {}", other.ty()),
    }
}

pub fn int(attrs: &Attrs, name: &str) -> Option<i64> {
    attrs.get(name)?.as_int()
}

pub fn string<'a>(attrs: &'a Attrs, name: &str) -> Option<&'a str> {
    attrs.get(name)?.as_str()
}

pub fn list<'a, T>(attrs: &'a Attrs, name: &str, read: impl Fn(&'a Attr) -> Option<T>) -> Option<Vec<T>> {
    attrs.get(name)?.as_list()?.iter().map(read).collect()
}

/// One of `count` places, where a negative `position` counts back from `end`.
pub fn place(position: i64, end: usize, count: usize) -> Option<usize> {
    let position = if position < 0 { position + end as i64 } else { position };
    usize::try_from(position).ok().filter(|&position| position < count)
}

/// The attribute `axis`, counted from the start.
pub fn axis(attrs: &Attrs, rank: usize) -> Result<usize, OpError> {
    let axis = int(attrs, "axis").unwrap_or(0);
    place(axis, rank, rank).ok_or_else(|| OpError::Invalid(format!("`axis` is {axis}, which does not fit rank {rank}")))
}

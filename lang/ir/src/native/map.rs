//! Maps, made from rows of numbers and taken apart into their keys and values.

use std::sync::Arc;

use super::arguments::tensor;
use super::vocabulary::column;
use crate::eval::check_size;
use crate::{Attrs, DType, Datum, OpError, Tensor, refuse};

/// A map for each row, from the labels to its elements. The maps share their keys, and the memory of the rows.
pub fn zip_map(attrs: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let (x, keys) = (tensor(operands, 0)?, Arc::new(column(attrs, "classlabels")?));
    let (rows, width) = match *x.shape() {
        [width] if width == keys.len() => (1, width),
        [rows, width] if width == keys.len() => (rows, width),
        _ => refuse!("{} does not have a column for each of {} labels", x.ty(), keys.len()),
    };
    // Rows of no elements take no memory, but their maps do.
    check_size(DType::String, &[rows])?;
    let (bytes, length) = (x.unshared().bytes().clone(), width * x.dtype().size());
    let map = |row: usize| {
        let values = Tensor::from_bytes(x.dtype(), vec![width], bytes.slice(row * length..(row + 1) * length))?;
        Ok(Datum::Map { keys: keys.clone(), values: values.into() })
    };
    Ok(vec![Datum::Sequence((0..rows).map(map).collect::<Result<_, OpError>>()?)])
}

pub fn map_entries(_: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    match operands.first() {
        Some(Some(Datum::Map { keys, values })) => Ok(vec![Tensor::clone(keys).into(), Tensor::clone(values).into()]),
        _ => refuse!("operand 0 must be a map"),
    }
}

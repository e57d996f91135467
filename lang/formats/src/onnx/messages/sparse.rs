//! Sparse tensors.

use bytes::Bytes;
use rulec_ir::{DType, Tensor, refuse};

use super::schema::SparseTensorProto;
use super::tensor::{put_tensor, take_tensor};
use crate::tensors::checked_shape;
use crate::{Error, Result};

/// A tensor that is zero, or the empty string, except at `indices`.
#[derive(Clone, Debug, PartialEq)]
pub struct SparseTensor {
    pub shape: Vec<usize>,
    pub values: Tensor,
    /// For each value, its row-major position or a row of its coordinates.
    pub indices: Tensor,
}

/// The bytes that sparse tensors may still grow to. A few bytes of a file can claim any shape.
pub struct Allowance(usize);

impl Default for Allowance {
    fn default() -> Allowance {
        Allowance(2 << 30)
    }
}

impl SparseTensor {
    /// Fails on indices that do not fit the values or the shape, and on a result over 2 GB.
    pub fn to_dense(&self) -> Result<Tensor> {
        self.dense_within(&mut Allowance::default())
    }

    pub(super) fn dense_within(&self, allowance: &mut Allowance) -> Result<Tensor> {
        let (dtype, shape) = (self.values.dtype(), self.shape.clone());
        let size = if dtype == DType::String { size_of::<Bytes>() } else { dtype.size() };
        let needed = Tensor::count(&shape).and_then(|count| count.checked_mul(size));
        let Some(needed) = needed.filter(|&needed| needed <= allowance.0) else {
            refuse!(Error::Limit, "with {dtype}{shape:?}, sparse tensors would take more than 2 GB when made dense");
        };
        allowance.0 -= needed;
        let positions = self.positions(needed / size)?;
        if dtype == DType::String {
            let mut dense = vec![Bytes::new(); needed / size];
            positions.into_iter().zip(self.values.strings()).for_each(|(at, value)| dense[at] = value.clone());
            return Ok(Tensor::from_strings(shape, dense));
        }
        let mut dense = vec![0u8; needed];
        for (at, value) in positions.into_iter().zip(self.values.bytes().chunks_exact(size)) {
            dense[at * size..][..size].copy_from_slice(value);
        }
        Ok(Tensor::from_raw(dtype, shape, dense))
    }

    fn positions(&self, count: usize) -> Result<Vec<usize>> {
        let (dtype, values) = (self.indices.dtype(), self.values.len());
        let bounds = match (dtype, self.indices.shape()) {
            (DType::I64, &[rows]) if rows == values => &[count][..],
            (DType::I64, &[rows, rank]) if rows == values && rank == self.shape.len() => &self.shape,
            (_, shape) => refuse!("indices {dtype}{shape:?} do not fit {values} values in the shape {:?}", self.shape),
        };
        let indices = self.indices.elements::<i64>();
        let position = |row: usize| {
            let index = &indices[row * bounds.len()..][..bounds.len()];
            if index.iter().zip(bounds).any(|(&at, &bound)| !usize::try_from(at).is_ok_and(|at| at < bound)) {
                refuse!("the index {index:?} is outside the shape {:?}", self.shape);
            }
            Ok(index.iter().zip(bounds).fold(0, |position, (&at, bound)| position * bound + at as usize))
        };
        (0..values).map(position).collect()
    }

    /// Leaves the names, doc strings and properties in `proto`.
    pub(super) fn take(proto: &mut SparseTensorProto) -> Result<SparseTensor> {
        let Some(values) = &mut proto.values else { refuse!("the values are missing") };
        let indices = proto.indices.as_mut().map(take_tensor).transpose()?;
        Ok(SparseTensor {
            shape: checked_shape(&std::mem::take(&mut proto.dims))?,
            values: take_tensor(values)?,
            indices: indices.unwrap_or_else(|| Tensor::vector(Vec::<i64>::new())),
        })
    }

    pub(super) fn put(&self, rest: SparseTensorProto) -> SparseTensorProto {
        SparseTensorProto {
            dims: self.shape.iter().map(|&dim| dim as i64).collect(),
            values: Some(put_tensor(&self.values, rest.values.unwrap_or_default())),
            indices: Some(put_tensor(&self.indices, rest.indices.unwrap_or_default())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dense(shape: &[usize], indices: Tensor) -> Result<Tensor, String> {
        let sparse = SparseTensor { shape: shape.into(), values: Tensor::vector(vec![5i16, 6]), indices };
        sparse.to_dense().map_err(|error| error.to_string())
    }

    #[test]
    fn positions_and_coordinates_agree() {
        let expected = Ok(Tensor::new(vec![2, 3], vec![0i16, 5, 0, 0, 0, 6]));
        assert_eq!(dense(&[2, 3], Tensor::vector(vec![1i64, 5])), expected);
        assert_eq!(dense(&[2, 3], Tensor::new(vec![2, 2], vec![0i64, 1, 1, 2])), expected);
    }

    #[test]
    fn refuses_bad_indices_and_huge_shapes() {
        assert!(dense(&[2, 3], Tensor::new(vec![2, 2], vec![0i64, 3, 1, 2])).unwrap_err().contains("outside"));
        assert!(dense(&[2, 3], Tensor::vector(vec![-1i64, 5])).unwrap_err().contains("outside"));
        assert!(dense(&[2, 3], Tensor::vector(vec![1i64])).unwrap_err().contains("do not fit"));
        assert!(dense(&[1 << 40], Tensor::vector(vec![1i64, 5])).unwrap_err().contains("2 GB"));
    }
}

//! Files of tensors, and the checks that any stored tensor needs.

pub mod npy;
pub mod safetensors;

use bytes::Bytes;
use rulec_ir::{DType, refuse};

use crate::Result;

/// A shape whose strides fit in an `isize`, even if it has no elements.
pub fn checked_shape(dims: &[i64]) -> Result<Vec<usize>> {
    if dims.iter().any(|&dim| dim < 0) {
        refuse!("the shape {dims:?} has a negative size");
    }
    if dims.iter().try_fold(1isize, |count, &dim| count.checked_mul(dim.max(1).try_into().ok()?)).is_none() {
        refuse!("the shape {dims:?} is too large: its number of elements overflows");
    }
    Ok(dims.iter().map(|&dim| dim as usize).collect())
}

/// Files may hold any non-zero byte for true.
pub fn with_clean_bools(dtype: DType, data: Bytes) -> Bytes {
    if dtype == DType::Bool && data.iter().any(|&byte| byte > 1) {
        data.iter().map(|&byte| byte.min(1)).collect()
    } else {
        data
    }
}

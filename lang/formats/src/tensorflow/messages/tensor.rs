//! TensorFlow's dtypes, shapes and tensors.

use bytes::Bytes;
use rulec_ir::{DType, Tensor, refuse};

use super::schema::{Shape, TensorProto};
use crate::{Error, Result};

/// A few bytes can ask for a filled tensor of any size, and protobuf cannot hold a written-out one above this.
const MAX_FILLED_BYTES: usize = 1 << 31;

/// A reference to a variable has its dtype's code plus this.
pub(super) const REFERENCE: i32 = 100;

/// By code, from 1.
pub(super) const DTYPES: [(&str, Option<DType>); 23] = [
    ("FLOAT", Some(DType::F32)),
    ("DOUBLE", Some(DType::F64)),
    ("INT32", Some(DType::I32)),
    ("UINT8", Some(DType::U8)),
    ("INT16", Some(DType::I16)),
    ("INT8", Some(DType::I8)),
    ("STRING", Some(DType::String)),
    ("COMPLEX64", Some(DType::C64)),
    ("INT64", Some(DType::I64)),
    ("BOOL", Some(DType::Bool)),
    ("QINT8", None),
    ("QUINT8", None),
    ("QINT32", None),
    ("BFLOAT16", Some(DType::BF16)),
    ("QINT16", None),
    ("QUINT16", None),
    ("UINT16", Some(DType::U16)),
    ("COMPLEX128", Some(DType::C128)),
    ("HALF", Some(DType::F16)),
    ("RESOURCE", None),
    ("VARIANT", None),
    ("UINT32", Some(DType::U32)),
    ("UINT64", Some(DType::U64)),
];

/// Handles, variants and the quantised types are refused.
pub fn dtype(code: i32) -> Result<DType> {
    match usize::try_from(code % REFERENCE - 1).ok().and_then(|at| DTYPES.get(at)) {
        Some((_, Some(dtype))) => Ok(*dtype),
        Some((name, None)) => refuse!(Error::Unsupported, "the dtype DT_{name} is not supported"),
        None => refuse!(Error::Unsupported, "the dtype number {code} is not supported"),
    }
}

impl Shape {
    /// `None` if the rank is not known, and inside for each size that is not.
    pub fn sizes(&self) -> Option<Vec<Option<usize>>> {
        (!self.unknown_rank).then(|| self.dim.iter().map(|dim| dim.size.try_into().ok()).collect())
    }

    /// The sizes, and their product.
    pub(super) fn fixed(&self) -> Result<(Vec<usize>, usize)> {
        let sizes: Option<Vec<usize>> = self.sizes().and_then(|sizes| sizes.into_iter().collect());
        match sizes.and_then(|sizes| Some((Tensor::count(&sizes)?, sizes))) {
            Some((count, sizes)) => Ok((sizes, count)),
            None => refuse!("a stored tensor needs a definite shape"),
        }
    }
}

pub(super) fn from_bytes(dtype: DType, shape: Vec<usize>, bytes: Bytes) -> Result<Tensor> {
    if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
        refuse!("a bool is neither 0 nor 1");
    }
    Ok(Tensor::from_bytes(dtype, shape, bytes)?)
}

/// Each value's first `width` little-endian bytes.
fn narrowed<T: Copy, const N: usize>(values: &[T], width: usize, bytes: fn(T) -> [u8; N]) -> Vec<u8> {
    values.iter().flat_map(|&value| bytes(value).into_iter().take(width)).collect()
}

impl TensorProto {
    /// A list of values that is too short repeats its last, and an empty one means zeros.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let (dtype, (shape, count)) = (dtype(self.dtype)?, self.tensor_shape.fixed()?);
        if !self.tensor_content.is_empty() {
            return from_bytes(dtype, shape, self.tensor_content.clone());
        }
        let size = if dtype == DType::String { size_of::<Bytes>() } else { dtype.size() };
        if count.saturating_mul(size) > MAX_FILLED_BYTES {
            refuse!(Error::Limit, "a constant of type {dtype}{shape:?} is too large");
        }
        if dtype == DType::String {
            let mut strings = self.string_val.clone();
            strings.resize(count, strings.last().cloned().unwrap_or_default());
            return Ok(Tensor::from_strings(shape, strings));
        }
        let mut bytes = match dtype {
            DType::F32 => narrowed(&self.float_val, 4, f32::to_le_bytes),
            DType::F64 => narrowed(&self.double_val, 8, f64::to_le_bytes),
            DType::C64 => narrowed(&self.scomplex_val, 4, f32::to_le_bytes),
            DType::C128 => narrowed(&self.dcomplex_val, 8, f64::to_le_bytes),
            DType::F16 | DType::BF16 => narrowed(&self.half_val, 2, i32::to_le_bytes),
            DType::I64 => narrowed(&self.int64_val, 8, i64::to_le_bytes),
            DType::U32 => narrowed(&self.uint32_val, 4, u32::to_le_bytes),
            DType::U64 => narrowed(&self.uint64_val, 8, u64::to_le_bytes),
            DType::Bool => self.bool_val.iter().map(|&flag| flag.into()).collect(),
            _ => narrowed(&self.int_val, size, i32::to_le_bytes),
        };
        if bytes.len() > count * size || bytes.len() % size != 0 {
            refuse!("the values do not fit the type {dtype}{shape:?}");
        }
        let last = bytes.rchunks(size).next().map_or(vec![0; size], <[u8]>::to_vec);
        bytes.extend(last.repeat(count - bytes.len() / size));
        from_bytes(dtype, shape, bytes.into())
    }
}

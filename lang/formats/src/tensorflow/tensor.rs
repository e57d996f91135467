//! TensorFlow's dtypes, shapes and tensors.

use bytes::Bytes;
use rulec_ir::{DType, Tensor};

use super::schema::{Shape, TensorProto};
use crate::Cause;
use crate::error::invalid;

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

fn entry(code: i32) -> Option<&'static (&'static str, Option<DType>)> {
    DTYPES.get(usize::try_from(code % REFERENCE - 1).ok()?)
}

/// `None` for handles, variants and the quantised types.
pub fn dtype(code: i32) -> Option<DType> {
    entry(code)?.1
}

/// As TensorFlow spells it.
pub fn dtype_name(code: i32) -> String {
    entry(code).map_or(format!("number {code}"), |(name, _)| format!("DT_{name}"))
}

pub(super) fn known_dtype(code: i32) -> Result<DType, Cause> {
    dtype(code).ok_or_else(|| Cause::Invalid(format!("the dtype {} is not supported", dtype_name(code))))
}

impl Shape {
    /// `None` if the rank is not known, and inside for each size that is not.
    pub fn sizes(&self) -> Option<Vec<Option<usize>>> {
        (!self.unknown_rank).then(|| self.dim.iter().map(|dim| dim.size.try_into().ok()).collect())
    }

    /// The sizes, and their product.
    pub(super) fn fixed(&self) -> Result<(Vec<usize>, usize), Cause> {
        let sizes: Option<Vec<usize>> = self.sizes().and_then(|sizes| sizes.into_iter().collect());
        match sizes.and_then(|sizes| Some((Tensor::count(&sizes)?, sizes))) {
            Some((count, sizes)) => Ok((sizes, count)),
            None => invalid!("a stored tensor needs a definite shape"),
        }
    }
}

pub(super) fn from_bytes(dtype: DType, shape: Vec<usize>, bytes: Bytes) -> Result<Tensor, Cause> {
    if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
        invalid!("a bool is neither 0 nor 1");
    }
    Tensor::from_bytes(dtype, shape, bytes).map_err(|error| Cause::Invalid(error.0))
}

/// Each value's first `width` little-endian bytes.
fn narrowed<T: Copy, const N: usize>(values: &[T], width: usize, bytes: fn(T) -> [u8; N]) -> Vec<u8> {
    values.iter().flat_map(|&value| bytes(value).into_iter().take(width)).collect()
}

impl TensorProto {
    /// A list of values that is too short repeats its last, and an empty one means zeros.
    pub fn to_tensor(&self) -> Result<Tensor, Cause> {
        let (dtype, (shape, count)) = (known_dtype(self.dtype)?, self.tensor_shape.fixed()?);
        if !self.tensor_content.is_empty() {
            return from_bytes(dtype, shape, crate::mapping::windowed(self.tensor_content.clone()));
        }
        let size = if dtype == DType::String { size_of::<Bytes>() } else { dtype.size() };
        if count.saturating_mul(size) > MAX_FILLED_BYTES {
            invalid!("a constant of type {dtype}{shape:?} is too large");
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
            invalid!("the values do not fit the type {dtype}{shape:?}");
        }
        let last = bytes.rchunks(size).next().map_or(vec![0; size], <[u8]>::to_vec);
        bytes.extend(last.repeat(count - bytes.len() / size));
        from_bytes(dtype, shape, bytes.into())
    }
}

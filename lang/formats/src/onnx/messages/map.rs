//! A map in test data, which holds each value as a tensor of its own.

use rulec_ir::{DType, Datum, Tensor, Type, refuse};

use super::schema::{MapProto, SequenceProto, TensorProto};
use super::tensor::{put_tensor, take_tensor};
use super::{dtype_code, dtype_from_code};
use crate::Result;

/// The `elem_type` of a sequence of tensors.
pub const TENSOR: i32 = 1;

/// `ty` gives the dtype of the values if there are none.
pub fn read(proto: MapProto, ty: &Type) -> Result<Datum> {
    let keys = match dtype_from_code(proto.key_type()) {
        Some(DType::String) => Tensor::from_strings(vec![proto.string_keys.len()], proto.string_keys),
        Some(dtype) if dtype.is_int() => Tensor::vector(proto.keys).cast(dtype)?,
        _ => refuse!("the keys of a map must be integers or strings"),
    };
    let mut values = vec![];
    for mut value in proto.values.unwrap_or_default().tensor_values {
        match take_tensor(&mut value)? {
            value if value.len() == 1 => values.push(value),
            value => refuse!("a value of a map must be a scalar, not {}", value.ty()),
        }
    }
    if values.len() != keys.len() {
        refuse!("a map has {} keys, but {} values", keys.len(), values.len());
    }
    let declared = if let Type::Map(_, dtype) = ty { *dtype } else { DType::F32 };
    let (dtype, shape) = (values.first().map_or(declared, Tensor::dtype), vec![values.len()]);
    if values.iter().any(|value| value.dtype() != dtype) {
        refuse!("the values of a map must have one dtype");
    }
    let values = match dtype {
        DType::String => Tensor::from_strings(shape, values.iter().flat_map(Tensor::strings).cloned().collect()),
        _ => Tensor::from_bytes(dtype, shape, values.iter().flat_map(|value| value.bytes().clone()).collect())?,
    };
    Ok(Datum::Map { keys: keys.into(), values: values.into() })
}

pub fn write(keys: &Tensor, values: &Tensor) -> Result<MapProto> {
    let dtype = values.dtype();
    let scalar = |at: usize| match dtype {
        DType::String => Ok(Tensor::from_strings(vec![], vec![values.strings()[at].clone()])),
        _ => Tensor::from_bytes(dtype, vec![], values.bytes().slice(at * dtype.size()..(at + 1) * dtype.size())),
    };
    let tensors = (0..values.len()).map(|at| Ok(put_tensor(&scalar(at)?, TensorProto::default())));
    let tensor_values = tensors.collect::<Result<_>>()?;
    Ok(MapProto {
        name: None,
        key_type: Some(dtype_code(keys.dtype())),
        keys: if keys.dtype() == DType::String { vec![] } else { keys.to_i64s()? },
        string_keys: keys.strings().to_vec(),
        values: Some(SequenceProto { elem_type: Some(TENSOR), tensor_values, ..SequenceProto::default() }),
    })
}

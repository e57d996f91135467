//! Declared types to the graph's types, and back.

use rulec_ir::{Dim, TensorType, Type};

use crate::onnx::{Dimension, ValueType};

/// `size` decides each dimension of a tensor, given its axis.
///
/// The items of a container get no shape: there may be none of them, or many, to give a symbol its value.
pub fn read(ty: &ValueType, mut size: impl FnMut(usize, &Dimension) -> Dim) -> Type {
    match ty {
        ValueType::Tensor { dtype, shape: Some(shape) } => {
            TensorType::new(*dtype, shape.iter().enumerate().map(|(axis, dimension)| size(axis, dimension))).into()
        }
        other => read_shapeless(other),
    }
}

pub fn read_shapeless(ty: &ValueType) -> Type {
    match ty {
        ValueType::Tensor { dtype, .. } => Type::Unranked(*dtype),
        ValueType::Sequence(item) => Type::Sequence(read_shapeless(item).into()),
        ValueType::Optional(item) => Type::Optional(read_shapeless(item).into()),
        ValueType::Map { key, value } => match **value {
            ValueType::Tensor { dtype, .. } => Type::Map(*key, dtype),
            _ => Type::Unknown,
        },
        _ => Type::Unknown,
    }
}

pub fn fixed(dimension: &Dimension) -> Option<Dim> {
    match dimension {
        Dimension::Fixed(size) => i64::try_from(*size).ok().map(Dim::from),
        _ => None,
    }
}

/// With only the sizes that are fixed.
pub fn write(ty: &Type) -> ValueType {
    write_with(ty, &|_| Dimension::Unnamed)
}

/// With a name for each size that the inputs' shapes give.
pub fn write_named(ty: &Type) -> ValueType {
    write_with(ty, &|dim| if dim.has_fresh_symbol() { Dimension::Unnamed } else { Dimension::Named(dim.to_string()) })
}

fn write_with(ty: &Type, symbolic: &dyn Fn(&Dim) -> Dimension) -> ValueType {
    match ty {
        Type::Tensor(tensor) => {
            let shape = tensor.shape.iter().map(|dim| dim.as_usize().map_or_else(|| symbolic(dim), Dimension::Fixed));
            ValueType::Tensor { dtype: tensor.dtype, shape: Some(shape.collect()) }
        }
        Type::Unranked(dtype) => ValueType::Tensor { dtype: *dtype, shape: None },
        Type::Sequence(item) | Type::Optional(item) => match (ty, write_with(item, symbolic)) {
            // ONNX has no container of unknown items.
            (_, ValueType::Missing) => ValueType::Missing,
            (Type::Sequence(_), item) => ValueType::Sequence(item.into()),
            (_, item) => ValueType::Optional(item.into()),
        },
        Type::Map(key, dtype) => {
            ValueType::Map { key: *key, value: ValueType::Tensor { dtype: *dtype, shape: Some(vec![]) }.into() }
        }
        Type::Resource(_) | Type::Unknown => ValueType::Missing,
    }
}

//! The declared types of values.

use bytes::Bytes;
use rulec_ir::DType;

use super::schema::{
    ContainerType, DimensionProto, MapType, OpaqueType, Size, TensorShapeProto, TensorType, TypeProto, TypeValue,
    ValueInfoProto,
};
use super::{dtype_code, dtype_from_code};
use crate::{Error, Result, protobuf};

/// Each level is two messages, and protobuf's readers stop at 100.
const MAX_NESTING: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ValueInfo {
    pub name: String,
    pub ty: ValueType,
    /// The entry as it was read, encoded; empty for a new one. Its doc string and properties are written back, and
    /// so is its own spelling of the type (denotations, -1 for a size) as long as `ty` is unchanged.
    pub original: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ValueType {
    /// With no shape, the rank is unknown.
    Tensor {
        dtype: DType,
        shape: Option<Vec<Dimension>>,
    },
    SparseTensor {
        dtype: DType,
        shape: Option<Vec<Dimension>>,
    },
    Sequence(Box<ValueType>),
    Optional(Box<ValueType>),
    Map {
        key: DType,
        value: Box<ValueType>,
    },
    Opaque {
        domain: String,
        name: String,
    },
    /// No type is given, or its element type is absent or not one of ONNX's.
    #[default]
    Missing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dimension {
    Fixed(usize),
    Named(String),
    /// Also what a negative size and an empty name mean.
    Unnamed,
}

impl ValueInfo {
    pub fn new(name: impl Into<String>, ty: ValueType) -> ValueInfo {
        ValueInfo { name: name.into(), ty, original: Bytes::new() }
    }

    pub(super) fn from_proto(mut proto: ValueInfoProto) -> ValueInfo {
        let (name, ty) = (proto.name.take().unwrap_or_default(), ValueType::from_proto(proto.ty.as_ref()));
        // Left out where it adds nothing, so that an entry equals itself after a round trip.
        if ty.to_proto(None).is_ok_and(|plain| plain == proto.ty) {
            proto.ty = None;
        }
        ValueInfo { name, ty, original: protobuf::pack_rest(&proto) }
    }

    pub(super) fn to_proto(&self) -> Result<ValueInfoProto> {
        let original: ValueInfoProto = protobuf::unpack_rest(&self.original)?;
        Ok(ValueInfoProto { name: Some(self.name.clone()), ty: self.ty.to_proto(original.ty)?, ..original })
    }
}

impl ValueType {
    pub(super) fn from_proto(proto: Option<&TypeProto>) -> ValueType {
        let inner = |proto: &Option<Box<TypeProto>>| Box::new(ValueType::from_proto(proto.as_deref()));
        let shape = |ty: &TensorType| Some(ty.shape.as_ref()?.dim.iter().map(Dimension::from_proto).collect());
        let known = || {
            Some(match proto?.value.as_ref()? {
                TypeValue::Tensor(ty) => ValueType::Tensor { dtype: dtype_from_code(ty.elem_type?)?, shape: shape(ty) },
                TypeValue::SparseTensor(ty) => {
                    ValueType::SparseTensor { dtype: dtype_from_code(ty.elem_type?)?, shape: shape(ty) }
                }
                TypeValue::Sequence(ty) => ValueType::Sequence(inner(&ty.elem_type)),
                TypeValue::Optional(ty) => ValueType::Optional(inner(&ty.elem_type)),
                TypeValue::Map(ty) => {
                    ValueType::Map { key: dtype_from_code(ty.key_type?)?, value: inner(&ty.value_type) }
                }
                TypeValue::Opaque(ty) => ValueType::Opaque { domain: ty.domain().into(), name: ty.name().into() },
            })
        };
        known().unwrap_or_default()
    }

    /// Gives `original` back if it spells this type.
    pub(super) fn to_proto(&self, original: Option<TypeProto>) -> Result<Option<TypeProto>> {
        if ValueType::from_proto(original.as_ref()) == *self { Ok(original) } else { self.spell(0) }
    }

    fn spell(&self, depth: usize) -> Result<Option<TypeProto>> {
        if depth > MAX_NESTING {
            return Err(Error::TooDeep);
        }
        let inner = |ty: &ValueType| ty.spell(depth + 1).map(|proto| proto.map(Box::new));
        let tensor = |dtype: &DType, shape: &Option<Vec<Dimension>>| TensorType {
            elem_type: Some(dtype_code(*dtype)),
            shape: shape.as_ref().map(|dims| TensorShapeProto { dim: dims.iter().map(Dimension::to_proto).collect() }),
        };
        let value = match self {
            ValueType::Tensor { dtype, shape } => TypeValue::Tensor(tensor(dtype, shape)),
            ValueType::SparseTensor { dtype, shape } => TypeValue::SparseTensor(tensor(dtype, shape)),
            ValueType::Sequence(item) => TypeValue::Sequence(ContainerType { elem_type: inner(item)? }),
            ValueType::Optional(item) => TypeValue::Optional(ContainerType { elem_type: inner(item)? }),
            ValueType::Map { key, value } => {
                TypeValue::Map(MapType { key_type: Some(dtype_code(*key)), value_type: inner(value)? })
            }
            ValueType::Opaque { domain, name } => {
                TypeValue::Opaque(OpaqueType { domain: Some(domain.clone()), name: Some(name.clone()) })
            }
            ValueType::Missing => return Ok(None),
        };
        Ok(Some(TypeProto { value: Some(value), denotation: None }))
    }
}

impl Dimension {
    fn from_proto(proto: &DimensionProto) -> Dimension {
        match &proto.value {
            Some(Size::Value(size)) => usize::try_from(*size).map_or(Dimension::Unnamed, Dimension::Fixed),
            Some(Size::Param(name)) if !name.is_empty() => Dimension::Named(name.clone()),
            _ => Dimension::Unnamed,
        }
    }

    fn to_proto(&self) -> DimensionProto {
        let value = match self {
            Dimension::Fixed(size) => Some(Size::Value(*size as i64)),
            Dimension::Named(name) => Some(Size::Param(name.clone())),
            Dimension::Unnamed => None,
        };
        DimensionProto { value, denotation: None }
    }
}

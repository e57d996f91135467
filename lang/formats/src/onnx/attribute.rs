//! The attributes of nodes and functions.

use bytes::Bytes;
use prost::Message;
use rulec_ir::Tensor;

use super::decode::Decoder;
use super::{AttributeKind, Graph, SparseTensor, ValueType, encode, wire};
use crate::FormatError;

#[derive(Clone, Debug, PartialEq)]
pub struct Attribute {
    pub name: String,
    pub value: AttributeValue,
    /// The doc string, the names of its tensors and the denotations of its types, encoded. It may be empty.
    pub metadata: Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AttributeValue {
    Float(f32),
    Int(i64),
    /// Usually UTF-8, though custom ops keep binary data here too.
    String(Bytes),
    Tensor(Tensor),
    SparseTensor(Box<SparseTensor>),
    Graph(Box<Graph>),
    Type(ValueType),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Strings(Vec<Bytes>),
    Tensors(Vec<Tensor>),
    SparseTensors(Vec<SparseTensor>),
    Graphs(Vec<Graph>),
    Types(Vec<ValueType>),
    /// In a function's body: the value of the function's attribute `name`.
    Reference {
        name: String,
        kind: AttributeKind,
    },
}

impl Attribute {
    pub fn new(name: impl Into<String>, value: AttributeValue) -> Attribute {
        Attribute { name: name.into(), value, metadata: Bytes::new() }
    }

    /// The whole attribute, with its name and a copy of its tensors. It fails only for one that no file could hold.
    pub fn encode(&self) -> Result<Bytes, FormatError> {
        Ok(encode::attribute(self, 0)?.encode_to_vec().into())
    }

    /// The reverse of [`Attribute::encode`].
    pub fn decode(bytes: &Bytes) -> Result<Attribute, FormatError> {
        Ok(Decoder::default().attribute(wire::parse(bytes, "an ONNX attribute")?)?)
    }
}

impl AttributeValue {
    pub fn kind(&self) -> AttributeKind {
        match self {
            AttributeValue::Float(_) => AttributeKind::Float,
            AttributeValue::Int(_) => AttributeKind::Int,
            AttributeValue::String(_) => AttributeKind::String,
            AttributeValue::Tensor(_) => AttributeKind::Tensor,
            AttributeValue::SparseTensor(_) => AttributeKind::SparseTensor,
            AttributeValue::Graph(_) => AttributeKind::Graph,
            AttributeValue::Type(_) => AttributeKind::Type,
            AttributeValue::Floats(_) => AttributeKind::Floats,
            AttributeValue::Ints(_) => AttributeKind::Ints,
            AttributeValue::Strings(_) => AttributeKind::Strings,
            AttributeValue::Tensors(_) => AttributeKind::Tensors,
            AttributeValue::SparseTensors(_) => AttributeKind::SparseTensors,
            AttributeValue::Graphs(_) => AttributeKind::Graphs,
            AttributeValue::Types(_) => AttributeKind::Types,
            AttributeValue::Reference { kind, .. } => *kind,
        }
    }
}

//! A model as its file has it: nodes joined by names, with no op looked up and no type inferred.
//!
//! Each `metadata` holds, encoded, all the fields that have no place of their own here. It may be empty, or copied
//! from an item of the same kind.

use bytes::Bytes;
use rulec_ir::{NodeName, Tensor};

use super::{AttributeKind, SparseTensor, ValueInfo, ValueType};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model {
    pub ir_version: i64,
    pub opsets: Vec<Opset>,
    pub graph: Graph,
    pub functions: Vec<Function>,
    /// The producer, domain, version, doc string, properties, training information and device configurations.
    pub metadata: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Opset {
    /// As written: the standard domain is either empty or `ai.onnx`.
    pub domain: String,
    pub version: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    /// ONNX's checker refuses an empty one.
    pub name: String,
    pub nodes: Vec<Node>,
    pub inputs: Vec<ValueInfo>,
    pub outputs: Vec<ValueInfo>,
    pub value_info: Vec<ValueInfo>,
    /// The file's sparse initializers come last, made dense.
    pub initializers: Vec<Initializer>,
    pub had_sparse_initializers: bool,
    /// The doc string, properties and quantisation annotations.
    pub metadata: Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Initializer {
    pub name: String,
    pub tensor: Tensor,
    /// The doc string and properties.
    pub metadata: Bytes,
}

impl Initializer {
    pub fn new(name: impl Into<String>, tensor: Tensor) -> Initializer {
        Initializer { name: name.into(), tensor, metadata: Bytes::new() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub domain: String,
    pub op_type: String,
    pub overload: String,
    /// An empty name stands for an operand that is left out.
    pub inputs: Vec<String>,
    /// An empty name stands for a result that is not wanted.
    pub outputs: Vec<String>,
    pub attributes: Vec<Attribute>,
    /// The doc string, properties and device configurations.
    pub metadata: Bytes,
}

impl Node {
    pub(crate) fn describe(&self) -> NodeName {
        let name = std::iter::once(&self.name).chain(&self.outputs).find(|name| !name.is_empty());
        NodeName { name: name.map(|name| name.as_str().into()), op: self.op_type.as_str().into() }
    }

    pub fn attribute(&self, name: &str) -> Option<&AttributeValue> {
        self.attributes.iter().find(|attribute| attribute.name == name).map(|attribute| &attribute.value)
    }
}

/// An op that the model defines. Nodes call it by domain, name and overload.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    pub name: String,
    pub domain: String,
    pub overload: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// The attributes that have no default.
    pub attributes: Vec<String>,
    /// The attributes that have one.
    pub defaults: Vec<Attribute>,
    pub nodes: Vec<Node>,
    pub opsets: Vec<Opset>,
    pub value_info: Vec<ValueInfo>,
    /// The doc string and properties.
    pub metadata: Bytes,
}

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

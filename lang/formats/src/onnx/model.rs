//! A model as its file has it: nodes joined by names, with no op looked up and no type inferred.
//!
//! Each `metadata` holds, encoded, all the fields that have no place of their own here. It may be empty, or copied
//! from an item of the same kind.

use bytes::Bytes;
use rulec_ir::Tensor;

use super::{Attribute, AttributeValue, ValueInfo};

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

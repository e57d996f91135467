//! From a [`Model`] to protobuf messages, which share its tensors' bytes.

use std::iter::repeat_with;

use bytes::Bytes;
use prost::Message;

use super::schema::{
    AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto,
};
use super::tensor::put_tensor;
use super::{Attribute, AttributeValue, Function, Graph, Initializer, Model, Node, Opset, ValueInfo};
use crate::protobuf::{unless_empty, unpack_rest};
use crate::{Error, Result};

/// Each level is three messages, and protobuf's readers stop at 100.
const MAX_NESTING: usize = 33;

pub fn model(model: &Model) -> Result<ModelProto> {
    Ok(ModelProto {
        ir_version: Some(model.ir_version),
        opset_import: opsets(&model.opsets),
        graph: Some(graph(&model.graph, 0)?),
        functions: each(&model.functions, function)?,
        ..unpack_rest(&model.metadata)?
    })
}

fn function(function: &Function) -> Result<FunctionProto> {
    Ok(FunctionProto {
        name: Some(function.name.clone()),
        domain: Some(function.domain.clone()),
        overload: unless_empty(&function.overload),
        input: function.inputs.clone(),
        output: function.outputs.clone(),
        attribute: function.attributes.clone(),
        attribute_proto: each(&function.defaults, |default| attribute(default, 0))?,
        node: each(&function.nodes, |item| node(item, 0))?,
        opset_import: opsets(&function.opsets),
        value_info: each(&function.value_info, ValueInfo::to_proto)?,
        ..unpack_rest(&function.metadata)?
    })
}

fn graph(graph: &Graph, depth: usize) -> Result<GraphProto> {
    if depth >= MAX_NESTING {
        return Err(Error::TooDeep);
    }
    Ok(GraphProto {
        name: unless_empty(&graph.name),
        node: each(&graph.nodes, |item| node(item, depth))?,
        input: each(&graph.inputs, ValueInfo::to_proto)?,
        output: each(&graph.outputs, ValueInfo::to_proto)?,
        value_info: each(&graph.value_info, ValueInfo::to_proto)?,
        initializer: each(&graph.initializers, initializer)?,
        ..unpack_rest(&graph.metadata)?
    })
}

fn initializer(initializer: &Initializer) -> Result<TensorProto> {
    let rest = TensorProto { name: Some(initializer.name.clone()), ..unpack_rest(&initializer.metadata)? };
    Ok(put_tensor(&initializer.tensor, rest))
}

fn node(node: &Node, depth: usize) -> Result<NodeProto> {
    Ok(NodeProto {
        name: unless_empty(&node.name),
        domain: unless_empty(&node.domain),
        op_type: Some(node.op_type.clone()),
        overload: unless_empty(&node.overload),
        input: node.inputs.clone(),
        output: node.outputs.clone(),
        attribute: each(&node.attributes, |item| attribute(item, depth))?,
        ..unpack_rest(&node.metadata)?
    })
}

/// `depth` counts the graphs around the one that holds the attribute's node.
fn attribute(attribute: &Attribute, depth: usize) -> Result<AttributeProto> {
    // Only the part of `rest` that suits the value is used, since its kind may have changed.
    let rest: AttributeProto = unpack_rest(&attribute.metadata)?;
    let mut proto = AttributeProto {
        name: Some(attribute.name.clone()),
        kind: Some(attribute.value.kind().into()),
        doc_string: rest.doc_string,
        ..AttributeProto::default()
    };
    match &attribute.value {
        AttributeValue::Float(value) => proto.f = Some(*value),
        AttributeValue::Int(value) => proto.i = Some(*value),
        AttributeValue::String(value) => proto.s = Some(value.clone()),
        AttributeValue::Tensor(value) => proto.t = Some(put_tensor(value, *rest.t.unwrap_or_default()).into()),
        AttributeValue::SparseTensor(value) => {
            proto.sparse_tensor = Some(value.put(*rest.sparse_tensor.unwrap_or_default()).into());
        }
        AttributeValue::Graph(value) => proto.g = Some(graph(value, depth + 1)?.into()),
        AttributeValue::Type(value) => {
            proto.tp = Some(value.to_proto(rest.tp.map(|ty| *ty))?.unwrap_or_default().into());
        }
        AttributeValue::Floats(values) => proto.floats = values.clone(),
        AttributeValue::Ints(values) => proto.ints = values.clone(),
        AttributeValue::Strings(values) => proto.strings = values.clone(),
        AttributeValue::Tensors(values) => {
            proto.tensors = paired(values, rest.tensors).map(|(value, rest)| put_tensor(value, rest)).collect();
        }
        AttributeValue::SparseTensors(values) => {
            proto.sparse_tensors = paired(values, rest.sparse_tensors).map(|(value, rest)| value.put(rest)).collect();
        }
        AttributeValue::Graphs(values) => proto.graphs = each(values, |value| graph(value, depth + 1))?,
        AttributeValue::Types(values) => {
            for (value, original) in paired(values, rest.type_protos) {
                proto.type_protos.push(value.to_proto(Some(original))?.unwrap_or_default());
            }
        }
        AttributeValue::Reference { name, .. } => proto.ref_attr_name = Some(name.clone()),
    }
    Ok(proto)
}

fn opsets(opsets: &[Opset]) -> Vec<OperatorSetIdProto> {
    let proto = |opset: &Opset| OperatorSetIdProto { domain: Some(opset.domain.clone()), version: Some(opset.version) };
    opsets.iter().map(proto).collect()
}

fn paired<T, P: Default>(values: &[T], rests: Vec<P>) -> impl Iterator<Item = (&T, P)> {
    values.iter().zip(rests.into_iter().chain(repeat_with(P::default)))
}

fn each<T, P>(items: &[T], encode: impl FnMut(&T) -> Result<P>) -> Result<Vec<P>> {
    items.iter().map(encode).collect()
}

impl Attribute {
    /// The whole attribute, with its name and a copy of its tensors. It fails only for one that no file could hold.
    pub fn encode(&self) -> Result<Bytes> {
        Ok(attribute(self, 0)?.encode_to_vec().into())
    }
}

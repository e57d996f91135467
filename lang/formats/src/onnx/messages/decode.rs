//! From protobuf messages to a [`Model`]. Each step takes out the fields it knows; what remains is the metadata.

use std::mem::take;

use bytes::Bytes;
use rulec_ir::refuse;

use super::schema::{
    AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, SparseTensorProto,
    TensorProto, ValueInfoProto,
};
use super::sparse::Allowance;
use super::tensor::take_tensor;
use super::{
    Attribute, AttributeKind, AttributeValue, Function, Graph, Initializer, Model, Node, Opset, SparseTensor,
    ValueInfo, ValueType,
};
use crate::protobuf::pack_rest;
use crate::{Error, Result, protobuf};

pub fn model(mut proto: ModelProto) -> Result<Model> {
    let mut decoder = Decoder::default();
    // The opsets follow the graph, so a file cut between the two still parses.
    if proto.opset_import.is_empty() && proto.ir_version() >= 3 {
        refuse!("the model imports no opset; the file may be truncated");
    }
    Ok(Model {
        ir_version: field(&mut proto.ir_version),
        opsets: opsets(&mut proto.opset_import),
        graph: decoder.graph(field(&mut proto.graph))?,
        functions: each(&mut proto.functions, |function| decoder.function(function))?,
        metadata: pack_rest(&proto),
    })
}

#[derive(Default)]
struct Decoder {
    sparse: Allowance,
}

impl Decoder {
    fn function(&mut self, mut proto: FunctionProto) -> Result<Function> {
        let name = field(&mut proto.name);
        let within = |cause: Error| cause.within("function", &name);
        Ok(Function {
            defaults: each(&mut proto.attribute_proto, |default| self.attribute(default)).map_err(within)?,
            nodes: each(&mut proto.node, |node| self.node(node)).map_err(within)?,
            name,
            domain: field(&mut proto.domain),
            overload: field(&mut proto.overload),
            inputs: take(&mut proto.input),
            outputs: take(&mut proto.output),
            attributes: take(&mut proto.attribute),
            opsets: opsets(&mut proto.opset_import),
            value_info: values(&mut proto.value_info),
            metadata: pack_rest(&proto),
        })
    }

    fn graph(&mut self, mut proto: GraphProto) -> Result<Graph> {
        let mut initializers = each(&mut proto.initializer, |mut dense| Ok(named(take_tensor(&mut dense)?, dense)))?;
        let had_sparse_initializers = !proto.sparse_initializer.is_empty();
        initializers.extend(each(&mut proto.sparse_initializer, |sparse| self.sparse_initializer(sparse))?);
        Ok(Graph {
            name: field(&mut proto.name),
            nodes: each(&mut proto.node, |node| self.node(node))?,
            inputs: values(&mut proto.input),
            outputs: values(&mut proto.output),
            value_info: values(&mut proto.value_info),
            initializers,
            had_sparse_initializers,
            metadata: pack_rest(&proto),
        })
    }

    fn sparse_initializer(&mut self, mut proto: SparseTensorProto) -> Result<Initializer> {
        let dense = SparseTensor::take(&mut proto).and_then(|sparse| sparse.dense_within(&mut self.sparse));
        let rest = field(&mut proto.values);
        Ok(named(dense.map_err(|cause| cause.within("sparse tensor", rest.name()))?, rest))
    }

    fn node(&mut self, mut proto: NodeProto) -> Result<Node> {
        if proto.op_type().is_empty() {
            return Err(Error::Invalid("it has no op".into()).within("node", proto.name()));
        }
        let attributes = each(&mut proto.attribute, |attribute| self.attribute(attribute));
        Ok(Node {
            attributes: attributes.map_err(|cause| cause.within(&format!("{} node", proto.op_type()), proto.name()))?,
            name: field(&mut proto.name),
            domain: field(&mut proto.domain),
            op_type: field(&mut proto.op_type),
            overload: field(&mut proto.overload),
            inputs: take(&mut proto.input),
            outputs: take(&mut proto.output),
            metadata: pack_rest(&proto),
        })
    }

    fn attribute(&mut self, mut proto: AttributeProto) -> Result<Attribute> {
        let name = field(&mut proto.name);
        let value = self.attribute_value(&mut proto).map_err(|cause| cause.within("attribute", &name))?;
        // Most tensors of attributes have no name, and so leave nothing worth keeping.
        proto.t.take_if(|rest| **rest == TensorProto::default());
        Ok(Attribute { name, value, metadata: pack_rest(&proto) })
    }

    fn attribute_value(&mut self, proto: &mut AttributeProto) -> Result<AttributeValue> {
        let kind = match field(&mut proto.kind) {
            0 => filled_kind(proto),
            code => AttributeKind::try_from(code).map_err(|_| Error::Invalid(format!("its kind {code} is unknown")))?,
        };
        if let Some(name) = proto.ref_attr_name.take().filter(|name| !name.is_empty()) {
            return Ok(AttributeValue::Reference { name, kind });
        }
        let absent = || Error::Invalid("it has no value".into());
        Ok(match kind {
            AttributeKind::Undefined => return Err(absent()),
            // Writers that follow proto3 leave out zeros and empty strings.
            AttributeKind::Float => AttributeValue::Float(field(&mut proto.f)),
            AttributeKind::Int => AttributeValue::Int(field(&mut proto.i)),
            AttributeKind::String => AttributeValue::String(field(&mut proto.s)),
            AttributeKind::Tensor => AttributeValue::Tensor(take_tensor(proto.t.as_mut().ok_or_else(absent)?)?),
            AttributeKind::SparseTensor => {
                let sparse = proto.sparse_tensor.as_mut().ok_or_else(absent)?;
                AttributeValue::SparseTensor(SparseTensor::take(sparse)?.into())
            }
            AttributeKind::Graph => AttributeValue::Graph(self.graph(*proto.g.take().ok_or_else(absent)?)?.into()),
            AttributeKind::Type => AttributeValue::Type(ValueType::from_proto(proto.tp.as_deref())),
            AttributeKind::Floats => AttributeValue::Floats(take(&mut proto.floats)),
            AttributeKind::Ints => AttributeValue::Ints(take(&mut proto.ints)),
            AttributeKind::Strings => AttributeValue::Strings(take(&mut proto.strings)),
            AttributeKind::Tensors => {
                AttributeValue::Tensors(proto.tensors.iter_mut().map(take_tensor).collect::<Result<_, _>>()?)
            }
            AttributeKind::SparseTensors => AttributeValue::SparseTensors(
                proto.sparse_tensors.iter_mut().map(SparseTensor::take).collect::<Result<_, _>>()?,
            ),
            AttributeKind::Graphs => AttributeValue::Graphs(each(&mut proto.graphs, |graph| self.graph(graph))?),
            AttributeKind::Types => {
                AttributeValue::Types(proto.type_protos.iter().map(Some).map(ValueType::from_proto).collect())
            }
        })
    }
}

/// The first version of the format did not record an attribute's kind.
fn filled_kind(proto: &AttributeProto) -> AttributeKind {
    let fields = [
        (proto.f.is_some(), AttributeKind::Float),
        (proto.i.is_some(), AttributeKind::Int),
        (proto.s.is_some(), AttributeKind::String),
        (proto.t.is_some(), AttributeKind::Tensor),
        (proto.g.is_some(), AttributeKind::Graph),
        (!proto.floats.is_empty(), AttributeKind::Floats),
        (!proto.ints.is_empty(), AttributeKind::Ints),
        (!proto.strings.is_empty(), AttributeKind::Strings),
        (!proto.tensors.is_empty(), AttributeKind::Tensors),
        (!proto.graphs.is_empty(), AttributeKind::Graphs),
    ];
    fields.into_iter().find_map(|(filled, kind)| filled.then_some(kind)).unwrap_or_default()
}

fn named(tensor: rulec_ir::Tensor, mut rest: TensorProto) -> Initializer {
    Initializer { name: field(&mut rest.name), tensor, metadata: pack_rest(&rest) }
}

fn opsets(protos: &mut Vec<OperatorSetIdProto>) -> Vec<Opset> {
    protos.drain(..).map(|proto| Opset { domain: proto.domain().into(), version: proto.version() }).collect()
}

fn values(protos: &mut Vec<ValueInfoProto>) -> Vec<ValueInfo> {
    protos.drain(..).map(ValueInfo::from_proto).collect()
}

fn field<T: Default>(field: &mut Option<T>) -> T {
    field.take().unwrap_or_default()
}

fn each<P, T>(protos: &mut Vec<P>, decode: impl FnMut(P) -> Result<T>) -> Result<Vec<T>> {
    take(protos).into_iter().map(decode).collect()
}

impl Attribute {
    /// The reverse of [`Attribute::encode`].
    pub fn decode(bytes: &Bytes) -> Result<Attribute> {
        Decoder::default().attribute(protobuf::parse(bytes, "an ONNX attribute")?)
    }
}

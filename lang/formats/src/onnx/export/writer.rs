//! What has been written so far: nodes, constants, functions, and the names that they have taken.

use std::sync::Arc;

use rulec_dsl::{Instance, Library};
use rulec_ir::{DType, Dim, Graph, Tensor, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::names::Names;
use super::sparse;
use crate::onnx::envelope::IR_WITH_DEFAULTS;
use crate::onnx::{self, Attribute, AttributeValue, Envelope, Function, Initializer, ValueInfo, dtype_code};

/// Before this opset, a `Constant` node holds only floats.
const OPSET_WITH_ANY_CONSTANT: u32 = 9;
/// Before this one, a `Cast` takes the name of its dtype.
const OPSET_WITH_DTYPE_CODES: u32 = 6;

/// The names that a graph and its subgraphs share. Each function has its own.
#[derive(Default)]
pub struct Space {
    pub values: Names,
    pub nodes: Names,
    /// The values that some node reads.
    read: FxHashSet<String>,
    pub input_sizes: Sizes,
    pub is_function: bool,
}

/// The contents of one ONNX graph or function, so far.
#[derive(Default)]
pub struct Block {
    pub nodes: Vec<onnx::Node>,
    pub constants: Vec<Initializer>,
    pub value_info: Vec<ValueInfo>,
}

/// Where symbolic sizes can be read.
#[derive(Default)]
pub struct Sizes {
    /// A tensor that has the size, and on which axis.
    pub axes: FxHashMap<Dim, (String, usize)>,
    /// A vector that holds just the size.
    pub computed: FxHashMap<Dim, String>,
}

impl Sizes {
    pub fn note_inputs(&mut self, graph: &Graph, names: &[String]) {
        for (input, name) in graph.inputs.iter().zip(names) {
            self.note(&input.declared, name);
            self.note(&graph[input.value].ty, name);
        }
    }

    pub fn note(&mut self, ty: &Type, name: &str) {
        let Some(tensor) = ty.as_tensor().filter(|_| !name.is_empty()) else { return };
        for (axis, dim) in tensor.shape.iter().enumerate().filter(|(_, dim)| dim.as_int().is_none()) {
            self.axes.entry(dim.clone()).or_insert_with(|| (name.into(), axis));
        }
    }
}

#[derive(Default)]
pub struct Functions {
    /// Each comes after those that it calls.
    pub written: Vec<Function>,
    /// The op of each of `written`.
    pub ops: Vec<String>,
    /// The function for each instance, by its address, which holding the instance keeps unique.
    pub by_instance: FxHashMap<*const Instance, (Arc<Instance>, String)>,
}

pub struct Writer<'l> {
    pub library: &'l Library,
    pub envelope: Envelope,
    pub functions: Functions,
    pub space: Space,
}

impl<'l> Writer<'l> {
    pub fn new(library: &'l Library, envelope: Envelope) -> Writer<'l> {
        Writer { library, envelope, functions: Functions::default(), space: Space::default() }
    }

    pub fn constant(&mut self, block: &mut Block, tensor: Tensor) -> String {
        let name = self.space.values.invent("constant");
        block.constants.push(Initializer::new(&*name, tensor));
        name
    }

    pub fn push(&mut self, block: &mut Block, node: onnx::Node) {
        self.envelope.import_domain(&node.domain, self.envelope.version(&node.domain));
        self.space.read.extend(node.inputs.iter().cloned());
        block.nodes.push(node);
    }

    /// Gives the block's nodes with the constants that they read.
    pub fn finish(&mut self, block: Block) -> onnx::Graph {
        let Block { mut nodes, mut constants, value_info } = block;
        constants.retain(|constant| self.space.read.contains(&constant.name));
        if self.envelope.has_sparse_tensors && self.envelope.opset() >= sparse::FIRST_OPSET {
            nodes.splice(..0, take_sparse(&mut constants));
        }
        if self.envelope.ir_version >= IR_WITH_DEFAULTS && !self.space.is_function {
            return onnx::Graph { nodes, initializers: constants, value_info, ..onnx::Graph::default() };
        }
        let mut leading = Block::default();
        constants.into_iter().for_each(|constant| self.constant_node(&mut leading, constant));
        leading.nodes.extend(nodes);
        onnx::Graph { nodes: leading.nodes, value_info, ..onnx::Graph::default() }
    }

    fn constant_node(&mut self, block: &mut Block, Initializer { name, tensor, .. }: Initializer) {
        let holding =
            |tensor, name| standard_node("Constant", vec![], name, vec![("value", AttributeValue::Tensor(tensor))]);
        let dtype = tensor.dtype();
        if self.envelope.opset() < OPSET_WITH_ANY_CONSTANT
            && !dtype.is_float()
            && let Ok(floats) = tensor.cast(DType::F64)
            && floats.cast(dtype).is_ok_and(|back| back == tensor)
            && floats.elements::<f64>().iter().all(|float| float.abs() < i64::MAX as f64)
        {
            let stored = self.space.values.invent(&name);
            self.push(block, holding(floats, stored.clone()));
            let to = match self.envelope.opset() {
                OPSET_WITH_DTYPE_CODES.. => AttributeValue::Int(dtype_code(dtype).into()),
                _ if dtype == DType::Bool => AttributeValue::String("BOOL".into()),
                _ if dtype.is_signed_int() => AttributeValue::String(format!("INT{}", dtype.bits()).into()),
                _ => AttributeValue::String(format!("UINT{}", dtype.bits()).into()),
            };
            return self.push(block, standard_node("Cast", vec![stored], name, vec![("to", to)]));
        }
        self.push(block, holding(tensor, name));
    }
}

/// Takes out the constants that are mostly zeros, and gives a node for each.
fn take_sparse(constants: &mut Vec<Initializer>) -> Vec<onnx::Node> {
    let mut nodes = vec![];
    constants.retain(|constant| {
        let Some(tensor) = sparse::if_smaller(&constant.tensor) else { return true };
        let value = ("sparse_value", AttributeValue::SparseTensor(tensor.into()));
        nodes.push(standard_node("Constant", vec![], constant.name.clone(), vec![value]));
        false
    });
    nodes
}

pub fn standard_node(
    op_type: &str,
    inputs: Vec<String>,
    output: String,
    attributes: Vec<(&str, AttributeValue)>,
) -> onnx::Node {
    let attributes = attributes.into_iter().map(|(name, value)| Attribute::new(name, value)).collect();
    onnx::Node { op_type: op_type.into(), inputs, outputs: vec![output], attributes, ..onnx::Node::default() }
}

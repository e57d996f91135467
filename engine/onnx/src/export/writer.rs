//! Writes the nodes of graphs, regions and bodies under unique names.

use rulec_dsl::ast::Arity;
use rulec_dsl::{Form, Library};
use rulec_formats::onnx::{self, Attribute, AttributeValue, Initializer, ValueInfo, ValueType, dtype_code};
use rulec_ir::{DType, Graph, Name, Node, OpError, Region, Tensor, Value, refuse};
use rustc_hash::{FxHashMap, FxHashSet};

use super::dims::{self, Sizes};
use super::function::Functions;
use super::names::Names;
use super::spelling::{Operand, Spelling, expansion, spell};
use crate::envelope::IR_WITH_DEFAULTS;
use crate::{Envelope, domain, types};

/// Before this opset, a `Constant` node holds only floats.
const OPSET_WITH_ANY_CONSTANT: u32 = 9;

/// The names that a graph and its subgraphs share. Each function has its own.
#[derive(Default)]
pub struct Space {
    pub values: Names,
    nodes: Names,
    /// The values that some node reads.
    read: FxHashSet<String>,
    pub input_sizes: Sizes,
    pub is_function: bool,
}

/// The contents of one ONNX graph or function, so far.
#[derive(Default)]
pub struct Block {
    nodes: Vec<onnx::Node>,
    constants: Vec<Initializer>,
    value_info: Vec<ValueInfo>,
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

    /// Adds the nodes of `graph`, so that its inputs and outputs have the given names, which are reserved already.
    pub fn write_graph(
        &mut self,
        block: &mut Block,
        graph: &Graph,
        inputs: &[String],
        outputs: &[String],
    ) -> Result<(), OpError> {
        let mut names: FxHashMap<Value, String> =
            graph.inputs.iter().map(|input| input.value).zip(inputs.iter().cloned()).collect();
        let mut owners: FxHashMap<&str, Value> =
            inputs.iter().map(String::as_str).zip(graph.inputs.iter().map(|input| input.value)).collect();
        let mut aliases = vec![];
        for (value, name) in graph.output_values().zip(outputs) {
            match owners.insert(name, value) {
                Some(owner) if owner != value => refuse!("two different values are both called `{name}`"),
                Some(_) => {}
                None if graph[value.node].is_leaf() || names.contains_key(&value) => aliases.push((value, name)),
                None => _ = names.insert(value, name.clone()),
            }
        }

        let used: FxHashSet<Value> = graph.nodes.iter().flat_map(Node::reads).collect();
        let mut sizes = graph.nodes.iter().any(|node| node.op == dims::OP).then(Sizes::default);
        sizes.iter_mut().for_each(|sizes| sizes.note_inputs(graph, inputs));
        for (id, node) in graph.iter().filter(|(_, node)| !node.is_input()) {
            if let Some(tensor) = node.as_constant() {
                names.insert(id.result(0), self.stored_constant(block, node, tensor));
                continue;
            }
            let mut results = vec![];
            for (index, info) in node.results.iter().enumerate() {
                let value = id.result(index);
                let is_output = names.contains_key(&value);
                let name = names.entry(value).or_insert_with(|| self.result_name(node, index, used.contains(&value)));
                // Nothing else tells a reader the type of an unknown op's result.
                if !is_output && !name.is_empty() && self.envelope.unknown_ops.contains_key(&node.op) {
                    let hint = ValueInfo::new(&**name, types::write(&info.ty));
                    block.value_info.extend((hint.ty != ValueType::Missing).then_some(hint));
                }
                results.push(name.clone());
            }
            let written = match &mut sizes {
                Some(sizes) if node.op == dims::OP => self.write_dims(block, sizes, node, &results),
                _ => self.write_node(block, graph, node, &names, &results),
            };
            written.map_err(|error| OpError(format!("cannot write {}: {error}", node.describe())))?;
            if let Some(sizes) = &mut sizes {
                node.results.iter().zip(&results).for_each(|(info, name)| sizes.note(&info.ty, name));
            }
        }
        for (value, name) in aliases.into_iter().filter(|(value, name)| names[value] != **name) {
            self.push(block, standard_node("Identity", vec![names[&value].clone()], name.clone(), vec![]));
        }
        Ok(())
    }

    fn stored_constant(&mut self, block: &mut Block, node: &Node, tensor: &Tensor) -> String {
        let name = node.origin.results.first().filter(|name| !name.is_empty());
        let listed = name.and_then(|name| self.envelope.listed_constants.get(&**name));
        if let Some(listed) = listed.filter(|listed| listed.tensor == *tensor && !self.space.is_function) {
            return listed.name.clone();
        }
        let Some(name) = name else { return self.constant(block, tensor.clone()) };
        let name = self.space.values.claim(name);
        // A constant that stands for a folded node may carry that node's notes, which do not suit a tensor.
        let is_initializer = node.origin.name.is_none() && node.origin.rule.is_none();
        let metadata = if is_initializer { node.origin.notes.clone() } else { Default::default() };
        block.constants.push(Initializer { name: name.clone(), tensor: tensor.clone(), metadata });
        name
    }

    pub fn constant(&mut self, block: &mut Block, tensor: Tensor) -> String {
        let name = self.space.values.invent("constant");
        block.constants.push(Initializer::new(&*name, tensor));
        name
    }

    /// Empty for an optional result that the source did not ask for either.
    fn result_name(&mut self, node: &Node, index: usize, is_used: bool) -> String {
        let is_optional = || match self.library.op(node.op) {
            Some((_, op)) => matches!(op.results.get(index), Some((_, Arity::Optional))),
            None => true,
        };
        match node.origin.results.get(index) {
            Some(name) if !name.is_empty() => self.space.values.claim(name),
            Some(_) if !is_used && index + 1 < node.results.len() && is_optional() => String::new(),
            _ => self.space.values.invent(node.origin.name.as_deref().unwrap_or(domain::split(node.op).1)),
        }
    }

    fn write_node(
        &mut self,
        block: &mut Block,
        graph: &Graph,
        node: &Node,
        names: &FxHashMap<Value, String>,
        results: &[String],
    ) -> Result<(), OpError> {
        let Spelling { domain, op_type, overload, operands, attributes, function } =
            match spell(self.library, graph, node, &self.envelope) {
                Ok(spelling) => spelling,
                Err(reason) => return self.write_body(block, graph, node, names, results, reason),
            };
        let mut written = onnx::Node {
            name: node.origin.name.as_ref().map(|name| self.space.nodes.claim(name)).unwrap_or_default(),
            domain: domain.into(),
            op_type: op_type.into(),
            overload: overload.into(),
            inputs: vec![],
            outputs: results.to_vec(),
            attributes,
            metadata: node.origin.notes.clone(),
        };
        for operand in operands {
            written.inputs.push(match operand {
                Operand::Absent => String::new(),
                Operand::Value(value) => names[&value].clone(),
                Operand::Constant(tensor) => self.constant(block, tensor),
            });
        }
        let mut captures = node.captures.iter().map(|value| names[value].clone());
        if let Some(instance) = function {
            written.inputs.extend(captures);
            written.op_type = self.function_for(&written, instance)?;
        } else {
            for (name, region) in node.attrs.regions() {
                let subgraph = self.write_region(name, region, captures.by_ref().take(region.captures).collect())?;
                attach(&mut written.attributes, &name, subgraph);
            }
        }
        self.push(block, written);
        Ok(())
    }

    /// `reason` is why the node cannot be written as it is.
    fn write_body(
        &mut self,
        block: &mut Block,
        graph: &Graph,
        node: &Node,
        names: &FxHashMap<Value, String>,
        results: &[String],
        reason: String,
    ) -> Result<(), OpError> {
        let instance = expansion(self.library, graph, node);
        let Some(Form::Body(body)) = instance.as_ref().map(|instance| &instance.form) else { refuse!("{reason}") };
        let inputs: Vec<String> = node.reads().map(|value| names[&value].clone()).collect();
        let named = |name: &String| if name.is_empty() { self.space.values.invent("unused") } else { name.clone() };
        let outputs: Vec<String> = results.iter().map(named).collect();
        self.write_graph(block, body, &inputs, &outputs)
            .map_err(|error| OpError(format!("{reason}, and its body is no way out ({error})")))?;
        if let (Some(name), Some(last)) =
            (&node.origin.name, block.nodes.last_mut().filter(|last| last.name.is_empty()))
        {
            (last.name, last.metadata) = (self.space.nodes.claim(name), node.origin.notes.clone());
        }
        Ok(())
    }

    fn write_region(&mut self, name: Name, region: &Region, captures: Vec<String>) -> Result<onnx::Graph, OpError> {
        let graph = &*region.graph;
        let (mut inputs, mut outputs) = (vec![], vec![]);
        for input in &graph.inputs[..region.parameters()] {
            let ty = match Attribute::decode(&graph[input.value.node].origin.notes).map(|notes| notes.value) {
                Ok(AttributeValue::Type(declared)) if input.default.is_none() => declared,
                _ => types::write(&input.declared),
            };
            inputs.push(ValueInfo::new(self.space.values.claim(&input.name), ty));
        }
        for output in &graph.outputs {
            outputs.push(ValueInfo::new(self.space.values.claim(&output.name), types::write(&graph[output.value].ty)));
        }
        let given: Vec<String> = inputs.iter().map(|input| input.name.clone()).chain(captures).collect();
        let wanted: Vec<String> = outputs.iter().map(|output| output.name.clone()).collect();
        let mut block = Block::default();
        self.write_graph(&mut block, graph, &given, &wanted)?;
        let mut subgraph = self.finish(block);
        subgraph.initializers.extend(super::defaults(graph, &given));
        Ok(onnx::Graph { name: name.to_string(), inputs, outputs, ..subgraph })
    }

    pub fn push(&mut self, block: &mut Block, node: onnx::Node) {
        self.envelope.import_domain(&node.domain, self.envelope.version(&node.domain));
        self.space.read.extend(node.inputs.iter().cloned());
        block.nodes.push(node);
    }

    /// Gives the block's nodes with the constants that they read.
    pub fn finish(&mut self, block: Block) -> onnx::Graph {
        let Block { nodes, mut constants, value_info } = block;
        constants.retain(|constant| self.space.read.contains(&constant.name));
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
            let to = AttributeValue::Int(dtype_code(dtype).into());
            return self.push(block, standard_node("Cast", vec![stored], name, vec![("to", to)]));
        }
        self.push(block, holding(tensor, name));
    }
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

/// A region called `NAME[INDEX]` goes into the list of graphs `NAME`.
fn attach(attributes: &mut Vec<Attribute>, name: &str, subgraph: onnx::Graph) {
    if let Some((list, index)) = name.strip_suffix(']').and_then(|name| name.rsplit_once('['))
        && let Ok(index) = index.parse::<usize>()
        && let Some(Attribute { value: AttributeValue::Graphs(graphs), .. }) =
            attributes.iter_mut().find(|attribute| attribute.name == list)
        && index <= u16::MAX.into()
    {
        graphs.resize_with(graphs.len().max(index + 1), onnx::Graph::default);
        graphs[index] = subgraph;
    } else {
        attributes.push(Attribute::new(name, AttributeValue::Graph(subgraph.into())));
    }
}

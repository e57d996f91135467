//! Writes the nodes of graphs, regions and bodies. With `function`, it is one recursion.

use rulec_dsl::Form;
use rulec_dsl::ast::Arity;
use rulec_ir::{Graph, Name, Node, Region, Tensor, Value, refuse};
use rustc_hash::{FxHashMap, FxHashSet};

use super::dims;
use super::spelling::{Operand, Spelling, expansion, spell};
use super::writer::{Block, Sizes, Writer, standard_node};
use crate::onnx::{self, Attribute, AttributeValue, Initializer, ValueInfo, ValueType, domain, types};
use crate::{Error, Place, Result};

impl Writer<'_> {
    /// Adds the nodes of `graph`, so that its inputs and outputs have the given names, which are reserved already.
    pub fn write_graph(
        &mut self,
        block: &mut Block,
        graph: &Graph,
        inputs: &[String],
        outputs: &[String],
    ) -> Result<()> {
        let (mut wanted, aliases) = name_outputs(graph, inputs, outputs)?;
        let used: FxHashSet<Value> = graph.nodes.iter().flat_map(Node::reads).collect();
        let mut sizes = graph.nodes.iter().any(|node| node.op == dims::OP).then(Sizes::default);
        sizes.iter_mut().for_each(|sizes| sizes.note_inputs(graph, inputs));
        let mut ids = graph.iter().filter(|(_, node)| !node.is_input()).map(|(id, _)| id);
        let given = graph.interpret(inputs, |node, reads| -> Result<_> {
            let id = ids.next().expect("the nodes come in their order");
            if let Some(tensor) = node.as_constant() {
                return Ok(vec![self.stored_constant(block, node, tensor)]);
            }
            let name = |value| wanted.remove(&value).unwrap_or_else(|| self.inner_name(block, node, value, &used));
            let results: Vec<String> = graph.results(id).into_iter().map(name).collect();
            let written = match &mut sizes {
                Some(sizes) if node.op == dims::OP => self.write_dims(block, sizes, node, &results),
                _ => self.write_node(block, graph, node, &reads, &results),
            };
            written.map_err(|error| error.located(Place::Unwritten(node.describe())))?;
            if let Some(sizes) = &mut sizes {
                node.results.iter().zip(&results).for_each(|(info, name)| sizes.note(&info.ty, name));
            }
            Ok(results)
        })?;
        for at in aliases.into_iter().filter(|&at| given[at] != outputs[at]) {
            self.push(block, standard_node("Identity", vec![given[at].clone()], outputs[at].clone(), vec![]));
        }
        Ok(())
    }

    /// The name of a result that is no output.
    fn inner_name(&mut self, block: &mut Block, node: &Node, value: Value, used: &FxHashSet<Value>) -> String {
        let name = self.result_name(node, value.index as usize, used.contains(&value));
        // Nothing else tells a reader the type of an unknown op's result.
        if !name.is_empty() && self.envelope.unknown_ops.contains_key(&node.op) {
            let hint = ValueInfo::new(&*name, types::write(&node.results[value.index as usize].ty));
            block.value_info.extend((hint.ty != ValueType::Missing).then_some(hint));
        }
        name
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
        reads: &[String],
        results: &[String],
    ) -> Result<()> {
        let Spelling { domain, op_type, overload, operands, attributes, function } =
            match spell(self.library, graph, node, &self.envelope) {
                Ok(spelling) => spelling,
                Err(reason) => return self.write_body(block, graph, node, reads, results, reason),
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
        let names: FxHashMap<Value, &String> = node.reads().zip(reads).collect();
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
        reads: &[String],
        results: &[String],
        reason: String,
    ) -> Result<()> {
        let instance = expansion(self.library, graph, node);
        let Some(Form::Body(body)) = instance.as_ref().map(|instance| &instance.form) else {
            refuse!(Error::Unsupported, "{reason}")
        };
        let named = |name: &String| if name.is_empty() { self.space.values.invent("unused") } else { name.clone() };
        let outputs: Vec<String> = results.iter().map(named).collect();
        self.write_graph(block, body, reads, &outputs)
            .map_err(|error| Error::Unsupported(format!("{reason}, and its body is no way out ({error})")))?;
        if let (Some(name), Some(last)) =
            (&node.origin.name, block.nodes.last_mut().filter(|last| last.name.is_empty()))
        {
            (last.name, last.metadata) = (self.space.nodes.claim(name), node.origin.notes.clone());
        }
        Ok(())
    }

    fn write_region(&mut self, name: Name, region: &Region, captures: Vec<String>) -> Result<onnx::Graph> {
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
        subgraph.initializers.extend(defaults(graph, &given));
        Ok(onnx::Graph { name: name.to_string(), inputs, outputs, ..subgraph })
    }
}

/// The results that take an output's name, and the positions of the outputs that need an `Identity` to get theirs.
fn name_outputs(
    graph: &Graph,
    inputs: &[String],
    outputs: &[String],
) -> Result<(FxHashMap<Value, String>, Vec<usize>)> {
    let mut owners: FxHashMap<&String, Value> = inputs.iter().zip(graph.inputs.iter().map(|at| at.value)).collect();
    let (mut names, mut aliases) = (FxHashMap::default(), vec![]);
    for (position, (value, name)) in graph.output_values().zip(outputs).enumerate() {
        match owners.insert(name, value) {
            Some(owner) if owner != value => refuse!("two different values are both called `{name}`"),
            Some(_) => {}
            None if graph[value.node].is_leaf() || names.contains_key(&value) => aliases.push(position),
            None => _ = names.insert(value, name.clone()),
        }
    }
    Ok((names, aliases))
}

pub fn defaults(graph: &Graph, names: &[String]) -> impl Iterator<Item = Initializer> {
    graph.inputs.iter().zip(names).filter_map(|(input, name)| {
        let metadata = graph[input.value.node].origin.notes.clone();
        Some(Initializer { name: name.clone(), tensor: input.default.clone()?, metadata })
    })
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

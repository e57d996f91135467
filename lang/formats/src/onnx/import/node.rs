//! One node of a model: a constant, a call, a declared op or an unknown one.

use itertools::Itertools;
use rulec_dsl::ast::{OpItem, Param};
use rulec_dsl::{Builder, Form, Kind};
use rulec_ir::{Attr, Attrs, DType, Dim, Graph, Name, Node, Tensor, Type, Value, refuse};
use rustc_hash::FxHashMap;

use super::Importer;
use super::scope::Scope;
use crate::onnx::envelope::{UnknownOp, supported_opset, version_in};
use crate::onnx::export::{check_graph, dtypes, has_early_scales};
use crate::onnx::{self, Attribute, AttributeValue, attribute, domain, types};
use crate::{Error, Place, Result};

/// Attributes that change no result, each with the first opset in which no op has it.
const OBSOLETE: [(&str, u32); 2] = [("consumed_inputs", 6), ("output_sequence", 7)];

/// An op, and a node on either side to adapt it.
const FEW_NODES: usize = 3;

impl Importer<'_> {
    /// Gives the value of each of the node's outputs, but for empty names at the end.
    pub(super) fn add_node(
        &mut self,
        builder: &mut Builder,
        scope: &Scope,
        source: &onnx::Node,
    ) -> Result<Vec<Option<Value>>> {
        let operands = source.inputs.iter().map(|name| scope.get(name).map_err(|error| error.at(source.describe())));
        let mut operands: Vec<_> = operands.try_collect()?;
        while operands.last() == Some(&None) {
            operands.pop();
        }
        self.dispatch(builder, scope, source, &operands).map_err(|error| {
            let types = operands.iter().map(|operand| operand.map(|value| builder.graph[value].ty.clone()));
            error.located(Place::Node(source.describe(), types.collect()))
        })
    }

    fn dispatch(
        &mut self,
        builder: &mut Builder,
        scope: &Scope,
        source: &onnx::Node,
        operands: &[Option<Value>],
    ) -> Result<Vec<Option<Value>>> {
        let domain = domain::canonical(&source.domain);
        if domain.is_empty() && source.op_type == "Constant" {
            self.envelope.has_sparse_tensors |= source.attribute("sparse_value").is_some();
            return Ok(vec![Some(builder.graph.push(constant(scope, source)?).result(0))]);
        }
        let version = match version_in(scope.opsets, domain) {
            Some(version) if domain.is_empty() => supported_opset(version)?,
            Some(version) => version.try_into().unwrap_or(1),
            None => self.envelope.version(domain),
        };
        let library = self.library;
        let name = domain::library_name(domain, &source.op_type).filter(|_| source.overload.is_empty());
        let declared = name.and_then(|name| {
            let form = library.op_in_opset(name, version);
            Some((name, form, library.op(form)?.1))
        });
        // As in runtimes, a function cannot take the place of a standard op.
        if let Some(&function) = self.functions.get(&[domain, &source.op_type, &source.overload])
            && !(domain.is_empty() && declared.is_some())
        {
            return self.inline(builder, scope, source, function, operands);
        }
        if !domain.is_empty() {
            self.envelope.import_domain(domain, version);
        }

        let op = declared.map_or_else(|| self.name_unknown_op(source, name), |(_, form, _)| form);
        let origin = scope.origin(source);
        let results = vec![Type::Unknown.into(); origin.results.len()];
        let mut node = Node { origin, ..Node::new(op, Attrs::default(), operands.to_vec(), results) };
        self.add_regions(&builder.graph, scope, source, &mut node)?;
        let results = match declared {
            Some((name, _, item)) => match self.add_known(builder, source, (name, item), version, node.clone()) {
                Err(why)
                    if !self.assuming && self.has_unknown_option(&mut builder.graph, source, item, version, &node) =>
                {
                    self.envelope.passed_through.push(format!("{}: {why}", source.describe()));
                    node.op = self.name_unknown_op(source, Some(name));
                    self.add_unknown(builder, scope, source, node)?
                }
                added => added?,
            },
            None => self.add_unknown(builder, scope, source, node)?,
        };
        Ok(results.into_iter().map(Some).collect())
    }

    /// `name` is that of the op's newest form, and `op` the form that it has in this version.
    fn add_known(
        &mut self,
        builder: &mut Builder,
        source: &onnx::Node,
        (name, op): (Name, &OpItem),
        version: u32,
        mut node: Node,
    ) -> Result<Vec<Value>> {
        let domain = domain::canonical(&source.domain);
        if version == self.envelope.version(domain) {
            self.envelope.used_ops.insert(name);
        }
        let inputs = node.operands.iter().map(|operand| builder.graph[(*operand)?].ty.dtype()).collect_vec();
        read_attributes(&mut builder.graph, &source.attributes, op, version, &mut node)?;
        let is_early = has_early_scales(&builder.graph, &node, version);
        let results = self.add_declared(builder, op, node)?;
        let outputs = results.iter().map(|&value| builder.graph[value].ty.dtype()).collect_vec();
        if is_early || domain.is_empty() && dtypes::check(&source.op_type, version, &inputs, &outputs).is_err() {
            self.envelope.irregular_ops.insert(name);
        }
        Ok(results)
    }

    /// Whether a node that cannot be typed may yet be right, and only newer than its declaration. Other domains grow
    /// without a new version. A standard op gets the benefit of the doubt for an attribute, or a string, that is
    /// strange.
    fn has_unknown_option(
        &self,
        graph: &mut Graph,
        source: &onnx::Node,
        op: &OpItem,
        version: u32,
        node: &Node,
    ) -> bool {
        let is_plain =
            |attribute: &&Attribute| !matches!(attribute.value, AttributeValue::String(_) | AttributeValue::Strings(_));
        let (plain, mut node) = (source.attributes.iter().filter(is_plain).cloned().collect_vec(), node.clone());
        !domain::canonical(&source.domain).is_empty()
            || source.attributes.iter().any(|attribute| is_strange(attribute, op, version))
            || plain.len() < source.attributes.len()
                && read_attributes(graph, &plain, op, version, &mut node).is_ok()
                && self.library.instance_of(graph, &node).is_ok()
    }

    /// The graphs in a list are called `NAME[0]`, `NAME[1]` and so on.
    fn add_regions(&mut self, graph: &Graph, scope: &Scope, source: &onnx::Node, node: &mut Node) -> Result<()> {
        let mut captures = FxHashMap::default();
        for Attribute { name, value, .. } in &source.attributes {
            for (index, subgraph) in super::order::subgraphs(value).iter().enumerate() {
                let is_list = matches!(value, AttributeValue::Graphs(_));
                let name = Name::from(&if is_list { format!("{name}[{index}]") } else { name.clone() });
                let (region, captured) =
                    self.region(graph, scope, subgraph).map_err(|error| error.about(format!("in `{name}`")))?;
                node.attrs.set(name, Attr::Region(region));
                captures.insert(name, captured);
            }
        }
        if !captures.is_empty() && !source.attributes.iter().map(|attribute| &attribute.name).all_unique() {
            refuse!("an attribute is given twice");
        }
        node.captures = node.attrs.regions().filter_map(|(name, _)| captures.remove(&name)).flatten().collect();
        Ok(())
    }

    fn add_declared(&self, builder: &mut Builder, op: &OpItem, node: Node) -> Result<Vec<Value>> {
        if op.before.is_none() || !self.can_modernise(&builder.graph, &node)? {
            let (id, _) = builder.add(node)?;
            return Ok(builder.graph.results(id));
        }
        let (first, origin) = (builder.graph.nodes.len(), node.origin.clone());
        let old_form = node.op;
        let results = builder.expand(node, &|node, _| node.op == old_form)?;
        for inner in builder.graph.nodes[first..].iter_mut().filter(|inner| !inner.is_leaf()) {
            inner.origin.name = origin.name.as_ref().map(|name| format!("{name}/{}", domain::split(inner.op).1).into());
        }
        for (position, (value, name)) in results.iter().zip(&origin.results).enumerate() {
            let Some(offset) = value.node.index().checked_sub(first) else { continue };
            let inner = &mut builder.graph.nodes[first + offset];
            inner.origin.results.resize(inner.results.len(), "".into());
            inner.origin.results[value.index as usize] = name.clone();
            if position == 0 && !inner.is_leaf() {
                (inner.origin.name, inner.origin.notes) = (origin.name.clone(), origin.notes.clone());
            }
        }
        Ok(results)
    }

    /// An old form gives way to its body only if that can be written back, which takes its operands' shapes.
    /// One whose body spells the op out stays, since nothing would join the parts again.
    fn can_modernise(&self, graph: &Graph, node: &Node) -> Result<bool> {
        let instance = self.library.instance_of(graph, node)?;
        let Form::Body(body) = &instance.form else { return Ok(false) };
        let newest = self.library.op(node.op).map(|(_, op)| domain::newest_name(node.op, op));
        let is_spelt_out = body.ops().count() > FEW_NODES && body.ops().all(|inner| Some(inner.op) != newest);
        Ok(!is_spelt_out && !self.has_fleeting_shapes && check_graph(self.library, body, &self.envelope).is_ok())
    }

    /// A name that no other op has, in the library or in the model.
    fn name_unknown_op(&mut self, source: &onnx::Node, plain: Option<Name>) -> Name {
        let domain = domain::canonical(&source.domain);
        let op =
            UnknownOp { domain: domain.into(), op_type: source.op_type.clone(), overload: source.overload.clone() };
        let parts = ["custom", domain, &op.op_type, &op.overload];
        let mut name = plain.unwrap_or_else(|| Name::from(&parts.iter().filter(|part| !part.is_empty()).join(".")));
        while self.library.op(name).is_some() || self.envelope.unknown_ops.get(&name).is_some_and(|other| *other != op)
        {
            name = Name::from(&format!("{name}_"));
        }
        self.envelope.unknown_ops.insert(name, op);
        name
    }

    fn add_unknown(
        &mut self,
        builder: &mut Builder,
        scope: &Scope,
        source: &onnx::Node,
        mut node: Node,
    ) -> Result<Vec<Value>> {
        for attribute in &source.attributes {
            let encoded = match &attribute.value {
                AttributeValue::Graph(_) => continue,
                // Its graphs are regions, which export puts back.
                AttributeValue::Graphs(_) => Attribute::new(&*attribute.name, AttributeValue::Graphs(vec![])).encode(),
                _ => attribute.encode(),
            };
            node.attrs.set(&*attribute.name, Attr::Opaque(encoded?));
        }
        for (info, name) in node.results.iter_mut().zip(&source.outputs) {
            if let Some(hint) = scope.hint(name) {
                info.ty = types::read(hint, |_, size| types::fixed(size).unwrap_or_else(|| builder.graph.fresh_dim()));
                self.has_fleeting_shapes |= info.ty.dims().iter().any(Dim::has_fresh_symbol);
            }
        }
        node.effect = true;
        let id = builder.graph.push(node);
        Ok(builder.graph.results(id))
    }
}

fn constant(scope: &Scope, source: &onnx::Node) -> Result<Node> {
    let ([attribute], [], [_]) = (&source.attributes[..], &source.inputs[..], &source.outputs[..]) else {
        refuse!("a constant has one attribute, no inputs and one output");
    };
    let mut node = Node::constant(attribute::to_tensor(&attribute.value).map_err(about(attribute))?);
    // A constant's notes are those of an initializer, which is how it is written.
    node.origin.results = scope.origin(source).results;
    Ok(node)
}

fn about(attribute: &Attribute) -> impl Fn(Error) -> Error {
    |error| error.about(format!("the attribute `{}`", attribute.name))
}

fn is_attribute(operand: &Param, version: u32) -> bool {
    operand.attribute_before.is_some_and(|first| version < first)
}

/// ONNX leaves names with two underscores to each runtime's own use.
fn is_ignored(attribute: &Attribute, op: &OpItem, version: u32) -> bool {
    let is_obsolete = OBSOLETE.iter().any(|(name, gone)| attribute.name == *name && version < *gone);
    attribute.name.starts_with("__") || is_obsolete && op.attr(Name::from(&attribute.name)).is_none()
}

fn is_strange(attribute: &Attribute, op: &OpItem, version: u32) -> bool {
    let name = Name::from(&attribute.name);
    let moved = op.operand(name).is_some_and(|(_, param)| is_attribute(param, version));
    !moved && op.attr(name).is_none() && !is_ignored(attribute, op, version)
}

fn read_attributes(
    graph: &mut Graph,
    attributes: &[Attribute],
    op: &OpItem,
    version: u32,
    node: &mut Node,
) -> Result<()> {
    let meant = attributes.iter().filter(|attribute| !is_ignored(attribute, op, version));
    for attribute in meant.filter(|attribute| !matches!(attribute.value, AttributeValue::Graph(_))) {
        let name = Name::from(&attribute.name);
        let moved = op.operand(name).filter(|(_, param)| is_attribute(param, version));
        if let Some((position, param)) = moved {
            let tensor = as_operand(&attribute.value, op, param, graph, node).map_err(about(attribute))?;
            node.operands.resize(node.operands.len().max(position + 1), None);
            if node.operands[position].replace(graph.add_constant(tensor)).is_some() {
                refuse!("`{name}` is given twice");
            }
            continue;
        }
        let Some(param) = op.attr(name) else { refuse!("it has no attribute `{name}` in opset {version}") };
        if let Some(attr) = attribute::read(&attribute.value, Kind::of(param)).map_err(about(attribute))? {
            node.attrs.set(name, attr);
        }
    }
    Ok(())
}

fn as_operand(value: &AttributeValue, op: &OpItem, param: &Param, graph: &Graph, node: &Node) -> Result<Tensor> {
    let mut tensor = attribute::to_tensor(value)?;
    let declared = param.ty.as_ref();
    // ONNX passes even a single size as a vector.
    let is_vector = Kind::of(param).item().is_some() || Kind::of(param) == Kind::Dim;
    if is_vector || declared.and_then(|ty| ty.shape.as_ref()).is_some_and(|shape| shape.len() == 1) {
        tensor = tensor.reshaped(vec![tensor.len()]);
    }
    let sibling = attribute::dtype_sibling(op, param).and_then(|position| *node.operands.get(position)?);
    let dtype = sibling.and_then(|value| graph[value].ty.dtype()).or_else(|| DType::from_name(&declared?.word()?));
    Ok(dtype.map_or(Ok(tensor.clone()), |dtype| tensor.cast(dtype))?)
}

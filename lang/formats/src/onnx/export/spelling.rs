//! How one node is written in given opsets, if it can be.

use std::sync::Arc;

use rulec_dsl::ast::{Definition, ExprKind, OpItem, Param};
use rulec_dsl::{Form, Instance, ItemKey, Kind, Library};
use rulec_ir::{Attr, DType, Graph, Node, Tensor, Value};

use super::old_form::constant;
use super::{dtypes, old_form};
use crate::Result;
use crate::onnx::{Attribute, AttributeValue, Envelope, attribute, domain};

const OPSET_WITH_SCALES: u32 = 13;

/// ONNX Runtime's own ops are written as they are. `portable` makes none, so whoever made one has asked for it.
const RUNTIME_DOMAIN: &str = "com.microsoft";

pub enum Operand {
    Absent,
    Value(Value),
    Constant(Tensor),
}

impl Operand {
    fn dtype(&self, graph: &Graph) -> Option<DType> {
        match self {
            Operand::Absent => None,
            Operand::Value(value) => graph[*value].ty.dtype(),
            Operand::Constant(tensor) => Some(tensor.dtype()),
        }
    }
}

/// A node as a file has it, but for its names and its regions.
pub struct Spelling<'e> {
    pub domain: &'e str,
    pub op_type: &'e str,
    pub overload: &'e str,
    pub operands: Vec<Operand>,
    pub attributes: Vec<Attribute>,
    /// For a user's op, the instance whose body the model must hold as a function.
    pub function: Option<Arc<Instance>>,
}

pub fn spell<'e>(
    library: &Library,
    graph: &Graph,
    node: &Node,
    envelope: &'e Envelope,
) -> Result<Spelling<'e>, String> {
    if node.op.starts_with("core.") {
        return Err(format!("`{}` has no counterpart in ONNX", node.op));
    }
    let Some((key, op)) = library.op(node.op) else { return spell_unknown(node, envelope) };
    let newest = domain::newest_name(node.op, op);
    let (domain, op_type) = domain::split(newest);
    let (version, was_used) = (envelope.version(domain), envelope.used_ops.contains(&newest));

    let mut function = None;
    if !domain.is_empty() && !library.is_standard(key.file) && matches!(op.definition, Definition::Body(_)) {
        function = expansion(library, graph, node);
        if function.is_none() && !was_used {
            return Err(format!("the body of `{newest}` depends on what is known only at run time"));
        }
    } else if !domain.is_empty() && library.is_standard(key.file) && !was_used && domain != RUNTIME_DOMAIN {
        return Err(format!("`{newest}` is not a standard op"));
    }

    let form = library.op_in_opset(newest, version);
    if form != node.op && function.is_none() {
        let old = if op.before.is_none() { old_form::equivalent(library, graph, node, op, form) } else { None };
        return match old {
            Some(old) => spell(library, graph, &old, envelope),
            None => Err(format!("`{op_type}` means something else in opset {version}")),
        };
    }
    // Runtimes had some ops before the standard did, and the source shows that its own does.
    let is_known = function.is_some() || (was_used && envelope.opset() >= envelope.source_opset);
    if let Some(since) = op.since.filter(|&since| version < since && !is_known) {
        return Err(format!("`{op_type}` needs opset {since}"));
    }

    let mut spelling = Spelling { domain, op_type, overload: "", operands: vec![], attributes: vec![], function };
    let speller = Speller { library, graph, node, key, op, op_type, version };
    speller.attributes(&mut spelling)?;
    speller.operands(&mut spelling)?;
    speller.state_result_count(&mut spelling);
    while matches!(spelling.operands.last(), Some(Operand::Absent)) {
        spelling.operands.pop();
    }
    // ONNX Runtime aborts unless these name their last zero point, if only as left out.
    if !domain.is_empty() && op_type.starts_with("QLinear") && spelling.operands.len() + 1 == op.operands.len() {
        spelling.operands.push(Operand::Absent);
    }
    let is_users_own = !library.is_standard(key.file) && !dtypes::is_standard(op_type);
    if domain.is_empty() && !is_users_own && !envelope.irregular_ops.contains(&newest) {
        let inputs: Vec<_> = spelling.operands.iter().map(|operand| operand.dtype(graph)).collect();
        let outputs: Vec<_> = node.results.iter().map(|info| info.ty.dtype()).collect();
        dtypes::check(op_type, version, &inputs, &outputs)?;
        if has_early_scales(graph, node, version) {
            return Err(format!("`{op_type}` needs opset {OPSET_WITH_SCALES} for more than one scale"));
        }
    }
    Ok(spelling)
}

/// Whether a node has scales along an axis, in an opset that allows one scale only.
pub fn has_early_scales(graph: &Graph, node: &Node, opset: u32) -> bool {
    let is_many = |scale: Value| graph[scale].ty.as_tensor().is_some_and(|ty| ty.size().as_int() != Some(1));
    opset < OPSET_WITH_SCALES
        && (node.op == "onnx.QuantizeLinear" || node.op == "onnx.DequantizeLinear")
        && node.reads().nth(1).is_some_and(is_many)
}

/// The instance of a node, if it has a body that may be written in the node's place.
pub fn expansion(library: &Library, graph: &Graph, node: &Node) -> Option<Arc<Instance>> {
    let name = node.op.strip_prefix("core.").or(node.op.strip_prefix("onnx.")).unwrap_or(&node.op);
    let stand_in = Some(format!("in_onnx.{name}").as_str().into()).filter(|&op| library.op(op).is_some());
    let written = Node { op: stand_in.unwrap_or(node.op), ..node.clone() };
    let instance = library.instance_of(graph, &written).ok()?;
    // An old form or a TensorFlow op hands its operands to standard ops, so it need not wait for a run as they do.
    let hands_on = node.op.starts_with("tf.") || library.op(node.op).is_some_and(|(_, op)| op.before.is_some());
    let instance =
        if hands_on && instance.is_blocked() { library.loose_instance_of(graph, &written).ok()? } else { instance };
    matches!(instance.form, Form::Body(_)).then_some(instance)
}

fn spell_unknown<'e>(node: &Node, envelope: &'e Envelope) -> Result<Spelling<'e>, String> {
    let Some(op) = envelope.unknown_ops.get(&node.op) else { return Err(format!("`{}` is not defined", node.op)) };
    if op.domain.is_empty() && envelope.opset() != envelope.source_opset {
        return Err(format!("`{}` is not defined, so it cannot leave opset {}", op.op_type, envelope.source_opset));
    }
    let decoded = node.attrs.iter().filter_map(|(name, attr)| match attr {
        Attr::Region(_) => None,
        Attr::Opaque(bytes) => Some(Attribute::decode(bytes).map_err(|error| error.to_string())),
        _ => Some(Err(format!("`{name}` of `{}` has no declared kind", node.op))),
    });
    Ok(Spelling {
        domain: &op.domain,
        op_type: &op.op_type,
        overload: &op.overload,
        operands: node.operands.iter().map(|operand| operand.map_or(Operand::Absent, Operand::Value)).collect(),
        attributes: decoded.collect::<Result<_, _>>()?,
        function: None,
    })
}

/// A node of an op that the opset has, though perhaps with other parameters.
struct Speller<'a> {
    library: &'a Library,
    graph: &'a Graph,
    node: &'a Node,
    key: ItemKey,
    op: &'a OpItem,
    op_type: &'a str,
    version: u32,
}

impl Speller<'_> {
    fn attributes(&self, spelling: &mut Spelling) -> Result<(), String> {
        for (name, attr) in self.node.attrs.iter().filter(|(_, attr)| !matches!(attr, Attr::Region(_))) {
            let Some(param) = self.op.attr(name) else {
                return Err(format!("`{}` has no attribute `{name}`", self.op_type));
            };
            if self.is_written(param)? {
                let Some(value) = attribute::write(attr, Kind::of(param)) else {
                    return Err(format!("`{name}` of `{}` is not a fixed value", self.op_type));
                };
                spelling.attributes.push(Attribute::new(name.as_str(), value));
            }
        }
        Ok(())
    }

    fn operands(&self, spelling: &mut Spelling) -> Result<(), String> {
        for (position, operand) in self.node.operands.iter().enumerate() {
            let operand = match operand.zip(self.op.operand_at(position)) {
                Some((_, param)) if !self.is_written(param)? => Operand::Absent,
                Some((value, param)) => match param.attribute_before.filter(|&first| self.version < first) {
                    Some(first) => {
                        let (name, tensor) = (param.name.name, constant(self.graph, value));
                        let Some(value) = tensor.and_then(|tensor| attribute::from_tensor(tensor, self.op, param))
                        else {
                            return Err(format!("`{}` needs opset {first} for such a `{name}`", self.op_type));
                        };
                        spelling.attributes.push(Attribute::new(name.as_str(), value));
                        Operand::Absent
                    }
                    None => Operand::Value(value),
                },
                None => operand.map_or(Operand::Absent, Operand::Value),
            };
            spelling.operands.push(operand);
        }
        Ok(())
    }

    /// A parameter that the opset lacks is left out, which is right only for its default.
    fn is_written(&self, param: &Param) -> Result<bool, String> {
        match param.since.filter(|&since| self.version < since) {
            None => Ok(true),
            Some(_) if self.is_default(param) => Ok(false),
            Some(since) => Err(format!("`{}` of `{}` needs opset {since}", param.name.name, self.op_type)),
        }
    }

    fn is_default(&self, param: &Param) -> bool {
        let instance = self.library.instance_of(self.graph, self.node);
        if let Some(setting) = instance.as_ref().ok().and_then(|instance| instance.setting(param.name.name)) {
            return setting.is_default;
        }
        // A blocked instance has no settings.
        let literal = match param.default.as_ref().map(|default| &default.kind) {
            Some(ExprKind::Bool(flag)) => Attr::Bool(*flag),
            Some(ExprKind::Int(value)) => Attr::int(*value),
            Some(ExprKind::Float(value)) => Attr::float(*value),
            Some(ExprKind::Str(text)) => Attr::Str(text.clone()),
            _ => return false,
        };
        let written = |attr| attribute::write(attr, Kind::of(param));
        self.node.attrs.get(&param.name.name).is_some_and(|given| written(given) == written(&literal))
    }

    /// An operand's default may count the results, where an attribute does not state their number. The opsets that
    /// have this attribute require it or the operand.
    fn state_result_count(&self, spelling: &mut Spelling) {
        for (position, param) in self.op.operands.iter().enumerate().filter(|(_, param)| param.by_value) {
            let (Some(default), None) = (&param.default, self.node.operands.get(position).copied().flatten()) else {
                continue;
            };
            let text = self.library.source(self.key, default.span);
            let mentions = |name: &str| text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name);
            let is_count =
                |attr: &&Param| attr.since.is_some_and(|since| since <= self.version) && mentions(&attr.name.name);
            let Some(count) = self.op.attrs.iter().find(is_count).map(|count| count.name.name) else { continue };
            if !mentions("outputs") || self.node.attrs.get(&count).is_some() {
                continue;
            }
            match self.setting_as_tensor(param) {
                Some(tensor) => {
                    spelling.operands.resize_with(spelling.operands.len().max(position + 1), || Operand::Absent);
                    spelling.operands[position] = Operand::Constant(tensor);
                }
                None => {
                    let results = AttributeValue::Int(self.node.results.len() as i64);
                    spelling.attributes.push(Attribute::new(count.as_str(), results));
                }
            }
        }
    }

    fn setting_as_tensor(&self, param: &Param) -> Option<Tensor> {
        let instance = self.library.instance_of(self.graph, self.node).ok()?;
        let value = attribute::write(instance.setting(param.name.name)?.value.as_ref()?, Kind::of(param))?;
        attribute::to_tensor(&value).ok()
    }
}

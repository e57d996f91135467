//! `rulec inspect --around`: a node and what feeds it, as a rule to start from.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use rulec_dsl::{Instance, Library};
use rulec_ir::{Attr, DType, Dim, Graph, Info, Node, Value, refuse};

use super::nodes;
use crate::{Error, Model};

/// A call longer than this gets a line for each argument.
const WIDTH: usize = 80;

/// The most elements of an integer tensor that are written out.
const MAX_ELEMENTS: usize = 8;

/// The node of this name and what feeds it, `depth` ops deep, as a rule to start from.
pub fn around(model: &Model, name: &str, depth: u8) -> Result<String, Error> {
    let named = nodes::named(&model.graph);
    let (graph, id) = nodes::find(&named, name)?;
    let mut writer = Writer { library: &model.library, graph, names: HashMap::new(), shared: vec![] };
    let Some(instance) = writer.instance(&graph[id]).filter(|_| !graph[id].results.is_empty()) else {
        refuse!(
            Error::argument,
            "no pattern matches {}: its op is not declared, or holds a region, or needs what only a run knows",
            graph[id].describe()
        );
    };
    // The first round finds the values that are used twice, which the second must name where they first appear.
    writer.call(id.result(0), &instance, depth);
    writer.names.clear();
    let pattern = indented(&writer.call(id.result(0), &instance, depth));
    Ok(format!("use onnx\n\nrule around {{\n{pattern}\n    => remark(\"it matches\")\n}}\n"))
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("    {line}")).join("\n")
}

struct Writer<'a> {
    library: &'a Library,
    graph: &'a Graph,
    /// Each value that has appeared, and its name if it has one.
    names: HashMap<Value, Option<String>>,
    shared: Vec<Value>,
}

impl Writer<'_> {
    /// `None` for a node that no pattern matches.
    fn instance(&self, node: &Node) -> Option<Arc<Instance>> {
        let plain = !node.is_leaf() && node.attrs.regions().next().is_none();
        plain.then(|| self.library.instance_of(self.graph, node).ok()).flatten().filter(|found| !found.is_blocked())
    }

    fn call(&mut self, value: Value, instance: &Instance, depth: u8) -> String {
        let (node, declared) = (&self.graph[value.node], self.library.op(self.graph[value.node].op));
        let operand = |operand: &Option<Value>| operand.map_or("_".into(), |value| self.operand(value, depth - 1));
        let mut arguments: Vec<String> = node.operands.iter().map(operand).collect();
        let by_position =
            |name| declared.and_then(|(_, op)| op.operand(name)).is_some_and(|(at, _)| at < node.operands.len());
        for setting in instance.settings.iter().filter(|setting| !setting.is_default && !by_position(setting.name)) {
            let text = setting.value.as_ref().and_then(literal);
            arguments.push(format!("{} = {}", setting.name, text.as_deref().unwrap_or("_")));
        }
        let op = node.op.strip_prefix("onnx.").filter(|short| !short.contains('.')).unwrap_or(&node.op);
        let picks = value.index > 0 || declared.is_some_and(|(_, op)| op.has_variadic_results());
        let index = if picks { format!("[{}]", value.index) } else { String::new() };
        match arguments.join(", ") {
            line if line.len() <= WIDTH && !line.contains('\n') => format!("{op}({line}){index}"),
            _ => format!("{op}(\n{},\n){index}", indented(&arguments.join(",\n"))),
        }
    }

    fn operand(&mut self, value: Value, depth: u8) -> String {
        let info = &self.graph[value];
        if let Some(number) = number(info) {
            return number;
        }
        if let Some(name) = self.names.get(&value) {
            self.shared.push(value);
            return name.clone().unwrap_or_default();
        }
        let name = format!("{}{}", if info.constant { "c" } else { "x" }, self.names.values().flatten().count() + 1);
        let instance = self.instance(&self.graph[value.node]).filter(|_| depth > 0 && !info.constant);
        let is_named = instance.is_none() || self.shared.contains(&value);
        self.names.insert(value, is_named.then(|| name.clone()));
        match (instance, info.ty.as_tensor()) {
            (Some(instance), _) if is_named => format!("{name} @ {}", self.call(value, &instance, depth)),
            (Some(instance), _) => self.call(value, &instance, depth),
            (None, Some(ty)) => {
                let shape = ty.shape.iter().map(size).join(", ");
                format!("{name}: {}[{shape}]", if info.constant { "const" } else { ty.dtype.name() })
            }
            (None, None) => name,
        }
    }
}

fn size(dim: &Dim) -> String {
    // The least integer has no literal.
    dim.as_int().filter(|&size| size != i64::MIN).map_or("_".into(), |size| size.to_string())
}

/// The shortest digits that match the value, if any do.
fn float(value: f64, is_double: bool) -> Option<String> {
    let narrow = !is_double && f64::from(value as f32) == value;
    let exists = value.to_bits() == 0 || if narrow { (value as f32).is_normal() } else { value.is_normal() };
    exists.then(|| if narrow { format!("{:?}", value as f32) } else { format!("{value:?}") })
}

/// A pattern for the elements of a constant that is one number, or a short list of integers.
fn number(info: &Info) -> Option<String> {
    let ty = info.ty.as_tensor().filter(|_| info.constant)?;
    match (info.dims(), ty.rank()) {
        (Some(dims), 0) if ty.dtype == DType::Bool => Some((dims[0] != Dim::ZERO).to_string()),
        (Some(dims), 0) => Some(size(&dims[0])),
        (Some(dims), 1) if ty.dtype.is_int() && dims.len() <= MAX_ELEMENTS => {
            Some(format!("[{}]", dims.iter().map(size).join(", ")))
        }
        _ if ty.dtype.is_float() && ty.size().as_int() == Some(1) => {
            float(info.splat()?.to_f64s().ok()?[0], ty.dtype == DType::F64)
        }
        _ => None,
    }
}

fn literal(attr: &Attr) -> Option<String> {
    match attr {
        Attr::Bool(value) => Some(value.to_string()),
        Attr::Int(dim) => Some(size(dim)),
        Attr::Float(_) => float(attr.as_float()?, false),
        Attr::Str(text) if text.chars().all(|c| c.is_ascii_graphic() && !"\"\\{}".contains(c)) => {
            Some(format!("\"{text}\""))
        }
        Attr::DType(dtype) => Some(dtype.to_string()),
        Attr::List(items) => Some(format!("[{}]", items.iter().map(literal).collect::<Option<Vec<_>>>()?.join(", "))),
        _ => None,
    }
}

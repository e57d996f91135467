//! Graph text: a graph as a `graph` item, which reads back.

use std::fmt::Write;

use itertools::Itertools;
use rulec_ir::{Atom, Attr, DType, Dim, Graph, Node, NodeId, Region, Symbol, Tensor, Type, Value};
use rustc_hash::FxHashSet;

use crate::library::Library;
use crate::syntax::is_identifier;

/// Tensors with more elements than this go to the store.
const MAX_INLINE: usize = 64;

/// The most elements that a message shows of a tensor.
const MAX_SHOWN: usize = 8;

/// Keeps a large tensor's bytes, and says in which file and at which offset.
pub type Store<'s> = &'s mut dyn FnMut(&Tensor) -> (String, usize);

struct Printer<'a> {
    library: &'a Library,
    /// Without one, only the first elements of a weight are shown.
    store: Option<Store<'a>>,
    /// Names that are in use, and that a made-up one must avoid.
    taken: FxHashSet<String>,
    count: usize,
}

pub fn print_graph(library: &Library, graph: &Graph, store: Store) -> String {
    format!("use onnx\n\n{}", print(library, graph, Some(store)))
}

/// For a message. It does not read back, as it leaves out the later elements of each weight.
pub fn print_briefly(library: &Library, graph: &Graph) -> String {
    print(library, graph, None)
}

fn print<'a>(library: &'a Library, graph: &Graph, store: Option<Store<'a>>) -> String {
    let mut taken: FxHashSet<String> = graph.inputs.iter().map(|input| input.name.to_string()).collect();
    for dim in graph.inputs.iter().flat_map(|input| input.declared.dims()) {
        dim.visit_symbols(&mut |symbol| _ = taken.insert(symbol.to_string()));
    }
    let mut printer = Printer { library, store, taken, count: 0 };
    let spelt = |text: &str| if text.is_empty() { printer.fresh_name() } else { name(text) };
    let names = graph.inputs.iter().map(|input| &*input.name).map(spelt).collect();
    format!("{}\n", printer.graph(graph, names, graph.inputs.len(), 0))
}

fn name(text: &str) -> String {
    if is_identifier(text) { text.to_string() } else { format!("`{}`", text.replace(['`', '\n'], "_")) }
}

fn dim(dim: &Dim) -> String {
    let quoted = |atom: &Atom| match atom {
        Atom::Symbol(Symbol::Named(symbol)) if !is_identifier(symbol) => Some(Dim::named(&name(symbol))),
        _ => None,
    };
    if dim.has_fresh_symbol() { "?".into() } else { dim.substitute(&quoted).to_string() }
}

fn ty(ty: &Type) -> String {
    match ty {
        Type::Tensor(tensor) => format!("{}[{}]", tensor.dtype, tensor.shape.iter().map(dim).join(", ")),
        Type::Sequence(item) => format!("sequence({})", self::ty(item)),
        Type::Optional(item) => format!("optional({})", self::ty(item)),
        Type::Resource(item) => format!("resource({})", self::ty(item)),
        Type::Unranked(_) | Type::Unknown | Type::Map(..) => ty.to_string(),
    }
}

/// The shortest digits that give the value back, in 32 bits if it came from there.
fn float(value: f64) -> String {
    let text = if f64::from(value as f32) == value { format!("{:?}", value as f32) } else { format!("{value:?}") };
    text.replace("NaN", "nan")
}

fn nested(shape: &[usize], elements: &[String]) -> String {
    match shape.split_first() {
        None => elements[0].clone(),
        Some((length, inner)) => {
            format!("[{}]", elements.chunks(elements.len() / length).map(|row| nested(inner, row)).join(", "))
        }
    }
}

/// `None` for dtypes that have no literals.
fn elements(tensor: &Tensor) -> Option<Vec<String>> {
    Some(match tensor.dtype() {
        DType::String => tensor.strings().iter().map(|text| format!("{:?}", String::from_utf8_lossy(text))).collect(),
        DType::Bool => tensor.bytes().iter().map(|&flag| (flag != 0).to_string()).collect(),
        DType::F64 => {
            tensor.to_f64s().ok()?.into_iter().map(|value| format!("{value:?}").replace("NaN", "nan")).collect()
        }
        dtype if dtype.is_float() => tensor.to_f64s().ok()?.into_iter().map(float).collect(),
        _ => tensor.to_i64s().ok()?.iter().map(i64::to_string).collect(),
    })
}

fn briefly(tensor: &Tensor) -> String {
    let (dtype, shape) = (tensor.dtype(), tensor.shape());
    let shown = if tensor.len() <= MAX_SHOWN { tensor.len() } else { MAX_SHOWN / 2 };
    let first = match dtype {
        DType::String => Ok(Tensor::from_strings(vec![shown], tensor.strings()[..shown].to_vec())),
        _ => Tensor::from_bytes(dtype, vec![shown], tensor.bytes().slice(..shown * dtype.size())),
    };
    match first.ok().as_ref().and_then(elements) {
        _ if tensor.is_empty() => format!("{dtype}([], {shape:?})"),
        Some(all) if shown == tensor.len() => format!("{dtype}({})", nested(shape, &all)),
        first => format!("{dtype}([{}], {shape:?})", first.into_iter().flatten().chain(["...".into()]).join(", ")),
    }
}

impl Printer<'_> {
    fn fresh_name(&mut self) -> String {
        loop {
            self.count += 1;
            let name = format!("v{}", self.count);
            if !self.taken.contains(&name) {
                return name;
            }
        }
    }

    /// `inputs` names every input; the first `parameters` are declared, and the rest are captured.
    fn graph(&mut self, graph: &Graph, inputs: Vec<String>, parameters: usize, depth: usize) -> String {
        let mut names: Vec<Vec<String>> = vec![vec![]; graph.nodes.len()];
        let mut declared = vec![];
        for (input, name) in graph.inputs.iter().zip(inputs) {
            if declared.len() < parameters {
                let default = input.default.as_ref().map(|default| format!(" = {}", self.tensor(default)));
                declared.push(format!("{name}: {}{}", ty(&input.declared), default.unwrap_or_default()));
            }
            names[input.value.node.index()] = vec![name];
        }
        let mut text = format!("graph({})", declared.join(", "));
        if depth == 0
            && graph.outputs.iter().enumerate().any(|(index, output)| *output.name != format!("output_{index}"))
        {
            let output_name =
                |output: &rulec_ir::Output| name(if output.name.is_empty() { "output" } else { &output.name });
            text += &format!(" -> ({})", graph.outputs.iter().map(output_name).join(", "));
        }
        text += " {\n";
        let indent = "    ".repeat(depth + 1);
        for fact in
            graph.facts.iter().filter(|fact| depth == 0 && !fact.dims().iter().any(|dim| dim.has_fresh_symbol()))
        {
            let quoted =
                fact.map_dims(&|side| if side.as_int().is_some() { side.clone() } else { Dim::named(&dim(side)) });
            let _ = writeln!(text, "{indent}require {quoted}");
        }
        // A constant stands just before its first use, wherever the graph has it.
        let constant = |id: &NodeId| graph[*id].as_constant().is_some();
        let ops = graph.iter().filter(|(_, node)| !node.is_leaf());
        let order = ops.flat_map(|(id, node)| node.reads().map(|value| value.node).filter(constant).chain([id]));
        for id in order.chain(graph.output_values().map(|value| value.node).filter(constant)).unique() {
            let node = &graph[id];
            let value = match node.as_constant() {
                Some(tensor) if tensor.len() <= 8 => {
                    names[id.index()] = vec![self.tensor(tensor)];
                    continue;
                }
                Some(tensor) => self.tensor(tensor),
                None => self.call(graph, node, &names, depth),
            };
            names[id.index()] = node.results.iter().map(|_| self.fresh_name()).collect();
            let _ = write!(text, "{indent}let {} = {value}", names[id.index()].join(", "));
            if !node.is_leaf() {
                let given = node.origin.name.iter().filter(|name| !name.is_empty());
                let source = given.map(|name| format!(", {}", name.escape_debug()));
                let notes = source.chain(node.origin.rule.map(|rule| format!(", by {rule}"))).join("");
                let _ = write!(text, "  // {}{notes}", node.results.iter().map(|info| ty(&info.ty)).join(", "));
            }
            text.push('\n');
        }
        let outputs = graph.output_values().map(|value| &names[value.node.index()][value.index as usize]).join(", ");
        format!("{text}{indent}{}\n{}}}", if outputs.is_empty() { "[]" } else { &outputs }, &indent[4..])
    }

    fn call(&mut self, graph: &Graph, node: &Node, names: &[Vec<String>], depth: usize) -> String {
        let named = |value: Value| names[value.node.index()][value.index as usize].clone();
        let op = self.library.op(node.op).map(|(_, op)| op);
        let operand = |(position, operand): (usize, &Option<Value>)| {
            let Some(value) = *operand else { return "none".into() };
            let by_value = op.and_then(|op| op.operand_at(position)).is_some_and(|param| param.by_value);
            let list = graph[value.node]
                .as_constant()
                .filter(|t| by_value && t.dtype() == DType::I64 && t.shape().len() == 1 && t.len() <= 8);
            list.and_then(elements).map_or_else(|| named(value), |items| format!("[{}]", items.join(", ")))
        };
        let mut arguments: Vec<String> = node.operands.iter().enumerate().map(operand).collect();
        let callee = match node.op.strip_prefix("onnx.") {
            _ if op.is_none() => {
                let types = node.results.iter().map(|info| format!("type({})", ty(&info.ty))).join(", ");
                arguments = vec![
                    format!("{:?}", node.op.as_str()),
                    format!("[{}]", arguments.join(", ")),
                    format!("[{types}]"),
                ];
                "opaque"
            }
            Some(short) if !short.contains('.') => short,
            _ => node.op.as_str(),
        };
        let mut captures = node.captures.iter().map(|&value| named(value));
        for (label, attr) in node.attrs.iter() {
            let value = match attr {
                Attr::Region(region) => {
                    self.region(region, captures.by_ref().take(region.captures).collect(), depth + 1)
                }
                _ => self.attr(attr),
            };
            arguments.push(format!("{} = {value}", name(&label)));
        }
        let call = format!("{callee}({})", arguments.join(", "));
        node.device.map_or(call.clone(), |device| format!("on({:?}, {call})", device.as_str()))
    }

    fn region(&mut self, region: &Region, captures: Vec<String>, depth: usize) -> String {
        let inputs = (0..region.parameters()).map(|_| self.fresh_name()).chain(captures).collect();
        self.graph(&region.graph, inputs, region.parameters(), depth)
    }

    fn attr(&mut self, attr: &Attr) -> String {
        match attr {
            Attr::Bool(value) => value.to_string(),
            Attr::Int(value) => dim(value),
            Attr::Float(bits) => float(f64::from_bits(*bits)),
            Attr::Str(text) => format!("{text:?}"),
            Attr::DType(dtype) => dtype.to_string(),
            Attr::List(items) => format!("[{}]", items.iter().map(|item| self.attr(item)).join(", ")),
            Attr::Tensor(tensor) => self.tensor(tensor),
            Attr::Type(value) => format!("type({})", ty(value)),
            Attr::Region(region) => self.region(region, vec![], 1),
            Attr::Opaque(bytes) => format!("bytes(\"{:02x}\")", bytes.iter().format("")),
        }
    }

    fn tensor(&mut self, tensor: &Tensor) -> String {
        let (dtype, shape) = (tensor.dtype(), tensor.shape());
        let Some(store) = &mut self.store else { return briefly(tensor) };
        match (tensor.len() <= MAX_INLINE || dtype == DType::String).then(|| elements(tensor)).flatten() {
            _ if tensor.is_empty() => format!("{dtype}([], {shape:?})"),
            Some(elements) => format!("{dtype}({})", nested(shape, &elements)),
            None => {
                let (file, offset) = store(tensor);
                format!("stored({file:?}, {offset}, {dtype}, {shape:?})")
            }
        }
    }
}

//! Takes the variables and their start-up code out of a graph.

use std::sync::Arc;

use rulec_dsl::{Builder, Library, Trait};
use rulec_ir::{Attr, Graph, Name, Node, OpError, Place, Tensor, Type, Value, refuse};
use rustc_hash::FxHashMap;

use crate::edges::mark_sources;

pub struct Declared {
    pub name: Arc<str>,
    pub ty: Type,
    pub start: Start,
}

/// Where a variable's first value comes from.
#[derive(Clone)]
pub enum Start {
    Nowhere,
    /// This output of the start-up graph.
    Computed(usize),
    /// This tensor of the checkpoint, as it lies there.
    Restored(Arc<str>, Tensor),
}

pub struct Separated {
    /// It has a further input for each of `reads`, and a further output for each of `writes`.
    pub graph: Graph,
    /// It has no inputs, and computes first values.
    pub startup: Graph,
    pub declared: Vec<Declared>,
    pub reads: Vec<usize>,
    pub writes: Vec<usize>,
}

impl Separated {
    /// The names of the checkpoint's tensors that will load asynchronously.
    pub fn restored(&self) -> impl Iterator<Item = &str> {
        let starts = self.declared.iter().map(|variable| &variable.start);
        starts.filter_map(|start| if let Start::Restored(name, _) = start { Some(&**name) } else { None })
    }
}

fn handles_variable(library: &Library, node: &Node) -> bool {
    library.op(node.op).is_some_and(|(_, op)| op.handles_variable())
}

pub fn has_variables(library: &Library, graph: &Graph) -> bool {
    graph.nodes.iter().any(|node| node.results.iter().any(|info| matches!(info.ty, Type::Resource(_))))
        && graph.ops().any(|node| handles_variable(library, node))
}

/// Reads and assignments happen in the order of their nodes.
pub fn separate(library: &Library, source: &Graph) -> Result<Separated, OpError> {
    let is = |node: &Node, name: Trait| library.op_is(node.op, name);
    let mut builder = Builder::new(library, Graph::default());
    for fact in source.facts.iter().filter(|fact| !fact.dims().iter().any(|dim| dim.has_fresh_symbol())) {
        builder.graph.facts.assume(fact)?;
    }
    let mut values: Vec<Vec<Value>> = vec![vec![]; source.nodes.len()];
    for (position, input) in source.inputs.iter().enumerate() {
        values[input.value.node.index()] =
            vec![builder.graph.add_input(input.name.clone(), input.declared.clone().into())];
        builder.graph.inputs[position].default = input.default.clone();
    }
    // A handle has no value here.
    let moved = |values: &[Vec<Value>], value: Value| values[value.node.index()].get(value.index as usize).copied();
    let mut found = Found { library, source, declared: vec![], by_name: FxHashMap::default(), computed: vec![] };
    let (mut current, mut reads, mut writes) = (FxHashMap::<usize, Value>::default(), vec![], vec![]);
    let (runs, devices) = (run_nodes(library, source), devices(library, source)?);
    for (id, node) in source.iter().filter(|(id, node)| runs[id.index()] && !node.is_input()) {
        let named = |error: OpError| error.at(node.describe());
        let misuse = "only a read or an assignment outside any region can use a variable";
        let moved = |value| moved(&values, value).ok_or_else(|| named(OpError::Invalid(misuse.into())));
        values[id.index()] = match node.operands[..] {
            [Some(handle)] if is(node, Trait::Reading) => {
                let at = found.variable(handle).map_err(named)?;
                vec![*current.entry(at).or_insert_with(|| {
                    reads.push(at);
                    let Declared { name, ty, .. } = &found.declared[at];
                    let value = builder.graph.add_input(name.clone(), ty.clone().into());
                    builder.graph.nodes[value.node.index()].device = devices.get(&**name).copied();
                    value
                })]
            }
            [Some(handle), Some(new)] if is(node, Trait::Assigning) => {
                let at = found.variable(handle).map_err(named)?;
                current.insert(at, moved(new)?);
                writes.push(at);
                let done = Tensor::from_raw(rulec_ir::DType::Bool, vec![], vec![1u8]);
                vec![builder.graph.add_constant(done)]
            }
            _ if handles_variable(library, node) => vec![],
            _ => {
                let mut copy = node.clone();
                copy.reads_mut().try_for_each(|value| moved(*value).map(|new| *value = new))?;
                let id = builder.copy(copy).map_err(|failure| named(failure.into()))?;
                builder.graph.results(id)
            }
        };
    }
    let mut graph = builder.graph;
    for output in &source.outputs {
        let Some(value) = moved(&values, output.value) else {
            refuse!("the output `{}` is a variable's handle, not a tensor", output.name);
        };
        graph.add_output(output.name.clone(), value);
    }
    writes.sort();
    writes.dedup();
    writes.iter().for_each(|at| graph.add_output(found.declared[*at].name.clone(), current[at]));
    graph.prune();
    Ok(Separated { graph, startup: startup(source, &found.computed)?, declared: found.declared, reads, writes })
}

/// The device of each variable that a declaration gives one.
fn devices<'g>(library: &Library, graph: &'g Graph) -> Result<FxHashMap<&'g str, Name>, OpError> {
    let mut devices = FxHashMap::<&str, Name>::default();
    for node in graph.ops().filter(|node| library.op_is(node.op, Trait::Declaring)) {
        let (name, own) = (node.attrs.get("shared_name").and_then(Attr::as_str), Place::of(node)?.device);
        let (Some(name), Some(own), Some(label)) = (name, own, node.device) else { continue };
        if let Some(other) = devices.entry(name).or_insert(label).parse::<Place>()?.device.filter(|other| *other != own)
        {
            refuse!("the variable `{name}` is on both `{other}` and `{own}`");
        }
    }
    Ok(devices)
}

/// Which nodes a run executes: not the effects that only start-up code needs.
fn run_nodes(library: &Library, graph: &Graph) -> Vec<bool> {
    let (mut runs, mut starts) = (vec![false; graph.nodes.len()], vec![false; graph.nodes.len()]);
    graph.output_values().for_each(|value| runs[value.node.index()] = true);
    for (id, node) in graph.iter().rev() {
        let initializes = library.op_is(node.op, Trait::Initializing) || library.op_is(node.op, Trait::Restoring);
        starts[id.index()] |= initializes;
        runs[id.index()] |= node.effect && !starts[id.index()];
        for source in node.reads().map(|value| value.node.index()) {
            starts[source] |= starts[id.index()];
            runs[source] |= runs[id.index()] && !initializes;
        }
    }
    runs
}

fn startup(source: &Graph, computed: &[Value]) -> Result<Graph, OpError> {
    let mut needed = vec![false; source.nodes.len()];
    computed.iter().for_each(|value| needed[value.node.index()] = true);
    mark_sources(source, &mut needed);
    if let Some(input) = source.inputs.iter().find(|input| needed[input.value.node.index()]) {
        refuse!("a variable's first value cannot depend on the input `{}`", input.name);
    }
    let mut graph = Graph { nodes: source.nodes.clone(), fresh_symbols: source.fresh_symbols, ..Graph::default() };
    computed.iter().for_each(|&value| graph.add_output("", value));
    graph.reorder(source.iter().map(|(id, _)| id).filter(|id| needed[id.index()]));
    Ok(graph)
}

/// The variables that runs use.
struct Found<'g> {
    library: &'g Library,
    source: &'g Graph,
    declared: Vec<Declared>,
    /// Each one's position, and its handle.
    by_name: FxHashMap<&'g str, (usize, Value)>,
    computed: Vec<Value>,
}

impl Found<'_> {
    fn variable(&mut self, handle: Value) -> Result<usize, OpError> {
        let (source, index) = (self.source, handle.index as usize);
        let maker = &source[handle.node];
        let is = |name: Trait| self.library.op_is(maker.op, name);
        let operand = |position: usize| maker.operands.get(position).copied().flatten();
        let starts = is(Trait::Initializing) || is(Trait::Restoring);
        let root = if is(Trait::Declaring) { Some(handle) } else { operand(index).filter(|_| starts) };
        let name = root.and_then(|root| source[root.node].attrs.get("shared_name")?.as_str());
        let (Some(name), Type::Resource(ty)) = (name, &source[handle].ty) else {
            refuse!("its handle must come from a variable's declaration, or from an initialiser of that");
        };
        if let Some(&(at, known)) = self.by_name.get(name) {
            if known == handle || source[known.node].operands.is_empty() && is(Trait::Declaring) {
                return Ok(at);
            }
            refuse!("the variable `{name}` is used with two different first values");
        }
        let start = match maker.attrs.get("tensor_names").and_then(Attr::as_list) {
            Some(names) => {
                let stored = operand(names.len() + index).and_then(|value| source[value.node].as_constant());
                let Some((name, stored)) = names.get(index).and_then(Attr::as_str).zip(stored) else {
                    refuse!("the variable `{name}` is restored from something that is not a stored tensor");
                };
                Start::Restored(name.into(), stored.clone())
            }
            None => operand(1).map_or(Start::Nowhere, |first| {
                self.computed.push(first);
                Start::Computed(self.computed.len() - 1)
            }),
        };
        self.by_name.insert(name, (self.declared.len(), handle));
        self.declared.push(Declared { name: name.into(), ty: Type::clone(ty), start });
        Ok(self.declared.len() - 1)
    }
}

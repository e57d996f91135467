//! A model as one program, which needs no rules and no evaluator to run.

use std::collections::BTreeSet;

use rulec_codegen::{Compiled, Target, supports};
use rulec_dsl::Library;
use rulec_ir::{Bindings, Datum, Dim, Fact, Graph, Info, NodeId, Value, refuse};
use rulec_optimize::ProgramPasses;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::CompileError;
use crate::schedule::schedule;
use crate::section::{Entry, Extent, Outline, State};
use crate::unsupported::unsupported;

/// Fails unless every op of `graph` can run on any device.
pub fn check_supported(library: &Library, graph: &Graph) -> Result<(), CompileError> {
    let ops = unsupported(library, graph, &|_| false);
    if ops.is_empty() { Ok(()) } else { Err(CompileError::Unsupported(ops)) }
}

/// A plan with the inputs, outputs and facts of `original`, whose inputs' shapes give every symbol.
/// `optimized` is what the passes made of `original`. An error names what needs the evaluator.
pub fn compile_whole(
    library: &Library,
    original: &Graph,
    mut optimized: Graph,
    passes: &ProgramPasses,
    target: &Target,
) -> Result<Compiled, CompileError> {
    // A rule may replace an op that cannot run, so only the result is checked.
    check_supported(library, &optimized)?;
    let mut facts: Vec<Fact> = original.facts.iter().chain(optimized.facts.iter()).cloned().collect();
    // Passes number data-dependent sizes afresh, and no such size is left in a whole model.
    facts.retain(|fact| !fact.dims().iter().any(|dim| dim.has_fresh_symbol()));
    optimized.nodes.iter_mut().for_each(|node| node.device = None);
    let graph = lower(library, &Outline::of_model(optimized, 0))?;
    check_interface(original, &graph)?;
    let mut compiled = schedule(library, &graph, passes, target)?;
    let plan = &mut compiled.plan;
    // The declared shapes bind the symbols, but the kernels rely on the plan's own spellings.
    for (port, input) in plan.inputs.iter_mut().zip(&original.inputs) {
        let spelt = std::mem::replace(&mut port.shape, input.declared.dims().to_vec());
        let differing = spelt.into_iter().zip(&port.shape).filter(|(spelt, declared)| spelt != *declared);
        facts.extend(differing.map(|(spelt, declared)| Fact::Equal(declared.clone(), spelt)));
    }
    let mut seen = FxHashSet::default();
    plan.facts = facts.into_iter().chain(plan.facts.drain(..)).filter(|fact| seen.insert(fact.clone())).collect();
    Ok(compiled)
}

fn lower(library: &Library, outline: &Outline) -> Result<Graph, CompileError> {
    let (model, state) = (&outline.graph, state_without_data(&outline.graph)?);
    let Extent { lowering, guard, end, exports, .. } = Extent::general(library, outline, &state)?;

    let mut graph = lowering.graph().clone();
    let mut lowered: FxHashMap<Value, Value> = exports.iter().copied().collect();
    lowered.extend(guard.imports.iter().map(|import| (import.source, import.lowered)));
    let needed = graph.needed_by(exports.iter().map(|(_, value)| *value));
    let evaluated = graph.iter().filter(|(id, node)| needed[id.index()] && !node.is_leaf() && !supports(&graph, node));
    let evaluated: BTreeSet<NodeId> = evaluated.filter_map(|(id, _)| lowering.source_of(id)).collect();
    if !evaluated.is_empty() {
        return Err(CompileError::Evaluated(evaluated.iter().map(|&id| model[id].describe()).collect()));
    }
    if let Some(node) = model.nodes.get(end) {
        return Err(CompileError::Blocked(node.describe()));
    }

    let mut inputs = vec![];
    for input in &model.inputs {
        let value = *lowered.entry(input.value).or_insert_with(|| graph.add_input("", model[input.value].clone()));
        inputs.push(rulec_ir::Input { value, ..input.clone() });
    }
    graph.inputs = inputs;
    for output in &model.outputs {
        let constant = || model[output.value.node].as_constant().map(|tensor| graph.add_constant(tensor.clone()));
        let Some(value) = lowered.get(&output.value).copied().or_else(constant) else {
            refuse!(CompileError::Interface, "the output `{}` is not computed", output.name);
        };
        graph.add_output(output.name.clone(), value);
    }
    graph.prune();
    Ok(graph)
}

/// The state before the first node, as far as it is the same in every run.
fn state_without_data(model: &Graph) -> Result<State, CompileError> {
    let mut values = FxHashMap::default();
    for input in &model.inputs {
        let ty = &model[input.value].ty;
        if ty.as_tensor().is_none() {
            refuse!(
                CompileError::Interface,
                "the input `{}` is {ty}, but compiled code takes only tensors of known rank",
                input.name
            );
        }
        values.insert(input.value, Entry { datum: Datum::Optional(None), info: ty.clone().into(), constant: false });
    }
    Ok(State { values, bindings: Bindings::new() })
}

fn check_interface(original: &Graph, graph: &Graph) -> Result<(), CompileError> {
    let inputs = graph.inputs.iter().map(|input| ("input", &input.name, input.value));
    let mut ports = inputs.chain(graph.outputs.iter().map(|output| ("output", &output.name, output.value)));
    if let Some((side, name, value)) = ports.find(|(.., value)| !supports(graph, &graph[value.node])) {
        refuse!(
            CompileError::Interface,
            "the {side} `{name}` is {}, which compiled code does not handle",
            graph[value].ty
        );
    }
    let declared = || original.inputs.iter().flat_map(|input| input.declared.dims());
    let given: BTreeSet<_> = declared().filter_map(Dim::as_symbol).collect();
    let unknown = |dim: &Dim| dim.eval_with(&|symbol| given.contains(&symbol).then_some(1)).is_none();
    if let Some(dim) = declared().find(|dim| unknown(dim)) {
        refuse!(CompileError::Interface, "no axis of an input gives the symbols of the size `{dim}`");
    }
    let open = |node: &&rulec_ir::Node| node.results.iter().flat_map(Info::all_dims).any(unknown);
    match graph.nodes.iter().find(|node| open(node) || node.attrs.any_dim(&unknown)) {
        Some(node) => Err(CompileError::Unsized(node.describe())),
        None => Ok(()),
    }
}

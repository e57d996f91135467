//! A model as one program, which needs no rules and no evaluator to run.

use std::collections::BTreeSet;

use rulec_codegen::{Compiled, Target, link};
use rulec_dsl::Library;
use rulec_ir::{Dim, Fact, Graph, Info, Node, refuse};
use rulec_optimize::ProgramPasses;
use rustc_hash::FxHashSet;

use crate::error::CompileError;
use crate::flow::{self, Lowered};
use crate::schedule::schedule_all;
use crate::unsupported::unsupported;

/// Fails unless every op of `graph` can run on any device.
pub fn check_supported(library: &Library, graph: &Graph) -> Result<(), CompileError> {
    let ops = unsupported(library, graph, &|_| false);
    if ops.is_empty() { Ok(()) } else { Err(CompileError::Unsupported(ops)) }
}

/// A plan with the inputs, outputs and facts of `original`, whose inputs' shapes give every symbol that no step does.
/// `optimized` is what the passes made of `original`. An error names what needs the evaluator.
pub fn compile_whole(
    library: &Library,
    original: &Graph,
    optimized: &Graph,
    passes: &ProgramPasses,
    target: &Target,
) -> Result<Compiled, CompileError> {
    // A rule may replace an op that cannot run, so only the result is checked.
    check_supported(library, optimized)?;
    check_inputs(optimized)?;
    let mut facts: Vec<Fact> = original.facts.iter().chain(optimized.facts.iter()).cloned().collect();
    // Passes number data-dependent sizes afresh. Lowering learns again what holds of those.
    facts.retain(|fact| !fact.dims().iter().any(|dim| dim.has_fresh_symbol()));
    let lowered = flow::lower(library, optimized, matches!(target, Target::Cpu(_)))?;
    check_symbols(original, &lowered)?;
    let mut blocks = vec![];
    let programs = Vec::from_iter(lowered.blocks.iter().map(|(graph, _)| graph));
    for (mut block, (graph, inherited)) in
        schedule_all(library, &programs, passes, target)?.into_iter().zip(&lowered.blocks)
    {
        let checked = FxHashSet::from_iter(graph.facts.iter().take(*inherited));
        block.plan.facts.retain(|fact| !checked.contains(fact));
        blocks.push(block);
    }
    let linked = match lowered.flow {
        Some(flow) => link(blocks, flow, lowered.ports),
        None => blocks.remove(0),
    };
    let mut compiled = linked.with_families();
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

fn check_inputs(model: &Graph) -> Result<(), CompileError> {
    match model.inputs.iter().find(|input| model[input.value].ty.as_tensor().is_none()) {
        Some(input) => refuse!(
            CompileError::Interface,
            "the input `{}` is {}, but compiled code takes only tensors of known rank",
            input.name,
            model[input.value].ty
        ),
        None => Ok(()),
    }
}

fn check_symbols(original: &Graph, lowered: &Lowered) -> Result<(), CompileError> {
    let declared = || original.inputs.iter().flat_map(|input| input.declared.dims());
    let given: BTreeSet<_> = declared().filter_map(Dim::as_symbol).chain(lowered.symbols.iter().copied()).collect();
    let unknown = |dim: &Dim| dim.any_symbol(|symbol| !given.contains(&symbol));
    if let Some(dim) = declared().find(|dim| unknown(dim)) {
        refuse!(CompileError::Interface, "no axis of an input gives the symbols of the size `{dim}`");
    }
    let open = |node: &&Node| node.results.iter().flat_map(Info::all_dims).any(unknown) || node.attrs.any_dim(&unknown);
    match lowered.blocks.iter().flat_map(|(graph, _)| &graph.nodes).find(open) {
        Some(node) => Err(CompileError::Unsized(node.describe())),
        None => Ok(()),
    }
}

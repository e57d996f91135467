//! Makes a graph of each block, with only what the model's outputs and the steps need of it.

use std::collections::BTreeSet;

use rulec_codegen::{Flow, Loop, Register, Step, supports};
use rulec_ir::{Facts, Graph, Input, NodeId, Symbol, TensorType, Type, Value, refuse};
use rustc_hash::FxHashSet;

use super::blocks::{Blocks, Held};
use crate::error::CompileError;

/// The name and the type of an input or an output.
pub type Port = (String, TensorType);

pub struct Lowered {
    /// Each with how many of its facts have been checked before it starts.
    pub blocks: Vec<(Graph, usize)>,
    /// With none, the one block has the model's inputs and outputs.
    pub flow: Option<Flow>,
    /// The inputs, and the outputs.
    pub ports: [Vec<Port>; 2],
    /// Those that the steps give values to.
    pub symbols: Vec<Symbol>,
}

struct Pruner<'l> {
    blocks: Blocks<'l>,
    /// The registers that a later step reads.
    live: FxHashSet<Register>,
    graphs: Vec<(Graph, usize)>,
    /// The nodes of the model that come to something that no kernel does.
    evaluated: BTreeSet<NodeId>,
}

/// `facts` hold after the last step.
pub fn prune(
    model: &Graph,
    mut blocks: Blocks,
    steps: Option<Vec<Step>>,
    [inputs, outputs]: [&[Held]; 2],
    facts: &Facts,
    symbols: Vec<Symbol>,
) -> Result<Lowered, CompileError> {
    let registers = Vec::from_iter(outputs.iter().map(|&held| blocks.register_of(held)));
    let live = registers.iter().copied().collect();
    let mut pruner = Pruner { blocks, live, graphs: vec![], evaluated: BTreeSet::new() };
    let flow =
        steps.map(|steps| Flow { steps: pruner.steps(steps), registers: pruner.blocks.registers, outputs: registers });
    if flow.is_none() {
        let named_inputs =
            model.inputs.iter().zip(inputs).map(|(input, held)| Input { value: held.value, ..input.clone() });
        let named_outputs =
            model.outputs.iter().zip(outputs).map(|(output, held)| (output.name.to_string(), held.value));
        pruner.add_graph(0, Some(named_inputs.collect()), named_outputs.collect());
    }
    if !pruner.evaluated.is_empty() {
        return Err(CompileError::Evaluated(pruner.evaluated.iter().map(|&id| model[id].describe()).collect()));
    }
    let port = |side: &str, name: &str, held: Held, ty: &Type| {
        let graph = pruner.blocks[held.block].lowering.graph();
        match ty.as_tensor() {
            Some(ty) if supports(graph, &graph[held.value.node]) => Ok((name.to_string(), ty.clone())),
            _ => refuse!(CompileError::Interface, "the {side} `{name}` is {ty}, which compiled code does not handle"),
        }
    };
    let inputs =
        model.inputs.iter().zip(inputs).map(|(input, &held)| port("input", &input.name, held, &model[input.value].ty));
    let outputs = model.outputs.iter().zip(outputs).map(|(output, &held)| {
        port("output", &output.name, held, &pruner.blocks.info(held).ty.map_dims(&|dim| facts.simplify(dim)))
    });
    let ports = [inputs.collect::<Result<_, CompileError>>()?, outputs.collect::<Result<_, CompileError>>()?];
    Ok(Lowered { blocks: pruner.graphs, flow, ports, symbols })
}

impl Pruner<'_> {
    /// It goes from the last step to the first. No block reads what another wrote in an earlier trip, but through
    /// the steps that carry a state, and those are all kept.
    fn steps(&mut self, steps: Vec<Step>) -> Vec<Step> {
        let mut kept = Vec::from_iter(steps.into_iter().rev().filter_map(|step| self.step(step)));
        kept.reverse();
        kept
    }

    fn step(&mut self, step: Step) -> Option<Step> {
        Some(match step {
            Step::Run { block, .. } => return self.run(block),
            Step::Measure { from, .. } | Step::Append { from, .. } | Step::Swap(from, _) => {
                self.live.insert(from);
                step
            }
            Step::Branch { condition, then, otherwise } => {
                self.live.insert(condition);
                Step::Branch { condition, then: self.steps(then), otherwise: self.steps(otherwise) }
            }
            Step::Loop(repeat) => {
                self.live.extend(repeat.trips);
                let body = self.steps(repeat.body);
                Step::Loop(Loop { prelude: self.steps(repeat.prelude), body, ..repeat })
            }
            Step::Bind(_) | Step::Draw { .. } | Step::Clear(_) | Step::GiveUp(_) => step,
        })
    }

    /// `None` if the block has nothing to compute and nothing to check.
    fn run(&mut self, number: usize) -> Option<Step> {
        let block = &self.blocks[number];
        let graph = block.lowering.graph();
        let is_output =
            |(value, register): &(&Value, &Register)| !graph[value.node].is_input() && self.live.contains(register);
        let (outputs, writes): (Vec<Value>, Vec<Register>) = block.registers.iter().filter(is_output).unzip();
        if outputs.is_empty() && graph.facts.iter().count() == block.inherited {
            return None;
        }
        let needed = graph.needed_by(outputs.iter().copied());
        let inputs = graph.inputs.iter().filter(|input| needed[input.value.node.index()]);
        let reads = Vec::from_iter(inputs.map(|input| block.registers[&input.value]));
        self.live.extend(&reads);
        // No output has the name of an input, so none is taken for the new value of a variable.
        self.add_graph(number, None, outputs.into_iter().map(|value| ("output".into(), value)).collect());
        Some(Step::Run { block: self.graphs.len() - 1, reads, writes })
    }

    /// With no `inputs`, it has those that it needs.
    fn add_graph(&mut self, number: usize, inputs: Option<Vec<Input>>, outputs: Vec<(String, Value)>) {
        let block = &mut self.blocks[number];
        block.lowering.respell();
        let mut graph = block.lowering.graph().clone();
        outputs.into_iter().for_each(|(name, value)| graph.add_output(name, value));
        let mut needed = graph.needed_by(graph.output_values());
        let unsupported =
            graph.iter().filter(|(id, node)| needed[id.index()] && !node.is_leaf() && !supports(&graph, node));
        self.evaluated.extend(unsupported.filter_map(|(id, _)| block.lowering.source_of(id)));
        match inputs {
            Some(inputs) => graph.inputs = inputs,
            None => graph.inputs.retain(|input| needed[input.value.node.index()]),
        }
        graph.inputs.iter().for_each(|input| needed[input.value.node.index()] = true);
        graph.reorder((0..needed.len()).filter(|&at| needed[at]).map(NodeId::new));
        self.graphs.push((graph, block.inherited));
    }
}

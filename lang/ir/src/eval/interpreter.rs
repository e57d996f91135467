//! Runs a graph of primitives, one node at a time.

use std::hash::{BuildHasher, RandomState};

use super::Host;
use super::control::bind_shape;
use crate::{Bindings, Core, Datum, Graph, Node, OpError, Region, Symbol, refuse};

/// Runs a graph that has only primitives. A symbol that `bindings` lacks is read from the inputs' shapes.
pub fn evaluate_core(graph: &Graph, inputs: &[Datum], bindings: &Bindings) -> Result<Vec<Datum>, OpError> {
    let mut bindings = bindings.clone();
    for (input, datum) in graph.inputs.iter().zip(inputs) {
        for (symbol, size) in bind_shape(&input.declared, datum) {
            bindings.entry(symbol).or_insert(size);
        }
    }
    for (input, datum) in graph.inputs.iter().zip(inputs) {
        let expected = input.declared.map_dims(&|dim| dim.bind(&bindings));
        if expected.as_tensor().is_some_and(|ty| ty.fixed_shape().is_some()) && expected != datum.ty() {
            refuse!(OpError::Argument, "the input `{}` must be {expected}, not {}", input.name, datum.ty());
        }
    }
    Interpreter { bindings, draws: 0 }.run(graph, inputs)
}

struct Interpreter {
    bindings: Bindings,
    draws: u64,
}

impl Interpreter {
    fn run(&mut self, graph: &Graph, inputs: &[Datum]) -> Result<Vec<Datum>, OpError> {
        if inputs.len() != graph.inputs.len() {
            refuse!("the graph takes {} inputs, not {}", graph.inputs.len(), inputs.len());
        }
        self.check_facts(graph)?;
        let outputs = graph
            .interpret(inputs, |node, reads| self.run_node(node, reads).map_err(|error| error.at(node.describe())))?;
        // Facts about sizes that depend on data can be checked only now.
        self.check_facts(graph)?;
        Ok(outputs)
    }

    fn check_facts(&self, graph: &Graph) -> Result<(), OpError> {
        match graph.facts.broken_by(&self.bindings) {
            Some(fact) => refuse!(OpError::Argument, "the sizes of this run break `{fact}`"),
            None => Ok(()),
        }
    }

    fn run_node(&mut self, node: &Node, reads: Vec<Datum>) -> Result<Vec<Datum>, OpError> {
        // A region's own symbols get their values only when it runs.
        let has_regions = node.attrs.regions().next().is_some();
        let attrs = if has_regions { node.attrs.clone() } else { node.attrs.map_dims(&|dim| dim.bind(&self.bindings)) };
        let Some(op) = Core::decode(node.op, &attrs)? else { refuse!(OpError::Unsupported, "it is not a primitive") };
        let (operands, captures) = node.split_reads(reads);
        let data = op.eval(&operands, &captures, self)?;
        if data.len() < node.results.len() {
            refuse!("it gives {} results, not {}", data.len(), node.results.len());
        }
        for (symbol, size) in node.results.iter().zip(&data).flat_map(|(info, datum)| bind_shape(&info.ty, datum)) {
            self.bindings.entry(symbol).or_insert(size);
        }
        Ok(data)
    }
}

impl Host for Interpreter {
    fn run_region(&mut self, region: &Region, arguments: Vec<Datum>) -> Result<Vec<Datum>, OpError> {
        let outer = self.bindings.clone();
        // A fresh symbol that no argument mentions is the region's own, whatever its number means outside.
        let mut shared = vec![];
        for input in &region.graph.inputs {
            region.graph[input.value].all_dims().for_each(|dim| dim.visit_symbols(&mut |symbol| shared.push(symbol)));
        }
        self.bindings.retain(|symbol, _| matches!(symbol, Symbol::Named(_)) || shared.contains(symbol));
        for (input, datum) in region.graph.inputs.iter().zip(&arguments) {
            self.bindings.extend(bind_shape(&input.declared, datum));
        }
        let results = self.run(&region.graph, &arguments);
        self.bindings = outer;
        results
    }

    fn seed(&mut self) -> u64 {
        RandomState::new().hash_one(())
    }

    fn draws(&mut self) -> u64 {
        self.draws += 1;
        self.draws - 1
    }
}

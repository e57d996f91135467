//! One graph, run stage by stage: a model, a region, or the body of an op that has regions.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use rulec_ir::{Bindings, Datum, Dim, Facts, Graph, Info, Name, Node, OpError, Symbol, Tensor, Value, refuse};
use rustc_hash::FxHashMap;

use super::context::{Context, Machine, RoutineId};
use super::order::delay_open_nodes;
use super::scope::Policy;
use super::stage::Stage;
use super::variants::{Miss, Variants};
use super::widen::Widening;

/// The most stages kept for one starting point.
const MAX_VARIANTS: usize = 24;

/// A value that one stage leaves for later ones.
pub struct Entry {
    pub datum: Datum,
    /// Its type, in symbols that the run has bound.
    pub info: Info,
    /// Whether the stage that made it always makes the same.
    pub constant: bool,
}

/// Where a run of a routine stands between two stages.
pub struct State {
    pub values: FxHashMap<Value, Entry>,
    pub bindings: Bindings,
}

pub struct Routine {
    pub id: RoutineId,
    pub graph: Graph,
    /// What holds whenever it is entered.
    pub facts: Facts,
    /// For each node, the position of its last reader; past the end if it is an output.
    pub last_use: Vec<usize>,
    /// The symbols in its nodes' attributes. Stages are typed afresh, so they need no others of the graph's.
    pub mentioned: BTreeSet<Symbol>,
    widening: Widening,
    /// By the position of their first node.
    stages: Vec<Variants<Stage>>,
}

impl Routine {
    /// The caller checks [`Routine::facts`] before each run.
    pub fn of_model(graph: Graph, id: RoutineId) -> Routine {
        let mut facts = Facts::default();
        for fact in graph.facts.iter().filter(|fact| !fact.dims().iter().any(|dim| dim.has_fresh_symbol())) {
            // These held together in the graph, and any that a stage needs it learns again.
            let _ = facts.assume(fact);
        }
        Routine::new(graph, facts, id)
    }

    /// `constants` gives the arguments that are the same in every run, so that weights can be folded and packed.
    /// The ops that an op's body adds have no `label` of their own.
    pub fn nested(
        mut graph: Graph,
        constants: impl Iterator<Item = Option<Tensor>>,
        label: Option<Name>,
        machine: &Machine,
    ) -> Routine {
        graph.nodes.iter_mut().for_each(|node| node.device = node.device.or(label));
        for (input, constant) in graph.inputs.iter().zip(constants) {
            if let Some(tensor) = constant {
                graph.nodes[input.value.node.index()] = Node::constant(tensor);
            }
        }
        Routine::new(graph, Facts::default(), machine.new_routine())
    }

    fn new(mut graph: Graph, facts: Facts, id: RoutineId) -> Routine {
        // Clusters are in their order already.
        if graph.nodes.iter().all(|node| node.device.is_none()) {
            delay_open_nodes(&mut graph);
        }
        let (mut last_use, mentioned) = (vec![0; graph.nodes.len()], RefCell::new(BTreeSet::new()));
        for (id, node) in graph.iter() {
            node.reads().for_each(|value| last_use[value.node.index()] = id.index());
            node.attrs.any_dim(&|dim| {
                dim.visit_symbols(&mut |symbol| _ = mentioned.borrow_mut().insert(symbol));
                false
            });
        }
        graph.output_values().for_each(|value| last_use[value.node.index()] = graph.nodes.len());
        let stages = graph.nodes.iter().map(|_| Variants::new(MAX_VARIANTS)).collect();
        Routine { id, graph, facts, last_use, mentioned: mentioned.into_inner(), widening: Widening::new(id), stages }
    }

    /// `bindings` gives the symbols of the graphs around this one.
    pub fn run(&self, inputs: Vec<Datum>, bindings: Bindings, context: &mut Context) -> Result<Vec<Datum>, OpError> {
        if inputs.len() != self.graph.inputs.len() {
            refuse!("a graph with {} inputs was given {}", self.graph.inputs.len(), inputs.len());
        }
        let mut state = State { values: FxHashMap::default(), bindings };
        for &symbol in &self.mentioned {
            if let Some(&size) = state.bindings.get(&symbol) {
                self.bind(symbol, size, &mut state.bindings);
            }
        }
        for (input, datum) in self.graph.inputs.iter().zip(inputs) {
            if self.graph[input.value.node].is_input() {
                self.store(input.value, &self.graph[input.value].ty.clone().into(), datum, false, &mut state);
            }
        }
        let mut position = 0;
        while position < self.graph.nodes.len() {
            let stage = self.stage_at(position, &state, context)?;
            stage.run(self, &mut state, context)?;
            position = stage.end;
        }
        let output = |value: Value| match self.graph[value.node].as_constant() {
            Some(tensor) => tensor.clone().into(),
            None => state.values[&value].datum.clone(),
        };
        Ok(self.graph.output_values().map(output).collect())
    }

    fn stage_at(&self, position: usize, state: &State, context: &Context) -> Result<Arc<Stage>, OpError> {
        let (variants, admits) = (&self.stages[position], |stage: &Stage| stage.guard.admits(state));
        if let Some(stage) = variants.find(&admits) {
            return Ok(stage);
        }
        variants.add(context, &admits, |Miss { last_used, is_megamorphic }| {
            let (policy, start) = (if is_megamorphic { Policy::Evaluate } else { Policy::Specialize }, Instant::now());
            let stage = Stage::compile(self, position, state, policy, context)?;
            if let Some(kernels) = stage.kernels {
                let first = self.graph.nodes[position..].iter().find(|node| !node.is_leaf()).map(Node::describe);
                let cause =
                    last_used.map_or("no run had reached it".into(), |last| last.guard.objection(&self.graph, state));
                let change = if is_megamorphic { "; it changes too often, so it is evaluated from now on" } else { "" };
                let (first, time) = (first.unwrap_or_default(), start.elapsed().as_millis());
                context.machine.log(format!("from {first}, {kernels} kernels in {time} ms: {cause}{change}"));
            }
            let is_particular = stage.guard.is_particular();
            Ok((stage, is_particular))
        })
    }

    /// Leaves a value for later stages. `expected` is what its maker knew of it.
    pub fn store(&self, value: Value, expected: &Info, datum: Datum, constant: bool, state: &mut State) {
        let shape = datum.as_tensor().map_or(&[][..], Tensor::shape);
        for (dim, &size) in self.graph[value].ty.dims().iter().zip(shape) {
            if let Some(symbol) = self.defined_by(value, dim) {
                self.bind(symbol, size as i64, &mut state.bindings);
            }
        }
        let info = self.widening.describe(value, expected, &datum, &mut state.bindings);
        state.values.insert(value, Entry { datum, info, constant });
    }

    /// The symbol that an axis of `value` gives a size to, if an attribute needs that size.
    pub fn defined_by(&self, value: Value, dim: &Dim) -> Option<Symbol> {
        let defines = |symbol: &Symbol| matches!(symbol, Symbol::Fresh(_)) || self.graph[value.node].is_input();
        dim.as_symbol().filter(|symbol| self.mentioned.contains(symbol)).filter(defines)
    }

    /// What stands in a stage for a symbol of the graph. A stage numbers its own fresh symbols from 0.
    pub fn alias(&self, symbol: Symbol) -> Symbol {
        match symbol {
            Symbol::Named(_) => symbol,
            Symbol::Fresh(number) => Symbol::Named(format!("?{}.{number}", self.id.0).as_str().into()),
        }
    }

    pub fn bind(&self, symbol: Symbol, size: i64, bindings: &mut Bindings) {
        bindings.extend([(symbol, size), (self.alias(symbol), size)]);
    }
}

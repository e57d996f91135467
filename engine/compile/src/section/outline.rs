//! A graph that is run section by section: a model, a region, or the body of an op that has regions.

use std::cell::RefCell;
use std::collections::BTreeSet;

use rulec_ir::{Bindings, Dim, Facts, Graph, Name, Node, Symbol, Tensor, Value};

use super::order::delay_open_nodes;

pub struct Outline {
    /// Tells its symbols from those of the session's other outlines.
    pub id: u64,
    pub graph: Graph,
    /// What holds whenever it is entered.
    pub facts: Facts,
    /// For each node, the position of its last reader; past the end if it is an output.
    pub last_use: Vec<usize>,
    /// The symbols in its nodes' attributes. Sections are typed afresh, so they need no others of the graph's.
    pub mentioned: BTreeSet<Symbol>,
}

impl Outline {
    /// The caller checks [`Outline::facts`] before each run.
    pub fn of_model(graph: Graph, id: u64) -> Outline {
        let facts = graph.facts.on_entry();
        Outline::new(graph, facts, id)
    }

    /// `constants` gives the arguments that are the same in every run, so that weights can be folded and packed.
    /// The ops that an op's body adds have no `label` of their own.
    pub fn nested(
        mut graph: Graph,
        constants: impl Iterator<Item = Option<Tensor>>,
        label: Option<Name>,
        id: u64,
    ) -> Outline {
        graph.nodes.iter_mut().for_each(|node| node.device = node.device.or(label));
        for (input, constant) in graph.inputs.iter().zip(constants) {
            if let Some(tensor) = constant {
                graph.nodes[input.value.node.index()] = Node::constant(tensor);
            }
        }
        Outline::new(graph, Facts::default(), id)
    }

    fn new(mut graph: Graph, facts: Facts, id: u64) -> Outline {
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
        Outline { id, graph, facts, last_use, mentioned: mentioned.into_inner() }
    }

    /// The symbol that an axis of `value` gives a size to, if an attribute needs that size.
    pub fn defined_by(&self, value: Value, dim: &Dim) -> Option<Symbol> {
        let defines = |symbol: &Symbol| matches!(symbol, Symbol::Fresh(_)) || self.graph[value.node].is_input();
        dim.as_symbol().filter(|symbol| self.mentioned.contains(symbol)).filter(defines)
    }

    /// What stands in a section for a symbol of the graph. A section numbers its own fresh symbols from 0.
    pub fn alias(&self, symbol: Symbol) -> Symbol {
        match symbol {
            Symbol::Named(_) => symbol,
            Symbol::Fresh(number) => Symbol::Named(format!("?{}.{number}", self.id).as_str().into()),
        }
    }

    pub fn bind(&self, symbol: Symbol, size: i64, bindings: &mut Bindings) {
        bindings.extend([(symbol, size), (self.alias(symbol), size)]);
    }
}

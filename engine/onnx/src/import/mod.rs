//! From a model to a typed graph.

mod function;
mod interface;
mod node;
mod order;
mod region;
mod scope;

use rulec_dsl::{Builder, Library};
use rulec_formats::onnx::{self, Function, Model};
use rulec_ir::{Facts, Graph, OpError, refuse};
use rustc_hash::FxHashMap;

use crate::Envelope;
use crate::domain::canonical;
use interface::Sizes;
use scope::Scope;

/// How often a model is typed, each time knowing the equalities that the time before found.
const ROUNDS: usize = 4;
/// How deep functions and subgraphs may lie within each other.
const MAX_DEPTH: usize = 100;
/// How many nodes the main graph may have, and how many its functions and subgraphs may add. A few small functions can
/// expand to billions.
const MAX_NODES: usize = 2_000_000;

#[derive(Clone, Debug)]
pub struct ImportOptions {
    /// Sizes for named dimensions of the inputs. An unnamed one is called `INPUT_dimAXIS`.
    pub dims: Vec<(String, usize)>,
    /// See [`Builder::assuming`].
    pub assuming: bool,
}

impl Default for ImportOptions {
    fn default() -> ImportOptions {
        ImportOptions { dims: vec![], assuming: true }
    }
}

/// Types every node of `model`, with its functions inlined. Nodes that nothing uses are kept.
pub fn import(library: &Library, model: &Model, options: &ImportOptions) -> Result<(Graph, Envelope), OpError> {
    if model.graph.nodes.len() > MAX_NODES {
        refuse!("the model has {} nodes, and the limit is {MAX_NODES}", model.graph.nodes.len());
    }
    let sizes = Sizes::new(&model.graph, &options.dims)?;
    let mut facts = Facts::default();
    let mut rounds_left = ROUNDS;
    loop {
        let solved = facts.solved_count();
        let mut importer = Importer::new(library, model, options.assuming)?;
        let graph = importer.main_graph(&sizes, facts)?;
        facts = without_fresh_symbols(&graph.facts)?;
        rounds_left -= 1;
        if rounds_left == 0 || facts.solved_count() <= solved {
            sizes.apply(&mut importer.envelope, &graph);
            return Ok((graph, importer.envelope));
        }
    }
}

/// Fresh symbols are numbered anew in each round.
fn without_fresh_symbols(facts: &Facts) -> Result<Facts, OpError> {
    let mut kept = Facts::default();
    let mut lasting = facts.iter().filter(|fact| !fact.dims().iter().any(|dim| dim.has_fresh_symbol()));
    lasting.try_for_each(|fact| kept.assume(fact))?;
    Ok(kept)
}

struct Importer<'m> {
    library: &'m Library,
    model: &'m Model,
    assuming: bool,
    envelope: Envelope,
    /// By domain, name and overload.
    functions: FxHashMap<[&'m str; 3], &'m Function>,
    /// The functions that are being inlined.
    calls: Vec<&'m Function>,
    depth: usize,
    nested_nodes: usize,
    /// Whether an unknown op has a shape that [`Builder::copy`] forgets, and later nodes' shapes with it.
    has_fleeting_shapes: bool,
}

impl<'m> Importer<'m> {
    fn new(library: &'m Library, model: &'m Model, assuming: bool) -> Result<Importer<'m>, OpError> {
        let keyed =
            |function: &'m Function| ([canonical(&function.domain), &function.name, &function.overload], function);
        Ok(Importer {
            library,
            model,
            assuming,
            envelope: Envelope::of(model)?,
            functions: model.functions.iter().map(keyed).collect(),
            calls: vec![],
            depth: 0,
            nested_nodes: 0,
            has_fleeting_shapes: false,
        })
    }

    fn builder(&self, graph: Graph) -> Builder<'m> {
        let mut builder = Builder::new(self.library, graph);
        builder.assuming = self.assuming;
        builder
    }

    fn main_graph(&mut self, sizes: &Sizes, facts: Facts) -> Result<Graph, OpError> {
        let source = &self.model.graph;
        let mut builder = self.builder(Graph { facts, ..Graph::default() });
        let mut scope = Scope::of_graph(source, &self.model.opsets);
        interface::add_leaves(&mut builder.graph, &mut scope, source, self.model.ir_version, |_, input| {
            sizes.type_of(input)
        })?;
        self.add_nodes(&mut builder, &mut scope, &source.nodes)?;
        interface::add_outputs(&mut builder.graph, &scope, source)?;
        Ok(builder.graph)
    }

    fn add_nodes<'a>(
        &mut self,
        builder: &mut Builder,
        scope: &mut Scope<'a>,
        nodes: &'a [onnx::Node],
    ) -> Result<(), OpError> {
        for node in order::sorted(nodes)? {
            let results = self.add_node(builder, scope, node)?;
            for (name, value) in node.outputs.iter().zip(results).filter(|(name, _)| !name.is_empty()) {
                scope.define(name, value)?;
            }
        }
        Ok(())
    }

    /// Adds the nodes of a function or subgraph.
    fn add_nested_nodes<'a>(
        &mut self,
        builder: &mut Builder,
        scope: &mut Scope<'a>,
        nodes: &'a [onnx::Node],
    ) -> Result<(), OpError> {
        self.nested_nodes += nodes.len();
        if self.nested_nodes > MAX_NODES {
            refuse!("the model's functions and subgraphs expand to more than {MAX_NODES} nodes");
        }
        if self.depth == MAX_DEPTH {
            refuse!("the model's functions and subgraphs are nested more than {MAX_DEPTH} deep");
        }
        self.depth += 1;
        let added = self.add_nodes(builder, scope, nodes);
        self.depth -= 1;
        added
    }
}

/// For messages.
fn describe(node: &onnx::Node) -> String {
    match std::iter::once(&node.name).chain(&node.outputs).find(|name| !name.is_empty()) {
        Some(name) => format!("node `{name}` ({})", node.op_type),
        None => format!("a `{}` node", node.op_type),
    }
}

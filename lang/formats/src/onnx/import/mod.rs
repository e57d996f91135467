//! From a model to a typed graph.

mod function;
mod interface;
mod necessary;
mod node;
mod order;
mod region;
mod scope;

use rulec_dsl::{Builder, Library};
use rulec_ir::{Facts, Graph, refuse};
use rustc_hash::FxHashMap;

use crate::dims::in_rounds;
use crate::onnx::domain::canonical;
use crate::onnx::{self, Envelope, Function, MAX_NODES, Model};
use crate::{Error, ReadOptions, Result};
use interface::Sizes;
use necessary::Typed;
use scope::Scope;

/// How deep functions and subgraphs may lie within each other.
const MAX_DEPTH: usize = 100;

/// Types every node of `model`, with its functions inlined. Nodes that nothing uses are kept.
pub fn import(library: &Library, model: &Model, options: &ReadOptions) -> Result<(Graph, Envelope)> {
    if model.graph.nodes.len() > MAX_NODES {
        refuse!(Error::Limit, "the model has {} nodes, and the limit is {MAX_NODES}", model.graph.nodes.len());
    }
    let sizes = Sizes::new(&model.graph, options)?;
    let type_under = |facts| {
        let (graph, (envelope, declined)) = in_rounds(facts, |facts| {
            let mut importer = Importer::new(library, model, options.assuming())?;
            let Builder { graph, declined, .. } = importer.main_graph(&sizes, facts)?;
            Ok((graph, (importer.envelope, declined)))
        })?;
        Ok(Typed { graph, envelope, declined })
    };
    let mut typed = type_under(Facts::default())?;
    if !options.assuming() {
        typed = necessary::settle(typed, &type_under)?;
    }
    sizes.apply(&mut typed.envelope, &typed.graph);
    Ok((typed.graph, typed.envelope))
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
    fn new(library: &'m Library, model: &'m Model, assuming: bool) -> Result<Importer<'m>> {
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

    fn main_graph(&mut self, sizes: &Sizes, facts: Facts) -> Result<Builder<'m>> {
        let source = &self.model.graph;
        let mut builder = self.builder(Graph { facts, ..Graph::default() });
        let mut scope = Scope::of_graph(source, &self.model.opsets);
        interface::add_leaves(&mut builder.graph, &mut scope, source, self.model.ir_version, |_, input| {
            sizes.type_of(input)
        })?;
        self.add_nodes(&mut builder, &mut scope, &source.nodes)?;
        interface::add_outputs(&mut builder.graph, &scope, source)?;
        Ok(builder)
    }

    fn add_nodes<'a>(&mut self, builder: &mut Builder, scope: &mut Scope<'a>, nodes: &'a [onnx::Node]) -> Result<()> {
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
    ) -> Result<()> {
        self.nested_nodes += nodes.len();
        if self.nested_nodes > MAX_NODES {
            refuse!(Error::Limit, "the model's functions and subgraphs expand to more than {MAX_NODES} nodes");
        }
        if self.depth == MAX_DEPTH {
            refuse!(Error::Limit, "the model's functions and subgraphs are nested more than {MAX_DEPTH} deep");
        }
        self.depth += 1;
        let added = self.add_nodes(builder, scope, nodes);
        self.depth -= 1;
        added
    }
}

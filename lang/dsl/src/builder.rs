//! Adds nodes to a graph, typing each by its instance.
//!
//! This, `instance.rs` and `interp/` are one recursion: an instance's body is a graph that is built here.

use std::sync::Arc;

use rulec_ir::{Atom, Dim, Fact, Graph, Info, Node, NodeId, Symbol, Type, Value, refuse};

use crate::failure::Failure;
use crate::instance::Instance;
use crate::library::Library;

pub struct Builder<'l> {
    pub library: &'l Library,
    pub graph: Graph,
    /// Whether an op's `assume` lines may be taken for granted. If not, a node that relies on one gets no shape.
    pub assuming: bool,
    /// Those of the graph's facts that were assumed.
    pub assumed: Vec<Fact>,
    /// What it would have had to assume for the nodes that got no shape.
    pub declined: Vec<Fact>,
}

impl<'l> Builder<'l> {
    pub fn new(library: &'l Library, graph: Graph) -> Builder<'l> {
        Builder { library, graph, assuming: true, assumed: vec![], declined: vec![] }
    }

    /// Types `node` and appends it. Of its results, only their number is read; with none, it gets the usual number.
    pub fn add(&mut self, mut node: Node) -> Result<(NodeId, Arc<Instance>), Failure> {
        while node.operands.last() == Some(&None) {
            node.operands.pop();
        }
        if self.graph.facts.solved_count() > 0 {
            let Graph { nodes, facts, .. } = &mut self.graph;
            node.attrs = node.attrs.map_dims(&|dim| facts.simplify(dim));
            for value in node.reads() {
                let info = &mut nodes[value.node.index()].results[value.index as usize];
                *info = info.map_dims(&|dim| facts.simplify(dim));
            }
        }
        let instance = self.library.instance_of(&self.graph, &node)?;
        node.results = self.adopt(&instance)?;
        node.effect = instance.effect;
        if node.op.starts_with("core.") && !instance.is_blocked() {
            // Back ends decode these without the library, so nothing may be left to a default.
            node.attrs = instance.attrs();
        }
        Ok((self.graph.push(node), instance))
    }

    /// Takes over the facts of an instance, and gives its results in this graph's symbols.
    fn adopt(&mut self, instance: &Instance) -> Result<Vec<Info>, Failure> {
        let own = |symbol| matches!(symbol, Symbol::Fresh(number) if number >= instance.first_fresh);
        let shared = |fact: &&Fact| !fact.dims().iter().any(|dim| dim.any_symbol(own));
        let facts = &mut self.graph.facts;
        for assumption in instance.assumptions.iter().filter(shared) {
            if facts.imply(assumption) {
                continue;
            }
            // A session checks what was assumed when a run starts, before any size that depends on data is known.
            let is_checkable = !assumption.dims().iter().any(|dim| dim.has_fresh_symbol());
            if !self.assuming || !is_checkable || instance.failure.is_some() || facts.assume(assumption).is_err() {
                self.declined.push(assumption.clone());
                return Ok(instance.results.iter().map(|info| shapeless(&info.ty)).collect());
            }
            self.assumed.push(assumption.clone());
        }
        if let Some(failure) = &instance.failure {
            return Err(failure.clone());
        }
        instance.facts.iter().filter(shared).try_for_each(|fact| facts.assume(fact))?;
        let mut renamed: Vec<(Symbol, Dim)> = vec![];
        for dim in instance.results.iter().flat_map(Info::all_dims) {
            dim.visit_symbols(&mut |symbol| {
                if own(symbol) && renamed.iter().all(|(old, _)| *old != symbol) {
                    renamed.push((symbol, self.graph.fresh_dim()));
                }
            });
        }
        if renamed.is_empty() && self.graph.facts.solved_count() == 0 {
            return Ok(instance.results.clone());
        }
        let rename =
            |atom: &Atom| renamed.iter().find(|(old, _)| *atom == Atom::Symbol(*old)).map(|(_, new)| new.clone());
        Ok(instance
            .results
            .iter()
            .map(|info| info.map_dims(&|dim| self.graph.facts.simplify(&dim.substitute(&rename))))
            .collect())
    }

    /// Appends a copy of a node of another graph, whose reads are mapped already, and types it afresh.
    pub fn copy(&mut self, mut node: Node) -> Result<NodeId, Failure> {
        if node.as_constant().is_some() {
            return Ok(self.graph.push(node));
        }
        if self.library.op(node.op).is_some() {
            return Ok(self.add(node)?.0);
        }
        // The other graph's data-dependent sizes mean nothing here.
        for info in node.results.iter_mut().filter(|info| info.ty.dims().iter().any(Dim::has_fresh_symbol)) {
            *info = shapeless(&info.ty);
        }
        Ok(self.graph.push(node))
    }

    /// Copies the nodes of `graph` with `arguments` for its inputs, and gives its outputs.
    pub fn inline(&mut self, graph: &Graph, arguments: &[Value]) -> Result<Vec<Value>, Failure> {
        self.inline_with(graph, arguments, |builder, node| builder.copy(node).map(|id| builder.graph.results(id)))
    }

    /// Like [`Builder::inline`], but `add` decides what becomes of each node, and gives the values of its results.
    pub fn inline_with(
        &mut self,
        graph: &Graph,
        arguments: &[Value],
        mut add: impl FnMut(&mut Self, Node) -> Result<Vec<Value>, Failure>,
    ) -> Result<Vec<Value>, Failure> {
        if arguments.len() != graph.inputs.len() {
            refuse!("a graph with {} inputs was given {}", graph.inputs.len(), arguments.len());
        }
        graph.copy_with(arguments, |node| add(self, node))
    }
}

fn shapeless(ty: &Type) -> Info {
    ty.dtype().map_or(Type::Unknown, Type::Unranked).into()
}

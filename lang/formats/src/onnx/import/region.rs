//! Subgraphs, as regions whose captures are explicit.

use indexmap::IndexSet;
use rulec_ir::{Graph, Info, Region, Type, Value};

use super::scope::Scope;
use super::{Importer, interface, order};
use crate::Result;
use crate::onnx::{self, Attribute, AttributeValue, types};

/// What a region takes for granted about the values that enter it.
#[derive(Clone, Copy)]
enum Trust {
    Shapes,
    DTypes,
}

impl Importer<'_> {
    /// The region, and the values of `outer` that it captures.
    pub(super) fn region(
        &mut self,
        outer: &Graph,
        scope: &Scope,
        source: &onnx::Graph,
    ) -> Result<(Region, Vec<Value>)> {
        // A branch may be ill-typed at these shapes just because it is never taken at them.
        self.region_trusting(Trust::Shapes, outer, scope, source)
            .or_else(|_| self.region_trusting(Trust::DTypes, outer, scope, source))
    }

    fn region_trusting(
        &mut self,
        trust: Trust,
        outer: &Graph,
        outer_scope: &Scope,
        source: &onnx::Graph,
    ) -> Result<(Region, Vec<Value>)> {
        self.envelope.has_sparse_tensors |= source.had_sparse_initializers;
        let mut builder =
            self.builder(Graph { facts: outer.facts.clone(), fresh_symbols: outer.fresh_symbols, ..Graph::default() });
        let graph = &mut builder.graph;
        let mut scope = Scope::of_graph(source, outer_scope.opsets);
        scope.prefix.clone_from(&outer_scope.prefix);

        // A loop may change the sizes of what it carries, whatever its body declares.
        interface::add_leaves(graph, &mut scope, source, self.model.ir_version, |graph, input| match trust {
            Trust::Shapes => types::read(&input.ty, |_, _| graph.fresh_dim()),
            Trust::DTypes => types::read_shapeless(&input.ty),
        })?;
        keep_declared_types(graph, source);

        let parameters = graph.inputs.len();
        let mut captures = IndexSet::new();
        for name in order::free_names(source) {
            let inner = outer_scope.get(name)?.map(|value| {
                let (position, is_new) = captures.insert_full(value);
                if is_new {
                    graph.add_input(outer_scope.full_name(name), trust.of(&outer[value]));
                }
                graph.inputs[parameters + position].value
            });
            scope.define(name, inner)?;
        }
        self.add_nested_nodes(&mut builder, &mut scope, &source.nodes)?;
        interface::add_outputs(&mut builder.graph, &scope, source)?;
        Ok((Region { graph: builder.graph.into(), captures: captures.len() }, captures.into_iter().collect()))
    }
}

impl Trust {
    fn of(self, info: &Info) -> Info {
        match (self, &info.ty) {
            (Trust::DTypes, Type::Tensor(tensor)) => Type::Unranked(tensor.dtype).into(),
            _ => info.clone(),
        }
    }
}

/// Runtimes plan with a parameter's declared type, so it travels to export as the parameter's notes.
fn keep_declared_types(graph: &mut Graph, source: &onnx::Graph) {
    if graph.inputs.len() != source.inputs.len() {
        return;
    }
    for (input, declared) in graph.inputs.iter().zip(&source.inputs).filter(|(input, _)| input.default.is_none()) {
        let notes = Attribute::new("type", AttributeValue::Type(declared.ty.clone())).encode();
        graph.nodes[input.value.node.index()].origin.notes = notes.unwrap_or_default();
    }
}

//! Inlines the calls of a model's own functions.

use rulec_dsl::Builder;
use rulec_ir::{Value, refuse};

use super::scope::Scope;
use super::{Importer, order};
use crate::onnx::{self, AttributeValue, Function};
use crate::{Error, Result};

impl<'m> Importer<'m> {
    pub(super) fn inline(
        &mut self,
        builder: &mut Builder,
        caller: &Scope,
        call: &onnx::Node,
        function: &'m Function,
        operands: &[Option<Value>],
    ) -> Result<Vec<Option<Value>>> {
        let (name, origin) = (&function.name, caller.origin(call));
        if self.calls.iter().any(|open| std::ptr::eq(*open, function)) {
            refuse!("the function `{name}` calls itself");
        }
        if operands.len() > function.inputs.len() {
            refuse!("the function `{name}` has {} inputs, not {}", function.inputs.len(), operands.len());
        }
        if origin.results.len() > function.outputs.len() {
            refuse!("the function `{name}` has {} outputs, not {}", function.outputs.len(), origin.results.len());
        }
        let mut nodes = function.nodes.clone();
        forward_attributes(&mut nodes, call, function)?;

        let mut scope = Scope::new(&function.value_info, &function.opsets);
        let label = origin.name.iter().chain(&origin.results).find(|label| !label.is_empty());
        scope.prefix = format!("{}/", label.map_or(&**name, |label| label));
        let results = function.outputs.iter().map(String::as_str).zip(origin.results.iter().cloned());
        scope.renamed = results.filter(|(_, outer)| !outer.is_empty()).collect();
        for (position, input) in function.inputs.iter().enumerate() {
            scope.define(input, operands.get(position).copied().flatten())?;
        }
        self.calls.push(function);
        let added = self.add_nested_nodes(builder, &mut scope, &nodes);
        self.calls.pop();
        added?;
        function.outputs[..origin.results.len()].iter().map(|output| scope.get(output)).collect()
    }
}

/// Replaces each reference with the call's attribute or its default. With neither, the attribute is left out.
fn forward_attributes(nodes: &mut [onnx::Node], call: &onnx::Node, function: &Function) -> Result<()> {
    let given = |name: &str| {
        let default = function.defaults.iter().find(|default| default.name == name);
        call.attribute(name).or(default.map(|default| &default.value))
    };
    for node in nodes {
        for mut attribute in std::mem::take(&mut node.attributes) {
            match &mut attribute.value {
                AttributeValue::Reference { name, .. } => {
                    let Some(value) = given(name) else { continue };
                    // The function's own names would be mistaken for the caller's.
                    if let Some(free) = order::subgraphs(value).iter().flat_map(order::free_names).next() {
                        refuse!(
                            Error::Unsupported,
                            "the graph `{name}` is passed to a function, so it cannot read `{free}` from outside"
                        );
                    }
                    attribute.value = value.clone();
                }
                AttributeValue::Graph(graph) => forward_attributes(&mut graph.nodes, call, function)?,
                AttributeValue::Graphs(graphs) => {
                    graphs.iter_mut().try_for_each(|graph| forward_attributes(&mut graph.nodes, call, function))?;
                }
                _ => {}
            }
            node.attributes.push(attribute);
        }
    }
    Ok(())
}

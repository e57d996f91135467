//! A graph typed afresh, with some of its symbols fixed.

use rulec_ir::{Bindings, Dim, Graph, OpError};

use crate::builder::Builder;
use crate::library::Library;

/// A copy of `graph` with the symbols of `bindings` replaced by their values.
///
/// It keeps none of the facts, but learns again those that its nodes imply. An error names the node that does not
/// admit these sizes.
pub fn specialize(library: &Library, graph: &Graph, bindings: &Bindings) -> Result<Graph, OpError> {
    let bind = |dim: &Dim| dim.bind(bindings);
    let mut builder = Builder::new(library, Graph::default());
    let mut arguments = vec![];
    for (position, input) in graph.inputs.iter().enumerate() {
        arguments.push(builder.graph.add_input(input.name.clone(), input.declared.map_dims(&bind).into()));
        builder.graph.inputs[position].default = input.default.clone();
    }
    let outputs = builder.inline_with(graph, &arguments, |builder, mut node| {
        node.attrs = node.attrs.map_dims(&bind);
        node.results.iter_mut().for_each(|info| *info = info.map_dims(&bind));
        let place = node.describe();
        let id = builder.copy(node).map_err(|failure| failure.error.at(place))?;
        Ok(builder.graph.results(id))
    })?;
    for (output, value) in graph.outputs.iter().zip(outputs) {
        builder.graph.add_output(output.name.clone(), value);
    }
    Ok(builder.graph)
}

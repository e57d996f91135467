//! A graph typed afresh, behind the same interface.

use itertools::Itertools;
use rulec_dsl::{Builder, Failure, Library};
use rulec_ir::{Graph, OpError, Value};

/// A graph with the inputs, output names and facts of `graph`, whose outputs `build` computes.
pub fn rebuild(
    library: &Library,
    graph: &Graph,
    build: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>, Failure>,
) -> Result<Graph, OpError> {
    let mut builder = Builder::new(library, Graph { facts: graph.facts.clone(), ..Graph::default() });
    builder.assuming = false;
    let inputs = graph.inputs.iter().map(|input| builder.graph.add_input("", graph[input.value].clone())).collect_vec();
    let outputs = build(&mut builder, &inputs)?;
    let mut built = builder.graph;
    built.inputs =
        graph.inputs.iter().zip(inputs).map(|(input, value)| rulec_ir::Input { value, ..input.clone() }).collect();
    graph.outputs.iter().zip(outputs).for_each(|(output, value)| built.add_output(output.name.clone(), value));
    built.prune();
    Ok(built)
}

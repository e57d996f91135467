//! A model with its batch shared among devices.

use itertools::Itertools;
use rulec_dsl::{Builder, Failure, Library};
use rulec_ir::{Atom, Binary, Core, Dim, Graph, Node, Place, Value, refuse};

use super::replicas::expand;
use super::rows::Rows;
use crate::error::{PassError, Result};
use crate::rebuild::rebuild;

fn add(builder: &mut Builder, core: Core, operands: &[Value]) -> Result<Value, Failure> {
    let (op, attrs) = core.encode();
    Ok(builder.add(Node::new(op, attrs, operands.iter().copied().map(Some).collect(), vec![]))?.0.result(0))
}

/// In the cluster of a replica, an op that splits or joins would keep that replica from running beside the others.
fn add_apart(builder: &mut Builder, cluster: &str, core: Core, operands: &[Value]) -> Result<Value, Failure> {
    let value = add(builder, core, operands)?;
    builder.graph.nodes[value.node.index()].device = Place { device: None, cluster: Some(cluster.into()) }.label();
    Ok(value)
}

/// The batch is the first symbolic first axis of an input. Every device gets the same number of rows, with the last
/// row repeated to make that up.
pub fn split_batch(library: &Library, graph: &Graph, devices: &[Place]) -> Result<Graph> {
    let Some(batch) = graph.inputs.iter().find_map(|input| graph[input.value].ty.dims().first()?.as_symbol()) else {
        refuse!(PassError::NoBatch, "there is no batch to split: no input has a symbolic first axis");
    };
    let (rows, whole, count) = (Rows { library, batch }, Dim::from(batch), Dim::from(devices.len()));
    rows.check(graph)?;
    let share = (&(&whole + &count) - &Dim::ONE).floor_div(&count);
    let shared = |dim: &Dim| dim.substitute(&|atom| (*atom == Atom::Symbol(batch)).then(|| share.clone()));

    let split = rebuild(library, graph, |builder, inputs| {
        builder.assuming = true;
        graph.facts.iter().try_for_each(|fact| builder.graph.facts.assume(&fact.map_dims(&shared)))?;
        let mut arguments = vec![];
        for replica in 0..devices.len() {
            let shape = vec![share.clone()];
            let mut all = |value: Dim| {
                let scalar = add(builder, Core::Dims { values: vec![value], shape: vec![] }, &[])?;
                add(builder, Core::Broadcast { shape: shape.clone() }, &[scalar])
            };
            let (first, last) = (all(&share * &replica.into())?, all(&whole - &Dim::ONE)?);
            let steps = add(builder, Core::Iota { shape, axis: 0 }, &[])?;
            let positions = add(builder, Core::Binary(Binary::Add), &[first, steps])?;
            let positions = add(builder, Core::Binary(Binary::Min), &[positions, last])?;
            let own = |&input: &Value| match rows.axis(&builder.graph[input]) {
                Some(axis) => add_apart(builder, "split", Core::Gather { axis }, &[input, positions]),
                None => Ok(input),
            };
            arguments.push(inputs.iter().map(own).try_collect()?);
        }
        let copies = expand(builder, &graph.map_dims(&shared), &arguments, None, devices)?;
        let join = |(position, output): (usize, Value)| {
            let parts = copies.iter().map(|copy| copy[position]).collect_vec();
            let Some(axis) = rows.axis(&graph[output]) else { return Ok(parts[0]) };
            let (joined, sizes) =
                (add_apart(builder, "join", Core::Concat { axis }, &parts)?, graph[output].ty.dims().to_vec());
            let (starts, steps) = (vec![Dim::ZERO; sizes.len()], vec![1; sizes.len()]);
            add_apart(builder, "join", Core::Slice { starts, sizes, steps }, &[joined])
        };
        graph.output_values().enumerate().map(join).collect()
    });
    Ok(split?)
}

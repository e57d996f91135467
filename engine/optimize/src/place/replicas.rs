//! One computation on several devices, as a `core.replicate` region asks.

use itertools::Itertools;
use rulec_dsl::{Builder, Failure};
use rulec_ir::{Attr, Graph, Node, Place, Value, refuse};

use super::label::relabel_node;
use crate::error::Result;
use crate::rebuild::rebuild;
use crate::setting::Setting;

const REPLICATE: &str = "core.replicate";

/// Copies `body` for each device, and gives each copy's outputs. `arguments` has each copy's inputs.
///
/// A node goes to its copy's device if it names `alias`, or names none and differs from copy to copy. A pure one that
/// is the same in all is hoisted: it is there once, and so is any that only reads sizes.
pub fn expand(
    builder: &mut Builder,
    body: &Graph,
    arguments: &[Vec<Value>],
    alias: Option<rulec_ir::DeviceKind>,
    devices: &[Place],
) -> Result<Vec<Vec<Value>>, Failure> {
    let mut values = vec![vec![vec![]; body.nodes.len()]; devices.len()];
    let mut varies = vec![false; body.nodes.len()];
    for (position, input) in body.inputs.iter().map(|input| input.value.node.index()).enumerate() {
        values.iter_mut().zip(arguments).for_each(|(values, own)| values[input] = vec![own[position]]);
        varies[input] = !arguments.iter().map(|own| own[position]).all_equal();
    }
    let is_alias = |place: Place| alias.is_some() && place.device.map(|device| device.kind) == alias;
    for (id, node) in body.iter().filter(|(_, node)| !node.is_input()) {
        let own = Place::of(node)?;
        let reads_only_sizes = node.results.iter().all(|info| info.dims().is_some());
        varies[id.index()] = node.effect
            || is_alias(own)
            || node.attrs.regions().next().is_some()
            || (node.reads().any(|value| varies[value.node.index()]) && !reads_only_sizes);
        for (replica, home) in devices.iter().enumerate() {
            if replica > 0 && !varies[id.index()] {
                values[replica][id.index()] = values[0][id.index()].clone();
                continue;
            }
            let mut copy = node.with_reads(|value| values[replica][value.node.index()][value.index as usize]);
            if varies[id.index()] {
                let moved = |place: Place| Place {
                    device: if is_alias(place) { home.device } else { place.device },
                    cluster: place.cluster.map(|name| format!("{name}.{replica}").as_str().into()),
                };
                relabel_node(&mut copy, &|label| label?.parse().map_or(label, |place| moved(place).label()));
                copy.device = Place { device: moved(own).device.or(home.device), ..moved(own) }.label();
            }
            let copy = builder.copy(copy).map_err(|failure| failure.error.at(node.describe()))?;
            values[replica][id.index()] = builder.graph.results(copy);
        }
    }
    let outputs = |values: &Vec<Vec<Value>>| {
        body.output_values().map(|value| values[value.node.index()][value.index as usize]).collect()
    };
    Ok(values.iter().map(outputs).collect())
}

fn expand_node(builder: &mut Builder, node: Node) -> Result<Vec<Value>, Failure> {
    let listed = node.attrs.get("devices").and_then(Attr::as_list);
    let (REPLICATE, Some(Attr::Region(body)), Some(listed)) = (node.op.as_str(), node.attrs.get("body"), listed) else {
        return builder.copy(node).map(|id| builder.graph.results(id));
    };
    let devices: Vec<Place> = listed.iter().map(|name| name.as_str().unwrap_or_default().parse()).try_collect()?;
    let alias: Place = node.attrs.get("alias").and_then(Attr::as_str).unwrap_or("replica").parse()?;
    let Some(alias) = alias.device else { refuse!("{} has an alias that is not a device's name", node.describe()) };
    let own = |replica| node.operands.iter().flatten().skip(replica).step_by(devices.len()).chain(&node.captures);
    let arguments = (0..devices.len()).map(|replica| own(replica).copied().collect()).collect_vec();
    let copies = expand(builder, &body.graph, &arguments, Some(alias.kind), &devices)?;
    Ok((0..body.graph.outputs.len()).flat_map(|output| copies.iter().map(move |copy| copy[output])).collect())
}

/// `expand_replicas`. A `core.replicate` inside a region is left to its body, which runs every copy on one device.
pub fn expand_replicas(setting: Setting, mut graph: Graph) -> Result<Graph> {
    // Retyping renumbers data-dependent sizes, which a region shares with the graph around it.
    while !setting.in_region && graph.nodes.iter().any(|node| node.op == REPLICATE) {
        graph = rebuild(setting.library, &graph, |builder, inputs| builder.inline_with(&graph, inputs, expand_node))?;
    }
    Ok(graph)
}

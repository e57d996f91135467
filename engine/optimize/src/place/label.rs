//! Writes a graph out group by group, with a label on each op and a copy of the free ops for each cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use rulec_ir::{Attr, DeviceName, Graph, Name, Node, NodeId, Place, Region, Value};
use rustc_hash::FxHashMap;

use super::group::Group;
use super::policy::Catalog;
use super::seat::Seat;

struct Writer<'a> {
    source: &'a Graph,
    graph: Graph,
    /// Where each leaf and each seated node is now.
    moved: Vec<Option<NodeId>>,
    /// The copies of the other nodes, by their label.
    copies: FxHashMap<(Option<Name>, NodeId), NodeId>,
}

impl Writer<'_> {
    fn find(&self, id: NodeId, label: Option<Name>) -> Option<NodeId> {
        self.moved[id.index()].or_else(|| self.copies.get(&(label, id)).copied())
    }

    fn follow(&self, value: Value, label: Option<Name>) -> Value {
        Value { node: self.find(value.node, label).expect("what a node reads is written before it"), ..value }
    }

    /// Writes the free ops behind `values` that have no copy with this label yet.
    fn provide(&mut self, values: impl Iterator<Item = Value>, label: Option<Name>) {
        let (mut missing, mut pending) = (BTreeSet::new(), Vec::from_iter(values));
        while let Some(Value { node, .. }) = pending.pop() {
            if self.find(node, label).is_none() && missing.insert(node) {
                pending.extend(self.source[node].reads());
            }
        }
        for id in missing {
            let copy = self.write(id, label, label);
            self.copies.insert((label, id), copy);
        }
    }

    fn write(&mut self, id: NodeId, device: Option<Name>, free: Option<Name>) -> NodeId {
        self.graph.push(Node { device, ..self.source[id].with_reads(|value| self.follow(value, free)) })
    }
}

/// `places` has the cluster of each group that is one. Gives also where the seated nodes went.
pub fn label(
    source: &Graph,
    seats: &[Option<Seat>],
    groups: &[Group],
    places: &[Option<Place>],
    catalog: &dyn Catalog,
) -> (Graph, Vec<Option<NodeId>>) {
    let graph = Graph { facts: source.facts.clone(), fresh_symbols: source.fresh_symbols, ..Graph::default() };
    let mut writer = Writer { source, graph, moved: vec![None; seats.len()], copies: FxHashMap::default() };
    for (id, _) in source.iter().filter(|(_, node)| node.is_leaf()) {
        writer.moved[id.index()] = Some(writer.write(id, None, None));
    }
    let evaluated = Place::on(DeviceName::EVALUATOR).label();
    for (group, place) in groups.iter().zip(places) {
        let own = place.and_then(Place::label);
        // Only compiled code gains by a copy of its own. The others get the result, which is mostly a constant.
        let compiles = place.and_then(|place| place.device).is_some_and(|device| catalog.compiles(device));
        let free = if compiles { own } else { evaluated };
        let reads = group.members.iter().flat_map(|&id| source[id].reads());
        writer.provide(reads.filter(|value| seats[value.node.index()].is_none()), free);
        for &id in &group.members {
            let alone = || seats[id.index()].as_ref().and_then(|seat| Place::on(seat.device).label());
            let label = if group.is_too_small { evaluated } else { own.or_else(alone) };
            writer.moved[id.index()] = Some(writer.write(id, label, free));
        }
    }
    writer.provide(source.output_values(), evaluated);
    let (mut inputs, mut outputs) = (source.inputs.clone(), source.outputs.clone());
    inputs.iter_mut().for_each(|input| input.value = writer.follow(input.value, evaluated));
    outputs.iter_mut().for_each(|output| output.value = writer.follow(output.value, evaluated));
    (Graph { inputs, outputs, ..writer.graph }, writer.moved)
}

/// Those of its regions too.
pub fn all_ops(graph: &Graph) -> impl Iterator<Item = &Node> {
    graph.with_regions().into_iter().flat_map(Graph::ops)
}

/// Maps the `device` of every node, in regions too.
pub fn relabel(graph: &mut Graph, map: &dyn Fn(Option<Name>) -> Option<Name>) {
    graph.nodes.iter_mut().for_each(|node| relabel_node(node, map));
}

pub fn relabel_node(node: &mut Node, map: &dyn Fn(Option<Name>) -> Option<Name>) {
    node.device = map(node.device);
    let changes = |region: &Region| all_ops(&region.graph).any(|inner| map(inner.device) != inner.device);
    let changing = node.attrs.regions().filter(|(_, region)| changes(region));
    for (name, mut region) in changing.map(|(name, region)| (name, region.clone())).collect::<Vec<_>>() {
        relabel(Arc::make_mut(&mut region.graph), map);
        node.attrs.set(name, Attr::Region(region));
    }
}

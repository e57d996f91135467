//! Writes a graph out group by group, with a label on each op and a copy of the free ops for each cluster.

use std::collections::BTreeSet;

use rulec_ir::{DeviceName, Graph, Name, Node, NodeId, Place, Value};
use rustc_hash::FxHashMap;

use super::Catalog;
use super::group::Group;
use super::place::Seat;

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
        let node = Node { device, ..self.source[id].with_reads(|value| self.follow(value, free)) };
        self.graph.push(node)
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
    let (inputs, outputs) = (source.inputs.clone(), source.outputs.clone());
    let graph = Graph { facts: source.facts.clone(), fresh_symbols: source.fresh_symbols, ..Graph::default() };
    let mut writer = Writer { source, graph, moved: vec![None; seats.len()], copies: FxHashMap::default() };
    for (id, _) in source.iter().filter(|(_, node)| node.is_leaf()) {
        writer.moved[id.index()] = Some(writer.write(id, None, None));
    }
    let evaluated = Place::on(DeviceName::evaluator()).label();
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
    let follow = |value| writer.follow(value, evaluated);
    let inputs = inputs.into_iter().map(|input| rulec_ir::Input { value: follow(input.value), ..input }).collect();
    let outputs =
        outputs.into_iter().map(|output| rulec_ir::Output { value: follow(output.value), ..output }).collect();
    (Graph { inputs, outputs, ..writer.graph }, writer.moved)
}

//! Gathers seats into groups, in an order in which they can run.
//!
//! Each op joins the first group of its device that comes no earlier than all that it needs. Every edge then leads to
//! the same group or a later one, so there can be no cycle, and nothing has to search for one.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use rulec_ir::{DeviceName, Dim, Graph, Info, Name, NodeId, Place};
use rustc_hash::{FxHashMap, FxHashSet};

use super::seat::Seat;
use crate::error::{PassError, Result};

pub struct Group {
    /// It has a cluster only if the user marked it, and no device if its members each run alone.
    pub place: Place,
    pub members: Vec<NodeId>,
    /// What had to run after the group of the same device before it. With none, that group was full.
    pub cause: Option<NodeId>,
    pub is_too_small: bool,
}

/// For each node, the seated nodes that must run before it: its operands, the last effect, and whatever gave a
/// data-dependent size that it mentions.
fn needs(graph: &Graph, seats: &[Option<Seat>]) -> Vec<Vec<NodeId>> {
    let (mut last_effect, mut sources, mut needs) = (None, FxHashMap::default(), vec![]);
    for (id, node) in graph.iter() {
        let own = std::cell::RefCell::new(Vec::from_iter(node.reads().map(|value| value.node)));
        own.borrow_mut().extend(if node.effect { last_effect.replace(id) } else { None });
        node.attrs.any_dim(&|dim| {
            dim.visit_symbols(&mut |symbol| own.borrow_mut().extend(sources.get(&symbol)));
            false
        });
        for dim in node.results.iter().flat_map(Info::all_dims).filter(|dim| Dim::has_fresh_symbol(dim)) {
            dim.visit_symbols(&mut |symbol| {
                if Dim::from(symbol).has_fresh_symbol() {
                    sources.entry(symbol).or_insert(id);
                }
            });
        }
        needs.push(own.into_inner().into_iter().filter(|need| seats[need.index()].is_some()).collect());
    }
    needs
}

/// The seated nodes in an order in which they can run: each alone, or a whole marked cluster together.
fn units(graph: &Graph, seats: &[Option<Seat>], needs: &[Vec<NodeId>]) -> Result<Vec<Vec<NodeId>>> {
    let marked = |id: NodeId| seats[id.index()].as_ref().filter(|seat| seat.joins)?.marked;
    let (mut units, mut unit_of) = (Vec::<Vec<NodeId>>::new(), vec![0; seats.len()]);
    let mut named = FxHashMap::<Name, usize>::default();
    for (id, _) in graph.iter().filter(|(id, _)| seats[id.index()].is_some()) {
        let unit = marked(id).map_or(units.len(), |name| *named.entry(name).or_insert(units.len()));
        units.resize(units.len().max(unit + 1), vec![]);
        units[unit].push(id);
        unit_of[id.index()] = unit;
    }
    let outer_needs = |unit: usize| {
        let (all, unit_of) = (units[unit].iter().flat_map(|id| &needs[id.index()]), &unit_of);
        all.filter(move |need| unit_of[need.index()] != unit)
    };
    let (mut waiting, mut users) = (vec![0; units.len()], vec![vec![]; units.len()]);
    for (unit, waiting) in waiting.iter_mut().enumerate() {
        *waiting = outer_needs(unit).inspect(|need| users[unit_of[need.index()]].push(unit)).count();
    }
    let mut ready: BinaryHeap<_> = (0..units.len()).filter(|&unit| waiting[unit] == 0).map(Reverse).collect();
    let mut order = vec![];
    while let Some(Reverse(unit)) = ready.pop() {
        order.push(units[unit].clone());
        for &user in &users[unit] {
            waiting[user] -= 1;
            ready.extend((waiting[user] == 0).then_some(Reverse(user)));
        }
    }
    let Some(stuck) = waiting.iter().position(|&count| count > 0) else { return Ok(order) };
    // Each unit that is left waits for another, so going back comes to a cycle, and that holds a marked cluster.
    let before =
        |id: &NodeId| outer_needs(unit_of[id.index()]).copied().find(|need| waiting[unit_of[need.index()]] > 0);
    let (mut walk, mut seen) = (std::iter::successors(Some(units[stuck][0]), before), FxHashSet::default());
    walk.find(|id| !seen.insert(unit_of[id.index()]));
    let found = walk.find_map(|id| marked(id).zip(before(&id)));
    let (cluster, outside) = found.expect("only a marked cluster can close a cycle");
    Err(PassError::ClusterCycle { cluster, through: graph[outside].describe() })
}

pub fn group(graph: &Graph, seats: &[Option<Seat>], largest: Option<usize>) -> Result<Vec<Group>> {
    let needs = needs(graph, seats);
    let units = units(graph, seats, &needs)?;
    let place_of = |id: NodeId| match &seats[id.index()] {
        Some(seat) if seat.joins => Place { device: Some(seat.device), cluster: seat.marked },
        _ => Place::default(),
    };
    let new = |place, cause| Group { place, members: vec![], cause, is_too_small: false };
    let (mut groups, mut sizes, mut group_of) = (vec![new(Place::default(), None)], vec![0], vec![0; seats.len()]);
    // By device, the groups that have room.
    let mut open: FxHashMap<Option<DeviceName>, BTreeSet<usize>> = [(None, [0].into())].into_iter().collect();
    for unit in &units {
        let place = place_of(unit[0]);
        let latest_need = unit.iter().flat_map(|id| &needs[id.index()]).max_by_key(|need| group_of[need.index()]);
        let (earliest, open) =
            (latest_need.map_or(0, |need| group_of[need.index()]), open.entry(place.device).or_default());
        let at = open.range(earliest..).next().copied().filter(|_| place.cluster.is_none()).unwrap_or_else(|| {
            groups.push(new(place, latest_need.copied().filter(|need| place_of(*need) != place)));
            sizes.push(0);
            open.extend(place.cluster.is_none().then_some(groups.len() - 1));
            groups.len() - 1
        });
        sizes[at] += 1;
        if place.device.is_some() && largest.is_some_and(|largest| sizes[at] >= largest) {
            open.remove(&at);
        }
        unit.iter().for_each(|id| group_of[id.index()] = at);
    }
    // Each op then moves as late as it can, so that it fuses into its users and clusters that need not be apart merge.
    let mut latest = vec![groups.len(); seats.len()];
    for &id in units.iter().flatten().rev() {
        if let (Place { device: device @ Some(_), cluster: None }, None) = (place_of(id), largest) {
            group_of[id.index()] = *open[&device].range(..=latest[id.index()]).next_back().expect("its own is one");
        }
        needs[id.index()].iter().for_each(|need| latest[need.index()] = latest[need.index()].min(group_of[id.index()]));
    }
    units.iter().flatten().for_each(|&id| groups[group_of[id.index()]].members.push(id));
    groups.retain(|group| !group.members.is_empty());
    Ok(groups)
}

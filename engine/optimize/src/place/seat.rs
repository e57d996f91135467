//! A device for each op.

use indexmap::IndexMap;
use itertools::Itertools;
use rulec_dsl::Trait;
use rulec_ir::{DeviceName, Dim, Graph, Name, Node, NodeId, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::policy::{Catalog, Policy};
use crate::edges::connected_parts;
use crate::error::{PassError, Result};
use crate::search::cost::CostModel;

/// A copy between the host and an accelerator, in the nanoseconds of the cost model: 10 µs, and then 8 GB/s.
const COPY_OVERHEAD: u64 = 10_000;
const COPIED_BYTES_PER_UNIT: u64 = 8;

/// Where an op runs.
#[derive(Clone)]
pub struct Seat {
    pub device: DeviceName,
    /// The device that it asked for or was given, whether or not that can run it. Its regions start from this.
    pub wanted: DeviceName,
    /// Whether it can be in a cluster.
    pub joins: bool,
    /// The cluster that the user put it in.
    pub marked: Option<Name>,
    /// Whether nothing chose its device.
    by_default: bool,
    /// Why it is not where it asked to be, or in no cluster.
    pub reasons: Vec<String>,
}

impl Seat {
    fn leave_out(&mut self, device: DeviceName, reason: impl Into<String>) {
        (self.device, self.joins) = (device, false);
        self.reasons.push(reason.into());
    }
}

/// The one device for nodes that must run together: an accelerator before the CPU, and never two of either.
fn pick(devices: impl IntoIterator<Item = DeviceName>) -> Result<Option<DeviceName>, [DeviceName; 2]> {
    let (accelerators, hosts): (Vec<_>, Vec<_>) = devices.into_iter().unique().partition(|name| name.is_accelerator());
    match (&accelerators[..], &hosts[..]) {
        (&[a, b, ..], _) | (_, &[a, b, ..]) => Err([a, b]),
        _ => Ok(accelerators.first().or(hosts.first()).copied()),
    }
}

/// It serves a graph and its regions, which share the fuel.
pub struct Seating<'a> {
    pub catalog: &'a dyn Catalog,
    pub policy: &'a Policy,
    pub costs: CostModel<'a>,
    pub fuel: Option<usize>,
    /// A model that goes to one device is not weighed against its copies.
    pub is_split: bool,
}

impl Seating<'_> {
    /// A leaf has no seat. Nor has an op that needs only constants and sizes, since each cluster gets its own copy.
    pub fn seats(&mut self, graph: &Graph, default: DeviceName) -> Result<Vec<Option<Seat>>> {
        let marked = self.marked_devices(graph, default)?;
        let mut seats: Vec<Option<Seat>> = Vec::with_capacity(graph.nodes.len());
        for node in &graph.nodes {
            let is_free = !node.effect
                && node.attrs.regions().next().is_none()
                && !node.attrs.any_dim(&Dim::has_fresh_symbol)
                && node.results.iter().all(|info| info.ty.as_tensor().is_some_and(|ty| !ty.size().has_fresh_symbol()))
                && node.reads().all(|value| seats[value.node.index()].is_none() && !graph[value.node].is_input());
            let needs_seat = !node.is_leaf() && !is_free;
            seats.push(needs_seat.then(|| self.seat(graph, node, default, &marked, &seats)).transpose()?);
        }
        if self.is_split {
            self.recall_cheap_parts(graph, &mut seats);
        }
        Ok(seats)
    }

    fn marked_devices(&self, graph: &Graph, default: DeviceName) -> Result<FxHashMap<Name, DeviceName>> {
        let mut named: IndexMap<Name, Vec<DeviceName>> = IndexMap::new();
        for node in graph.ops() {
            let place = self.policy.wanted(node)?;
            let Some(name) = place.cluster else { continue };
            let device = place.device.and_then(|device| self.catalog.find(device));
            named.entry(name).or_default().extend(device);
        }
        let chosen = |(name, devices)| match pick(devices) {
            Ok(device) => Ok((name, device.unwrap_or(default))),
            Err([a, b]) => Err(PassError::ClusterOnTwoDevices(name, a, b)),
        };
        named.into_iter().map(chosen).collect()
    }

    /// An op that only moves data stays on the accelerator that all its operands are on.
    fn inherited(&self, graph: &Graph, node: &Node, seats: &[Option<Seat>]) -> Option<DeviceName> {
        let source = |value: Value| match &seats[value.node.index()] {
            Some(seat) => Some(Some(seat.device).filter(|_| !seat.by_default)),
            // A variable's value is an input, with the device of its handle.
            None if graph[value.node].is_input() => {
                let named = rulec_ir::Place::of(&graph[value.node]).ok().and_then(|place| place.device);
                Some(named.and_then(|name| self.catalog.find(name)))
            }
            None => None,
        };
        let device = node.reads().filter_map(source).all_equal_value().ok()??;
        let follows = device.is_accelerator() && self.costs.library.op_is(node.op, Trait::Movement);
        (follows && self.catalog.refusal(device, graph, node).is_none()).then_some(device)
    }

    fn seat(
        &mut self,
        graph: &Graph,
        node: &Node,
        default: DeviceName,
        marked: &FxHashMap<Name, DeviceName>,
        seats: &[Option<Seat>],
    ) -> Result<Seat> {
        let (place, mut reasons) = (self.policy.wanted(node)?, vec![]);
        let named = place.device.and_then(|name| self.catalog.find(name));
        if let (Some(missing), None) = (place.device, named) {
            reasons.push(format!("there is no device `{missing}`"));
        }
        let chosen = place.cluster.map(|name| marked[&name]).or(named).or_else(|| self.inherited(graph, node, seats));
        let (device, evaluator) = (chosen.unwrap_or(default), DeviceName::EVALUATOR);
        let by_default = chosen.is_none();
        let mut seat = Seat { device, wanted: device, joins: true, marked: place.cluster, by_default, reasons };
        if device == evaluator {
            seat.leave_out(evaluator, "it is placed on `reference`");
            return Ok(seat);
        }
        let mut refusal = self.catalog.refusal(device, graph, node);
        if let (Some(cluster), Some(why)) = (place.cluster, &refusal) {
            return Err(PassError::ClusterRefuses { cluster, node: node.describe(), why: why.clone() });
        }
        if let Some(reason) = refusal.take_if(|_| !self.catalog.compiles(device)) {
            seat.device = DeviceName::HOST;
            seat.reasons.extend((!by_default).then_some(reason));
            refusal = self.catalog.refusal(seat.device, graph, node);
        }
        match (refusal, self.fuel.as_mut()) {
            _ if !self.policy.compiles && self.catalog.compiles(seat.device) => {
                seat.leave_out(evaluator, "compilation is off")
            }
            (_, Some(0)) => seat.leave_out(evaluator, "the fuel is spent"),
            (refusal, fuel) => {
                fuel.into_iter().for_each(|fuel| *fuel -= 1);
                refusal.into_iter().for_each(|reason| seat.leave_out(seat.device, reason));
            }
        }
        Ok(seat)
    }

    /// Gives the host each connected part that is on an accelerator only by default, and that the host would finish
    /// in the time of its copies.
    fn recall_cheap_parts(&self, graph: &Graph, seats: &mut [Option<Seat>]) {
        let away = |id: NodeId| {
            seats[id.index()].as_ref().filter(|seat| seat.joins && seat.device.is_accelerator()).map(|seat| seat.device)
        };
        let parts = connected_parts(graph, |reader, value| away(reader).is_some() && away(value.node) == away(reader));
        // For each part, by its root: the host's time, and what crosses its border.
        let (mut work, mut crossing) = (vec![0u64; seats.len()], FxHashSet::default());
        crossing.extend(graph.output_values().map(|value| (parts[value.node.index()], value)));
        for (id, node) in graph.iter() {
            let (Some(seat), part) = (&seats[id.index()], parts[id.index()]) else { continue };
            let is_computed = |value: &Value| seats[value.node.index()].is_some() || graph[value.node].is_input();
            for value in node.reads().filter(is_computed).filter(|value| parts[value.node.index()] != part) {
                crossing.extend([(part, value), (parts[value.node.index()], value)]);
            }
            let movable = seat.by_default
                && away(id).is_some()
                && self.catalog.refusal(DeviceName::HOST, graph, node).is_none()
                && self.policy.compiles;
            let cost = movable.then(|| self.costs.node_cost(graph, node)).flatten();
            work[part] = work[part].saturating_add(cost.unwrap_or(u64::MAX));
        }
        let mut copies = vec![0u64; seats.len()];
        for (part, value) in crossing {
            let time = COPY_OVERHEAD + self.costs.sizes.bytes(&graph[value]) / COPIED_BYTES_PER_UNIT;
            copies[part] = copies[part].saturating_add(time);
        }
        for (seat, part) in seats.iter_mut().zip(parts).filter(|(_, part)| work[*part] < copies[*part]) {
            let Some(seat) = seat else { continue };
            let [work, copies] = [work[part], copies[part]].map(|time| time.div_ceil(1000));
            let device = std::mem::replace(&mut seat.device, DeviceName::HOST);
            seat.reasons.push(format!("the copies to and from `{device}` cost {copies} µs, and the work {work} µs"));
        }
    }
}

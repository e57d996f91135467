//! Placement and clustering: which device runs each op, and which ops are compiled together.
//!
//! [`place`] gives each op a seat, [`group`] gathers the seats into clusters, and [`label`] writes the graph out in the
//! order in which they run, with each node's cluster in its `device`. A session outlines the nodes of one label.

mod group;
mod label;
mod place;
mod report;

use std::sync::Arc;

use rulec_dsl::Library;
use rulec_dsl::ast::Objective;
use rulec_ir::{Attr, DeviceName, Graph, Name, Node, OpError, Place, Region};

use crate::cost::{CostModel, Profile, Sizes};
pub use report::{Boundary, Cluster, Clustering, Note};

/// What placement asks of a session's devices.
pub trait Catalog {
    /// The device that a name means, if the session has it.
    fn find(&self, name: DeviceName) -> Option<DeviceName>;

    /// Whether it takes compiled code. One that does not has a kernel for each op that it takes.
    fn compiles(&self, device: DeviceName) -> bool;

    /// Why a node cannot be part of a program for a device that was found.
    fn refusal(&self, device: DeviceName, graph: &Graph, node: &Node) -> Option<String>;
}

#[derive(Clone, Debug)]
pub struct Policy {
    /// For the nodes that name no device, or one that is missing.
    pub default: DeviceName,
    /// The name of an op or a node, and where it goes. The last that fits a node counts.
    pub placed: Vec<(String, Place)>,
    /// If not, only a device with kernels of its own gets clusters.
    pub compiles: bool,
    /// How many ops may join a cluster.
    pub fuel: Option<usize>,
    pub smallest: usize,
    pub largest: Option<usize>,
    pub typical: Vec<(String, usize)>,
}

impl Policy {
    fn wanted(&self, node: &Node) -> Result<Place, OpError> {
        let own = Place::of(node)?;
        Ok(match self.placed.iter().rfind(|(name, _)| is_called(node, name)) {
            Some((_, place)) => Place { device: place.device.or(own.device), cluster: place.cluster.or(own.cluster) },
            None => own,
        })
    }
}

fn is_called(node: &Node, name: &str) -> bool {
    node.op.strip_suffix(name).is_some_and(|dialect| dialect.is_empty() || dialect.ends_with('.'))
        || node.origin.name.iter().chain(&node.origin.results).any(|own| **own == *name)
}

pub struct Clusterer<'a> {
    pub library: &'a Library,
    pub catalog: &'a dyn Catalog,
    pub policy: &'a Policy,
}

/// What a graph shares with its regions.
struct Progress<'a> {
    costs: CostModel<'a>,
    fuel: Option<usize>,
    /// A model that goes to one device is not weighed against its copies.
    is_split: bool,
    report: Clustering,
}

impl Clusterer<'_> {
    /// Whether all of it goes to the default device, to be compiled in as few programs as it can be. Such a graph needs
    /// no labels.
    pub fn is_plain(&self, graph: &Graph) -> Result<bool, OpError> {
        let Policy { default, compiles, fuel, smallest, largest, .. } = *self.policy;
        let mut plain = compiles && self.catalog.compiles(default) && (fuel, largest) == (None, None) && smallest <= 1;
        // An input that stands for a variable has that variable's device.
        let variables = graph.nodes.iter().filter(|node| node.is_input() && node.device.is_some());
        for node in all_ops(graph).into_iter().chain(variables) {
            let Place { device, cluster } = self.policy.wanted(node)?;
            let found = device.and_then(|name| self.catalog.find(name));
            plain &= cluster.is_none() && found.is_none_or(|device| device == default);
        }
        Ok(plain)
    }

    /// What was asked for and cannot be had.
    pub fn warnings(&self, graph: &Graph) -> Vec<String> {
        let (ops, mut warnings) = (all_ops(graph), vec![]);
        let idle = self.policy.placed.iter().filter(|(name, _)| !ops.iter().any(|node| is_called(node, name)));
        warnings.extend(idle.map(|(name, _)| format!("nothing was placed: the optimised model has no `{name}`")));
        let mut names: Vec<Name> = ops.iter().filter_map(|node| node.device).collect();
        names.sort();
        names.dedup();
        // A TensorFlow model names the devices that it was trained on.
        let devices = names.iter().filter(|name| !name.starts_with('/')).filter_map(|name| name.parse().ok());
        for device in devices.filter_map(|place: Place| place.device) {
            if self.catalog.find(device).is_none() {
                warnings.push(format!("there is no device `{device}`, so its ops run on `{}`", self.policy.default));
            }
        }
        warnings
    }

    /// The same computation, with a label on every op.
    pub fn cluster(&self, graph: &Graph) -> Result<(Graph, Clustering), OpError> {
        let sizes = Sizes::new(graph, &self.policy.typical)?;
        let costs =
            CostModel { library: self.library, sizes: &sizes, objective: Objective::Latency, profile: Profile::CPU };
        let mut progress =
            Progress { costs, fuel: self.policy.fuel, is_split: !self.is_plain(graph)?, report: Clustering::default() };
        let labelled = self.cluster_in(graph, self.policy.default, &mut progress)?;
        Ok((labelled, progress.report))
    }

    fn cluster_in(&self, graph: &Graph, default: DeviceName, progress: &mut Progress) -> Result<Graph, OpError> {
        let seats = self.place(graph, default, progress)?;
        let mut groups = group::group(graph, &seats, self.policy.largest)?;
        for group in &mut groups {
            let is_compiled = |device| self.catalog.compiles(device);
            group.is_too_small = group.members.len() < self.policy.smallest
                && group.place.cluster.is_none()
                && group.place.device.is_some_and(is_compiled);
        }
        let places = progress.report.name_clusters(graph, &groups);
        let (mut labelled, moved) = label::label(graph, &seats, &groups, &places, self.catalog);
        let mut inner_notes = vec![];
        for (seat, id) in seats.iter().zip(&moved).filter_map(|(seat, id)| Some((seat.as_ref()?, (*id)?))) {
            let node = &mut labelled.nodes[id.index()];
            for (name, region) in node.attrs.clone().regions().filter(|_| seat.device != DeviceName::evaluator()) {
                let outer_notes = std::mem::take(&mut progress.report.notes);
                let inner = self.cluster_in(&region.graph, seat.wanted, progress)?;
                inner_notes.extend(std::mem::replace(&mut progress.report.notes, outer_notes));
                node.attrs.set(name, Attr::Region(Region { graph: inner.into(), captures: region.captures }));
            }
        }
        progress.report.explain(graph, &seats, &groups, &places, &moved, progress.costs.sizes);
        progress.report.notes.extend(inner_notes.into_iter().map(|note| Note { node: None, ..note }));
        Ok(labelled)
    }
}

/// Those of its regions too.
fn all_ops(graph: &Graph) -> Vec<&Node> {
    let mut ops: Vec<&Node> = graph.ops().collect();
    let mut next = 0;
    while let Some(&node) = ops.get(next) {
        ops.extend(node.attrs.regions().flat_map(|(_, region)| region.graph.ops()));
        next += 1;
    }
    ops
}

/// Maps the `device` of every node, in regions too.
pub fn relabel(graph: &mut Graph, map: &dyn Fn(Option<Name>) -> Option<Name>) {
    graph.nodes.iter_mut().for_each(|node| relabel_node(node, map));
}

pub(crate) fn relabel_node(node: &mut Node, map: &dyn Fn(Option<Name>) -> Option<Name>) {
    node.device = map(node.device);
    let changes = |region: &Region| all_ops(&region.graph).iter().any(|inner| map(inner.device) != inner.device);
    let changing = node.attrs.regions().filter(|(_, region)| changes(region));
    for (name, mut region) in changing.map(|(name, region)| (name, region.clone())).collect::<Vec<_>>() {
        relabel(Arc::make_mut(&mut region.graph), map);
        node.attrs.set(name, Attr::Region(region));
    }
}

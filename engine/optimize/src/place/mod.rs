//! Placement and clustering: which device runs each op, and which ops are compiled together.
//!
//! `seat` gives each op a device, `group` gathers the seats into clusters, and `label` writes the graph out in the
//! order in which they run, with each node's cluster in its `device`. A session outlines the nodes of one label.

mod batch;
mod group;
mod label;
mod policy;
mod replicas;
mod report;
mod rows;
mod seat;

use itertools::Itertools;
use rulec_dsl::Library;
use rulec_ir::{Attr, DeviceName, Graph, Place, Rates, Region};

use crate::error::Result;
use crate::search::cost::{CostModel, Objective};
use crate::search::sizes::Sizes;
pub use batch::split_batch;
use label::all_ops;
pub use label::relabel;
use policy::is_called;
pub use policy::{Catalog, Policy};
pub(crate) use replicas::expand_replicas;
pub use report::{Boundary, Cluster, Clustering, Note};
use seat::Seating;

pub struct Clusterer<'a> {
    pub library: &'a Library,
    pub catalog: &'a dyn Catalog,
    pub policy: &'a Policy,
}

impl Clusterer<'_> {
    /// Whether all of it goes to the default device, to be compiled in as few programs as it can be. Such a graph needs
    /// no labels.
    pub fn is_plain(&self, graph: &Graph) -> Result<bool> {
        let Policy { default, compiles, fuel, smallest, largest, .. } = *self.policy;
        let mut plain = compiles && self.catalog.compiles(default) && (fuel, largest) == (None, None) && smallest <= 1;
        // An input that stands for a variable has that variable's device.
        let variables = graph.nodes.iter().filter(|node| node.is_input() && node.device.is_some());
        for node in all_ops(graph).chain(variables) {
            let Place { device, cluster } = self.policy.wanted(node)?;
            let found = device.and_then(|name| self.catalog.find(name));
            plain &= cluster.is_none() && found.is_none_or(|device| device == default);
        }
        Ok(plain)
    }

    /// What was asked for and cannot be had.
    pub fn warnings(&self, graph: &Graph) -> Vec<String> {
        let (ops, mut warnings) = (all_ops(graph).collect_vec(), vec![]);
        let idle = self.policy.placed.iter().filter(|(name, _)| !ops.iter().any(|node| is_called(node, name)));
        warnings.extend(idle.map(|(name, _)| format!("nothing was placed: the optimised model has no `{name}`")));
        let names = ops.iter().filter_map(|node| node.device).sorted().dedup();
        // A TensorFlow model names the devices that it was trained on.
        let devices = names.filter(|name| !name.starts_with('/')).filter_map(|name| name.parse().ok());
        for device in devices.filter_map(|place: Place| place.device) {
            if self.catalog.find(device).is_none() {
                warnings.push(format!("there is no device `{device}`, so its ops run on `{}`", self.policy.default));
            }
        }
        warnings
    }

    /// The same computation, with a label on every op.
    pub fn cluster(&self, graph: &Graph) -> Result<(Graph, Clustering)> {
        let sizes = Sizes::new(graph, &self.policy.typical)?;
        let costs = CostModel::new(self.library, &sizes, Objective::Latency, Rates::NOTIONAL);
        let Clusterer { catalog, policy, .. } = *self;
        let mut seating = Seating { catalog, policy, costs, fuel: policy.fuel, is_split: !self.is_plain(graph)? };
        let mut report = Clustering::default();
        Ok((self.cluster_in(graph, policy.default, &mut seating, &mut report)?, report))
    }

    fn cluster_in(
        &self,
        graph: &Graph,
        default: DeviceName,
        seating: &mut Seating,
        report: &mut Clustering,
    ) -> Result<Graph> {
        let seats = seating.seats(graph, default)?;
        let mut groups = group::group(graph, &seats, self.policy.largest)?;
        for group in groups.iter_mut().filter(|group| group.members.len() < self.policy.smallest) {
            let Place { device, cluster } = group.place;
            group.is_too_small = cluster.is_none() && device.is_some_and(|device| self.catalog.compiles(device));
        }
        let places = report.name_clusters(graph, &groups);
        let (mut labelled, moved) = label::label(graph, &seats, &groups, &places, self.catalog);
        let mut inner_notes = vec![];
        for (seat, id) in seats.iter().zip(&moved).filter_map(|(seat, id)| Some((seat.as_ref()?, (*id)?))) {
            let node = &mut labelled.nodes[id.index()];
            for (name, region) in node.attrs.clone().regions().filter(|_| seat.device != DeviceName::EVALUATOR) {
                let outer_notes = std::mem::take(&mut report.notes);
                let inner = self.cluster_in(&region.graph, seat.wanted, seating, report)?;
                inner_notes.extend(std::mem::replace(&mut report.notes, outer_notes));
                node.attrs.set(name, Attr::Region(Region { graph: inner.into(), captures: region.captures }));
            }
        }
        report.explain(graph, &seats, &groups, &places, &moved, seating.costs.sizes);
        report.notes.extend(inner_notes.into_iter().map(|note| Note { node: None, ..note }));
        Ok(labelled)
    }
}

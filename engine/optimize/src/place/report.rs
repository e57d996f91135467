//! The clusters of a graph, and why they are not fewer or larger.

use std::collections::BTreeMap;
use std::fmt;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use rulec_ir::{DeviceName, Graph, Name, NodeId, Place, Value};

use super::group::Group;
use super::seat::Seat;
use crate::search::sizes::Sizes;

#[derive(Debug, Default)]
pub struct Clustering {
    /// Those of the graph in the order in which they run, then those of its regions.
    pub clusters: Vec<Cluster>,
    pub notes: Vec<Note>,
    pub boundaries: Vec<Boundary>,
}

#[derive(Debug)]
pub struct Cluster {
    pub name: Name,
    pub device: DeviceName,
    /// How many nodes of each op it has, apart from its copies of those that need only constants and sizes.
    pub ops: BTreeMap<Name, usize>,
}

/// Why an op is in no cluster, or not on the device that it was meant for.
#[derive(Debug)]
pub struct Note {
    /// In the labelled graph; none if it is in a region.
    pub node: Option<NodeId>,
    pub subject: String,
    pub is_left_out: bool,
    pub reason: String,
}

/// Why a cluster is not one with another that it reads from.
#[derive(Debug)]
pub struct Boundary {
    pub from: Name,
    pub to: Name,
    pub reason: String,
}

impl Clustering {
    /// Adds the groups that are clusters, and gives their places.
    pub(super) fn name_clusters(&mut self, graph: &Graph, groups: &[Group]) -> Vec<Option<Place>> {
        let add = |group: &Group| {
            let device = group.place.device.filter(|_| !group.is_too_small)?;
            let name =
                group.place.cluster.unwrap_or_else(|| format!("cluster_{}", self.clusters.len()).as_str().into());
            let ops = group.members.iter().map(|&id| graph[id].op).counts().into_iter().collect();
            self.clusters.push(Cluster { name, device, ops });
            Some(Place { device: Some(device), cluster: Some(name) })
        };
        groups.iter().map(add).collect()
    }

    pub(super) fn explain(
        &mut self,
        graph: &Graph,
        seats: &[Option<Seat>],
        groups: &[Group],
        places: &[Option<Place>],
        moved: &[Option<NodeId>],
        sizes: &Sizes,
    ) {
        let (mut group_of, mut crossing) = (vec![None; seats.len()], IndexMap::<_, IndexSet<Value>>::new());
        for (at, (group, place)) in groups.iter().zip(places).enumerate() {
            for &id in &group.members {
                group_of[id.index()] = place.map(|_| at);
                for value in graph[id].reads() {
                    let edge = group_of[value.node.index()].zip(group_of[id.index()]).filter(|(from, to)| from != to);
                    edge.into_iter().for_each(|edge| _ = crossing.entry(edge).or_default().insert(value));
                }
                let small = group.is_too_small.then(|| format!("its cluster would have only {}", group.members.len()));
                let reason = seats[id.index()].iter().flat_map(|seat| &seat.reasons).chain(&small).join(", and ");
                if !reason.is_empty() {
                    let (node, subject) = (moved[id.index()], graph[id].describe().to_string());
                    self.notes.push(Note { node, subject, is_left_out: place.is_none(), reason });
                }
            }
        }
        for ((first, second), values) in crossing {
            let [(a, from), (b, to)] =
                [first, second].map(|at| (&groups[at], places[at].and_then(|place| place.cluster)));
            let reason = match (a.place.cluster.or(b.place.cluster), b.cause) {
                _ if a.place.device != b.place.device => {
                    let bytes = values.iter().map(|&value| sizes.bytes(&graph[value])).fold(0, u64::saturating_add);
                    format!("they are on different devices; {bytes} bytes cross at the typical sizes")
                }
                (Some(name), _) => format!("`{name}` holds exactly the nodes that were marked"),
                (None, Some(cause)) => format!("{} runs between them", graph[cause].describe()),
                (None, None) => "together they would pass the limit on a cluster's size".into(),
            };
            self.boundaries.extend(from.zip(to).map(|(from, to)| Boundary { from, to, reason }));
        }
    }
}

impl fmt::Display for Clustering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "clusters: {}", self.clusters.len())?;
        for Cluster { name, device, ops } in &self.clusters {
            let mut ops = ops.iter().map(|(op, count)| format!("{count} {}", op.strip_prefix("onnx.").unwrap_or(op)));
            writeln!(f, "  {name} on {device}: {}", ops.join(", "))?;
        }
        for (title, is_left_out) in [("left out", true), ("moved", false)] {
            let notes = self.notes.iter().filter(|note| note.is_left_out == is_left_out).collect_vec();
            if !notes.is_empty() {
                writeln!(f, "{title}: {}", notes.len())?;
            }
            notes.iter().try_for_each(|note| writeln!(f, "  {}: {}", note.subject, note.reason))?;
        }
        if !self.boundaries.is_empty() {
            writeln!(f, "not merged: {}", self.boundaries.len())?;
        }
        self.boundaries.iter().try_for_each(|edge| writeln!(f, "  {} and {}: {}", edge.from, edge.to, edge.reason))
    }
}

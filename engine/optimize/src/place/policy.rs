//! What placement is given: the devices, and the user's wishes.

use rulec_ir::{DeviceName, Graph, Node, OpError, Place};

/// What placement asks of a session's devices.
pub trait Catalog {
    /// The device that a name means, if the session has it.
    fn find(&self, name: DeviceName) -> Option<DeviceName>;

    /// Whether it takes compiled code. One that does not has a kernel for each op that it takes.
    fn compiles(&self, device: DeviceName) -> bool;

    /// Why a node cannot be part of a program for a device that was found.
    fn refusal(&self, device: DeviceName, graph: &Graph, node: &Node) -> Option<String>;
}

#[derive(Clone, Debug, Hash)]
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
    pub(super) fn wanted(&self, node: &Node) -> Result<Place, OpError> {
        let own = Place::of(node)?;
        Ok(match self.placed.iter().rfind(|(name, _)| is_called(node, name)) {
            Some((_, place)) => Place { device: place.device.or(own.device), cluster: place.cluster.or(own.cluster) },
            None => own,
        })
    }
}

pub fn is_called(node: &Node, name: &str) -> bool {
    node.op.strip_suffix(name).is_some_and(|dialect| dialect.is_empty() || dialect.ends_with('.'))
        || node.origin.name.iter().chain(&node.origin.results).any(|own| **own == *name)
}

//! A session's devices, and where its ops go.

use std::sync::Arc;

use rulec_codegen::gpu::Gpu;
use rulec_dsl::Library;
use rulec_ir::{DeviceName, Graph, Node, Place};
use rulec_optimize::place::{Catalog, Clusterer, Clustering, Policy, relabel};
use rulec_optimize::{PassError, Purpose, split_batch};

use crate::devices::Devices;

#[derive(Clone)]
pub struct Placement {
    pub devices: Arc<Devices>,
    pub policy: Policy,
    /// Empty unless the batch is split.
    pub replicas: Vec<Place>,
}

struct Known<'a>(&'a Library, &'a Devices);

impl Catalog for Known<'_> {
    fn find(&self, name: DeviceName) -> Option<DeviceName> {
        self.1.find(name)
    }

    fn compiles(&self, device: DeviceName) -> bool {
        self.1.compiles(device)
    }

    fn refusal(&self, device: DeviceName, graph: &Graph, node: &Node) -> Option<String> {
        self.1.refusal(self.0, device, graph, node)
    }
}

impl Placement {
    /// What the passes are to tune for.
    pub fn purpose(&self) -> Purpose<'static> {
        if self.policy.default.is_gpu() { Purpose::Gpu(Gpu::RATES) } else { Purpose::Cpu(self.devices.host_rates) }
    }

    fn with_clusterer<T>(&self, library: &Library, work: impl FnOnce(Clusterer) -> T) -> T {
        work(Clusterer { library, catalog: &Known(library, &self.devices), policy: &self.policy })
    }

    /// Whether an optimised graph goes to one device, with nothing said of its clusters.
    pub fn is_plain(&self, library: &Library, graph: &Graph) -> Result<bool, PassError> {
        Ok(self.replicas.is_empty() && self.with_clusterer(library, |clusterer| clusterer.is_plain(graph))?)
    }

    pub fn warnings(&self, library: &Library, graph: &Graph) -> Vec<String> {
        self.with_clusterer(library, |clusterer| clusterer.warnings(graph))
    }

    pub fn cluster(&self, library: &Library, graph: &Graph) -> Result<(Graph, Clustering), PassError> {
        let split = (!self.replicas.is_empty()).then(|| split_batch(library, graph, &self.replicas)).transpose()?;
        self.with_clusterer(library, |clusterer| clusterer.cluster(split.as_ref().unwrap_or(graph)))
    }

    /// An optimised graph as a session takes it: with labels on all its ops, or on none.
    pub fn label(&self, library: &Library, mut graph: Graph) -> Result<Graph, PassError> {
        if !self.is_plain(library, &graph)? {
            return Ok(self.cluster(library, &graph)?.0);
        }
        relabel(&mut graph, &|_| None);
        Ok(graph)
    }
}

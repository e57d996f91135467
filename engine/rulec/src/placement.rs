//! A session's devices, and where its ops go.

use std::sync::Arc;

use rulec_dsl::Library;
use rulec_formats::windowed;
use rulec_ir::{DeviceName, Graph, Node, OpError, Place, refuse};
use rulec_optimize::cluster::{Catalog, Clusterer, Clustering, Policy, relabel};
use rulec_optimize::split_batch;
use rulec_runtime::cpu::{Compiler, ObjectStore, Target};
use rulec_runtime::{Devices, Plugin};

use crate::{Device, Jit, Model, Numerics, SessionOptions};

/// More would only exhaust the system.
const MAX_REPLICAS: usize = 1024;

#[derive(Clone)]
pub struct Placement {
    pub devices: Arc<Devices>,
    pub host: Arc<Compiler>,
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

pub fn allows_tf32(model: &Model) -> bool {
    model.passes.options.numerics == Numerics::Lossy
}

impl Placement {
    pub fn new(
        model: &Model,
        options: &SessionOptions,
        objects: Option<Box<dyn ObjectStore>>,
    ) -> Result<Placement, OpError> {
        let default = match &options.device {
            Device::Cpu => DeviceName::host(),
            Device::Reference => DeviceName::evaluator(),
            Device::Cuda => DeviceName::first("cuda"),
            Device::CudaSim => DeviceName::first("cuda-sim"),
            Device::Named(name) => match name.parse()? {
                Place { device: Some(device), cluster: None } => device,
                _ => refuse!("`{name}` is not the name of a device"),
            },
        };
        let target = Target::chosen(options.cpu.as_deref(), Target::named)?;
        let host = Arc::new(Compiler { objects, lend: windowed, ..Compiler::new(target) });
        let plugins = options.plugins.iter().map(|path| Plugin::load(path)).collect::<Result<_, _>>()?;
        let devices = Devices::new(default, host.clone(), plugins, allows_tf32(model))?;
        let mut placed = vec![];
        for (name, place) in &options.placed {
            let place: Place = place.parse()?;
            place.device.map(|device| devices.require(device)).transpose()?;
            placed.push((name.clone(), place));
        }
        let count = options.replicas.unwrap_or(1);
        if !(1..=MAX_REPLICAS).contains(&count) || options.largest_cluster == Some(0) {
            refuse!("there must be from 1 to {MAX_REPLICAS} replicas, and room for an op in a cluster");
        }
        let replica =
            |number| devices.require(DeviceName { ordinal: default.ordinal.saturating_add(number), ..default });
        let replicas = (0..count as u32).filter(|_| count > 1).map(|number| replica(number).map(Place::on));
        let replicas = replicas.collect::<Result<_, _>>()?;
        let policy = Policy {
            default,
            placed,
            compiles: options.jit != Jit::Off,
            fuel: options.fuel,
            smallest: options.smallest_cluster.unwrap_or(1),
            largest: options.largest_cluster,
            typical: model.passes.options.typical.clone(),
        };
        Ok(Placement { devices: devices.into(), host, policy, replicas })
    }

    /// What the passes are to tune for.
    pub fn target(&self) -> rulec_optimize::Target<'static> {
        crate::compiled::passes(self.policy.default.is_gpu())
    }

    fn with_clusterer<T>(&self, library: &Library, work: impl FnOnce(Clusterer) -> T) -> T {
        work(Clusterer { library, catalog: &Known(library, &self.devices), policy: &self.policy })
    }

    /// Whether an optimised graph goes to one device, with nothing said of its clusters.
    pub fn is_plain(&self, library: &Library, graph: &Graph) -> Result<bool, OpError> {
        Ok(self.replicas.is_empty() && self.with_clusterer(library, |clusterer| clusterer.is_plain(graph))?)
    }

    pub fn warnings(&self, library: &Library, graph: &Graph) -> Vec<String> {
        self.with_clusterer(library, |clusterer| clusterer.warnings(graph))
    }

    pub fn cluster(&self, library: &Library, graph: &Graph) -> Result<(Graph, Clustering), OpError> {
        let split = (!self.replicas.is_empty()).then(|| split_batch(library, graph, &self.replicas)).transpose()?;
        self.with_clusterer(library, |clusterer| clusterer.cluster(split.as_ref().unwrap_or(graph)))
    }

    /// An optimised graph as a session takes it: with labels on all its ops, or on none.
    pub fn label(&self, library: &Library, mut graph: Graph) -> Result<Graph, OpError> {
        if !self.is_plain(library, &graph)? {
            return Ok(self.cluster(library, &graph)?.0);
        }
        relabel(&mut graph, &|_| None);
        Ok(graph)
    }
}

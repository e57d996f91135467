//! The devices that a session can use, each opened when it is first needed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rulec_dsl::Library;
use rulec_ir::{DeviceName, Graph, Node, OpError, refuse};

use crate::gpu::{self, Cuda, Simulator};
use crate::plugin::{Plugin, Unit};
use crate::resources::lock;
use crate::{Device, Memory, cpu, refusal};

pub struct Devices {
    pub default: DeviceName,
    plugins: Vec<Arc<Plugin>>,
    /// Whether a GPU may multiply f32 in tf32.
    tf32: bool,
    open: Mutex<BTreeMap<DeviceName, Arc<dyn Device>>>,
}

impl Devices {
    pub fn new(
        default: DeviceName,
        host: Arc<cpu::Compiler>,
        plugins: Vec<Plugin>,
        tf32: bool,
    ) -> Result<Devices, OpError> {
        let (plugins, host) = (Vec::from_iter(plugins.into_iter().map(Arc::new)), host as Arc<dyn Device>);
        if let Some(at) =
            (0..plugins.len()).find(|&at| plugins[..at].iter().any(|other| other.name == plugins[at].name))
        {
            refuse!("two plug-ins have the name `{}`", plugins[at].name);
        }
        let devices = Devices { default, plugins, tf32, open: Mutex::new([(DeviceName::host(), host)].into()) };
        devices.require(default)?;
        Ok(devices)
    }

    /// Takes over a device that is open already.
    pub fn adopt(&self, name: DeviceName, device: Arc<dyn Device>) {
        lock(&self.open).insert(name, device);
    }

    /// The name and the number of devices of each.
    pub fn plugins(&self) -> Vec<(&str, u32)> {
        self.plugins.iter().map(|plugin| (plugin.name.as_str(), plugin.count)).collect()
    }

    fn plugin(&self, name: DeviceName) -> Option<&Arc<Plugin>> {
        self.plugins.iter().find(|plugin| plugin.name == name.kind && name.ordinal < plugin.count)
    }

    /// The device that a name means. TensorFlow's `GPU` is the default device, if that is one.
    pub fn find(&self, name: DeviceName) -> Option<DeviceName> {
        match name.kind.as_str() {
            "cpu" | "cuda" | "cuda-sim" => Some(name),
            "reference" => Some(DeviceName::evaluator()),
            "gpu" => Some(self.default).filter(|device| device.is_gpu()),
            _ => self.plugin(name).map(|_| name),
        }
    }

    pub fn require(&self, name: DeviceName) -> Result<DeviceName, OpError> {
        self.find(name).ok_or_else(|| match self.plugins.iter().find(|plugin| plugin.name == name.kind) {
            Some(plugin) => OpError(format!("there is no device `{name}`: its plug-in has {}", plugin.count)),
            None => {
                OpError(format!("there is no device `{name}`; `rulec devices` lists them, and `--plugin` adds one"))
            }
        })
    }

    pub fn compiles(&self, name: DeviceName) -> bool {
        self.plugin(name).is_none()
    }

    /// It opens only a plug-in's device, as all the others take the same nodes.
    pub fn refusal(&self, library: &Library, name: DeviceName, graph: &Graph, node: &Node) -> Option<String> {
        match self.plugin(name) {
            Some(_) => self.get(name).map_or_else(|error| Some(error.0), |device| device.refusal(library, graph, node)),
            None => refusal::of_compiler(library, graph, node),
        }
    }

    pub fn get(&self, name: DeviceName) -> Result<Arc<dyn Device>, OpError> {
        // The numbered CPUs are virtual: they are one device, whose programs may run side by side.
        let (name, mut open) = (if name.is_accelerator() { name } else { DeviceName::host() }, lock(&self.open));
        if let Some(device) = open.get(&name) {
            return Ok(device.clone());
        }
        let device: Arc<dyn Device> = match (name.kind.as_str(), self.plugin(name)) {
            (_, Some(plugin)) => Arc::new(Unit::open(plugin.clone(), name.ordinal)?),
            ("cuda", _) => Arc::new(gpu::Compiler::new(Cuda::open(name.ordinal)?, self.tf32)),
            ("cuda-sim", _) => Arc::new(gpu::Compiler::new(Simulator::from_environment()?, self.tf32)),
            _ => refuse!("there is no device `{name}`"),
        };
        Ok(open.entry(name).or_insert(device).clone())
    }

    /// Of those that are open.
    pub fn memory(&self) -> Vec<Memory> {
        lock(&self.open).iter().map(|(name, device)| device.meter().read(name.to_string())).collect()
    }
}

//! The devices that a session can use, each opened when it is first needed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use itertools::Itertools;
use rulec_codegen::gpu::{Gpu, Precision};
use rulec_codegen::{CodegenError, Cpu, Image, Kernels, Target};
use rulec_dsl::Library;
use rulec_ir::{Block, DeviceKind, DeviceName, Graph, Node, Rates, refuse};
use rulec_optimize::ProgramPasses;
use rulec_runtime::cpu::Host;
use rulec_runtime::gpu::Card;
use rulec_runtime::plugin::{Plugin, Unit};
use rulec_runtime::{Executable, Loader, Memory, Pool, lock};

use crate::error::SessionError;

/// What the session's owner knows about storage.
pub trait Keeping: Send + Sync {
    /// The object of these kernels: from an earlier session, or else what `make` gives.
    fn object(&self, kernels: &Kernels, target: &Target, make: &dyn Fn() -> Made) -> Made;

    /// Gives the same bytes, in a form that frees what memory it can when dropped, even if others hold them too.
    fn lend(&self, weights: Block) -> Block;
}

type Made = Result<Block, CodegenError>;

#[derive(Clone)]
enum Device {
    Compiling(Target, Arc<dyn Loader>),
    Plugin(Unit),
}

pub struct Devices {
    pub default: DeviceName,
    /// What each program goes through on its way to a device that compiles.
    pub passes: ProgramPasses,
    pub(crate) host_rates: Rates,
    plugins: Vec<Arc<Plugin>>,
    precision: Precision,
    keeping: Box<dyn Keeping>,
    open: Mutex<HashMap<DeviceName, Device>>,
}

impl Devices {
    /// This machine can run code for `host`.
    pub fn new(
        default: DeviceName,
        host: Cpu,
        precision: Precision,
        plugins: Vec<Plugin>,
        keeping: Box<dyn Keeping>,
        passes: ProgramPasses,
    ) -> Result<Devices, SessionError> {
        if let Some(name) = plugins.iter().map(|plugin| plugin.name).duplicates().next() {
            refuse!(SessionError::Argument, "two plug-ins have the name `{name}`");
        }
        let host_rates = host.rates();
        let host = Device::Compiling(Target::Cpu(host), Arc::new(Host::default()));
        let (plugins, open) =
            (plugins.into_iter().map(Arc::new).collect(), Mutex::new([(DeviceName::HOST, host)].into()));
        let devices = Devices { default, passes, host_rates, plugins, precision, keeping, open };
        devices.require(default)?;
        Ok(devices)
    }

    /// The name and the number of devices of each.
    pub fn plugins(&self) -> Vec<(&str, u32)> {
        self.plugins.iter().map(|plugin| (plugin.name.as_str(), plugin.count)).collect()
    }

    fn plugin(&self, name: DeviceName) -> Option<&Arc<Plugin>> {
        self.plugins.iter().find(|plugin| name.kind == DeviceKind::Other(plugin.name))
    }

    /// The device that a name means.
    pub fn find(&self, name: DeviceName) -> Option<DeviceName> {
        match name.kind {
            DeviceKind::Cpu | DeviceKind::Cuda | DeviceKind::CudaSim => Some(name),
            DeviceKind::Evaluator => Some(DeviceName::EVALUATOR),
            DeviceKind::AnyGpu => Some(self.default).filter(|device| device.is_gpu()),
            DeviceKind::Other(_) => self.plugin(name).filter(|plugin| name.ordinal < plugin.count).map(|_| name),
        }
    }

    pub fn require(&self, name: DeviceName) -> Result<DeviceName, SessionError> {
        self.find(name).ok_or_else(|| {
            SessionError::NoDevice(match self.plugin(name) {
                Some(plugin) => format!("there is no device `{name}`: its plug-in has {}", plugin.count),
                None => format!("there is no device `{name}`; `rulec devices` lists them, and `--plugin` adds one"),
            })
        })
    }

    /// Whether its programs are made of core ops. If not, they are made of the model's own.
    pub fn compiles(&self, name: DeviceName) -> bool {
        self.plugin(name).is_none()
    }

    /// Why a node cannot be part of one of its programs. It opens only a plug-in's device, as all the others take the
    /// same nodes.
    pub fn refusal(&self, library: &Library, name: DeviceName, graph: &Graph, node: &Node) -> Option<String> {
        if self.compiles(name) {
            return rulec_compile::refusal(library, graph, node);
        }
        let ask = || match self.get(name)? {
            Device::Plugin(unit) => Ok(unit.takes(&rulec_compile::request(library, graph, node)?)?),
            Device::Compiling(..) => Ok(()),
        };
        ask().err().map(|error: SessionError| error.to_string())
    }

    fn get(&self, name: DeviceName) -> Result<Device, SessionError> {
        // The numbered CPUs are virtual: they are one device, whose programs may run side by side.
        let (name, mut open) = (if name.is_accelerator() { name } else { DeviceName::HOST }, lock(&self.open));
        if let Some(device) = open.get(&name) {
            return Ok(device.clone());
        }
        let device = match (name.kind, self.plugin(name)) {
            (_, Some(plugin)) => Device::Plugin(Unit::open(plugin.clone(), name.ordinal)?),
            (DeviceKind::Cuda | DeviceKind::CudaSim, _) => self.gpu(Card::open(name)?),
            _ => refuse!(SessionError::NoDevice, "there is no device `{name}`"),
        };
        Ok(open.entry(name).or_insert(device).clone())
    }

    fn gpu(&self, card: Card) -> Device {
        let target = Target::Gpu(Gpu { architecture: card.architecture(), precision: self.precision });
        Device::Compiling(target, Arc::new(card))
    }

    /// What a whole model is compiled for, and what loads it: the default device if that is a GPU, or else the CPU.
    fn for_whole_model(&self) -> Result<(Target, Arc<dyn Loader>), SessionError> {
        match self.get(if self.default.is_gpu() { self.default } else { DeviceName::HOST })? {
            Device::Compiling(target, loader) => Ok((target, loader)),
            Device::Plugin(_) => unreachable!("no plug-in may have the name of a CPU or a GPU"),
        }
    }

    pub fn target(&self) -> Result<Target, SessionError> {
        Ok(self.for_whole_model()?.0)
    }

    /// The image is for [`Devices::target`].
    pub(crate) fn load(&self, image: Image, pool: &Pool) -> Result<Box<dyn Executable>, SessionError> {
        self.load_on(&*self.for_whole_model()?.1, image, pool)
    }

    fn load_on(&self, loader: &dyn Loader, mut image: Image, pool: &Pool) -> Result<Box<dyn Executable>, SessionError> {
        image.constants = image.constants.into_iter().map(|weights| self.keeping.lend(weights)).collect();
        Ok(loader.load(image, pool)?)
    }

    /// The program for one cluster.
    pub(crate) fn prepare(
        &self,
        library: &Library,
        name: DeviceName,
        graph: &Graph,
        pool: &Pool,
    ) -> Result<Box<dyn Executable>, SessionError> {
        match self.get(name)? {
            Device::Plugin(unit) => Ok(unit.load(rulec_compile::offload(library, graph)?)?),
            Device::Compiling(target, loader) => {
                let compiled = rulec_compile::schedule(library, graph, &self.passes, &target)?.with_families();
                let object = self.keeping.object(&compiled.kernels, &target, &|| target.object(&compiled.kernels))?;
                self.load_on(&*loader, Image::new(object, compiled), pool)
            }
        }
    }

    /// Of those that are open.
    pub fn memory(&self) -> Vec<Memory> {
        let read = |(name, device): (&DeviceName, &Device)| match device {
            Device::Compiling(_, loader) => loader.meter().read(name.to_string()),
            Device::Plugin(unit) => unit.meter().read(name.to_string()),
        };
        lock(&self.open).iter().sorted_by_key(|(name, _)| name.sort_key()).map(read).collect()
    }
}

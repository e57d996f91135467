//! What a caller may choose.

use std::num::NonZero;
use std::path::PathBuf;
use std::thread;

use rulec_codegen::Cpu;
use rulec_codegen::gpu::Precision;
use rulec_ir::{DeviceKind, DeviceName, Place, refuse};
use rulec_optimize::ProgramPasses;
use rulec_optimize::place::Policy;
use rulec_runtime::gpu::Cuda;
use rulec_runtime::plugin::Plugin;
use rulec_session::{Devices, Keeping, Placement};

use crate::{Error, Numerics};

/// More would only exhaust the system.
const MAX_REPLICAS: usize = 1024;

/// How a model is read and optimised.
///
/// ```
/// # use rulec::*;
/// let rules = vec!["examples/demo.rules".into()];
/// let options = Options { rules, numerics: Numerics::Exact, dims: vec![("batch".into(), 1)], ..Options::default() };
/// assert!(options.test_rules()?.is_empty());
/// Model::load("examples/block.graph", &options)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, Hash)]
pub struct Options {
    /// The user's rule files. Their names shadow the standard library's.
    pub rules: Vec<PathBuf>,
    /// Whether to apply those untested. By default, loading a model [tests them](Options::test_rules) first, and each
    /// match is checked where it is applied.
    pub no_verify: bool,
    /// A folder that remembers which rules have passed their tests, such as [`crate::default_cache_folder`].
    pub test_cache: Option<PathBuf>,
    /// Whether the caller has run [`Options::test_rules`], so that loading need not.
    #[doc(hidden)]
    pub are_rules_tested: bool,
    /// The names of rules to leave out.
    pub disabled: Vec<String>,
    /// The pipeline, in place of the default one. `none` runs only the user's rules that no pass lists.
    pub pipeline: Option<String>,
    /// The runtime that a model is [loaded to be saved](crate::Model::load_for_saving) for; by default, any.
    pub target: Option<Target>,
    /// The loosest class of rules that may run.
    pub numerics: Numerics,
    /// Symbolic dimensions to fix. The others stay symbolic.
    pub dims: Vec<(String, usize)>,
    /// The sizes that costs take for symbolic dimensions: by default 1 for an input's first axis, and 128 for others.
    pub typical: Vec<(String, usize)>,
    /// A folder for the graph after each pass, as graph text.
    pub dump: Option<PathBuf>,
    /// The signature of a SavedModel; by default `serving_default`, or else its only one.
    pub signature: Option<String>,
    /// Tensors of a GraphDef to make inputs, besides the placeholders that its outputs need.
    pub feeds: Vec<String>,
    /// The outputs of a GraphDef, and nodes with no result to run; by default, the nodes that nothing reads.
    pub fetches: Vec<String>,
    /// The node that initialises the variables of a GraphDef; by default `init`, if it has one.
    pub initializer: Option<String>,
    /// A safetensors file of variables, to start from in place of the model's own values.
    pub restore: Option<PathBuf>,
}

/// A runtime whose own ops a saved model may hold.
///
/// ```
/// # use rulec::*;
/// let options = Options { target: Some(Target::OnnxRuntime), ..Options::default() };
/// let (_, report) = Model::load_for_saving("examples/block.graph", &options)?.optimize(Format::Onnx)?;
/// assert!(report.fired.iter().any(|(rule, _)| rule.starts_with("ort_")));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// The default pipeline is then `onnxruntime`, the opset is at least 17, and input axes of one name have one size.
    OnnxRuntime,
}

/// Where a model runs.
///
/// ```
/// # use rulec::*;
/// let device = Device::named(if Device::usable_gpus().is_empty() { "cpu" } else { "cuda" });
/// assert!(matches!(device, Device::Cpu | Device::Cuda));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// Optimised, and compiled for this machine's processor. It needs the `llvm` feature.
    #[default]
    Cpu,
    /// Op by op in the evaluator, with no rewrites.
    Reference,
    /// Optimised, and compiled for the first NVIDIA GPU. It needs the `llvm` feature.
    Cuda,
    /// The code of [`Device::Cuda`], run slowly on the CPU and checked as it goes.
    CudaSim,
    /// A plug-in's device, or any by its number, such as `cuda:1`. What a plug-in has no kernel for runs on the CPU.
    Named(String),
}

impl Device {
    /// The device that `--device` takes this name for. A session refuses a name that no device has.
    pub fn named(name: &str) -> Device {
        match name {
            "cpu" => Device::Cpu,
            "cuda" => Device::Cuda,
            "cuda-sim" => Device::CudaSim,
            "reference" => Device::Reference,
            _ => Device::Named(name.into()),
        }
    }

    /// The numbers of the NVIDIA GPUs that a session can use. Asking initialises CUDA, which a child that is forked
    /// afterwards cannot use.
    pub fn usable_gpus() -> Vec<u32> {
        let gpus = if cfg!(feature = "llvm") { Cuda::survey().unwrap_or_default() } else { vec![] };
        (0..).zip(gpus).filter_map(|(number, gpu)| gpu.is_ok().then_some(number)).collect()
    }
}

/// When a model is compiled.
///
/// ```
/// # use rulec::*;
/// let model = Model::load("examples/block.graph", &Options::default())?;
/// let session = model.session(&SessionOptions { jit: Jit::Lazy, ..SessionOptions::default() })?;
/// session.wait_until_compiled()?;
/// assert_eq!(session.take_compile_log().len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Jit {
    /// Before its first answer.
    #[default]
    On,
    /// In the background, while the evaluator answers.
    Lazy,
    /// Never: it is optimised, and run op by op.
    Off,
}

/// How a model runs.
///
/// ```
/// # use rulec::*;
/// let model = Model::load("examples/block.graph", &Options::default())?;
/// # let folder = tempfile::tempdir()?;
/// let options = SessionOptions { threads: Some(1), cache: Some(folder.path().into()), ..SessionOptions::default() };
/// assert!(!model.session(&options)?.is_cached());
/// assert!(model.session(&options)?.is_cached());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct SessionOptions {
    /// Where.
    pub device: Device,
    /// On how many threads; by default, one for each available core.
    pub threads: Option<usize>,
    /// What random ops draw from; by default, they differ from session to session.
    pub seed: Option<u64>,
    /// A lesser CPU to compile for, such as `x86-64-v3`; by default, the one that `RULEC_CPU` names or else this one.
    pub cpu: Option<String>,
    /// The folder of a compile cache, such as [`default_cache_folder`](crate::default_cache_folder); by default, none.
    pub cache: Option<PathBuf>,
    /// When it is compiled.
    pub jit: Jit,
    /// Shared libraries that add devices. They run in this process, with all its rights.
    pub plugins: Vec<PathBuf>,
    /// The name of an op or a node of the optimised model, and its device, such as `("Conv", "cuda")`.
    pub placed: Vec<(String, String)>,
    /// Over how many devices the batch is split.
    pub replicas: Option<usize>,
    /// How many ops may be in clusters; the rest are evaluated. Halving it finds an op that is compiled wrongly.
    pub fuel: Option<usize>,
    /// A cluster with fewer ops is evaluated.
    pub smallest_cluster: Option<usize>,
    /// The most ops in a cluster.
    pub largest_cluster: Option<usize>,
}

pub(crate) fn place(text: &str) -> Result<Place, Error> {
    text.parse::<Place>().map_err(|error| Error::argument(error.to_string()))
}

impl Options {
    pub(crate) fn gpu_precision(&self) -> Precision {
        match self.numerics {
            Numerics::Exact => Precision::Whole,
            Numerics::Rounding => Precision::Split,
            Numerics::Lossy => Precision::Tf32,
        }
    }
}

impl SessionOptions {
    pub(crate) fn thread_count(&self) -> usize {
        self.threads.unwrap_or_else(|| thread::available_parallelism().map_or(1, NonZero::get))
    }

    pub(crate) fn chosen_seed(&self) -> u64 {
        self.seed.unwrap_or_else(|| fastrand::u64(..))
    }

    pub(crate) fn placement(
        &self,
        model: &Options,
        passes: ProgramPasses,
        keeping: Box<dyn Keeping>,
    ) -> Result<Placement, Error> {
        let default = match &self.device {
            Device::Cpu => DeviceName::HOST,
            Device::Reference => DeviceName::EVALUATOR,
            Device::Cuda => DeviceKind::Cuda.first(),
            Device::CudaSim => DeviceKind::CudaSim.first(),
            Device::Named(name) => match place(name)? {
                Place { device: Some(device), cluster: None } => device,
                _ => refuse!(Error::argument, "`{name}` is not the name of a device"),
            },
        };
        let host = Cpu::chosen(self.cpu.as_deref(), Cpu::named)?;
        let plugins = self.plugins.iter().map(|path| Plugin::load(path)).collect::<Result<_, _>>()?;
        let devices = Devices::new(default, host, model.gpu_precision(), plugins, keeping, passes)?;
        let mut placed = vec![];
        for (name, text) in &self.placed {
            let place = place(text)?;
            place.device.map(|device| devices.require(device)).transpose()?;
            placed.push((name.clone(), place));
        }
        let count = self.replicas.unwrap_or(1);
        if !(1..=MAX_REPLICAS).contains(&count) || self.largest_cluster == Some(0) {
            refuse!(
                Error::argument,
                "there must be from 1 to {MAX_REPLICAS} replicas, and room for an op in a cluster"
            );
        }
        let replica =
            |number| devices.require(DeviceName { ordinal: default.ordinal.saturating_add(number), ..default });
        let replicas = (0..count as u32).filter(|_| count > 1).map(|number| replica(number).map(Place::on));
        let replicas = replicas.collect::<Result<_, _>>()?;
        let policy = Policy {
            default,
            placed,
            compiles: self.jit != Jit::Off,
            fuel: self.fuel,
            smallest: self.smallest_cluster.unwrap_or(1),
            largest: self.largest_cluster,
            typical: model.typical.clone(),
        };
        Ok(Placement { devices: devices.into(), policy, replicas })
    }
}

//! What a caller may choose.

use std::path::PathBuf;

use crate::Numerics;

/// How a model is read and optimised.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The user's rule files. Their names shadow the standard library's.
    pub rules: Vec<PathBuf>,
    /// The names of rules to leave out.
    pub disabled: Vec<String>,
    /// The pipeline, in place of the default one. `none` runs only the user's rules that no pass lists.
    pub pipeline: Option<String>,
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

/// Where a model runs.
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
}

/// When a model is compiled.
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

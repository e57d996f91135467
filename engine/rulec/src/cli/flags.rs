//! The flags that several commands share, and the options that they come to.

use std::path::PathBuf;

use clap::{Args, ValueEnum, value_parser};

use crate::tools::check_place;
use crate::{Device, Jit, Numerics, Options, SessionOptions};

#[derive(Args)]
pub struct Source {
    /// An `.onnx`, `.mlir`, `.pb`, `.pbtxt` or `.graph` file, or a SavedModel's folder
    pub model: PathBuf,
    /// Add a rule file; may repeat
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
    /// Fix a symbolic dimension; may repeat
    #[arg(long = "dim", value_name = "NAME=N", value_parser = dimension)]
    dims: Vec<(String, usize)>,
    /// The signature of a SavedModel [default: serving_default]
    #[arg(long, value_name = "NAME")]
    signature: Option<String>,
    /// Make this tensor of a GraphDef an input; may repeat
    #[arg(long = "feed", value_name = "NODE")]
    feeds: Vec<String>,
    /// Make this tensor of a GraphDef an output, or run this node; may repeat [default: those that nothing reads]
    #[arg(long = "fetch", value_name = "NODE")]
    fetches: Vec<String>,
    /// The node that initialises a GraphDef's variables [default: init]
    #[arg(long, value_name = "NODE")]
    initializer: Option<String>,
    /// Start from the variables in this safetensors file
    #[arg(long, value_name = "FILE")]
    restore: Option<PathBuf>,
}

#[derive(Args)]
pub struct Passes {
    /// Leave a rule out; may repeat
    #[arg(long, value_name = "RULE")]
    disable: Vec<String>,
    /// The pipeline to run; `none` runs only your rules that no pass lists
    #[arg(long, value_name = "NAME")]
    pipeline: Option<String>,
    /// The loosest class of rules that may run
    #[arg(long, value_enum, default_value = "rounding")]
    numerics: NumericsName,
    /// The size that costs take for a symbolic dimension; may repeat
    #[arg(long, value_name = "NAME=N", value_parser = dimension)]
    typical: Vec<(String, usize)>,
    /// Write the graph after each pass here, as graph text
    #[arg(long, value_name = "DIR")]
    dump: Option<PathBuf>,
    /// Neither read nor write the compile cache
    #[arg(long)]
    no_cache: bool,
    /// Apply your rules without testing them first
    #[arg(long)]
    pub no_verify: bool,
}

#[derive(Args)]
pub struct Execution {
    #[command(flatten)]
    pub source: Source,
    /// A folder of `input_N.pb` files; may repeat [default: seeded random inputs]
    #[arg(long, value_name = "DIR")]
    pub data: Vec<PathBuf>,
    /// One input, from a NumPy file; may repeat
    #[arg(long = "input", value_name = "NAME=FILE.npy", value_parser = named_file)]
    pub inputs: Vec<(String, PathBuf)>,
    #[command(flatten)]
    pub placing: Placing,
    /// Say what caused each compilation
    #[arg(long)]
    pub log_compiles: bool,
    /// A lesser CPU to compile for, such as `avx2` [default: this machine's]
    #[arg(long, value_name = "NAME")]
    cpu: Option<String>,
    /// Threads to run on [default: the cores available]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// The seed of random ops and random inputs
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    #[command(flatten)]
    pub passes: Passes,
}

#[derive(Clone, Copy, ValueEnum)]
enum NumericsName {
    /// The same bits for every input
    Exact,
    /// Equal over the reals
    Rounding,
    /// May change the mathematics
    Lossy,
}

impl Source {
    pub fn options(&self) -> Options {
        Options {
            rules: self.rules.clone(),
            // The commands that apply them turn this off, once they have tested them and said so.
            no_verify: true,
            dims: self.dims.clone(),
            signature: self.signature.clone(),
            feeds: self.feeds.clone(),
            fetches: self.fetches.clone(),
            initializer: self.initializer.clone(),
            restore: self.restore.clone(),
            ..Options::default()
        }
    }
}

impl Passes {
    pub fn options(&self, source: &Source) -> Options {
        let numerics = match self.numerics {
            NumericsName::Exact => Numerics::Exact,
            NumericsName::Rounding => Numerics::Rounding,
            NumericsName::Lossy => Numerics::Lossy,
        };
        let (disabled, pipeline, dump) = (self.disable.clone(), self.pipeline.clone(), self.dump.clone());
        Options { disabled, pipeline, numerics, dump, typical: self.typical.clone(), ..source.options() }
    }

    /// For a command that applies the user's rules, and tests them itself.
    pub fn checked_options(&self, source: &Source) -> Options {
        let test_cache = crate::default_cache_folder().filter(|_| !self.no_cache);
        Options { no_verify: self.no_verify, test_cache, are_rules_tested: true, ..self.options(source) }
    }
}

impl Execution {
    pub fn session_options(&self) -> SessionOptions {
        let (cpu, cache) = (self.cpu.clone(), crate::default_cache_folder().filter(|_| !self.passes.no_cache));
        SessionOptions { threads: self.threads.map(usize::from), seed: self.seed, cpu, cache, ..self.placing.options() }
    }
}

fn dimension(text: &str) -> Result<(String, usize), &'static str> {
    let (name, size) = text.rsplit_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write it as NAME=N")?;
    Ok((name.into(), size.parse().map_err(|_| "the size must be a whole number that is not negative")?))
}

pub fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..f64::INFINITY).contains(share)).ok_or("it must be a number, 0 or more")
}

pub fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    match text.split_once('=') {
        Some((name, file)) if !name.is_empty() && !file.is_empty() => Ok((name.into(), file.into())),
        _ => Err("write it as NAME=FILE.npy"),
    }
}

#[derive(Args)]
pub struct Placing {
    /// Where to run: `cpu`, `cuda`, `cuda-sim`, `reference` (the evaluator, with no rewrites) or a plug-in's device
    #[arg(long, value_name = "NAME", default_value = "cpu", value_parser = device)]
    device: Device,
    /// Load a plug-in device; may repeat
    #[arg(long = "plugin", value_name = "LIB")]
    plugins: Vec<PathBuf>,
    /// Put an op or a node of the optimised model on a device; may repeat
    #[arg(long = "place", value_name = "NAME=DEVICE", value_parser = placed)]
    placed: Vec<(String, String)>,
    /// When to compile
    #[arg(long, value_enum, default_value = "on")]
    jit: JitName,
    /// Split the batch over this many devices
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    replicas: Option<u16>,
    /// Let only this many ops into clusters, and evaluate the rest
    #[arg(long, value_name = "N")]
    fuel: Option<usize>,
    /// Evaluate a cluster with fewer ops
    #[arg(long, value_name = "N")]
    min_cluster: Option<usize>,
    /// The most ops in a cluster
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_cluster: Option<u32>,
}

#[derive(Clone, Copy, ValueEnum)]
enum JitName {
    /// Before the first answer
    On,
    /// In the background, while the evaluator answers
    Lazy,
    /// Never
    Off,
}

impl Placing {
    pub fn options(&self) -> SessionOptions {
        SessionOptions {
            device: self.device.clone(),
            jit: match self.jit {
                JitName::On => Jit::On,
                JitName::Lazy => Jit::Lazy,
                JitName::Off => Jit::Off,
            },
            plugins: self.plugins.clone(),
            placed: self.placed.clone(),
            replicas: self.replicas.map(usize::from),
            fuel: self.fuel,
            smallest_cluster: self.min_cluster,
            largest_cluster: self.max_cluster.map(|count| count as usize),
            ..SessionOptions::default()
        }
    }
}

fn device(text: &str) -> Result<Device, String> {
    check_place(text).map(|()| Device::named(text)).map_err(|error| error.to_string())
}

fn placed(text: &str) -> Result<(String, String), String> {
    let parts = text.rsplit_once('=').filter(|(name, place)| !name.is_empty() && !place.is_empty());
    let (name, place) = parts.ok_or("write it as NAME=DEVICE")?;
    check_place(place).map(|()| (name.into(), place.into())).map_err(|error| error.to_string())
}

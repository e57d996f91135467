//! The commands and their flags.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};

use crate::{Format, Numerics, Options, SessionOptions};

#[derive(Parser)]
#[command(name = "rulec", version, about, propagate_version = true)]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Parse and type-check rule files
    Check(Check),
    /// Run the `test` items of rule files
    Test(Test),
    /// Format rule files
    Fmt(super::fmt::Fmt),
    /// Check and test rule files again whenever they are saved
    Watch(super::watch::Watch),
    /// Show the reference of an op or rule, or all of it
    Doc(super::doc::Doc),
    /// Run the language server, for an editor
    Lsp(super::lsp::Lsp),
    /// Test rules on generated graphs, and prove those that can be proved
    Verify(super::verify::Verify),
    /// Optimise a model and write the result
    Opt(Opt),
    /// Compile a model and run it
    Run(Run),
    /// Time a model
    Bench(Bench),
    /// Compile a model to a shared library that needs neither rulec nor LLVM
    Build(super::build::Build),
    /// Show or clear the compile cache
    Cache(super::cache::Cache),
    /// List the devices
    Devices(super::devices::Devices),
    /// Show a model's inputs, outputs, op counts, FLOPs and unsupported ops
    Inspect(super::inspect::Inspect),
    /// Show where a rule fired, and why it did not where it came near
    Explain(super::explain::Explain),
    /// Print a completion script for a shell
    Completions(super::help::Completions),
}

#[derive(Args)]
pub struct Check {
    /// Rule files, or folders of them
    #[arg(value_name = "FILE", required_unless_present = "stdlib")]
    pub paths: Vec<PathBuf>,
    /// Check the standard library
    #[arg(long)]
    pub stdlib: bool,
    /// Print the mistakes as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Test {
    /// Rule files, or folders of them [default: the current folder]
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Make each failing test expect what its pass gives, if that computes the same values
    #[arg(long, conflicts_with = "stdlib")]
    pub bless: bool,
    /// Test the standard library
    #[arg(long)]
    pub stdlib: bool,
}

#[derive(Args)]
pub struct Opt {
    #[command(flatten)]
    pub source: Source,
    /// The file to write: `.onnx`, `.mlir` or `.graph`
    #[arg(short, long, value_name = "OUT", value_parser = model_path)]
    pub output: PathBuf,
    /// Convert to this ONNX opset
    #[arg(long, value_name = "N")]
    pub opset: Option<u32>,
    #[command(flatten)]
    pub checks: super::checks::Checks,
    #[command(flatten)]
    pub passes: Passes,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub execution: Execution,
    /// Write `output_N.pb` files here; with several `--data`, in a folder for each
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// After the last run, write the variables to this safetensors file
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
}

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    pub execution: Execution,
    /// Timed runs for each data folder
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(1..))]
    pub runs: u32,
    /// List the kernels and their times
    #[arg(long)]
    pub profile: bool,
    /// Print the results as JSON
    #[arg(long)]
    pub json: bool,
}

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
    pub placing: super::placing::Placing,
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
}

impl Execution {
    pub fn session_options(&self) -> SessionOptions {
        let (cpu, cache) = (self.cpu.clone(), crate::default_cache_folder().filter(|_| !self.passes.no_cache));
        SessionOptions { threads: self.threads.map(usize::from), seed: self.seed, cpu, cache, ..self.placing.options() }
    }
}

fn model_path(text: &str) -> Result<PathBuf, &'static str> {
    Format::of(text).map(|_| text.into()).map_err(|_| "the name must end in `.onnx`, `.mlir` or `.graph`")
}

fn dimension(text: &str) -> Result<(String, usize), &'static str> {
    let (name, size) = text.rsplit_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write it as NAME=N")?;
    Ok((name.into(), size.parse().map_err(|_| "the size must be a whole number that is not negative")?))
}

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    match text.split_once('=') {
        Some((name, file)) if !name.is_empty() && !file.is_empty() => Ok((name.into(), file.into())),
        _ => Err("write it as NAME=FILE.npy"),
    }
}

//! The commands, and the flags that each has to itself.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use clap_complete::Shell;

use super::flags::{Execution, Passes, Placing, Source, named_file, share};
use crate::{Format, Target};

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
    Fmt(Fmt),
    /// Check and test rule files again whenever they are saved
    Watch(Watch),
    /// Show the reference of an op or rule, or all of it
    Doc(Doc),
    /// Run the language server, for an editor
    Lsp(Lsp),
    /// Test rules on generated graphs, and prove those that can be proved
    Verify(Verify),
    /// Optimise a model and write the result
    Opt(Opt),
    /// Say whether two models are the same, and if not, where they part
    Compare(Compare),
    /// Compile a model and run it
    Run(Run),
    /// Time a model
    Bench(Bench),
    /// Compile a model to a shared library that needs neither rulec nor LLVM
    Build(Build),
    /// Show or clear the compile cache
    Cache(Cache),
    /// List the devices
    Devices(Devices),
    /// Show a model's inputs, outputs, op counts, FLOPs and unsupported ops
    Inspect(Inspect),
    /// Show where a rule fired, and why it did not where it came near
    Explain(Explain),
    /// Print a completion script for a shell
    Completions(Completions),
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
    /// Write this runtime's own fused ops too
    #[arg(long, value_enum, value_name = "RUNTIME")]
    pub target: Option<Runtime>,
    #[command(flatten)]
    pub checks: Checks,
    #[command(flatten)]
    pub passes: Passes,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Runtime {
    Onnxruntime,
}

impl From<Runtime> for Target {
    fn from(Runtime::Onnxruntime: Runtime) -> Target {
        Target::OnnxRuntime
    }
}

#[derive(Args)]
pub struct Compare {
    #[command(flatten)]
    pub source: Source,
    /// The model to compare it with, in any format
    pub other: PathBuf,
    /// A folder of `input_N.pb` files to run them on, if they are not shown equal [default: seeded random inputs]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// One input, from a NumPy file; may repeat
    #[arg(long = "input", value_name = "NAME=FILE.npy", value_parser = named_file)]
    pub inputs: Vec<(String, PathBuf)>,
    /// Succeed also if the outputs are only this close, as a share of their largest values
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub tolerance: Option<f64>,
    /// The seed of random inputs
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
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
    /// Make just one run of each data folder, which is cold, and take all figures from it; for `cuda-sim`
    #[arg(long, conflicts_with = "runs")]
    pub once: bool,
    /// Carry an output to an input, which makes the data folders the steps of one stream; may repeat
    #[arg(long, value_name = "OUTPUT=INPUT", value_parser = carried)]
    pub carry: Vec<(String, String)>,
    /// List the kernels and their times
    #[arg(long)]
    pub profile: bool,
    /// Print the results as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Fmt {
    /// Rule files, or folders of them
    #[arg(value_name = "FILE", required = true)]
    pub paths: Vec<PathBuf>,
    /// Change nothing; list the files that would change, and fail if there are any
    #[arg(long)]
    pub check: bool,
}

#[derive(Args)]
pub struct Watch {
    /// Rule files, or folders of them
    #[arg(value_name = "PATH", default_value = ".")]
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Doc {
    /// An op, rule, pass, pipeline, function or pattern [default: the whole reference]
    pub name: Option<String>,
    /// Add a rule file; may repeat
    #[arg(long, value_name = "FILE")]
    pub rules: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Lsp {
    /// Use standard input and output. This always holds; some editors ask for it
    #[arg(long)]
    stdio: bool,
}

#[derive(Args)]
pub struct Verify {
    /// Rule files, or folders of them
    #[arg(value_name = "FILE", required_unless_present = "stdlib")]
    pub paths: Vec<PathBuf>,
    /// Verify the standard library
    #[arg(long)]
    pub stdlib: bool,
    /// Verify only this rule; may repeat
    #[arg(long = "rule", value_name = "NAME")]
    pub rules: Vec<String>,
    /// Draw other samples
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// The greatest rank in a proof within bounds
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=8))]
    pub max_rank: u8,
    /// The greatest size of an axis there
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=32))]
    pub max_size: u8,
    /// The most operands, siblings or parts there
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(2..=8))]
    pub max_count: u8,
    /// Print the verdicts as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Checks {
    /// Fail unless the rule fires exactly N times; may repeat
    #[arg(long, value_name = "RULE=N", value_parser = expectation)]
    pub expect: Vec<(String, usize)>,
    /// Run the model before and after, and on a difference name the firing that made it
    #[arg(long)]
    pub validate: bool,
    /// A folder of `input_N.pb` files to report the error on, or to validate on; may repeat
    #[arg(long, value_name = "DIR")]
    pub data: Vec<PathBuf>,
    /// The difference to allow, as a share of an output's largest value
    #[arg(long, value_name = "SHARE", requires = "validate", value_parser = share)]
    pub tolerance: Option<f64>,
}

fn expectation(text: &str) -> Result<(String, usize), &'static str> {
    let parts = text.split_once('=').filter(|(rule, _)| !rule.is_empty());
    parts.and_then(|(rule, count)| Some((rule.into(), count.parse().ok()?))).ok_or("write it as RULE=N")
}

#[derive(Args)]
pub struct Build {
    #[command(flatten)]
    pub source: Source,
    /// The file to write; a library gets a `.h` and a `.weights` file beside it
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// What to write
    #[arg(long, value_enum, default_value = "so", default_value_if("device", "cuda", "ptx"))]
    pub emit: Product,
    /// What to compile for
    #[arg(long, value_enum, default_value = "cpu")]
    pub device: Device,
    /// The CPU to compile for, such as `avx2`, `avx512` or `neon` [default: the best that this machine runs]
    #[arg(long, value_name = "NAME")]
    pub cpu: Option<String>,
    /// The GPU to compile for [default: sm_80]
    #[arg(long, value_name = "NAME", value_parser = ["sm_75", "sm_80", "sm_86", "sm_90"], conflicts_with = "cpu")]
    pub arch: Option<String>,
    #[command(flatten)]
    pub passes: Passes,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Product {
    /// A shared library, a C header and a weights file
    So,
    /// The kernels, as LLVM IR
    Llvm,
    /// The kernels, as assembly
    Asm,
    /// The kernels for `--device cuda`, as PTX
    Ptx,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Device {
    Cpu,
    Cuda,
}

#[derive(Args)]
pub struct Cache {
    #[arg(value_enum, default_value = "show")]
    pub action: Action,
    /// Print the folder, and the number and size of its entries, as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Action {
    /// Print its folder and size
    Show,
    /// Delete every entry
    Clear,
}

#[derive(Args)]
pub struct Devices {
    /// List a plug-in's devices too; may repeat
    #[arg(long = "plugin", value_name = "LIB")]
    pub plugins: Vec<PathBuf>,
    /// Print them as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    pub around: Around,
    /// Draw the graph before and after `opt`, as one web page
    #[arg(long, value_name = "FILE", conflicts_with = "around")]
    pub html: Option<PathBuf>,
    /// Draw instead the e-graphs of the segment around this node, with the extracted forms marked
    #[arg(long, value_name = "NODE", requires = "html")]
    pub egraph: Option<String>,
    /// Add what a session would do: devices, clusters, and the reason for each boundary
    #[arg(long, conflicts_with = "around")]
    pub clusters: bool,
    #[command(flatten)]
    pub placing: Placing,
    #[command(flatten)]
    pub passes: Passes,
}

#[derive(Args)]
pub struct Around {
    /// Print this node and what feeds it as a rule
    #[arg(long, value_name = "NODE")]
    pub around: Option<String>,
    /// How many ops deep that rule's pattern goes
    #[arg(long, value_name = "N", default_value_t = 3, requires = "around")]
    #[arg(value_parser = value_parser!(u8).range(1..=16))]
    pub depth: u8,
}

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    pub source: Source,
    /// The rule to follow
    #[arg(long, value_name = "NAME")]
    pub rule: String,
    /// Only where the rule's root stands at this node
    #[arg(long, value_name = "NODE")]
    pub at: Option<String>,
    /// List every firing and every near miss
    #[arg(long)]
    pub all: bool,
    /// Optimise as `opt --opset N` does
    #[arg(long, value_name = "N")]
    pub opset: Option<u32>,
    /// Optimise as `opt --target RUNTIME` does
    #[arg(long, value_enum, value_name = "RUNTIME", conflicts_with = "run")]
    pub target: Option<Runtime>,
    /// Optimise as `run` does, and not as `opt` does
    #[arg(long, conflicts_with = "opset")]
    pub run: bool,
    #[command(flatten)]
    pub passes: Passes,
}

#[derive(Args)]
pub struct Completions {
    pub shell: Shell,
}

fn model_path(text: &str) -> Result<PathBuf, &'static str> {
    Format::of(text).map(|_| text.into()).map_err(|_| "the name must end in `.onnx`, `.mlir` or `.graph`")
}

fn carried(text: &str) -> Result<(String, String), String> {
    let (output, input) = text.split_once('=').ok_or("it must be an output's name, `=` and an input's")?;
    Ok((output.into(), input.into()))
}

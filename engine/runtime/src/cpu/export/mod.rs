//! A model as the parts of a library that stands alone: kernels, C that follows their plan, a header and weights.
//!
//! The C does what [`Program`](super::Program) and [`Pool`](super::Pool) do. It knows launches, not kinds of kernel.

mod tables;
mod terms;
mod text;
mod weights;

use std::fmt::Write;

use rulec_codegen::{Compiled, Emit, Kernels, Port, Target};
use rulec_dsl::Library;
use rulec_ir::{Graph, OpError, Tensor};

use self::text::{Prefix, quoted};
pub use self::weights::WeightsFile;
use crate::plan::compile_whole;
use crate::session::check_supported;

const HEADER: &str = include_str!("header.h");
const SOURCE: &str = concat!(include_str!("plan.c"), include_str!("pool.c"), include_str!("library.c"));

/// A model that is compiled whole, for any target.
pub struct Export {
    compiled: Compiled,
    /// One for each input.
    defaults: Vec<Option<Tensor>>,
    target: Target,
}

/// What a library is made of, besides its kernels.
pub struct Parts {
    pub header: String,
    /// It includes the header as `header.h`.
    pub source: String,
    pub weights: WeightsFile,
}

impl Parts {
    /// What every header starts with.
    pub const HEADER_START: &str = "// Written by `rulec build`.";
}

impl Export {
    /// `optimized` is what the passes made of `original`. An error names what needs the evaluator.
    pub fn new(library: &Library, original: &Graph, optimized: Graph, target: Target) -> Result<Export, OpError> {
        check_supported(library, &optimized)?;
        let compiled = compile_whole(library, original, optimized, &|graph| rulec_codegen::compile(graph, &target))?;
        Ok(Export { compiled, defaults: original.inputs.iter().map(|input| input.default.clone()).collect(), target })
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Text starts with a list of the launches.
    pub fn kernels(&self, emit: Emit) -> Result<Vec<u8>, OpError> {
        let (code, plan) = (self.compiled.kernels.emit(&self.target, emit)?, &self.compiled.plan);
        let comment = match emit {
            Emit::Object => return Ok(code),
            Emit::Llvm => ";",
            Emit::Assembly if self.target.architecture() == "x86_64" => "#",
            Emit::Assembly => "//",
        };
        let mut text = String::new();
        for (when, launches) in [("set-up", &plan.setup), ("run", &plan.launches)] {
            for launch in launches {
                _ = writeln!(text, "{comment} {when}: {} {}", Kernels::symbol(launch.kernel), quoted(&launch.label));
            }
        }
        Ok([text.into_bytes(), code].concat())
    }

    /// The names in the header start with the nearest identifier to `name`, less any `lib`.
    pub fn parts(&self, name: &str) -> Result<Parts, OpError> {
        let (prefix, Compiled { plan, constants, .. }) = (Prefix::new(name), &self.compiled);
        let (tables, weights) = tables::tables(plan, constants, &self.defaults, &self.target)?;
        let counts =
            format!("#define MODEL_INPUTS {}\n#define MODEL_OUTPUTS {}", plan.inputs.len(), plan.outputs.len());
        // The model's text goes in last, so that nothing in it is taken for a marker.
        let header = prefix.apply(&HEADER.replace("/* COUNTS */", &counts)).replace("/* SUMMARY */", &self.summary());
        Ok(Parts { header, source: prefix.apply(SOURCE).replace("/* TABLES */", &tables), weights })
    }

    fn summary(&self) -> String {
        let plan = &self.compiled.plan;
        let line = |side: &str, position: usize, port: &Port, note: &str| {
            format!("// {side} {position}: {} is {}{note}", quoted(&port.name), quoted(tables::type_of(port)))
        };
        let mut lines = vec![format!("// cpu: {}", self.target.name())];
        for (position, (port, default)) in plan.inputs.iter().zip(&self.defaults).enumerate() {
            lines.push(line("input", position, port, if default.is_some() { ", and has a default" } else { "" }));
        }
        lines.extend(plan.outputs.iter().enumerate().map(|(position, port)| line("output", position, port, "")));
        lines.extend(plan.facts.iter().map(|fact| format!("// requires {}", quoted(fact))));
        lines.join("\n")
    }
}

//! A model as the parts of a shared library that stands alone: kernels, C that follows their plan, a header and weights.
//!
//! The C does what the runtime's CPU program and its pool do. It knows launches, not kinds of kernel.

mod steps;
mod tables;
mod terms;
mod text;
mod weights;

use rulec_codegen::{Compiled, Cpu, Emit, Plan, Port};
use rulec_ir::Tensor;

use self::text::Prefix;
pub(crate) use self::text::quoted;
pub use self::weights::WeightsFile;
use crate::error::CompileError;

const HEADER: &str = include_str!("header.h");
const SOURCE: &str = concat!(
    include_str!("plan.c"),
    include_str!("cores.c"),
    include_str!("pool.c"),
    include_str!("library.c"),
    include_str!("steps.c"),
    include_str!("functions.c"),
    include_str!("streams.c")
);

/// What a shared library is made of.
pub struct Parts {
    pub header: String,
    /// It includes the header as `header.h`.
    pub source: String,
    /// The kernels.
    pub object: Vec<u8>,
    pub weights: WeightsFile,
}

impl Parts {
    /// What every header starts with.
    pub const HEADER_START: &str = "// Written by `rulec build`.";

    /// `defaults` has an entry for each input. The names in the header start with the nearest identifier to `name`, less
    /// any `lib`.
    pub fn new(compiled: &Compiled, defaults: &[Option<Tensor>], cpu: &Cpu, name: &str) -> Result<Parts, CompileError> {
        let (prefix, Compiled { plan, constants, kernels }) = (Prefix::new(name), compiled);
        let tables::Written { tables, steps, weights } = tables::tables(plan, constants, defaults, cpu)?;
        let counts =
            format!("#define MODEL_INPUTS {}\n#define MODEL_OUTPUTS {}", plan.inputs.len(), plan.outputs.len());
        // The model's text goes in last, so that nothing in it is taken for a marker.
        let header = prefix
            .apply(&HEADER.replace("/* COUNTS */", &counts))
            .replace("/* SUMMARY */", &summary(plan, defaults, cpu));
        let source = prefix.apply(SOURCE);
        let (before, after) = source.split_once("/* STEPS */").unwrap_or_default();
        Ok(Parts {
            header,
            source: [&before.replace("/* TABLES */", &tables), &steps, after].concat(),
            object: kernels.emit(cpu, Emit::Object)?,
            weights,
        })
    }
}

fn summary(plan: &Plan, defaults: &[Option<Tensor>], cpu: &Cpu) -> String {
    let line = |side: &str, position: usize, port: &Port, note: &str| {
        format!("// {side} {position}: {} is {}{note}", quoted(&port.name), quoted(tables::type_of(port)))
    };
    let mut lines = vec![format!("// cpu: {}", cpu.name())];
    for (position, (port, default)) in plan.inputs.iter().zip(defaults).enumerate() {
        lines.push(line("input", position, port, if default.is_some() { ", and has a default" } else { "" }));
    }
    lines.extend(plan.outputs.iter().enumerate().map(|(position, port)| line("output", position, port, "")));
    lines.extend(plan.facts.iter().map(|fact| format!("// requires {}", quoted(fact))));
    lines.join("\n")
}

//! The one way from a lowered graph to the back end.

use rulec_codegen::gpu::Gpu;
use rulec_codegen::{Compiled, Target, supports};
use rulec_dsl::Library;
use rulec_ir::Graph;
use rulec_optimize::{ProgramPasses, Purpose};

use crate::error::CompileError;

/// Lets the rules on core ops choose the loop nests of `program`, which the back end then writes.
pub fn schedule(
    library: &Library,
    program: &Graph,
    passes: &ProgramPasses,
    target: &Target,
) -> Result<Compiled, CompileError> {
    Ok(target.schedule(&passes.run(library, program, purpose(target), supports)?)?)
}

/// What the passes are to tune for.
pub fn purpose(target: &Target) -> Purpose<'static> {
    match target {
        Target::Cpu(cpu) => Purpose::Cpu(cpu.rates()),
        Target::Gpu(_) => Purpose::Gpu(Gpu::RATES),
    }
}

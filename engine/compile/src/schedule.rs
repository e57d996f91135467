//! The one way from a lowered graph to the back end.

use rulec_codegen::gpu::Gpu;
use rulec_codegen::{Compiled, Target, supports};
use rulec_dsl::Library;
use rulec_ir::{Graph, parallel};
use rulec_optimize::{ProgramPasses, Purpose};

use crate::error::CompileError;

/// Lets the rules on core ops choose the loop nests of `program`, which the back end then writes.
pub fn schedule(
    library: &Library,
    program: &Graph,
    passes: &ProgramPasses,
    target: &Target,
) -> Result<Compiled, CompileError> {
    Ok(schedule_all(library, &[program], passes, target)?.remove(0))
}

/// The same for several, whose loop nests are written on all cores.
pub fn schedule_all(
    library: &Library,
    programs: &[&Graph],
    passes: &ProgramPasses,
    target: &Target,
) -> Result<Vec<Compiled>, CompileError> {
    let chosen = programs.iter().map(|program| passes.run(library, program, purpose(target), supports));
    let chosen = chosen.collect::<Result<Vec<_>, _>>()?;
    Ok(parallel::map(&chosen, usize::MAX, |program| target.schedule(program)).into_iter().collect::<Result<_, _>>()?)
}

/// What the passes are to tune for.
pub fn purpose(target: &Target) -> Purpose<'static> {
    match target {
        Target::Cpu(cpu) => Purpose::Cpu(cpu.rates()),
        Target::Gpu(_) => Purpose::Gpu(Gpu::RATES),
    }
}

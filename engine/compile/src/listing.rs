//! A model's kernels as text for people, after a list of their launches.

use std::fmt::Write;

use rulec_codegen::{Compiled, Emit, Kernels, Target};

use crate::error::CompileError;
use crate::standalone::quoted;

/// `emit` is LLVM IR or assembly. A GPU's assembly is PTX, and that is all that it has.
pub fn listing(
    Compiled { plan, kernels, .. }: &Compiled,
    target: &Target,
    emit: Emit,
) -> Result<Vec<u8>, CompileError> {
    let mut text = String::new();
    let code = match target {
        Target::Cpu(cpu) => {
            let comment = match emit {
                Emit::Llvm => ";",
                _ if cpu.architecture() == "x86_64" => "#",
                _ => "//",
            };
            for (when, launches) in [("set-up", &plan.setup), ("run", &plan.launches)] {
                for launch in launches {
                    _ = writeln!(
                        text,
                        "{comment} {when}: {} {}",
                        Kernels::symbol(launch.kernel),
                        quoted(&launch.label)
                    );
                }
            }
            kernels.emit(cpu, emit)?
        }
        Target::Gpu(gpu) => {
            _ = writeln!(
                text,
                "// At most {} launches a run. Those with no blocks are left out.",
                plan.grids.most_launches
            );
            for (when, launches) in [("setup", &plan.setup), ("run", &plan.launches)] {
                for launch in launches {
                    let (name, threads) = (Kernels::symbol(launch.kernel), plan.grids.threads[launch.kernel]);
                    let line = format!("// {when} {name}: {}; {} blocks of {threads}", launch.label, launch.tasks);
                    // A symbol's name may hold anything.
                    _ = writeln!(text, "{}", line.replace(|letter: char| !letter.is_ascii_graphic(), " "));
                }
            }
            kernels.ptx(gpu.architecture)?.into_bytes()
        }
    };
    Ok([text.into_bytes(), code].concat())
}

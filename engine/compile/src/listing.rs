//! A model's kernels as text for people, after a list of their launches.

use std::fmt::Write;

use rulec_codegen::{Compiled, Emit, Kernels, Launch, Plan, Step, Target};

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
            let mut lines = Vec::from_iter(plan.setup.iter().map(|launch| launch_line("set-up", launch)));
            lines.extend(plan.launches.iter().map(|launch| launch_line("run", launch)));
            lines.extend(plan.flow.iter().flat_map(|flow| step_lines(plan, &flow.steps)));
            lines.iter().for_each(|line| _ = writeln!(text, "{comment} {line}"));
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

fn launch_line(when: &str, launch: &Launch) -> String {
    format!("{when}: {} {}", Kernels::symbol(launch.kernel), quoted(&launch.label))
}

/// It leaves out the steps that only move values.
fn step_lines(plan: &Plan, steps: &[Step]) -> Vec<String> {
    let under = |heading: &str, steps: &[Step]| {
        let indented = step_lines(plan, steps).into_iter().map(|line| format!("  {line}"));
        Vec::from_iter([format!("{heading}:")].into_iter().chain(indented))
    };
    let lines = steps.iter().flat_map(|step| match step {
        Step::Run { block, .. } => {
            plan.blocks[*block].launches.iter().map(|launch| launch_line("run", launch)).collect()
        }
        Step::Measure { readings, .. } => {
            readings.iter().map(|reading| format!("measure: {}", reading.value())).collect()
        }
        Step::Branch { then, otherwise, .. } => [under("if", then), under("else", otherwise)].concat(),
        Step::Loop(repeat) => {
            [under("before the first trip", &repeat.prelude), under("each trip", &repeat.body)].concat()
        }
        Step::GiveUp(reason) => vec![format!("give up: {}", quoted(reason))],
        Step::Bind(_) | Step::Draw { .. } | Step::Clear(_) | Step::Append { .. } | Step::Swap(..) => vec![],
    });
    lines.collect()
}

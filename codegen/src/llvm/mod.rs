//! Kernels to machine code, and machine code into this process.

mod expression;
mod jit;
mod masks;
mod nvptx;
mod process;
mod simt;
mod statement;
mod switches;

use inkwell::context::Context;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{CodeModel, FileType, RelocMode, TargetMachine, TargetTriple};

pub use jit::MachineCode;
use process::{failure, machine};
pub use process::{host_cpu, llvm_version};

use crate::{CodegenError, Cpu, Emit, Kernels};

/// The schedules vectorise and unroll by themselves, so a full pipeline would cost time and gain nothing.
const PASSES: &str = "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(loop-rotate,licm),\
                      early-cse,instcombine<no-verify-fixpoint>,simplifycfg)";

impl Kernels {
    /// `target` is the one that they were scheduled for.
    pub fn emit(&self, target: &Cpu, emit: Emit) -> Result<Vec<u8>, CodegenError> {
        let triple = match target.is_foreign() {
            true => TargetTriple::create(&format!("{}-unknown-linux-gnu", target.architecture())),
            false => TargetMachine::get_default_triple(),
        };
        let machine = machine(&triple, target.cpu(), target.features(), RelocMode::PIC, CodeModel::Small)?;
        // Its comments mark the loops and the spills.
        machine.set_asm_verbosity(emit == Emit::Assembly);
        let context = Context::create();
        let module = context.create_module("kernels");
        module.set_triple(&triple);
        module.set_data_layout(&machine.get_target_data().get_data_layout());
        for (number, kernel) in self.0.iter().enumerate() {
            statement::translate(&context, &module, &Kernels::symbol(number), kernel).map_err(failure)?;
        }
        module.verify().map_err(failure)?;
        module.run_passes(PASSES, &machine, PassBuilderOptions::create()).map_err(failure)?;
        masks::mend_fills(&module);
        if target.has("+avx512f") {
            masks::hide_from_stores(&context, &module).map_err(failure)?;
        }
        let kind = match emit {
            Emit::Llvm => return Ok(module.print_to_string().to_bytes().to_vec()),
            Emit::Assembly => FileType::Assembly,
            Emit::Object => FileType::Object,
        };
        let write = || machine.write_to_memory_buffer(&module, kind);
        let buffer = switches::with_switches(target, write).map_err(failure)?;
        // inkwell counts the buffer's terminator, which text must not end in.
        let bytes = buffer.as_slice();
        Ok(bytes.strip_suffix(&[0]).filter(|_| emit == Emit::Assembly).unwrap_or(bytes).to_vec())
    }
}

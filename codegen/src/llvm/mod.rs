//! Kernels to machine code, and machine code into this process.

mod expression;
mod jit;
mod masks;
mod nvptx;
mod process;
mod simt;
mod statement;
mod switches;

use std::ops::Range;

use inkwell::context::Context;
use inkwell::module::Linkage;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{CodeModel, FileType, RelocMode, TargetMachine, TargetTriple};
use rulec_ir::parallel;

pub use jit::MachineCode;
use process::{failure, machine};
pub use process::{host_cpu, llvm_version};

use self::statement::{Routines, routine_symbol};
use crate::kernel::{Kernel, Statement};
use crate::{CodegenError, Cpu, Emit, Kernels};

/// The schedules vectorise and unroll by themselves, so a full pipeline would cost time and gain nothing.
const PASSES: &str = "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(loop-rotate,licm),\
                      early-cse,instcombine<no-verify-fixpoint>,simplifycfg)";

/// About how many values the kernels of one module have. Far fewer would not repay setting LLVM's passes up.
const MODULE_SIZE: usize = 4000;

impl Kernels {
    /// All of them in one file. `target` is the one that they were scheduled for.
    pub fn emit(&self, target: &Cpu, emit: Emit) -> Result<Vec<u8>, CodegenError> {
        let functions = Functions::of(self);
        switches::with_switches(target, || functions.emit(0..functions.all.len(), target, emit))
    }

    /// What [`MachineCode::load`] takes: several object files, which all cores make side by side.
    pub fn bundle(&self, target: &Cpu) -> Result<Vec<u8>, CodegenError> {
        let functions = Functions::of(self);
        let emit = |module: &Range<usize>| functions.emit(module.clone(), target, Emit::Object);
        let objects = switches::with_switches(target, || parallel::map(&functions.modules(), usize::MAX, emit));
        let objects: Result<Vec<_>, _> = objects.into_iter().collect();
        Ok(jit::bundled(&objects?))
    }
}

/// Some kernels, and the routines that they call.
struct Functions<'a> {
    /// With their symbols. The routines come first.
    all: Vec<(String, &'a Kernel)>,
    routines: Routines<'a>,
}

impl<'a> Functions<'a> {
    fn of(Kernels(kernels): &'a Kernels) -> Functions<'a> {
        let (mut routines, mut callers) = (Routines::default(), Vec::from_iter(kernels));
        while let Some(caller) = callers.pop() {
            caller.body.walk(&mut |statement| match statement {
                Statement::Call(routine, _) if routines.insert(routine) => callers.push(routine),
                _ => {}
            });
        }
        let called = (0..).map(routine_symbol).zip(routines.iter().copied());
        Functions { all: called.chain((0..).map(Kernels::symbol).zip(kernels)).collect(), routines }
    }

    /// The functions of each module. They do not depend on the number of cores.
    fn modules(&self) -> Vec<Range<usize>> {
        let (mut modules, mut start, mut size) = (vec![], 0, 0);
        for (number, (_, function)) in self.all.iter().enumerate() {
            size += function.types.len();
            if size >= MODULE_SIZE || number + 1 == self.all.len() {
                modules.push(start..number + 1);
                (start, size) = (number + 1, 0);
            }
        }
        modules
    }

    /// The caller has set the switches.
    fn emit(&self, numbers: Range<usize>, target: &Cpu, emit: Emit) -> Result<Vec<u8>, CodegenError> {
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
        for number in numbers.clone() {
            let (symbol, kernel) = &self.all[number];
            let function = statement::translate(&context, &module, symbol, kernel, &self.routines).map_err(failure)?;
            if number < self.routines.len() && numbers.len() == self.all.len() {
                function.set_linkage(Linkage::Internal);
            }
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
        let buffer = machine.write_to_memory_buffer(&module, kind).map_err(failure)?;
        // inkwell counts the buffer's terminator, which text must not end in.
        let bytes = buffer.as_slice();
        Ok(bytes.strip_suffix(&[0]).filter(|_| emit == Emit::Assembly).unwrap_or(bytes).to_vec())
    }
}

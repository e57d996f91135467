//! Kernels to machine code, and machine code into this process.

mod expression;
mod jit;
mod nvptx;
mod resident;
mod statement;
mod switches;

use std::fmt::Display;
use std::hash::{Hash, Hasher};
use std::sync::Once;

use indexmap::IndexSet;
use inkwell::OptimizationLevel;
use inkwell::context::Context;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{self, CodeModel, FileType, InitializationConfig, RelocMode, TargetMachine, TargetTriple};
use rulec_ir::OpError;

pub use jit::{Entry, Library};
pub use resident::make_room_for;

use crate::Target;
use crate::kernel::Kernel;

/// The schedules vectorise and unroll by themselves, so a full pipeline would cost time and gain nothing.
const PASSES: &str = "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(loop-rotate,licm),\
                      early-cse,instcombine<no-verify-fixpoint>,simplifycfg)";

fn failure(error: impl Display) -> OpError {
    OpError(format!("LLVM failed: {error}"))
}

fn initialize() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        targets::Target::initialize_x86(&InitializationConfig::default());
        targets::Target::initialize_aarch64(&InitializationConfig::default());
        targets::Target::initialize_nvptx(&InitializationConfig::default());
    });
}

/// The name of this machine's CPU and its features, as LLVM spells them.
pub fn host() -> (String, String) {
    (TargetMachine::get_host_cpu_name().to_string(), TargetMachine::get_host_cpu_features().to_string())
}

/// The version of the LLVM that is loaded, which may not be the one that rulec was built with.
pub fn llvm_version() -> (u32, u32, u32) {
    inkwell::support::get_llvm_version()
}

/// A form that kernels are written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emit {
    /// For [`Library::load`], or a linker.
    Object,
    Assembly,
    /// LLVM IR, after its passes.
    Llvm,
}

/// The kernels of a plan, before LLVM has seen them.
pub struct Kernels(pub(crate) IndexSet<Kernel>);

impl Hash for Kernels {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_slice().hash(state);
    }
}

impl Kernels {
    /// The name of a kernel's [`Entry`].
    pub fn symbol(kernel: usize) -> String {
        format!("kernel{kernel}")
    }

    /// `target` is the one that they were scheduled for.
    pub fn emit(&self, target: &Target, emit: Emit) -> Result<Vec<u8>, OpError> {
        initialize();
        let triple = match target.is_foreign() {
            true => TargetTriple::create(&format!("{}-unknown-linux-gnu", target.architecture())),
            false => TargetMachine::get_default_triple(),
        };
        let level = OptimizationLevel::Default;
        let machine = targets::Target::from_triple(&triple)
            .map_err(failure)?
            .create_target_machine(&triple, target.cpu(), target.features(), level, RelocMode::PIC, CodeModel::Small)
            .ok_or_else(|| failure(format!("it has no code generator for {}", target.cpu())))?;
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

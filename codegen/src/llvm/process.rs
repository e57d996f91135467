//! The LLVM that is loaded in this process.

use std::fmt::Display;
use std::sync::Once;

use inkwell::OptimizationLevel;
use inkwell::targets::{CodeModel, InitializationConfig, RelocMode, Target, TargetMachine, TargetTriple};

use crate::CodegenError;

pub fn failure(error: impl Display) -> CodegenError {
    CodegenError::Llvm(error.to_string())
}

pub fn initialize() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        Target::initialize_x86(&InitializationConfig::default());
        Target::initialize_aarch64(&InitializationConfig::default());
        Target::initialize_nvptx(&InitializationConfig::default());
    });
}

pub fn machine(
    triple: &TargetTriple,
    cpu: &str,
    features: &str,
    relocation: RelocMode,
    model: CodeModel,
) -> Result<TargetMachine, CodegenError> {
    initialize();
    let target = Target::from_triple(triple).map_err(failure)?;
    let machine = target.create_target_machine(triple, cpu, features, OptimizationLevel::Default, relocation, model);
    machine.ok_or_else(|| failure(format!("it has no code generator for {cpu}")))
}

/// The name of this machine's CPU and its features, as LLVM spells them.
pub fn host_cpu() -> Result<(String, String), CodegenError> {
    Ok((TargetMachine::get_host_cpu_name().to_string(), TargetMachine::get_host_cpu_features().to_string()))
}

/// The version of the LLVM that is loaded, which may not be the one that rulec was built with.
pub fn llvm_version() -> (u32, u32, u32) {
    inkwell::support::get_llvm_version()
}

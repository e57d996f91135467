//! Stands in for the module `llvm` in a build without that feature, so that callers need no `cfg`.

use crate::gpu::Architecture;
use crate::{CodegenError, Cpu, Emit, Entry, Kernels};

pub fn host_cpu() -> Result<(String, String), CodegenError> {
    Err(CodegenError::NoLlvm)
}

pub fn llvm_version() -> (u32, u32, u32) {
    (0, 0, 0)
}

impl Kernels {
    pub fn emit(&self, _: &Cpu, _: Emit) -> Result<Vec<u8>, CodegenError> {
        Err(CodegenError::NoLlvm)
    }

    pub fn bundle(&self, _: &Cpu) -> Result<Vec<u8>, CodegenError> {
        Err(CodegenError::NoLlvm)
    }

    pub fn ptx(&self, _: Architecture) -> Result<String, CodegenError> {
        Err(CodegenError::NoLlvm)
    }
}

/// None can exist in this build.
pub struct MachineCode(std::convert::Infallible);

impl MachineCode {
    pub fn load(_: &[u8], _: usize) -> Result<MachineCode, CodegenError> {
        Err(CodegenError::NoLlvm)
    }

    pub fn entry(&self, _: usize) -> Entry {
        match self.0 {}
    }
}

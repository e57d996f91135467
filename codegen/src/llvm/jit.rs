//! Loads object files through LLJIT, for which inkwell has no wrapper.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;

use inkwell::llvm_sys::core::LLVMCreateMemoryBufferWithMemoryRangeCopy;
use inkwell::llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use inkwell::llvm_sys::orc2::lljit::{
    LLVMOrcCreateLLJIT, LLVMOrcDisposeLLJIT, LLVMOrcLLJITAddObjectFile, LLVMOrcLLJITGetMainJITDylib,
    LLVMOrcLLJITLookup, LLVMOrcLLJITRef,
};

use super::process::{failure, initialize};
use crate::{CodegenError, Entry, Kernels};

/// Machine code in this process. Its entries are valid until it is dropped.
pub struct MachineCode {
    jit: LLVMOrcLLJITRef,
    entries: Vec<Entry>,
}

// SAFETY: an LLJIT belongs to no thread.
unsafe impl Send for MachineCode {}
// SAFETY: a shared reference reaches only `entries`, which never change.
unsafe impl Sync for MachineCode {}

/// # Safety
/// `error` is null or an error that nothing has consumed.
unsafe fn check(error: LLVMErrorRef) -> Result<(), CodegenError> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: this consumes the error once, and frees its message after copying it.
    unsafe {
        let message = LLVMGetErrorMessage(error);
        let result = Err(failure(CStr::from_ptr(message).to_string_lossy()));
        LLVMDisposeErrorMessage(message);
        result
    }
}

/// The objects one after the other, each behind its length.
pub(super) fn bundled(objects: &[Vec<u8>]) -> Vec<u8> {
    objects.iter().flat_map(|object| [&(object.len() as u64).to_le_bytes()[..], object].concat()).collect()
}

/// The first object of a bundle, and the bundle of the others.
fn first_object(bundle: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bundle.split_first_chunk()?;
    rest.split_at_checked(usize::try_from(u64::from_le_bytes(*length)).ok()?)
}

impl MachineCode {
    /// Loads what [`Kernels::bundle`] made of `kernels` kernels, for a target that this machine can run.
    pub fn load(mut bundle: &[u8], kernels: usize) -> Result<MachineCode, CodegenError> {
        initialize();
        let mut jit = null_mut();
        // SAFETY: a null builder asks for the defaults.
        unsafe { check(LLVMOrcCreateLLJIT(&mut jit, null_mut()))? };
        let mut code = MachineCode { jit, entries: vec![] };
        while let Some((object, rest)) = first_object(bundle) {
            // SAFETY: `jit` is live, and takes ownership of the buffer, which is a copy.
            unsafe {
                let copy =
                    LLVMCreateMemoryBufferWithMemoryRangeCopy(object.as_ptr().cast(), object.len(), c"".as_ptr());
                check(LLVMOrcLLJITAddObjectFile(jit, LLVMOrcLLJITGetMainJITDylib(jit), copy))?;
            }
            bundle = rest;
        }
        for kernel in 0..kernels {
            let (name, mut address) = (CString::new(Kernels::symbol(kernel)).map_err(failure)?, 0);
            // SAFETY: `jit` is live, and a lookup that succeeds gives the address of a function, which is not null.
            code.entries.push(unsafe {
                check(LLVMOrcLLJITLookup(jit, &mut address, name.as_ptr()))?;
                std::mem::transmute::<usize, Entry>(address as usize)
            });
        }
        Ok(code)
    }

    pub fn entry(&self, kernel: usize) -> Entry {
        self.entries[kernel]
    }
}

impl Drop for MachineCode {
    fn drop(&mut self) {
        // SAFETY: `jit` is live and is not used again. A failure here leaks memory and harms nothing else.
        let _ = unsafe { check(LLVMOrcDisposeLLJIT(self.jit)) };
    }
}

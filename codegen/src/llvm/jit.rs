//! Loads an object file through LLJIT, for which inkwell has no wrapper.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;

use inkwell::llvm_sys::core::LLVMCreateMemoryBufferWithMemoryRangeCopy;
use inkwell::llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use inkwell::llvm_sys::orc2::lljit::{
    LLVMOrcCreateLLJIT, LLVMOrcDisposeLLJIT, LLVMOrcLLJITAddObjectFile, LLVMOrcLLJITGetMainJITDylib,
    LLVMOrcLLJITLookup, LLVMOrcLLJITRef,
};
use rulec_ir::OpError;

use super::{Kernels, failure, initialize};

/// A kernel, which does the tasks `first..end` of a launch. `arguments` holds the launch's arguments in order,
/// and `scratch` is [`Plan::scratch`](crate::Plan::scratch) bytes that no other thread uses meanwhile.
pub type Entry = unsafe extern "C" fn(arguments: *const i64, first: i64, end: i64, scratch: *mut u8);

/// Machine code in this process. Its entries are valid until it is dropped.
pub struct Library {
    jit: LLVMOrcLLJITRef,
    entries: Vec<Entry>,
}

// SAFETY: an LLJIT belongs to no thread.
unsafe impl Send for Library {}
// SAFETY: a shared reference reaches only `entries`, which never change.
unsafe impl Sync for Library {}

/// # Safety
/// `error` is null or an error that nothing has consumed.
unsafe fn check(error: LLVMErrorRef) -> Result<(), OpError> {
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

impl Library {
    /// Loads an object that [`Kernels::emit`] made of `kernels` kernels, for a target that this machine can run.
    pub fn load(object: &[u8], kernels: usize) -> Result<Library, OpError> {
        initialize();
        let mut jit = null_mut();
        // SAFETY: a null builder asks for the defaults.
        unsafe { check(LLVMOrcCreateLLJIT(&mut jit, null_mut()))? };
        let mut library = Library { jit, entries: vec![] };
        // SAFETY: `jit` is live, and takes ownership of the buffer, which is a copy.
        unsafe {
            let buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(object.as_ptr().cast(), object.len(), c"".as_ptr());
            check(LLVMOrcLLJITAddObjectFile(jit, LLVMOrcLLJITGetMainJITDylib(jit), buffer))?;
        }
        for kernel in 0..kernels {
            let (name, mut address) = (CString::new(Kernels::symbol(kernel)).map_err(failure)?, 0);
            // SAFETY: `jit` is live, and a lookup that succeeds gives the address of a function, which is not null.
            library.entries.push(unsafe {
                check(LLVMOrcLLJITLookup(jit, &mut address, name.as_ptr()))?;
                std::mem::transmute::<usize, Entry>(address as usize)
            });
        }
        Ok(library)
    }

    pub fn entry(&self, kernel: usize) -> Entry {
        self.entries[kernel]
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: `jit` is live and is not used again. A failure here leaks memory and harms nothing else.
        let _ = unsafe { check(LLVMOrcDisposeLLJIT(self.jit)) };
    }
}

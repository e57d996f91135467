//! Settings of LLVM's code generator that it keeps only for the whole process.

use std::ffi::CStr;
use std::sync::{PoisonError, RwLock};

use inkwell::llvm_sys::support::LLVMParseCommandLineOptions;

use crate::Cpu;

/// An AVX-512 tile leaves few registers free. LLVM would hoist later loads, and the epilogue's constants, into more
/// than those, and spill the sums. With AVX2 its order is the faster one.
const AS_WRITTEN: [&CStr; 2] = [c"-enable-misched=false", c"-disable-machine-licm=true"];
const USUAL: [&CStr; 2] = [c"-enable-misched=true", c"-disable-machine-licm=false"];

/// Held for writing while the settings are not the usual ones.
static SETTINGS: RwLock<()> = RwLock::new(());

fn set([first, second]: [&CStr; 2]) {
    let words = [c"rulec", first, second].map(CStr::as_ptr);
    // SAFETY: the words are static C strings, and the caller holds the lock that keeps code for a CPU from being made.
    unsafe { LLVMParseCommandLineOptions(words.len() as i32, words.as_ptr(), c"".as_ptr()) }
}

/// Runs `generate` with the settings that suit `target`.
pub fn with_switches<T>(target: &Cpu, generate: impl FnOnce() -> T) -> T {
    if !target.has("+avx512f") {
        let _shared = SETTINGS.read().unwrap_or_else(PoisonError::into_inner);
        return generate();
    }
    let _alone = SETTINGS.write().unwrap_or_else(PoisonError::into_inner);
    set(AS_WRITTEN);
    let generated = generate();
    set(USUAL);
    generated
}

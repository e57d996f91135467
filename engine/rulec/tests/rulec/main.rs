//! The binary and the library, on files that the tests make.

mod authoring;
#[cfg(feature = "llvm")]
mod build;
#[cfg(feature = "llvm")]
mod cache;
mod check;
mod debugging;
#[cfg(feature = "llvm")]
mod gpu;
#[cfg(all(unix, feature = "llvm"))]
mod hard_use;
#[cfg(feature = "llvm")]
mod jit;
mod lsp;
mod opt;
#[cfg(feature = "llvm")]
mod plugin;
mod quantize;
mod run;
#[cfg(feature = "llvm")]
mod session;
mod stablehlo;
mod tensorflow;
mod verify;
mod workspace;

//! The binary and the library, on files that the tests make.

#[cfg(feature = "llvm")]
mod build;
#[cfg(unix)]
mod commands;
mod error_kinds;
#[cfg(feature = "llvm")]
mod flow;
#[cfg(feature = "llvm")]
mod gpu;
#[cfg(all(unix, feature = "llvm"))]
mod hard_use;
#[cfg(feature = "llvm")]
mod jit;
mod library;
mod lsp;
#[cfg(feature = "llvm")]
mod plugin;
mod quantize;
#[cfg(feature = "llvm")]
mod residents;
#[cfg(feature = "llvm")]
mod session;
mod variables;
mod watch;
mod workspace;

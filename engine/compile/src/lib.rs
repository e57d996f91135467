//! Optimised graphs to launch plans and object code. It starts no thread and touches no file.
//!
//! A model is lowered to core ops, and handed to `rulec_codegen`. Most are compiled [whole](compile_whole). The rest are
//! compiled a [`section`] at a time, with what a run has found out by then.

mod error;
mod flow;
mod listing;
mod offload;
mod refusal;
mod schedule;
pub mod section;
pub mod standalone;
mod unsupported;
mod whole;

pub use error::CompileError;
pub use listing::listing;
pub use offload::{offload, request};
pub use refusal::refusal;
pub use schedule::{purpose, schedule};
pub use unsupported::{Unsupported, unsupported};
pub use whole::{check_supported, compile_whole};

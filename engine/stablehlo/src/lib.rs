//! StableHLO text to typed graphs, and back.
//!
//! An op's meaning is its `op` item in the library. Rust knows only the ops that give a module its structure:
//! constants, calls, tuples and regions. Writing goes the other way, from the core ops that any body comes to.

mod error;
mod export;
mod import;
mod syntax;

pub use error::TextError;
pub use export::export;
pub use import::import;

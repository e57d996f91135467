//! TensorFlow models to typed graphs.
//!
//! An op's meaning is its `op` item in the library. Rust knows only the ops that give a graph its structure: constants,
//! calls, control flow and the checkpoint. Calls are inlined, control flow of both kinds becomes `onnx.If` and
//! `onnx.Loop`, and control edges become the order of the effects. No region touches a variable: it is read before
//! the region and assigned after it.

mod attribute;
mod body;
mod control;
mod dataflow;
mod frame;
mod importer;
mod interface;
mod node;
mod supply;
mod variable;

pub use interface::{Unverified, import_graph, import_saved_model};
pub use supply::supply_variables;

//! ONNX models to typed graphs, and back.
//!
//! No op is listed here: versions, attributes and old forms all follow from the library's `op` items.

mod attribute;
mod domain;
mod envelope;
mod export;
mod import;
mod types;

pub use envelope::Envelope;
pub use export::{export, expressible};
pub use import::{ImportOptions, import};

//! Readers and writers of model and tensor files. They deal in untyped nodes, and know no op.

mod error;
mod file;
mod mapping;
pub mod npy;
pub mod onnx;
mod reading;
pub mod safetensors;
pub mod tensorflow;
mod unfinished;

pub use error::{Cause, FormatError};
pub use file::{DRAFT_PREFIX, Fill, map_beside, map_whole, write_together, write_whole};
pub use mapping::windowed;
pub use reading::{noting_files, read_within};
pub use unfinished::{Unfinished, discard_unfinished};

//! Files to typed graphs, and back. It knows no pass, and no op's meaning.
//!
//! ```
//! use rulec_formats::{Files, Loaded, NO_REWRITES, ReadOptions, read, write};
//!
//! # let folder = tempfile::tempdir()?;
//! # let [text, onnx] = ["m.graph", "m.onnx"].map(|name| folder.path().join(name));
//! std::fs::write(&text, "use onnx\ngraph(x: f32[N]) { Relu(x) }")?;
//! let Loaded { library, graph, envelope, .. } =
//!     read(text.into(), &ReadOptions::default(), NO_REWRITES, &Files::default())?;
//! write(&library, &graph, &envelope, &onnx)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A new format is a folder here, a dialect of `.rules`, and a case in `format.rs`.

mod dims;
mod error;
mod file;
mod format;
pub mod onnx;
mod options;
mod order;
mod protobuf;
pub mod stablehlo;
pub mod tensorflow;
mod tensors;
mod text;

pub use dims::{input_symbols, join_namesakes, with_namesakes};
pub use error::{Error, Mistake, Place, Result, plain};
pub use file::{DRAFT_PREFIX, Files, Fill, Unfinished, discard_unfinished, write_together, write_whole};
pub use format::{Format, Loaded, Source, read, to_onnx, write};
pub use onnx::{Dimension, Envelope};
pub use options::{NO_REWRITES, ReadOptions, Replacement, Rewriter, Use};
pub use tensorflow::Unverified;
pub use tensors::{npy, safetensors, with_clean_bools};
pub use text::{Rules, Sidecar, expand_folders, mistakes_in, read_text};

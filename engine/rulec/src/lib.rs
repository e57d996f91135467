//! A tensor compiler whose ops and passes are `.rules` files.
//!
//! Load a [`Model`], with any rule files of your own. Then either [optimise](Model::optimize) and
//! [save](Model::save) it, or make a [`Session`] and run it.
//!
//! ```
//! use rulec::{Device, Model, Options, SessionOptions, Tensor};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("model.graph");
//! std::fs::write(&path, "use onnx\ngraph(x: f32[N]) { Relu(x) + 1 }")?;
//! let model = Model::load(&path, &Options::default())?;
//! let session = model.session(&SessionOptions { device: Device::Reference, ..SessionOptions::default() })?;
//! let outputs = session.run([("x", Tensor::vector(vec![-2.0f32, 3.0]))])?;
//! assert_eq!(outputs, [Tensor::vector(vec![1.0f32, 4.0]).into()]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The `llvm` feature, which is on by default, provides [`Device::Cpu`]. If the environment variable `RULEC_STDLIB`
//! names a folder, the standard library is read from there.

#![warn(missing_docs)]

mod cache;
mod cli;
mod compare;
mod dump;
mod error;
mod model;
mod namesakes;
mod options;
mod passes;
mod port;
mod random;
mod report;
mod screening;
mod session;
mod start;
mod stream;
pub mod tools;

pub use cache::default_cache_folder;
#[doc(hidden)]
pub use cli::command_line;
pub use compare::{CompareOptions, Comparison, Likeness, OutputError, Parting, PartingNode, compare};
pub use error::Error;
pub use model::{Format, Model};
pub use options::{Device, Jit, Options, SessionOptions, Target};
pub use port::{Axis, Port};
pub use report::Report;
pub use rulec_dsl::ast::Numerics;
pub use rulec_formats::Source;
pub use rulec_ir::{DType, Datum, ErrorKind, Resident, Tensor};
#[doc(hidden)]
pub use rulec_runtime::{Lent, fork, gpu};
pub use rulec_runtime::{Memory, Timing, Traffic};
pub use rulec_session::Statistics;
pub use session::Session;
pub use stream::Stream;

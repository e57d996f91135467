//! Runs a model that is not one program. [`rulec_compile::section`] says what a section is.
//!
//! A [`routine`] runs one graph as a series of [`section`]s, and keeps the [`variants`] of each that it has compiled. A
//! section is a list of [`step`]s, which run in [`wave`]s. A graph that was clustered has a label on each op, and a
//! program never holds two labels.

mod context;
mod routine;
mod section;
mod step;
mod variants;
mod wave;
mod widen;

pub use context::{Context, Machine, Statistics};
pub use routine::Routine;
pub use variants::Variants;

//! Runs a model. This is the one place where compiling and running meet.
//!
//! A [`Session`] has the model's [`Programs`], and the evaluator for what they leave out. Most models are one program,
//! and a run of them is one call of the runtime. The others are run in `sections`, each compiled when a run first gets
//! there.

mod devices;
mod error;
mod lazy;
mod placement;
mod programs;
mod resources;
mod sections;
mod session;
mod stack;
mod variables;

pub use devices::{Devices, Keeping};
pub use error::SessionError;
pub use placement::Placement;
pub use programs::{Prepared, Programs};
pub use sections::Statistics;
pub use session::{Session, Settings};
pub use stack::with_deep_stack;
pub use variables::Variables;

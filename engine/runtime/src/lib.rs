//! Sessions and devices.

#[cfg(feature = "llvm")]
pub mod cpu;
#[cfg(feature = "llvm")]
mod device;
#[cfg(feature = "llvm")]
mod devices;
#[cfg(feature = "llvm")]
pub mod gpu;
#[cfg(feature = "llvm")]
mod lazy;
#[cfg(feature = "llvm")]
mod plan;
#[cfg(feature = "llvm")]
mod plugin;
#[cfg(feature = "llvm")]
mod refusal;
mod resources;
mod session;
mod specialize;
mod stack;
mod statistics;
mod unsupported;
mod variables;

#[cfg(feature = "llvm")]
pub use device::{Backend, Device, Executable};
#[cfg(feature = "llvm")]
pub use devices::Devices;
#[cfg(feature = "llvm")]
pub use plan::{Plans, Prepared};
#[cfg(feature = "llvm")]
pub use plugin::Plugin;
pub use session::{Optimizer, Session, Settings};
pub use specialize::specialize;
pub use stack::{STACK_SIZE, with_deep_stack};
pub use statistics::{Memory, Meter, Peak, Statistics, Timing};
pub use unsupported::{Unsupported, unsupported};
pub use variables::{Separated, Variables, Verifier, has_variables, separate};

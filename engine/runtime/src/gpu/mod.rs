//! Runs launch plans as PTX, on a GPU or in the simulator. Only the [`Driver`] differs between the two.

mod compiler;
mod cuda;
mod driver;
mod program;
mod simulator;

pub use compiler::{Compiler, listing};
pub use cuda::Cuda;
pub use driver::Driver;
pub use rulec_codegen::gpu::{Architecture, Gpu};
pub use rulec_simulator::Order;
pub use simulator::Simulator;

//! Runs launch plans as PTX, on a GPU or in the simulator. Only the [`Driver`] differs between the two.

mod courier;
mod cuda;
mod driver;
mod held;
mod libcuda;
mod program;
mod schedule;
mod simulator;

pub use cuda::Cuda;
pub use driver::Driver;
pub use program::Card;
pub use rulec_simulator::Order;
pub use simulator::Simulator;

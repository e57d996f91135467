//! Runs launch plans as PTX, on a GPU or in the simulator. Only the [`Driver`] differs between the two.

mod card;
mod courier;
mod cuda;
mod driver;
mod held;
mod libcuda;
mod link;
mod program;
mod schedule;
mod simulator;

pub use card::Card;
pub use cuda::Cuda;
pub use driver::{Driver, Users};
pub use held::{Heap, Held};
pub use rulec_simulator::Order;
pub use simulator::Simulator;

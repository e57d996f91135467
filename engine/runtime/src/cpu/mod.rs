//! Runs compiled launch plans on this machine's cores, or writes them out to run without rulec.

mod compiler;
mod export;
mod memory;
mod peak;
mod pool;
mod program;
pub(crate) mod sizes;

pub use compiler::{Compiler, Image, ObjectStore, Source};
pub use export::{Export, Parts, WeightsFile};
pub use pool::Pool;
pub use program::{KernelInfo, Program};
pub use rulec_codegen::{Emit, Target, llvm_version, make_room_for};

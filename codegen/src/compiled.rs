//! What compiling gives: a plan, and the kernels that it launches.

use rulec_ir::Tensor;

use crate::kernel::{Kernel, Member, families};
use crate::plan::Plan;

/// All that it takes to run a graph.
pub struct Compiled {
    pub plan: Plan,
    pub kernels: Kernels,
    /// The graph's stored tensors, shared and not copied.
    pub constants: Vec<Tensor>,
}

impl Compiled {
    /// With one kernel in place of those that differ only in their sizes. It is the last step, after any linking.
    pub fn with_families(mut self) -> Compiled {
        // A GPU's schedules choose their own arguments.
        if !self.plan.grids.threads.is_empty() {
            return self;
        }
        let (kernels, members) = families(self.kernels.0);
        let in_blocks = self.plan.blocks.iter_mut().flat_map(|block| &mut block.launches);
        for launch in self.plan.setup.iter_mut().chain(&mut self.plan.launches).chain(in_blocks) {
            let member: &Member = &members[launch.kernel];
            (launch.kernel, launch.arguments) = (member.kernel, member.arguments(&launch.arguments));
        }
        self.plan.kernels = kernels.len();
        Compiled { kernels: Kernels(kernels), ..self }
    }
}

/// A kernel, which does the tasks `first..end` of a launch. `arguments` holds the launch's arguments in order,
/// and `scratch` is [`Plan::scratch`] bytes that no other thread uses meanwhile.
pub type Entry = unsafe extern "C" fn(arguments: *const i64, first: i64, end: i64, scratch: *mut u8);

/// A form that kernels are written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emit {
    /// For a linker.
    Object,
    Assembly,
    /// LLVM IR, after its passes.
    Llvm,
}

/// The kernels of a plan, before LLVM has seen them.
#[derive(Hash)]
pub struct Kernels(pub(crate) Vec<Kernel>);

impl Kernels {
    /// The name of a kernel's [`Entry`].
    pub fn symbol(kernel: usize) -> String {
        format!("kernel{kernel}")
    }
}

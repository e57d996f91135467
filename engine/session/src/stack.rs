//! Room to recurse. Parsing, typing, evaluating and compiling go as deep as their input nests.

use rulec_ir::parallel::STACK_SIZE;

/// Does `work` on this thread, on a stack of its own unless the thread has one that is large enough.
pub fn with_deep_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_SIZE / 2, STACK_SIZE, work)
}

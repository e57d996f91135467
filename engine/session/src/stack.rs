//! Room to recurse. Parsing, typing, evaluating and compiling go as deep as their input nests.

/// Of a thread that does such work. Pages that are never touched cost nothing.
pub const STACK_SIZE: usize = 512 << 20;

/// Does `work` on this thread, on a stack of its own unless the thread has one that is large enough.
pub fn with_deep_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_SIZE / 2, STACK_SIZE, work)
}

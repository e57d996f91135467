//! Stopping a run from outside. Whatever may take long calls [`check`] between its steps.

use std::cell::Cell;

use crate::OpError;

/// Says whether the run is to stop. It is called often, so it must be cheap.
pub type Stop<'a> = &'a dyn Fn() -> bool;

thread_local! {
    /// A run passes through every evaluator and device, none of which has anything else to do with it. As an argument
    /// it would be in every kernel's signature, and in those of typing and folding, which share the kernels.
    static STOP: Cell<Option<Stop<'static>>> = const { Cell::new(None) };
}

/// Puts back what was there before, after a panic too.
struct Restore(Option<Stop<'static>>);

impl Drop for Restore {
    fn drop(&mut self) {
        STOP.set(self.0);
    }
}

/// Does `work`, in which [`check`] fails on this thread whenever `stop` says so.
pub fn watching<T>(stop: Stop, work: impl FnOnce() -> T) -> T {
    // SAFETY: only the lifetime changes. `Restore` takes the reference out again before this function ends, and
    // nothing in this module keeps a copy for longer than a call within `work`.
    let _outer = Restore(STOP.replace(Some(unsafe { std::mem::transmute::<Stop, Stop<'static>>(stop) })));
    work()
}

/// Does `work` to its end, for work that must not be left half done.
pub fn shielded<T>(work: impl FnOnce() -> T) -> T {
    let _outer = Restore(STOP.take());
    work()
}

/// Fails if the run on this thread is to stop.
pub fn check() -> Result<(), OpError> {
    // What `stop` itself does, such as running a signal's handler, is no part of this run.
    if STOP.get().is_some_and(shielded) {
        return Err(OpError::Interrupted);
    }
    Ok(())
}

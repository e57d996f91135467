//! Bounds on evaluation, so that no rule or body can hang the compiler or overflow its stack.
//!
//! They are per thread, not per interpreter, because typing one op starts the interpreters of the ops in its body. A
//! salsa query lies between the two, and a budget among its arguments would keep equal calls from sharing an instance.

use std::cell::Cell;

use rulec_ir::{OpError, refuse};

use crate::failure::Stop;

const STEPS: usize = 2_000_000;
const DEPTH: usize = 400;

thread_local! {
    static STEPS_LEFT: Cell<usize> = const { Cell::new(STEPS) };
    static NESTING: Cell<usize> = const { Cell::new(0) };
}

/// One level of evaluation. The outermost starts a new budget.
pub struct Level(());

impl Level {
    pub fn enter() -> Result<Level, Stop> {
        match NESTING.get() {
            0 => STEPS_LEFT.set(STEPS),
            DEPTH => {
                refuse!(OpError::Limit, "evaluation nests more than {DEPTH} deep; is there a recursion with no end?")
            }
            _ => spend(1)?,
        }
        NESTING.set(NESTING.get() + 1);
        Ok(Level(()))
    }
}

impl Drop for Level {
    fn drop(&mut self) {
        NESTING.set(NESTING.get() - 1);
    }
}

pub fn spend(steps: usize) -> Result<(), Stop> {
    match STEPS_LEFT.get().checked_sub(steps) {
        Some(left) => STEPS_LEFT.set(left),
        None => refuse!(OpError::Limit, "evaluation takes more than {STEPS} steps"),
    }
    Ok(())
}

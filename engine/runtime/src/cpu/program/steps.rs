//! Follows the steps of a plan's flow.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rulec_codegen::{Loop, Reading, Register, Step};
use rulec_ir::{Bindings, MAX_DIM, NodeName, interrupt, random_key, refuse};

use super::registers::Registers;
use crate::sizes::value;
use crate::{Meter, RunError};

/// Runs the block of a number, which reads some registers and writes others.
pub type RunBlock<'a> = dyn FnMut(usize, [&[Register]; 2], &mut Registers, &Bindings) -> Result<(), RunError> + 'a;

/// Where a program's random numbers come from.
#[derive(Default)]
pub struct Draws {
    /// For the ops that have none of their own.
    pub seed: AtomicU64,
    count: AtomicU64,
}

/// One run of a flow. The plan has each register written before it is read, with a tensor of the type that is expected.
pub struct Follower<'a> {
    pub registers: &'a mut Registers,
    pub bindings: &'a mut Bindings,
    pub run_block: &'a mut RunBlock<'a>,
    pub draws: &'a Draws,
    pub meter: &'a Meter,
}

impl Follower<'_> {
    pub fn follow(&mut self, steps: &[Step]) -> Result<(), RunError> {
        for step in steps {
            match step {
                Step::Run { block, reads, writes } => {
                    (self.run_block)(*block, [reads, writes], self.registers, self.bindings)?
                }
                Step::Measure { from, readings, node } => self.measure(*from, readings, node)?,
                Step::Bind(sizes) => {
                    let values = sizes.iter().map(|(symbol, size)| Ok((*symbol, value(size, self.bindings)?)));
                    let values = values.collect::<Result<Vec<_>, RunError>>()?;
                    self.bindings.extend(values);
                }
                Step::Draw { to, seed } => {
                    let seed = seed.map_or_else(|| self.draws.seed.load(Relaxed), |seed| seed as u64);
                    let key = random_key(seed, self.draws.count.fetch_add(1, Relaxed));
                    self.registers.set(*to, key as i64, self.meter)?
                }
                Step::Clear(register) => self.registers.clear(*register),
                // SAFETY: the plan has written both.
                Step::Append { from, to } => unsafe { self.registers.append(*from, *to, self.meter)? },
                Step::Swap(a, b) => self.registers.swap(*a, *b),
                Step::Branch { condition, then, otherwise } => {
                    self.follow(if self.holds(*condition) { then } else { otherwise })?
                }
                Step::Loop(repeat) => self.repeat(repeat)?,
                Step::GiveUp(reason) => return Err(RunError::Unforeseen(reason.clone())),
            }
        }
        Ok(())
    }

    fn bytes(&self, register: Register) -> &[u8] {
        // SAFETY: the plan has written it.
        unsafe { self.registers.bytes(register) }
    }

    fn holds(&self, condition: Register) -> bool {
        self.bytes(condition)[0] != 0
    }

    fn integer(&self, register: Register, position: usize) -> i64 {
        i64::from_ne_bytes(self.bytes(register).as_chunks().0[position])
    }

    fn measure(&mut self, from: Register, readings: &[Reading], node: &NodeName) -> Result<(), RunError> {
        for (position, Reading { above, below }) in readings.iter().enumerate() {
            let (size, least) = (self.integer(from, position), if below.is_some() { -MAX_DIM } else { 0 });
            if !(least..=MAX_DIM).contains(&size) {
                refuse!(RunError::Unforeseen, "{node}: a size is {size}, which is not from {least} to {MAX_DIM}");
            }
            self.bindings.insert(*above, size.max(0));
            self.bindings.extend(below.map(|below| (below, (-size).max(0))));
        }
        Ok(())
    }

    fn repeat(&mut self, Loop { trips, go, counter, prelude, body, count }: &Loop) -> Result<(), RunError> {
        let (trips, mut done) = (trips.map_or(i64::MAX, |trips| self.integer(trips, 0)), 0);
        while done < trips && go.is_none_or(|go| self.holds(go)) {
            interrupt::check()?;
            if done == 0 {
                self.follow(prelude)?;
            }
            self.registers.set(*counter, done, self.meter)?;
            self.follow(body)?;
            done += 1;
        }
        self.bindings.extend(count.map(|count| (count, done)));
        Ok(())
    }
}

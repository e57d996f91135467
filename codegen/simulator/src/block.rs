//! Runs a grid block by block, and each block's warps in turn from one barrier to the next.

use std::array::from_fn;

use fastrand::Rng;

use crate::background::Queue;
use crate::decode::{Action, Kernel};
use crate::memory::Memory;
use crate::registers::{Mask, Registers, WARP};
use crate::{Fault, Launch, Order, Traffic};

/// Blocks differ little in how they use shared memory, so races are looked for in this many at each end of a grid.
const WATCHED_BLOCKS: usize = 1;

struct Warp {
    first_thread: usize,
    registers: Registers,
    /// The next instruction of each set of lanes that has not left the kernel.
    paths: Vec<(usize, Mask)>,
    copies: Queue,
    /// The instructions that it has done, in all blocks.
    done: u64,
}

fn arrange(items: &mut [usize], order: Order, rng: &mut Rng) {
    match order {
        Order::Forward => items.sort(),
        Order::Reverse => items.sort_by(|a, b| b.cmp(a)),
        Order::Shuffled(_) => rng.shuffle(items),
    }
}

pub fn run_grid(kernel: &Kernel, launch: &Launch, allocations: &mut [Vec<u8>]) -> Result<Traffic, Fault> {
    let (blocks, threads) = (launch.blocks as usize, launch.threads as usize);
    if threads == 0 || threads % WARP != 0 || launch.threads > kernel.most_threads.unwrap_or(1024) {
        return Err(format!("{} cannot have {threads} threads in a block", kernel.name));
    }
    if launch.parameters.len() != kernel.parameters.len() {
        return Err(format!("{} takes {} parameters", kernel.name, kernel.parameters.len()));
    }
    let mut memory = Memory::new(launch.parameters, allocations, launch.shared_bytes as usize);
    let start = |first_thread: usize| {
        let mut registers = kernel.registers.clone();
        for (position, &slot) in kernel.parameters.iter().enumerate() {
            registers.write(slot, Mask::MAX, &[memory.parameter(position); WARP]);
        }
        registers.write(kernel.thread, Mask::MAX, &from_fn(|lane| (first_thread + lane) as u64));
        Warp { first_thread, registers, paths: vec![], copies: Queue::default(), done: 0 }
    };
    let mut warps: Vec<Warp> = (0..threads).step_by(WARP).map(start).collect();
    let mut rng = Rng::with_seed(if let Order::Shuffled(seed) = launch.order { seed } else { 0 });
    let (mut grid, mut turns) = (Vec::from_iter(0..blocks), Vec::from_iter(0..warps.len()));
    arrange(&mut grid, launch.order, &mut rng);
    for (finished, block) in grid.into_iter().enumerate() {
        let is_enough = |most: u64| warps.iter().map(|warp| warp.done).sum::<u64>() > most;
        if launch.sample.is_some_and(is_enough) && !memory.has_counted {
            return Ok(memory.traffic.scaled(finished, blocks));
        }
        let locate = |fault: Fault| format!("in block {block} of {}, {fault}", kernel.name);
        memory.start_block(block < WATCHED_BLOCKS || blocks - block <= WATCHED_BLOCKS);
        for warp in &mut warps {
            warp.registers.write(kernel.block, Mask::MAX, &[block as u64; WARP]);
            warp.paths.push((0, Mask::MAX));
            warp.copies = Queue::default();
        }
        while !warps[0].paths.is_empty() {
            arrange(&mut turns, launch.order, &mut rng);
            turns.iter().try_for_each(|&turn| warps[turn].advance(kernel, &mut memory)).map_err(locate)?;
            if warps.iter().any(|warp| warp.paths != warps[0].paths) {
                return Err(locate("the warps do not all reach the same barrier".into()));
            }
            memory.pass_barrier();
        }
    }
    Ok(memory.traffic)
}

impl Warp {
    /// Runs until every lane has passed a barrier, or left. The path that is furthest behind goes first, which is
    /// how paths come to meet again.
    fn advance(&mut self, kernel: &Kernel, memory: &mut Memory) -> Result<(), Fault> {
        let waits = |&(at, mask): &(usize, Mask)| {
            use Action::{AwaitCopies, Barrier, CloseCopies, Collective, Matrices};
            mask != Mask::MAX
                && matches!(
                    kernel.code[at].action,
                    Collective(_) | Matrices(_) | CloseCopies | AwaitCopies(_) | Barrier
                )
        };
        while let Some(&(first, _)) = self.paths.first() {
            let Some(position) = self.paths.iter().position(|path| !waits(path)) else {
                return Err(format!("only some lanes of a warp reach `{}`", kernel.listing[first]));
            };
            let (mut at, mut mask) = self.paths.remove(position);
            let meeting = self.paths.get(position).map_or(usize::MAX, |path| path.0);
            while mask != 0 && at < meeting && !waits(&(at, mask)) {
                let instruction = &kernel.code[at];
                let active = instruction.guard.map_or(mask, |(slot, wanted)| {
                    mask & if wanted { self.registers.holds(slot) } else { !self.registers.holds(slot) }
                });
                at += 1;
                self.done += 1;
                let (registers, first) = (&mut self.registers, self.first_thread);
                let locate = |fault: Fault| format!("{fault}, at `{}`", kernel.listing[at - 1]);
                match &instruction.action {
                    _ if active == 0 => {}
                    Action::Compute(compute) | Action::Collective(compute) => compute(registers, active),
                    Action::Transfer(transfer) => transfer.run(registers, active, first, memory).map_err(locate)?,
                    Action::Matrices(load) => load.run(registers, first, memory).map_err(locate)?,
                    Action::Count(count) => count.run(registers, active, first, memory).map_err(locate)?,
                    Action::StartCopy(copy) => {
                        self.copies.start(copy, registers, active, first, memory).map_err(locate)?
                    }
                    Action::CloseCopies => self.copies.close_group(),
                    Action::AwaitCopies(left) => self.copies.wait(*left, memory).map_err(locate)?,
                    Action::Nothing => {}
                    Action::Jump(target) if active == Mask::MAX => at = *target,
                    Action::Jump(target) => {
                        self.park(*target, active);
                        mask &= !active;
                        break;
                    }
                    Action::Barrier => {
                        self.park(at, mask);
                        return Ok(());
                    }
                    Action::Exit => mask &= !active,
                }
            }
            self.park(at, mask);
        }
        Ok(())
    }

    fn park(&mut self, at: usize, mask: Mask) {
        match self.paths.binary_search_by_key(&at, |path| path.0) {
            Ok(position) => self.paths[position].1 |= mask,
            Err(position) if mask != 0 => self.paths.insert(position, (at, mask)),
            Err(_) => {}
        }
    }
}

//! Places temporary buffers in one arena, sharing room between those that are never live together.

use rulec_ir::Dim;

use crate::fuse::typical;
use crate::plan::{Buffer, BufferId, Plan};

/// A cache line, and the widest vector.
pub const ALIGNMENT: usize = 64;

/// A part of the arena that holds one buffer at a time.
struct Slot {
    size: Dim,
    /// The last launch that uses its present buffer.
    busy_until: usize,
}

/// Gives a place to each buffer that has none and that a launch uses. `size_of` is in bytes.
pub fn place(plan: &mut Plan, size_of: impl Fn(BufferId) -> Dim) {
    let mut last_use = vec![0; plan.buffers.len()];
    for (time, launch) in plan.launches.iter().enumerate() {
        launch.buffers().for_each(|buffer| last_use[buffer.index()] = time);
    }
    let mut slots: Vec<Slot> = vec![];
    let mut homes: Vec<Option<usize>> = vec![None; plan.buffers.len()];
    for (time, launch) in plan.launches.iter().enumerate() {
        for buffer in launch.buffers().filter(|buffer| plan.buffers[buffer.index()] == Buffer::Unused) {
            homes[buffer.index()]
                .get_or_insert_with(|| occupy(&mut slots, size_of(buffer), time, last_use[buffer.index()]));
        }
    }
    let (unit, slack) = (Dim::from(ALIGNMENT), Dim::from(ALIGNMENT - 1));
    plan.arena = slots.iter().map(|slot| &(&slot.size + &slack).floor_div(&unit) * &unit).collect();
    let mut offsets = vec![Dim::ZERO];
    plan.arena.iter().enumerate().for_each(|(slot, size)| offsets.push(&offsets[slot] + size));
    for (buffer, home) in plan.buffers.iter_mut().zip(homes) {
        if let Some(slot) = home {
            *buffer = Buffer::Arena { offset: offsets[slot].clone() };
        }
    }
}

/// Takes the free slot that must grow least. Of those that need not, the one freed last is likeliest to be cached.
fn occupy(slots: &mut Vec<Slot>, size: Dim, now: usize, busy_until: usize) -> usize {
    let wanted = typical(&size);
    let free = slots.iter().enumerate().filter(|(_, slot)| slot.busy_until < now);
    // A small buffer in a large slot would keep a large buffer out of it.
    let fitting = free.filter(|(_, slot)| typical(&slot.size) / 8 <= wanted);
    let best =
        fitting.min_by_key(|(_, slot)| (wanted.saturating_sub(typical(&slot.size)).max(0), now - slot.busy_until));
    match best {
        Some((index, slot)) => {
            slots[index] = Slot { size: slot.size.maximum(&size), busy_until };
            index
        }
        None => {
            slots.push(Slot { size, busy_until });
            slots.len() - 1
        }
    }
}

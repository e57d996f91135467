//! Brings a block's lines of an operand into shared memory, a strip at a time, while it computes with earlier strips.
//!
//! The strips take turns in a ring of slots. With three slots, a round of the loop is:
//!
//! ```text
//! wait for strip n | barrier | ask for strip n + 2, into the slot that n - 1 had | compute with strip n
//! ```
//!
//! An operand that lies in memory as it is needed is copied in the background. Any other, such as weights that are
//! widened on the way, is loaded into registers before the round's arithmetic, and stored after it.

use std::cell::OnceCell;

use itertools::Itertools;
use rulec_ir::DType;

use super::engine::Strip;
use super::operand::{Access, Operand};
use super::target::{Architecture, VECTOR_BYTES};
use super::team::IN_FLIGHT;
use crate::kernel::{Array, Builder, Effect, Lanes, Loaded, Val};

/// The most vectors of a strip whose places a thread keeps in registers, and the most whose values it does.
const KEPT_PLACES: usize = 16;
const KEPT_VALUES: usize = 8;

/// The shape of a strip in shared memory.
#[derive(Clone, Copy)]
pub struct Layout {
    lines: usize,
    depth: usize,
    along_depth: bool,
    /// The padding spreads a warp's accesses over the banks, and keeps vectors aligned.
    pitch: usize,
    dtype: DType,
}

/// The slots of one operand.
#[derive(Clone, Copy)]
pub struct Ring<'k, 'a> {
    operand: &'a Operand<'k>,
    layout: Layout,
    memory: Array<'k>,
    threads: usize,
    in_background: bool,
}

/// A ring, and the lines that are to come into it.
#[derive(Clone)]
pub struct Feed<'k, 'a> {
    ring: Ring<'k, 'a>,
    first_line: Val<'k>,
    /// `None` if there are too many to keep.
    shares: Option<Vec<Share<'k>>>,
}

/// A vector that this thread brings in each strip.
#[derive(Clone)]
struct Share<'k> {
    /// Counted from the strip's corner.
    line: Val<'k>,
    step: Val<'k>,
    coordinates: Vec<Val<'k>>,
    /// The strip's vectors may not go evenly into the threads.
    exists: Val<'k>,
}

impl Layout {
    pub fn new(operand: &Operand, lines: usize, depth: usize) -> Layout {
        let (dtype, along_depth) = (operand.dtype(), operand.access.along_depth);
        let pitch = match along_depth {
            true => depth + VECTOR_BYTES / dtype.size(),
            // Padding would be a third of so narrow a strip, and the widest heads would then not fit.
            false if lines == 16 && dtype.size() == 4 => lines,
            false => lines + (VECTOR_BYTES / dtype.size()).max(8),
        };
        Layout { lines, depth, along_depth, pitch, dtype }
    }

    /// For [`Engine::mix`](super::engine::Engine::mix), in which a warp reads every other step of 32-bit values.
    pub fn for_mixing(self) -> Layout {
        if !self.along_depth && self.dtype.size() == 4 { Layout { pitch: self.lines + 4, ..self } } else { self }
    }

    fn count(&self) -> usize {
        self.pitch * if self.along_depth { self.lines } else { self.depth }
    }

    pub fn bytes(&self) -> usize {
        self.count() * self.dtype.size()
    }
}

impl<'k, 'a> Ring<'k, 'a> {
    pub fn new(
        k: &'k Builder,
        operand: &'a Operand<'k>,
        layout: Layout,
        [slots, threads]: [usize; 2],
        architecture: Architecture,
    ) -> Ring<'k, 'a> {
        let in_background = architecture.copies_in_background() && operand.is_copyable();
        Ring { operand, layout, memory: k.scratch(layout.dtype, slots * layout.count()), threads, in_background }
    }

    pub fn strip(&self, slot: Val<'k>) -> Strip<'k> {
        let Layout { pitch, along_depth, .. } = self.layout;
        Strip { memory: self.memory, start: slot * self.layout.count(), pitch, along_depth }
    }

    fn vectors(&self) -> usize {
        self.layout.lines * self.layout.depth / self.operand.access.lanes
    }

    /// For the lines from `first_line` on. Those past the operand's end repeat its last, as their results are not used.
    pub fn feed(&self, first_line: Val<'k>) -> Feed<'k, 'a> {
        let mut feed = Feed { ring: *self, first_line, shares: None };
        let rounds = self.vectors().div_ceil(self.threads);
        if rounds <= if self.in_background { KEPT_PLACES } else { KEPT_VALUES } {
            feed.shares = Some(feed.shares_from(first_line.k.int(0), rounds));
        }
        feed
    }
}

impl<'k> Feed<'k, '_> {
    /// This thread's in some `rounds` from the round `first` on.
    fn shares_from(&self, first: Val<'k>, rounds: usize) -> Vec<Share<'k>> {
        let (k, Ring { operand, layout, threads, .. }) = (first.k, self.ring);
        let Access { along_depth, lanes } = operand.access;
        let across = if along_depth { layout.depth } else { layout.lines } / lanes;
        let last_line = k.dim(&operand.line_count()) - if along_depth { 1 } else { lanes };
        let share = |round: usize| {
            let number = k.thread() + (first + round) * threads;
            // Spelt so where it can be, LLVM sees that the rounds differ by a constant.
            let (outer, inner) = match threads.is_multiple_of(across) {
                true => {
                    (k.thread().div_rem(across).0 + (first + round) * (threads / across), k.thread() & (across - 1))
                }
                false => number.div_rem(across),
            };
            let (line, step) = if along_depth { (outer, inner * lanes) } else { (inner * lanes, outer) };
            let coordinates = operand.line((self.first_line + line).min(last_line));
            Share { line, step, coordinates, exists: number.lt(self.ring.vectors()) }
        };
        (0..rounds).map(share).collect()
    }

    /// The step of the operand that a share stands for, and whether there is one. Past the depth's end come zeros.
    fn step_of(&self, share: &Share<'k>, first_step: Val<'k>) -> (Val<'k>, Val<'k>) {
        let (k, step, steps) = (first_step.k, first_step + share.step, self.ring.operand.steps());
        let is_whole = steps.exact_div(&self.ring.layout.depth.into()).is_some();
        (step, if is_whole { share.exists } else { step.lt(k.dim(&steps)) })
    }

    fn request_share(&self, share: &Share<'k>, first_step: Val<'k>, slot: Val<'k>) -> Loaded<'k> {
        let (Ring { operand, memory, in_background, .. }, (step, exists)) =
            (self.ring, self.step_of(share, first_step));
        if !in_background {
            return operand.request(&share.coordinates, step.unless(!exists, 0), operand.access);
        }
        let (source, inside) = operand.place(&share.coordinates, step);
        let index = self.ring.strip(slot).index(share.line, share.step);
        step.k.when(share.exists, || memory.start_copy(index, source, operand.access.lanes, exists & inside));
        vec![]
    }

    fn keep_share(&self, share: &Share<'k>, first_step: Val<'k>, slot: Val<'k>, loaded: &[Val<'k>]) {
        let (Ring { operand, memory, in_background, .. }, (step, exists)) =
            (self.ring, self.step_of(share, first_step));
        if !in_background {
            let value = operand.receive(&share.coordinates, step.unless(!exists, 0), operand.access, loaded);
            let index = self.ring.strip(slot).index(share.line, share.step);
            let store = || memory.store(index, Lanes::all(operand.access.lanes), value.unless(!exists, 0));
            step.k.when(share.exists, store);
        }
    }

    /// Starts to bring the strip that begins at `first_step`. [`Feed::keep`] must follow, with what this gives.
    pub fn request(&self, first_step: Val<'k>, slot: Val<'k>) -> Vec<Loaded<'k>> {
        let request = |shares: &[Share<'k>]| shares.iter().map(|at| self.request_share(at, first_step, slot)).collect();
        if let Some(shares) = &self.shares {
            return request(shares);
        }
        let (k, rounds) = (slot.k, self.ring.vectors().div_ceil(self.ring.threads));
        k.for_steps(k.int(0)..k.int(rounds), k.int(2 * IN_FLIGHT), |first| {
            let shares = self.shares_from(first, 2 * IN_FLIGHT);
            let loaded: Vec<Loaded> = request(&shares);
            shares.iter().zip(&loaded).for_each(|(share, loaded)| self.keep_share(share, first_step, slot, loaded));
        });
        vec![]
    }

    pub fn keep(&self, first_step: Val<'k>, slot: Val<'k>, loaded: &[Loaded<'k>]) {
        let shares = self.shares.iter().flatten();
        shares.zip(loaded).for_each(|(share, loaded)| self.keep_share(share, first_step, slot, loaded));
    }
}

/// The strips `first`, `first + stride` and so on below `end`, of two operands whose rings have this many `slots`.
pub struct Stream<'k> {
    pub first: Val<'k>,
    pub stride: Val<'k>,
    pub end: Val<'k>,
    pub slots: usize,
    pub architecture: Architecture,
}

impl<'k> Stream<'k> {
    /// `feeds` gives each operand's feed for a strip, and the strip's first step. `compute` gets the strip, its slot
    /// and the state. Copies that the thread started before are done by then. Afterwards the rings are free.
    pub fn fold<'a>(
        &self,
        feeds: impl Fn(Val<'k>) -> [(Feed<'k, 'a>, Val<'k>); 2],
        initial: &[Val<'k>],
        compute: impl FnOnce(Val<'k>, Val<'k>, &[Val<'k>]) -> Vec<Val<'k>>,
    ) -> Vec<Val<'k>>
    where
        'k: 'a,
    {
        let (k, ahead) = (self.first.k, self.slots - 1);
        k.for_each(k.int(0)..k.int(ahead), |slot| self.bring(&feeds, self.first + slot * self.stride, slot, || ()));
        let initial = [initial, &[k.int(0)]].concat();
        let mut state = k.fold(self.first..self.end, self.stride, &initial, |strip, state| {
            let (&slot, state) = state.split_last().expect("the slot was added");
            self.effect(Effect::AwaitCopies(ahead - 1));
            k.barrier();
            let (previous, next) = ((slot - 1).unless(slot.eq(0), ahead), (slot + 1).unless(slot.eq(ahead), 0));
            let state = self.bring(&feeds, strip + self.stride * ahead, previous, || compute(strip, slot, state));
            [state, vec![next]].concat()
        });
        self.effect(Effect::AwaitCopies(0));
        k.barrier();
        state.pop();
        state
    }

    fn effect(&self, effect: Effect) {
        if self.architecture.copies_in_background() {
            self.first.k.effect(effect);
        }
    }

    /// Brings a strip, if there is one, around what is done `meanwhile`.
    fn bring<'a, T>(
        &self,
        feeds: &impl Fn(Val<'k>) -> [(Feed<'k, 'a>, Val<'k>); 2],
        strip: Val<'k>,
        slot: Val<'k>,
        meanwhile: impl FnOnce() -> T,
    ) -> T
    where
        'k: 'a,
    {
        let (k, exists, asked) = (strip.k, strip.lt(self.end), OnceCell::new());
        let request =
            || asked.get_or_init(|| feeds(strip).map(|(feed, step)| feed.request(step, slot))).concat().concat();
        let nothing = || {
            let asked = asked.get().into_iter().flatten().flatten().flatten();
            asked.map(|value| k.bits(value.ty.dtype, 0).splat(value.ty.lanes)).collect()
        };
        let mut arrived = k.choose(exists, request, nothing).into_iter();
        self.effect(Effect::CloseCopies);
        let outcome = meanwhile();
        k.when(exists, || {
            for ((feed, step), asked) in feeds(strip).into_iter().zip(asked.get().into_iter().flatten()) {
                let loaded = asked.iter().map(|share| arrived.by_ref().take(share.len()).collect()).collect_vec();
                feed.keep(step, slot, &loaded);
            }
        });
        outcome
    }
}

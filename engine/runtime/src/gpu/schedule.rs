//! A plan at one set of sizes: where each buffer lies, and the launches that have any blocks.

use std::collections::BTreeMap;
use std::time::Instant;

use rulec_codegen::{Argument, Buffer, Launch, Plan};
use rulec_ir::{Bindings, refuse};

use super::driver::{Call, Driver, Parameter, Span};
use crate::sizes::{Sizes, amount, size, value};
use crate::{RunError, Timing};

/// What a driver's own allocations have.
const ALIGNMENT: usize = 256;

/// The places of a run's own buffers, counted from the start of its memory:
///
/// ```text
/// counters | arena | inputs | flags | results
/// ```
///
/// So one copy brings the inputs and clears the flags, and one takes the flags and the results back.
pub struct Layout {
    own: Vec<(usize, Span)>,
    elsewhere: Placed,
    pub size: usize,
    /// The size of the part from the inputs on.
    pub travelling: usize,
}

/// The places of the inputs and results that stay on the device, by their buffers.
pub type Placed = BTreeMap<usize, Span>;

pub struct Schedule<D: Driver> {
    bindings: Bindings,
    elsewhere: Placed,
    pub buffers: Vec<Span>,
    calls: Vec<Call>,
    replay: Replay<D>,
}

enum Replay<D: Driver> {
    /// Sizes that come only once, as in decoding, are not worth recording.
    NotRunYet,
    NotRecordedYet,
    Ready(D::Recording),
    /// The driver could not record it, which only costs time.
    Refused,
}

impl Layout {
    /// The buffers `elsewhere` are no part of it.
    pub fn new(plan: &Plan, bindings: &Bindings, elsewhere: &Placed) -> Result<Layout, RunError> {
        let mut sizes = Sizes::default();
        sizes.set(plan, bindings)?;
        let [counters, flags] = [plan.grids.counters, plan.grids.flags].map(|buffer| buffer.map(|at| at.index()));
        let size_of = |index: usize| size(&plan.grids.sizes[index], bindings);
        let after = |end: usize| end.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        let of_kind = |wanted: fn(&Buffer) -> bool| {
            (0..plan.buffers.len()).filter(move |at| wanted(&plan.buffers[*at]) && !elsewhere.contains_key(at))
        };

        let mut own = vec![];
        let arena = after(counters.map_or(Ok(0), size_of)?);
        let mut place = |index: usize, start: usize| {
            own.push((index, Span { address: start as u64, size: size_of(index)? }));
            Ok::<_, RunError>(after(start.saturating_add(size_of(index)?)))
        };
        counters.map(|index| place(index, 0)).transpose()?;
        for index in of_kind(|buffer| matches!(buffer, Buffer::Arena { .. })) {
            place(index, arena.saturating_add(sizes.buffers[index]))?;
        }
        let inputs = of_kind(|buffer| matches!(buffer, Buffer::Input(_)));
        let results = of_kind(|buffer| matches!(buffer, Buffer::Result { .. }));
        let mut travellers = inputs.chain(flags).chain(results.filter(|&at| ![counters, flags].contains(&Some(at))));
        let start = after(arena.saturating_add(sizes.arena));
        let size = travellers.try_fold(start, |end, index| place(index, end))?;
        Ok(Layout { own, elsewhere: elsewhere.clone(), size, travelling: size - start })
    }
}

/// The launches that have any blocks.
pub fn calls(plan: &Plan, launches: &[Launch], buffers: &[Span], bindings: &Bindings) -> Result<Vec<Call>, RunError> {
    let parameter = |argument: &Argument| match argument {
        Argument::Integer(number) => value(number, bindings).map(Parameter::Integer),
        Argument::Address { buffer, offset } => {
            Ok(Parameter::Pointer { buffer: buffers[buffer.index()], offset: value(offset, bindings)? })
        }
    };
    let mut calls = vec![];
    for (number, Launch { label, kernel, arguments, tasks, .. }) in launches.iter().enumerate() {
        let blocks = match i32::try_from(size(tasks, bindings)?) {
            Ok(0) => continue,
            Ok(blocks) => blocks as u32,
            Err(_) => refuse!(RunError::Limit, "`{label}` is too large: it needs more blocks than a CUDA grid has"),
        };
        let (threads, shared_bytes) = (plan.grids.threads[*kernel], plan.grids.shared[*kernel]);
        let parameters = arguments.iter().map(parameter).collect::<Result<_, _>>()?;
        calls.push(Call { number, label: label.clone(), kernel: *kernel, blocks, threads, shared_bytes, parameters });
    }
    Ok(calls)
}

impl<D: Driver> Schedule<D> {
    /// `fixed` has the places of the weights, and the run's memory starts at `base`.
    pub fn new(plan: &Plan, bindings: &Bindings, layout: Layout, fixed: &[Span], base: u64) -> Result<Self, RunError> {
        let mut buffers = fixed.to_vec();
        for (index, span) in layout.own {
            buffers[index] = Span { address: base + span.address, ..span };
        }
        layout.elsewhere.iter().for_each(|(&index, &span)| buffers[index] = span);
        let calls = calls(plan, &plan.launches, &buffers, bindings)?;
        Ok(Schedule {
            bindings: bindings.clone(),
            elsewhere: layout.elsewhere,
            buffers,
            calls,
            replay: Replay::NotRunYet,
        })
    }

    pub fn is_for(&self, bindings: &Bindings, elsewhere: &Placed) -> bool {
        self.bindings == *bindings && self.elsewhere == *elsewhere
    }

    /// Queues the launches.
    ///
    /// # Safety
    /// The module is the plan's. It and the buffers outlive the launches, and the module the schedule too.
    pub unsafe fn launch(&mut self, driver: &D, stream: &D::Stream, module: &D::Module) -> Result<(), RunError> {
        match self.replay {
            Replay::NotRunYet => self.replay = Replay::NotRecordedYet,
            Replay::NotRecordedYet if self.calls.len() > 1 => {
                // SAFETY: the calls are the plan's, and the caller vouches for the rest.
                self.replay = unsafe { driver.record(module, &self.calls) }.map_or(Replay::Refused, Replay::Ready);
            }
            _ => {}
        }
        match &self.replay {
            Replay::Ready(recording) => driver.replay(stream, recording),
            // SAFETY: as above.
            _ => self.calls.iter().try_for_each(|call| unsafe { driver.launch(stream, module, call) }.map(drop)),
        }
    }

    /// Times each launch. It repeats them, and so leaves results that are of no use unless the driver asks for no repeats.
    ///
    /// # Safety
    /// As for [`Schedule::launch`].
    pub unsafe fn time(
        &self,
        plan: &Plan,
        driver: &D,
        stream: &D::Stream,
        module: &D::Module,
    ) -> Result<Vec<Timing>, RunError> {
        let time = |call: &Call| {
            let start = Instant::now();
            // SAFETY: the call is the plan's, and the caller vouches for the rest.
            let traffic = unsafe { driver.launch(stream, module, call)? };
            driver.synchronize(stream)?;
            let mut time = start.elapsed();
            if D::TIMED_REPEATS > 0 {
                // SAFETY: as above. A launch reads nothing that it writes, but for the values that a scatter adds to.
                let repeats = unsafe { driver.record(module, &vec![call.clone(); D::TIMED_REPEATS])? };
                // The first replay also uploads the recording.
                for _ in 0..2 {
                    let start = Instant::now();
                    driver.replay(stream, &repeats).and_then(|()| driver.synchronize(stream))?;
                    time = start.elapsed() / D::TIMED_REPEATS as u32;
                }
            }
            let launch = &plan.launches[call.number];
            let [flops, bytes] = [&launch.flops, &launch.bytes].map(|work| amount(work, &self.bindings));
            let (blocks, elements) =
                (Some(call.blocks), Some(amount(&plan.grids.elements[call.number], &self.bindings)));
            Ok(Timing { blocks, elements, traffic, ..Timing::new(call.label.clone(), [flops, bytes], time) })
        };
        self.calls.iter().map(time).collect()
    }
}

//! Tensors that each run continues where they lie, such as a decoder's keys and values. See [`Join`].

use std::ops::Range;

use bytes::Bytes;
use rulec_codegen::{Join, Plan};
use rulec_ir::{Bindings, DType, Datum, Tensor};

use crate::executable::Sharer;
use crate::memory::Pages;
use crate::sizes::{bindings_for, shape};
use crate::{Meter, Pool, Profile, RunError};

/// What stands among a run's inputs and outputs for a tensor that lies in a shared buffer.
pub const IN_PLACE: Datum = Datum::Optional(None);

/// A tensor that outgrows its buffer gets an eighth more than it needs, and this many.
const LEAST_SPARE: usize = 64;
const CACHE_LINE: usize = 64;

/// Memory of the caller's that is both an input and an output, which have one shape.
pub struct Lent<'m> {
    pub input: usize,
    pub output: usize,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub memory: &'m mut [u8],
}

#[derive(Clone)]
struct Cache {
    join: Join,
    dtype: DType,
    shape: Vec<usize>,
    room: usize,
    /// In the memory of all the caches.
    offset: usize,
}

#[derive(Default)]
pub struct Caches {
    caches: Vec<Cache>,
    /// One block, so that it gets huge pages.
    memory: Pages,
    are_spoilt: bool,
}

impl Cache {
    /// The tensor is a number of runs of bytes, each of which grows at its end. Gives their length for `count` places.
    fn run_bytes(&self, count: usize) -> usize {
        self.shape[self.join.axis + 1..]
            .iter()
            .fold(count.saturating_mul(self.dtype.size()), |a, &b| a.saturating_mul(b))
    }

    fn run_count(&self) -> usize {
        self.shape[..self.join.axis].iter().product()
    }

    fn runs(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (offset, stride, used) =
            (self.offset, self.run_bytes(self.room), self.run_bytes(self.shape[self.join.axis]));
        (0..if used == 0 { 0 } else { self.run_count() })
            .map(move |run| offset + run * stride..offset + run * stride + used)
    }
}

/// The joins among `pairs` of an input and an output. Those with one symbol are all there, or none.
fn joins_among(plan: &Plan, pairs: &[(usize, usize)]) -> Vec<Join> {
    let left_out = Vec::from_iter(plan.joins.iter().filter(|join| !pairs.contains(&(join.input, join.output))));
    plan.joins.iter().filter(|join| left_out.iter().all(|other| other.room != join.room)).copied().collect()
}

/// The sizes of a run with `caches` in the places of some of `data`, and the shapes that they will have after it.
/// `None` if the plan is not for these inputs.
fn sizes_of_run(plan: &Plan, data: &[Datum], caches: &[Cache]) -> Option<(Bindings, Vec<Vec<usize>>)> {
    let types = caches.iter().map(|cache| (cache.join.input, cache.dtype, &cache.shape[..]));
    let bindings = bindings_for(plan, data, types)?;
    let after = caches.iter().map(|cache| shape(&plan.outputs[cache.join.output].shape, &bindings).ok());
    let after = after.collect::<Option<Vec<_>>>()?;
    Some((bindings, after))
}

/// Runs with each of `lent` updated where it lies. `None` means that it did nothing, as the program cannot do that.
pub fn run_lent(
    program: &dyn Sharer,
    pool: &Pool,
    data: &mut Vec<Datum>,
    lent: &mut [Lent],
) -> Option<Result<(), RunError>> {
    let joins = joins_among(program.plan(), &Vec::from_iter(lent.iter().map(|lent| (lent.input, lent.output))));
    let (mut caches, mut addresses) = (vec![], vec![]);
    for Lent { input, dtype, shape, memory, .. } in lent {
        let join = *joins.iter().find(|join| join.input == *input)?;
        let room = *shape.get(join.axis).filter(|_| Tensor::count(shape) == Some(memory.len() / dtype.size()))?;
        (room > 0).then(|| caches.push(Cache { join, dtype: *dtype, shape: shape.clone(), room, offset: 0 }))?;
        addresses.push((join, memory.as_mut_ptr() as usize));
    }
    let (mut bindings, after) = sizes_of_run(program.plan(), data, &caches)?;
    caches.iter().zip(&after).all(|(cache, after)| cache.shape == *after).then_some(())?;
    bindings.extend(caches.iter().map(|cache| (cache.join.room, cache.room as i64)));
    // SAFETY: each buffer is borrowed, and is dense at the one shape of its input and its output.
    Some(unsafe { program.run_sharing(pool, data, &bindings, &addresses, None) })
}

impl Caches {
    /// Runs `program`, which is the same at every step. Of the `pairs` of an input and an output, it keeps the outputs of
    /// those that are joins, and leaves [`IN_PLACE`] for them in `data`. The next step takes that for what it has kept.
    ///
    /// `None` means that it did nothing. After an error the caches are as they were, unless they are [spoilt](Self::are_spoilt).
    pub fn step(
        &mut self,
        program: &dyn Sharer,
        pool: &Pool,
        pairs: &[(usize, usize)],
        data: &mut Vec<Datum>,
        profile: Profile,
    ) -> Option<Result<(), RunError>> {
        if self.caches.is_empty() {
            let unset = |join| Cache { join, dtype: DType::U8, shape: vec![], room: 0, offset: 0 };
            self.caches = joins_among(program.plan(), pairs).into_iter().map(unset).collect();
        }
        let given = |old: &Cache| match data[old.join.input].as_tensor() {
            Some(tensor) => Cache { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), room: 0, ..*old },
            None => old.clone(),
        };
        let wanted = Vec::from_iter(self.caches.iter().map(given));
        let (bindings, after) = sizes_of_run(program.plan(), data, &wanted).filter(|_| !wanted.is_empty())?;
        let fits = |(cache, after): (&Cache, &Vec<usize>)| after[cache.join.axis].max(1) <= cache.room;
        if wanted.iter().zip(&after).all(fits) {
            let outcome = self.run(program, pool, data, (bindings, after), profile);
            self.are_spoilt = outcome.is_err() && wanted.iter().any(|cache| cache.join.slides);
            return Some(outcome);
        }
        Some(
            self.moved(wanted, &after, data, program.meter()).and_then(|mut moved| {
                moved.run(program, pool, data, (bindings, after), profile).map(|()| *self = moved)
            }),
        )
    }

    fn run(
        &mut self,
        program: &dyn Sharer,
        pool: &Pool,
        data: &mut Vec<Datum>,
        (mut bindings, after): (Bindings, Vec<Vec<usize>>),
        profile: Profile,
    ) -> Result<(), RunError> {
        bindings.extend(self.caches.iter().map(|cache| (cache.join.room, cache.room as i64)));
        let start = self.memory.bytes_mut().as_mut_ptr() as usize;
        let addresses = Vec::from_iter(self.caches.iter().map(|cache| (cache.join, start + cache.offset)));
        self.caches.iter().for_each(|cache| data[cache.join.input] = IN_PLACE);
        // SAFETY: `moved` laid each cache out for its room, which is enough for its input and its output, and joins with
        // one symbol have the same lengths and so the same room.
        unsafe { program.run_sharing(pool, data, &bindings, &addresses, profile)? };
        self.caches.iter_mut().zip(after).for_each(|(cache, after)| cache.shape = after);
        Ok(())
    }

    /// The `caches` in new memory with room for the shapes `after`, from `data` if that has them and otherwise from here.
    fn moved(
        &self,
        mut caches: Vec<Cache>,
        after: &[Vec<usize>],
        data: &[Datum],
        meter: &Meter,
    ) -> Result<Caches, RunError> {
        let (mut memory, mut size) = (Pages::default(), 0usize);
        for (cache, after) in caches.iter_mut().zip(after) {
            let [old, new] = [&cache.shape, after].map(|shape| shape[cache.join.axis]);
            (cache.offset, cache.room) =
                (size, if old == new { old.max(1) } else { old.max(new + new / 8 + LEAST_SPARE) });
            let bytes = cache.run_bytes(cache.room).saturating_mul(cache.run_count());
            size = size.saturating_add(bytes).saturating_add(CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
        }
        memory.reserve(size, meter)?;
        for (cache, old) in caches.iter().zip(&self.caches) {
            let (source, layout) = match data[cache.join.input].as_tensor() {
                Some(tensor) => {
                    (&tensor.bytes()[..], &Cache { room: cache.shape[cache.join.axis], offset: 0, ..cache.clone() })
                }
                None => (self.memory.bytes(), old),
            };
            cache
                .runs()
                .zip(layout.runs())
                .for_each(|(to, from)| memory.bytes_mut()[to].copy_from_slice(&source[from]));
        }
        Ok(Caches { caches, memory, are_spoilt: false })
    }

    /// Whether the last step that used them failed while it may have been moving their elements.
    pub fn are_spoilt(&self) -> bool {
        self.are_spoilt
    }

    /// A copy of what it keeps for the input at this position. The last step left [`IN_PLACE`] for that.
    pub fn read(&self, input: usize) -> Option<Result<Tensor, RunError>> {
        let cache = self.caches.iter().find(|cache| cache.join.input == input && cache.room > 0)?;
        let bytes = Vec::from_iter(cache.runs().map(|run| &self.memory.bytes()[run])).concat();
        Some(Tensor::from_bytes(cache.dtype, cache.shape.clone(), Bytes::from(bytes)).map_err(RunError::from))
    }

    /// It touches no more memory than is in use.
    pub fn try_clone(&self) -> Result<Caches, RunError> {
        let mut memory = Pages::default();
        memory.reserve(self.memory.bytes().len(), &Meter::default())?;
        for run in self.caches.iter().filter(|cache| cache.room > 0).flat_map(Cache::runs) {
            memory.bytes_mut()[run.clone()].copy_from_slice(&self.memory.bytes()[run]);
        }
        Ok(Caches { caches: self.caches.clone(), memory, are_spoilt: self.are_spoilt })
    }
}

//! Where a schedule's code goes, and how its blocks share a job that is too long for one.

use std::cell::Cell;

use rulec_ir::{DType, Dim};

use super::target::MULTIPROCESSORS;
use crate::fuse::{Fusion, Stage, div_ceil, exceeds};
use crate::kernel::{Array, Builder, Lanes, Ty, Val};
use crate::plan::BufferId;

/// No job is split among more blocks than this, nor any launch into more by splitting.
pub const MOST_PARTS: usize = 4 * MULTIPROCESSORS;

/// The blocks that a schedule needs.
#[derive(Clone)]
pub struct Grid {
    pub blocks: Dim,
    pub threads: usize,
}

/// A buffer that the schedules of a launch divide among themselves, and that the next launch has afresh.
pub struct Allotment {
    buffer: BufferId,
    /// In bytes.
    pub used: Cell<usize>,
}

#[derive(Clone, Copy)]
pub struct Site<'k> {
    pub k: &'k Builder,
    /// It knows the sizes that are typical, by which a schedule chooses what it cannot leave to a run.
    pub fusion: &'k Fusion,
    /// The block's number among those of this schedule, as a launch may hold several.
    pub block: Val<'k>,
    /// They are 0 between launches.
    pub counters: &'k Allotment,
    pub partials: &'k Allotment,
    /// Its first word says whether any guard has failed.
    pub flags: BufferId,
}

/// Several blocks that each do a part of one job. Each posts its result, and the last to finish puts them together.
pub struct Split<'k> {
    site: Site<'k>,
    pub count: Dim,
    pub parts: Val<'k>,
    pub part: Val<'k>,
    pub job: Val<'k>,
}

/// Room for some values at each of several places, for each block of a [`Split`].
pub struct Board<'k> {
    columns: Vec<(Array<'k>, usize)>,
    places: usize,
    /// The block that does the first part of this block's job, and this block.
    first: Val<'k>,
    own: Val<'k>,
}

impl Allotment {
    pub fn new(buffer: BufferId) -> Allotment {
        Allotment { buffer, used: Cell::new(0) }
    }

    pub fn take<'k>(&self, k: &'k Builder, dtype: DType, count: usize) -> Array<'k> {
        let start = self.used.get();
        self.used.set(start + (count * dtype.size()).next_multiple_of(crate::arena::ALIGNMENT));
        k.array(self.buffer, dtype, &(start / dtype.size()).into())
    }
}

/// The parts to cut each of `jobs` into, to come near `wanted` blocks with at least `least` of its `steps` in each.
pub fn parts_for(jobs: &Dim, wanted: usize, steps: &Dim, least: usize) -> Dim {
    debug_assert!(wanted <= MOST_PARTS);
    let most = steps.floor_div(&least.into());
    if most.surely_le(&Dim::ONE) {
        return Dim::ONE;
    }
    Dim::from(wanted).floor_div(jobs).minimum(&most).maximum(&Dim::ONE)
}

/// The blocks that a stage is worth, up to one for each multiprocessor, which a million elements are.
pub fn least_blocks(stage: &Stage) -> Dim {
    const ELEMENTS_OF_A_BLOCK: usize = 1_000_000 / MULTIPROCESSORS;
    div_ceil(&stage.elements(), ELEMENTS_OF_A_BLOCK).minimum(&MULTIPROCESSORS.into()).maximum(&Dim::ONE)
}

/// The parts to cut each of `jobs` into, up to `most`, for a stage to have its [`least_blocks`]. One that would fill
/// less than a quarter of the multiprocessors is not worth the handing in.
pub fn parts_to_reach(least: &Dim, jobs: &Dim, most: &Dim) -> Dim {
    let most = most.minimum(&(&exceeds(least, MULTIPROCESSORS / 4) * &MULTIPROCESSORS.into()));
    if most.surely_le(&Dim::ONE) || least.surely_le(jobs) {
        return Dim::ONE;
    }
    (&(least - &Dim::ONE).floor_div(jobs) + &Dim::ONE).minimum(&most).maximum(&Dim::ONE)
}

impl<'k> Split<'k> {
    /// `count` is from [`parts_for`] or [`parts_to_reach`]. The schedule has that many blocks for each job.
    pub fn new(site: &Site<'k>, count: Dim) -> Split<'k> {
        let parts = site.k.dim(&count);
        let job = (site.block.convert(DType::U32) / parts.convert(DType::U32)).convert(DType::I64);
        Split { site: *site, count, parts, part: site.block - job * parts, job }
    }

    pub fn is_possible(&self) -> bool {
        self.count != Dim::ONE
    }

    /// Whether the job is split at the sizes of this run.
    pub fn is_real(&self) -> Val<'k> {
        self.parts.gt(1)
    }

    pub fn board(&self, types: impl IntoIterator<Item = Ty>, places: usize) -> Board<'k> {
        let Site { k, partials, block, .. } = self.site;
        let column = |ty: Ty| (partials.take(k, ty.dtype, MOST_PARTS * places * ty.lanes), ty.lanes);
        Board { columns: types.into_iter().map(column).collect(), places, first: block - self.part, own: block }
    }

    /// Runs `post` if the job is split, and says whether this block is to finish it. Every thread must ask.
    pub fn hand_in(&self, post: impl FnOnce()) -> Val<'k> {
        let k = self.site.k;
        let arrive = || {
            post();
            vec![self.site.counters.take(k, DType::U32, MOST_PARTS / 2).is_last_to_arrive(self.job, self.parts)]
        };
        k.choose(self.is_real(), arrive, || vec![k.bits(DType::Bool, 1)])[0]
    }
}

impl<'k> Board<'k> {
    pub fn post(&self, place: Val<'k>, values: &[Val<'k>]) {
        for (&(array, lanes), &value) in self.columns.iter().zip(values) {
            array.store((self.own * self.places + place) * lanes, Lanes::all(lanes), value);
        }
    }

    pub fn read(&self, part: Val<'k>, place: Val<'k>) -> Vec<Val<'k>> {
        let at = (self.first + part) * self.places + place;
        self.columns.iter().map(|&(array, lanes)| array.load(at * lanes, Lanes::all(lanes))).collect()
    }
}

//! Threads that share one job, such as a row to add up.

use rulec_ir::{DType, Dim};

use super::{Grid, div_ceil};
use crate::fuse::typical;
use crate::kernel::{Builder, Lanes, Val, WARP};

pub const THREADS: usize = 256;

/// The most f32 terms that one thread sums in f32. Equal terms round one way, so the error grows with their number.
const SHORT_SUM: usize = 2048;

/// A team has `size` threads, whose numbers are `stride` apart. Both are powers of two.
#[derive(Clone, Copy)]
pub struct Formation {
    pub size: usize,
    pub stride: usize,
}

pub struct Team<'k> {
    formation: Formation,
    pub job: Val<'k>,
    member: Val<'k>,
    /// The last block may have teams with no job, which still take part in shuffles and barriers.
    has_job: Val<'k>,
}

impl Formation {
    pub const ALONE: Formation = Formation { size: 1, stride: 1 };
    pub const BLOCK: Formation = Formation { size: THREADS, stride: 1 };

    /// Neighbours, for a job of about this many steps that lie side by side in memory.
    pub fn along(steps: &Dim) -> Formation {
        let size = match typical(steps) {
            _ if steps.surely_le(&WARP.into()) => {
                steps.as_usize().map_or(WARP, |steps| (steps / 2).next_power_of_two())
            }
            ..=512 => WARP,
            _ => THREADS,
        };
        Formation { size, stride: 1 }
    }

    /// For jobs that lie side by side in memory, `lanes` elements each. Neighbouring teams cover a warp's worth.
    pub fn across(lanes: usize) -> Formation {
        Formation { size: THREADS * lanes / WARP, stride: WARP / lanes }
    }

    /// The dtype in which to add up `count` terms.
    pub fn sum_dtype(self, dtype: DType, count: &Dim) -> DType {
        if dtype == DType::F32 && !count.surely_le(&(SHORT_SUM * self.size).into()) { DType::F64 } else { dtype }
    }

    pub fn share<'k>(self, k: &'k Builder, jobs: &Dim, body: impl FnOnce(&Team<'k>)) -> Grid {
        let (Formation { size, stride }, thread) = (self, k.thread());
        let (rest, neighbour) = thread.div_rem(stride);
        let (group, member) = rest.div_rem(size);
        let job = k.block_number() * (THREADS / size) + group * stride + neighbour;
        body(&Team { formation: self, job, member, has_job: job.lt(k.dim(jobs)) });
        Grid { blocks: div_ceil(jobs, THREADS / size), threads: THREADS }
    }
}

/// A thread for each job.
pub fn for_jobs<'k>(k: &'k Builder, jobs: &Dim, body: impl FnOnce(Val<'k>)) -> Grid {
    Formation::ALONE.share(k, jobs, |team| team.lead(|| body(team.job)))
}

/// Combines a value over `size` threads of a warp that are `stride` apart. All of them get the result.
pub fn across_warp<'k>(
    value: Val<'k>,
    Formation { size, stride }: Formation,
    step: impl Fn(Val<'k>, Val<'k>) -> Val<'k>,
) -> Val<'k> {
    let flips = (0..size.ilog2()).map(|bit| stride << bit).filter(|flips| *flips < WARP);
    flips.fold(value, |value, flips| step(value, value.exchange(flips)))
}

impl<'k> Team<'k> {
    /// Goes over this thread's share of the multiples of `lanes` below `length`.
    pub fn fold(
        &self,
        length: &Dim,
        lanes: usize,
        initial: &[Val<'k>],
        body: impl FnOnce(Val<'k>, &[Val<'k>]) -> Vec<Val<'k>>,
    ) -> Vec<Val<'k>> {
        let k = self.job.k;
        let end = k.dim(length).unless(!self.has_job, 0);
        k.fold(self.member * lanes..end, k.int(self.formation.size * lanes), initial, body)
    }

    pub fn for_each(&self, length: &Dim, lanes: usize, body: impl FnOnce(Val<'k>)) {
        self.fold(length, lanes, &[], |at, _| {
            body(at);
            vec![]
        });
    }

    /// Combines a value over the team, by shuffles and then through shared memory. Every member gets the result.
    pub fn total(&self, value: Val<'k>, step: impl Fn(Val<'k>, Val<'k>) -> Val<'k>) -> Val<'k> {
        let (k, Formation { size, stride }) = (value.k, self.formation);
        let value = across_warp(value, self.formation, &step);
        if size * stride <= WARP {
            return value;
        }
        debug_assert_eq!(size * stride, THREADS, "a team that leaves its warp spans the block");
        let (count, (warp, lane)) = (value.ty.lanes, k.thread().div_rem(WARP));
        let parts = k.scratch(value.ty.dtype, THREADS / WARP * stride * count);
        k.when(lane.lt(stride), || parts.store((warp * stride + lane) * count, Lanes::all(count), value));
        k.barrier();
        let part = |warp: usize| parts.load(((lane & (stride - 1)) + warp * stride) * count, Lanes::all(count));
        (1..THREADS / WARP).map(part).fold(part(0), step)
    }

    /// What one member does for the team.
    pub fn lead(&self, body: impl FnOnce()) {
        self.job.k.when(self.has_job & self.member.eq(0), body);
    }
}

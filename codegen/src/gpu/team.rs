//! Threads that share one job, such as a row to add up.

use rulec_ir::Dim;

use super::site::{Grid, MOST_PARTS, Site, Split, parts_for, parts_to_reach};
use crate::fuse::{Fusion, div_ceil};
use crate::kernel::{Lanes, Val, WARP};

pub const THREADS: usize = 256;
/// The steps of a job that a thread has under way at once, to hide the wait for memory.
pub const IN_FLIGHT: usize = 4;

/// A team has `size` threads, whose numbers are `stride` apart. Both are powers of two.
#[derive(Clone, Copy)]
pub struct Formation {
    pub size: usize,
    pub stride: usize,
}

pub struct Team<'k> {
    pub formation: Formation,
    pub job: Val<'k>,
    /// Among the block's teams.
    place: Val<'k>,
    pub member: Val<'k>,
    /// A block may have teams with no job, which still take part in shuffles and barriers.
    pub has_job: Val<'k>,
    /// Teams of several blocks may have the same job.
    pub split: Split<'k>,
}

/// How two values make one.
pub trait Step<'k>: Fn(Val<'k>, Val<'k>) -> Val<'k> + Copy {}

impl<'k, F: Fn(Val<'k>, Val<'k>) -> Val<'k> + Copy> Step<'k> for F {}

impl Formation {
    pub const ALONE: Formation = Formation { size: 1, stride: 1 };
    pub const BLOCK: Formation = Formation { size: THREADS, stride: 1 };

    /// Neighbours, for a job of this many steps that lie side by side in memory.
    pub fn along(steps: &Dim, fusion: &Fusion) -> Formation {
        let size = match fusion.as_typical(steps).bounds().1 {
            // Four neighbours keep a sector of memory between them.
            ..=4 => (fusion.expected(steps).max(1) as usize).next_power_of_two(),
            most @ ..=4096 => (most as usize).div_ceil(IN_FLIGHT).next_power_of_two().clamp(8, THREADS),
            _ if fusion.expected(steps) <= 512 => WARP,
            _ => THREADS,
        };
        Formation { size, stride: 1 }
    }

    /// For jobs that lie side by side in memory, `lanes` elements each. Neighbouring teams cover a warp's worth.
    pub fn across(lanes: usize) -> Formation {
        Formation { size: THREADS * lanes / WARP, stride: WARP / lanes }
    }

    /// The fewest teams that make up whole warps.
    fn unit(self) -> usize {
        self.stride.max(WARP / self.size)
    }

    /// The blocks among which to split each job of `steps` steps, where the jobs alone would leave a GPU idle. It is
    /// to have `least` blocks.
    pub fn parts(self, jobs: &Dim, steps: &Dim, least: &Dim) -> Dim {
        let usual = parts_for(&div_ceil(jobs, THREADS / self.size), MOST_PARTS, steps, self.size * 2 * IN_FLIGHT);
        let most = steps.floor_div(&(self.size * IN_FLIGHT).into());
        usual.maximum(&parts_to_reach(least, &div_ceil(jobs, self.unit()), &most))
    }

    /// A block leaves some of its warps idle if there would otherwise be fewer than `least` blocks.
    fn jobs_in_block(self, jobs: &Dim, [parts, least]: [&Dim; 2]) -> Dim {
        let (all, units) = (THREADS / self.size, div_ceil(jobs, self.unit()));
        if *least == Dim::ONE || units.surely_le(&Dim::ONE) || all == self.unit() {
            return all.into();
        }
        let shared = (&units * parts).floor_div(least).minimum(&(all / self.unit()).into()).maximum(&Dim::ONE);
        &shared * &self.unit().into()
    }

    /// Each job is split into `parts`, and there are `least` blocks if the jobs allow it.
    pub fn share<'k>(
        self,
        site: &Site<'k>,
        jobs: &Dim,
        [parts, least]: [&Dim; 2],
        body: impl FnOnce(&Team<'k>),
    ) -> Grid {
        let (Formation { size, stride }, k) = (self, site.k);
        let taken = self.jobs_in_block(jobs, [parts, least]);
        let (rest, neighbour) = k.thread().div_rem(stride);
        let (group, member) = rest.div_rem(size);
        let (split, place) = (Split::new(site, parts.clone()), group * stride + neighbour);
        let job = split.job * k.dim(&taken) + place;
        let mut has_job = job.lt(k.dim(jobs));
        if taken != (THREADS / size).into() {
            has_job = has_job & place.lt(k.dim(&taken));
        }
        body(&Team { formation: self, job, place, member, has_job, split });
        Grid { blocks: &(jobs + &(&taken - &Dim::ONE)).floor_div(&taken) * parts, threads: THREADS }
    }
}

/// A thread for each job.
pub fn for_jobs<'k>(site: &Site<'k>, jobs: &Dim, body: impl FnOnce(Val<'k>)) -> Grid {
    for_long_jobs(site, jobs, &Dim::ONE, body)
}

/// A thread for each job, in `least` blocks if the jobs allow it.
pub fn for_long_jobs<'k>(site: &Site<'k>, jobs: &Dim, least: &Dim, body: impl FnOnce(Val<'k>)) -> Grid {
    Formation::ALONE.share(site, jobs, [&Dim::ONE, least], |team| team.lead(|| body(team.job)))
}

/// The bits of a thread's number that tell apart the members of a team within one warp.
fn flips(Formation { size, stride }: Formation) -> impl Iterator<Item = usize> {
    (0..size.ilog2()).map(move |bit| stride << bit).filter(|flips| *flips < WARP)
}

/// Combines a value over `size` threads of a warp that are `stride` apart. All of them get the result.
pub fn across_warp<'k>(value: Val<'k>, formation: Formation, step: impl Step<'k>) -> Val<'k> {
    flips(formation).fold(value, |value, flips| step(value, value.exchange(flips)))
}

impl<'k> Team<'k> {
    /// Goes over this thread's share of the multiples of `lanes` below `length`. `body` must store nothing.
    pub fn fold(
        &self,
        length: &Dim,
        lanes: usize,
        initial: Val<'k>,
        body: impl Fn(Val<'k>, Val<'k>) -> Val<'k>,
    ) -> Val<'k> {
        let (k, size) = (self.job.k, self.formation.size);
        let rounds = div_ceil(length, size * lanes).bounds().1.clamp(1, IN_FLIGHT as i128) as usize;
        let positions = (self.split.part * size + self.member) * lanes..k.dim(length).unless(!self.has_job, 0);
        let stride = self.split.parts * (size * lanes);
        k.fold_unrolled(positions, stride, rounds, &[initial], |at, state| vec![body(at, state[0])])[0]
    }

    /// Stores for the thread's share of the multiples of `lanes` below `length`.
    pub fn for_each(&self, length: &Dim, lanes: usize, body: impl FnOnce(Val<'k>)) {
        let k = self.job.k;
        let positions = self.member * lanes..k.dim(length).unless(!self.has_job, 0);
        k.for_steps(positions, k.int(self.formation.size * lanes), body);
    }

    /// The value of each of the team's warps, passed through shared memory. It is the same throughout a warp.
    fn of_each_warp(&self, value: Val<'k>) -> Vec<Val<'k>> {
        let (k, Formation { size, stride }, lanes) = (value.k, self.formation, value.ty.lanes);
        let warps = size * stride / WARP;
        if warps <= 1 {
            return vec![value];
        }
        let (warp, lane) = k.thread().div_rem(WARP);
        let shared = k.scratch(value.ty.dtype, THREADS / WARP * stride * lanes);
        k.when(lane.lt(stride), || shared.store((warp * stride + lane) * lanes, Lanes::all(lanes), value));
        k.barrier();
        let first = (warp & !(warps - 1)) * stride + (lane & (stride - 1));
        (0..warps).map(|warp| shared.load((first + warp * stride) * lanes, Lanes::all(lanes))).collect()
    }

    /// Combines a value over the team in this block. Every member gets the result.
    pub fn total(&self, value: Val<'k>, step: impl Step<'k>) -> Val<'k> {
        let warps = self.of_each_warp(across_warp(value, self.formation, step));
        warps[1..].iter().copied().fold(warps[0], step)
    }

    /// Combines a scalar over the members before this one, and over all of them. It may be used in a loop.
    pub fn prefix(&self, value: Val<'k>, identity: Val<'k>, step: impl Step<'k>) -> [Val<'k>; 2] {
        let (k, mut before, mut all) = (value.k, identity, value);
        for flips in flips(self.formation) {
            let (other, is_later) = (all.exchange(flips), (k.thread() & flips).gt(0));
            before = before.unless(is_later, step(other, before));
            all = step(all, other);
        }
        let warps = self.of_each_warp(all);
        if warps.len() == 1 {
            return [before, all];
        }
        k.barrier();
        let own = k.thread().div_rem(WARP).0 & (warps.len() - 1);
        let (mut earlier, mut all) = (identity, identity);
        for (warp, total) in warps.into_iter().enumerate() {
            earlier = earlier.unless(own.eq(warp), all);
            all = step(all, total);
        }
        [step(earlier, before), all]
    }

    /// Combines a value over everyone who has this job, and has one of them `finish` it.
    pub fn conclude(&self, own: Val<'k>, identity: Val<'k>, step: impl Step<'k>, finish: impl FnOnce(Val<'k>)) {
        let (k, split, size) = (own.k, &self.split, self.formation.size);
        let total = self.total(own, step);
        if !split.is_possible() {
            return self.lead(|| finish(total));
        }
        let (board, place) = (split.board([own.ty], THREADS / size), self.place);
        k.when(split.hand_in(|| k.when(self.member.eq(0), || board.post(place, &[total]))), || {
            let gather = || {
                let add = |part, sum: &[Val<'k>]| vec![step(sum[0], board.read(part, place)[0])];
                let initial = [identity.splat(own.ty.lanes)];
                let own = k.fold_unrolled(self.member..split.parts, k.int(size), IN_FLIGHT, &initial, add)[0];
                vec![self.total(own, step)]
            };
            let total = k.choose(split.is_real(), gather, || vec![total])[0];
            self.lead(|| finish(total));
        });
    }

    /// What one member does for the team.
    pub fn lead(&self, body: impl FnOnce()) {
        self.job.k.when(self.has_job & self.member.eq(0), body);
    }
}

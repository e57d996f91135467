//! Packs schedules into launches, since a launch costs as much as a small stage does.
//!
//! Stages that do not depend on each other go side by side, each with its own range of blocks. Stages of a single block
//! may follow them, and are done by whichever block finishes last. So the start of a dynamic quantisation is one launch:
//!
//! ```text
//! side by side:  least = min(x) (64 blocks) | most = max(x) (64 blocks)
//! afterwards:    scale = (most - least) / 255, then zero = round(-least / scale)
//! ```

use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use rulec_ir::{DType, Dim, refuse};

use super::map;
use super::site::{Allotment, Grid, MOST_PARTS, Site};
use super::target::{Architecture, Gpu};
use super::team::THREADS;
use crate::CodegenError;
use crate::fuse::{Affine, Formula, Fusion, Kind, Op, Stage, View};
use crate::kernel::{Builder, Effect, Kernel};
use crate::plan::{Buffer, BufferId, Guard, Launch, Plan};

/// CUDA's limit on a kernel's 8-byte parameters.
const MAX_PARAMETERS: usize = 512;
/// Bounds the size of a kernel, and the tests by which a block finds its piece.
const MAX_PIECES: usize = 8;
/// How many launches back a piece may go. Further would keep its result in memory for longer.
const MAX_OPEN: usize = 3;

/// A schedule, with what decides where it may go.
pub struct Piece {
    schedule: Rc<dyn Fn(&Site) -> Grid>,
    pub label: String,
    /// 1 at the sizes for which it is to run, and 0 at the others.
    chosen: Dim,
    pub reads: Vec<BufferId>,
    pub writes: Vec<BufferId>,
    /// Whether it takes positions from data, which only a guard keeps in range.
    trusts_guards: bool,
    flops: Dim,
    bytes: Dim,
    elements: Dim,
}

/// The pieces of a launch, each with its grid.
#[derive(Default)]
struct Gathering {
    side_by_side: Vec<(Piece, Grid)>,
    afterwards: Vec<(Piece, Grid)>,
    parameters: usize,
}

/// The plan as it grows.
pub struct Scheduler<'a> {
    pub fusion: &'a Fusion,
    pub gpu: &'a Gpu,
    pub plan: Plan,
    pub kernels: IndexSet<Kernel>,
    /// The constants that the setup has stored already.
    pub stored: IndexMap<Formula, View>,
    /// For each of the fusion's buffers, whether no two stages write the same element.
    written_once: Vec<bool>,
    /// The latest launches, which may still take more pieces.
    open: Vec<Gathering>,
    /// See [`Grids`](crate::Grids).
    flags: BufferId,
    counters: BufferId,
    /// Where the blocks of a launch leave their parts of a result for each other.
    partials: BufferId,
}

fn trusts_guards(stage: &Stage) -> bool {
    let others: Vec<&Formula> = match &stage.kind {
        Kind::Scatter { .. } => return true,
        Kind::Reduce { finish, .. } => vec![finish],
        Kind::LayerNorm { scale, shift, .. } => vec![scale, shift],
        Kind::Product(product) => product.right_matrix().into_iter().collect(),
        Kind::Attention(parts) => {
            [parts.scores.right_matrix(), parts.mix.right_matrix(), Some(&parts.logits)].into_iter().flatten().collect()
        }
        Kind::Store(store) => vec![&store.past, &store.kept, &store.dropped],
        Kind::Places { .. } | Kind::Suppress(_) => vec![],
        Kind::Map | Kind::Encode(_) | Kind::Scan(_) | Kind::Argsort { .. } | Kind::Softmax | Kind::LogSoftmax => vec![],
    };
    others.into_iter().chain([&stage.formula]).flat_map(Formula::terms).any(|term| matches!(term.op, Op::Lookup(..)))
}

impl Piece {
    pub fn new(stage: &Stage, schedule: impl Fn(&Site, &Stage) -> Grid + 'static) -> Piece {
        let own = stage.clone();
        Piece {
            schedule: Rc::new(move |site| schedule(site, &own)),
            label: stage.label(),
            chosen: Dim::ONE,
            reads: stage.reads().iter().map(|(view, _)| view.buffer).collect(),
            writes: vec![stage.target.buffer],
            trusts_guards: trusts_guards(stage),
            flops: stage.flops(),
            bytes: stage.bytes(),
            elements: stage.elements(),
        }
    }

    /// As one of several that a stage has.
    pub fn named(self, role: &str, chosen: &Dim) -> Piece {
        Piece { label: format!("{} ({role})", self.label), chosen: chosen.clone(), ..self }
    }

    /// With a buffer that it shares with its stage's other pieces.
    pub fn using(mut self, buffer: BufferId) -> Piece {
        self.reads.push(buffer);
        self.writes.push(buffer);
        self
    }
}

impl Gathering {
    fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.side_by_side.iter().chain(&self.afterwards).map(|(piece, _)| piece)
    }

    /// Each block pays a little for finding out whether it is the last, so there must be few.
    fn can_be_followed(&self) -> bool {
        self.side_by_side.iter().all(|(_, grid)| grid.blocks.surely_le(&MOST_PARTS.into()))
    }
}

pub fn add_buffer(plan: &mut Plan, home: Buffer, size: Dim) -> BufferId {
    plan.buffers.push(home);
    plan.grids.sizes.push(size);
    BufferId(plan.buffers.len() as u32 - 1)
}

impl<'a> Scheduler<'a> {
    pub fn new(fusion: &'a Fusion, gpu: &'a Gpu) -> Scheduler<'a> {
        let mut plan = fusion.empty_plan();
        plan.grids.sizes = fusion.storage.iter().map(|storage| storage.bytes()).collect();
        plan.grids.overlap = gpu.architecture == Architecture::Sm90;
        // These grow as launches come to need them.
        let [flags, counters] = [(); 2].map(|()| add_buffer(&mut plan, Buffer::Result { size: Dim::ZERO }, Dim::ZERO));
        let partials = add_buffer(&mut plan, Buffer::Unused, Dim::ZERO);
        (plan.grids.flags, plan.grids.counters) = (Some(flags), Some(counters));
        Scheduler {
            fusion,
            gpu,
            plan,
            kernels: IndexSet::new(),
            stored: IndexMap::new(),
            written_once: fusion.written_once(),
            open: vec![],
            flags,
            counters,
            partials,
        }
    }

    /// Room in the arena. It is empty at the sizes for which `chosen` is 0 rather than 1.
    pub fn temporary(&mut self, dtype: DType, shape: &[Dim], chosen: &Dim) -> View {
        let size = Dim::product(shape.iter().chain([chosen, &dtype.size().into()]));
        View { buffer: add_buffer(&mut self.plan, Buffer::Unused, size), dtype, at: Affine::dense(shape) }
    }

    /// The host reads the flags only after the run, so the launches that a failure would lead astray test them.
    pub fn guard(&mut self, stage: &Stage, guard: &Guard) -> Result<(), CodegenError> {
        let flags = self.flags;
        self.plan.grids.guards.push(Guard { flag: flags, ..guard.clone() });
        let number = self.plan.grids.guards.len();
        self.plan.grids.sizes[flags.index()] = ((number + 1) * DType::I64.size()).into();
        let check = move |site: &Site, stage: &Stage| {
            map::check(site, &stage.formula, [0, number].map(|flag| site.k.array(flags, DType::I64, &flag.into())))
        };
        self.gather(Piece { writes: vec![flags], ..Piece::new(stage, check) })
    }

    /// Adds a piece whose blocks have [`THREADS`] threads to the earliest open launch that can take it.
    pub fn gather(&mut self, mut piece: Piece) -> Result<(), CodegenError> {
        let Some((grid, parameters)) = self.measure(&mut piece) else { return Ok(()) };
        debug_assert_eq!(grid.threads, THREADS);
        let has_room =
            |open: &Gathering| open.pieces().count() < MAX_PIECES && open.parameters + parameters <= MAX_PARAMETERS / 2;
        let needed = self.open.iter().rposition(|open| open.pieces().any(|earlier| self.must_follow(&piece, earlier)));
        let followed =
            needed.filter(|&at| grid.blocks == Dim::ONE && self.open[at].can_be_followed() && has_room(&self.open[at]));
        let joined = (needed.map_or(0, |at| at + 1)..self.open.len()).find(|&at| has_room(&self.open[at]));
        let at = followed.or(joined).unwrap_or_else(|| {
            self.open.push(Gathering::default());
            self.open.len() - 1
        });
        let open = &mut self.open[at];
        open.parameters += parameters;
        if followed.is_some() { &mut open.afterwards } else { &mut open.side_by_side }.push((piece, grid));
        self.close_launches(MAX_OPEN)
    }

    /// Gives each piece a launch of its own. No two are chosen at the same sizes.
    pub fn launch_one_of(&mut self, pieces: impl IntoIterator<Item = Piece>) -> Result<(), CodegenError> {
        self.close_launches(0)?;
        let before = self.plan.launches.len();
        for piece in pieces {
            let elements = piece.elements.clone();
            if let Some(launch) = self.alone(piece)? {
                self.plan.launches.push(launch);
                self.plan.grids.elements.push(elements);
            }
        }
        self.plan.grids.most_launches += usize::from(self.plan.launches.len() > before);
        Ok(())
    }

    /// `None` if it never has any blocks.
    pub fn alone(&mut self, mut piece: Piece) -> Result<Option<Launch>, CodegenError> {
        if piece.chosen == Dim::ZERO {
            return Ok(None);
        }
        piece.trusts_guards &= !self.plan.grids.guards.is_empty();
        let launch = self.build(&[&piece], |site| self_contained(site, &piece))?;
        Ok(Some(launch).filter(|launch| launch.tasks != Dim::ZERO))
    }

    /// Writes all but the latest `kept` of the open launches.
    pub fn close_launches(&mut self, kept: usize) -> Result<(), CodegenError> {
        while self.open.len() > kept {
            let gathering = self.open.remove(0);
            let launch = self.build(&gathering.pieces().collect_vec(), |site| together(site, &gathering))?;
            self.plan.launches.push(launch);
            self.plan.grids.elements.push(total(gathering.pieces(), |piece| &piece.elements));
            self.plan.grids.most_launches += 1;
        }
        Ok(())
    }

    fn must_follow(&self, later: &Piece, earlier: &Piece) -> bool {
        // Guards only ever set flags, so their order does not matter.
        let overwrites = |buffer: &BufferId| {
            *buffer != self.flags && !self.written_once.get(buffer.index()).is_some_and(|once| *once)
        };
        earlier.writes.iter().any(|buffer| later.reads.contains(buffer))
            || later.writes.iter().any(|buffer| earlier.reads.contains(buffer))
            || later.writes.iter().any(|buffer| earlier.writes.contains(buffer) && overwrites(buffer))
    }

    fn site<'k>(&'k self, k: &'k Builder, counters: &'k Allotment, partials: &'k Allotment) -> Site<'k> {
        Site { k, fusion: self.fusion, block: k.block_number(), counters, partials, flags: self.flags }
    }

    /// Its grid and its number of parameters, which only writing its code shows. `None` if it never has any blocks.
    fn measure(&self, piece: &mut Piece) -> Option<(Grid, usize)> {
        (piece.chosen != Dim::ZERO).then_some(())?;
        piece.trusts_guards &= !self.plan.grids.guards.is_empty();
        piece.reads.extend(piece.trusts_guards.then_some(self.flags));
        let (k, [counters, partials]) = (Builder::for_gpu(), [self.counters, self.partials].map(Allotment::new));
        let site = self.site(&k, &counters, &partials);
        let grid = self_contained(&site, piece);
        Some((grid, k.finish().1.len())).filter(|(grid, _)| grid.blocks != Dim::ZERO)
    }

    fn build(&mut self, pieces: &[&Piece], write: impl FnOnce(&Site) -> Grid) -> Result<Launch, CodegenError> {
        let (k, [counters, partials]) = (Builder::for_gpu(), [self.counters, self.partials].map(Allotment::new));
        if self.plan.grids.overlap {
            k.effect(Effect::TakeTurn);
        }
        let site = self.site(&k, &counters, &partials);
        let Grid { blocks, threads } = write(&site);
        for (buffer, allotment) in [(self.counters, counters), (self.partials, partials)] {
            let size = &mut self.plan.grids.sizes[buffer.index()];
            *size = size.maximum(&allotment.used.get().into());
        }
        let ((kernel, arguments), label) = (k.finish(), pieces.iter().map(|piece| &piece.label).join(" + "));
        if arguments.len() > MAX_PARAMETERS || kernel.scratch > self.gpu.architecture.shared_bytes() {
            refuse!(
                CodegenError::Limit,
                "the kernel for `{label}` needs more parameters or shared memory than CUDA allows"
            );
        }
        let kernel = self.kernels.insert_full(Kernel { threads, parameters: arguments.len(), ..kernel }).0;
        let flops = total(pieces.iter().copied(), |piece| &piece.flops);
        let bytes = total(pieces.iter().copied(), |piece| &piece.bytes);
        Ok(Launch { label, kernel, arguments, tasks: blocks, flops, bytes, guard: None })
    }
}

/// Over those of the pieces that are chosen at the sizes of a run.
fn total<'a>(pieces: impl Iterator<Item = &'a Piece>, amount: fn(&Piece) -> &Dim) -> Dim {
    pieces.fold(Dim::ZERO, |sum, piece| &sum + &(amount(piece) * &piece.chosen))
}

/// Writes a piece's code, which does nothing if it trusts a guard that has failed.
fn self_contained(site: &Site, piece: &Piece) -> Grid {
    let (k, mut grid) = (site.k, None);
    let failed = match piece.trusts_guards {
        true => !k.array(site.flags, DType::I64, &Dim::ZERO).get(k.int(0)).eq(0),
        false => k.bits(DType::Bool, 0),
    };
    k.when(!failed, || grid = Some((piece.schedule)(site)));
    let grid = grid.expect("a builder writes both arms of a branch");
    Grid { blocks: &grid.blocks * &piece.chosen, ..grid }
}

fn together(site: &Site, gathering: &Gathering) -> Grid {
    let k = site.k;
    let at = |block| Site { block, ..*site };
    if let ([(only, _)], []) = (&gathering.side_by_side[..], &gathering.afterwards[..]) {
        return self_contained(site, only);
    }
    let mut blocks = Dim::ZERO;
    for (piece, grid) in &gathering.side_by_side {
        let block = (site.block - k.dim(&blocks)).convert(DType::U32).convert(DType::I64);
        k.when(block.lt(k.dim(&grid.blocks)), || drop(self_contained(&at(block), piece)));
        blocks = &blocks + &grid.blocks;
    }
    if !gathering.afterwards.is_empty() {
        blocks = blocks.maximum(&Dim::ONE);
        let is_last = match blocks == Dim::ONE {
            true => k.bits(DType::Bool, 1),
            false => site.counters.take(k, DType::U32, 1).is_last_to_arrive(k.int(0), k.dim(&blocks)),
        };
        k.when(is_last, || {
            for (piece, _) in &gathering.afterwards {
                k.barrier();
                self_contained(&at(k.int(0)), piece);
            }
        });
    }
    Grid { blocks, threads: THREADS }
}

//! Matrix products and convolutions. Sizes may be symbolic, so a stage has a launch for each way to do it, of which all
//! but one have no blocks in any given run.

use rulec_ir::Dim;

use super::engine::{Engine, PATCH_COLUMNS, PATCH_ROWS};
use super::epilogue::{Layers, finish, result_point};
use super::feed::{Layout, Ring, Stream};
use super::index::locate;
use super::launch::{Piece, Scheduler};
use super::operand::{Access, Operand};
use super::site::{Grid, Site, Split, least_blocks};
use super::target::{Architecture, MULTIPROCESSORS};
use super::team::Formation;
use super::tiling::Tiling;
use crate::CodegenError;
use crate::fuse::{Product, Right, Stage, div_ceil, exceeds};
use crate::kernel::{Val, WARP, widen};

/// A matrix with no more results than this would leave a tile nearly empty.
const FEW_RESULTS: usize = 32;
/// Left over for the words that a kernel keeps in shared memory beside its strips.
pub const SPARE_BYTES: usize = 256;

impl Scheduler<'_> {
    pub(super) fn multiply(&mut self, stage: &Stage, product: &Product) -> Result<(), CodegenError> {
        let (mut product, mut is_tiled) = (product.clone(), Dim::ONE);
        if let Right::Matrix(matrix) = &product.right {
            let matrix = self.laid_out(matrix, product.batch.len())?;
            product.right = Right::Matrix(self.in_nibbles(matrix)?);
            let is_small = (&product.row_count() * &product.columns).surely_le(&FEW_RESULTS.into());
            is_tiled =
                if is_small || product.columns == Dim::ONE { Dim::ZERO } else { exceeds(&product.row_count(), 1) };
        }
        let (engine, architecture) = (Engine::for_product(&product, self.gpu), self.gpu.architecture);
        let mut pieces = vec![];
        for (tiling, chosen) in Tiling::choices(&product, engine) {
            let product = product.clone();
            let piece =
                Piece::new(stage, move |site, stage| tiled(site, stage, &product, (tiling, engine), architecture));
            pieces.push(piece.named(&format!("{}x{}", tiling.rows, tiling.columns), &(&chosen * &is_tiled)));
        }
        let piece = Piece::new(stage, move |site, stage| thin(site, stage, &product));
        pieces.push(piece.named("thin", &(&Dim::ONE - &is_tiled)));
        self.launch_one_of(pieces)
    }
}

/// A block takes a tile of results through the whole depth, or through every so many strips of it.
fn tiled(
    site: &Site,
    stage: &Stage,
    product: &Product,
    (tiling, engine): (Tiling, Engine),
    architecture: Architecture,
) -> Grid {
    let k = site.k;
    let layouts = |matrix, grains: usize| {
        let operands = [
            (Operand::left(product, matrix, site.fusion), tiling.rows),
            (Operand::right(product, matrix, site.fusion), tiling.columns),
        ];
        operands.map(|(operand, lines)| (Layout::new(&operand, lines, grains * engine.grain()), operand))
    };
    let bytes_of_slot = |grains| layouts(k.int(0), grains).iter().map(|(layout, _)| layout.bytes()).sum();
    let tiling = tiling.within(architecture.shared_bytes() - SPARE_BYTES, bytes_of_slot);
    let Tiling { rows, columns, warps, grains, slots, .. } = tiling;
    let (depth, threads, tiles) = (grains * engine.grain(), tiling.threads(), tiling.tiles(product));
    let strips = div_ceil(&product.steps(), depth);

    let split = Split::new(site, tiling.parts(product, &strips, &least_blocks(stage)));
    let tile = locate(split.job, &tiles);
    let corner = [tile[0], tile[1] * rows, tile[2] * columns];
    let operands = layouts(corner[0], grains);
    let rings =
        operands.each_ref().map(|(layout, operand)| Ring::new(k, operand, *layout, [slots, threads], architecture));
    let feeds = [rings[0].feed(corner[1]), rings[1].feed(corner[2])];

    let share = [rows / warps[0], columns / warps[1], depth / warps[2]];
    let warp = locate(k.thread().div_rem(WARP).0, &warps.map(Dim::from));
    let [first_row, first_column, first_step] = [0, 1, 2].map(|axis| warp[axis] * share[axis]);
    let patches = share[0] / PATCH_ROWS * share[1] / PATCH_COLUMNS;
    let zeros = vec![k.zero(product.sum_dtype()); patches * engine.sums_in_patch()];
    let stream = Stream { first: split.part, stride: split.parts, end: k.dim(&strips), slots, architecture };
    let sums = stream.fold(
        |strip| feeds.clone().map(|feed| (feed, strip * depth)),
        &zeros,
        |_, slot, sums| {
            let left = rings[0].strip(slot).from(first_row, first_step);
            engine.accumulate([left, rings[1].strip(slot).from(first_column, first_step)], share, sums)
        },
    );

    let layers = Layers::new(k, product.sum_dtype(), [warps[2], rows, columns]);
    layers.store(warp[2], [first_row, first_column], share[1], &engine.results(&sums));
    finish(stage, product, corner, (&split, threads), &layers);
    Grid { blocks: &Dim::product(&tiles) * &split.count, threads }
}

/// A team shares the depth of a few results of one row. This is one-token decoding, which only streams its weights.
fn thin<'k>(site: &Site<'k>, stage: &Stage, product: &Product) -> Grid {
    /// Narrow weights take less reading than the row that they multiply, so this many columns share that.
    const SHARING: usize = 4;
    let (k, access, steps) = (site.k, Operand::right(product, site.k.int(0), site.fusion).access, product.steps());
    let is_narrow = product.right_matrix().is_some_and(|matrix| matrix.reads_narrower());
    let can_share =
        product.columns.exact_div(&SHARING.into()).is_some_and(|groups| !groups.surely_le(&MULTIPROCESSORS.into()));
    let (width, step_lanes) = match access.along_depth {
        true if is_narrow && can_share => (SHARING, access.lanes),
        true => (1, access.lanes),
        false => (access.lanes, 1),
    };
    let in_rows = access.along_depth || product.columns == Dim::ONE;
    let rounds = div_ceil(&steps, step_lanes);
    let jobs = [Dim::product(&product.batch), product.row_count(), div_ceil(&product.columns, width)];
    let formation = match in_rows {
        true if Dim::product(&jobs) == Dim::ONE => Formation::BLOCK,
        true => Formation::along(&rounds, site.fusion),
        false => Formation::across(width),
    };
    let least = least_blocks(stage);
    let parts = formation.parts(&Dim::product(&jobs), &rounds, &least);
    formation.share(site, &Dim::product(&jobs), [&parts, &least], |team| {
        let (at, zero) = (locate(team.job, &jobs), k.zero(product.sum_dtype()));
        let at = [at[0], at[1], at[2] * width];
        let (left, right) = (Operand::left(product, at[0], site.fusion), Operand::right(product, at[0], site.fusion));
        let row = left.line(at[1]);
        let own = team.fold(&steps, step_lanes, zero.splat(width), |step, sums| {
            let a = widen(left.read(&row, step, Access { along_depth: true, lanes: step_lanes }), left.dtype());
            let column = |number: usize| widen(right.read(&right.line(at[2] + number), step, access), left.dtype());
            if !access.along_depth {
                return a.dot_add(product.words, column(0), sums);
            }
            let add_line = |number: usize| {
                let b = column(number);
                (0..step_lanes).fold(sums.lane(number), |sum, n| a.lane(n).dot_add(product.words, b.lane(n), sum))
            };
            Val::join(&Vec::from_iter((0..width).map(add_line)))
        });
        team.conclude(
            own,
            zero,
            |a, b| a + b,
            |total| {
                let point = result_point(product, &stage.formula.shape, at, width);
                point.store(&stage.target, point.finish(&stage.formula, total));
            },
        );
    })
}

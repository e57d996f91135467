//! Matrix products and convolutions. Sizes may be symbolic, so a stage has up to three launches, of which all but one
//! have no blocks in any given run.

use rulec_ir::{DType, Dim, OpError};

use super::feed::{Feed, Room, stream};
use super::operand::{Access, Operand};
use super::team::Formation;
use super::tile::{Engine, Tiling, result_point};
use super::{Grid, Scheduler, div_ceil, locate};
use crate::fuse::{Formula, Product, Right, Stage};
use crate::kernel::{Builder, fold_lanes, widen};

/// With up to this many rows, as in decoding, a product only streams its right operand.
const THIN: usize = 4;
/// Large tiles are used if there are more than this many, which is about the number of a GPU's multiprocessors.
const ENOUGH_TILES: usize = 100;

pub fn right_matrix(product: &Product) -> Option<&Formula> {
    if let Right::Matrix(matrix) = &product.right { Some(matrix) } else { None }
}

/// 1 if `size` is more than `limit`, and otherwise 0.
fn exceeds(size: &Dim, limit: usize) -> Dim {
    (size - &limit.into()).maximum(&Dim::ZERO).minimum(&Dim::ONE)
}

fn tiles(product: &Product, tiling: &Tiling) -> [Dim; 3] {
    [
        Dim::product(&product.batch),
        div_ceil(&product.row_count(), tiling.rows),
        div_ceil(&product.columns, tiling.columns),
    ]
}

impl Scheduler<'_> {
    pub(super) fn multiply(&mut self, stage: &Stage, product: &Product) -> Result<(), OpError> {
        let (mut product, mut wide) = (product.clone(), Dim::ONE);
        if let Right::Matrix(matrix) = &product.right {
            product.right = Right::Matrix(self.laid_out(matrix, product.batch.len())?);
            wide = exceeds(&product.row_count(), THIN);
        }
        let engine = match product.left.dtype {
            DType::F16 => Engine::Halves,
            DType::F32 if self.gpu.tf32 => Engine::Tf32,
            _ => Engine::Plain(product.words),
        };
        let (large, small) = (Tiling::large(engine), Tiling::small(engine));
        let fills = [
            exceeds(&product.row_count(), large.rows / 2),
            exceeds(&product.columns, large.columns / 2),
            exceeds(&Dim::product(&tiles(&product, &large)), ENOUGH_TILES),
            // Wider sums would not fit the registers.
            usize::from(product.sum_dtype().size() == 4).into(),
        ];
        let fills = Dim::product(&fills);
        self.launch(stage, &(&Dim::ONE - &wide), " (thin)", |k| thin(k, stage, &product))?;
        self.launch(stage, &(&wide - &fills), " (32x64)", |k| tiled(k, stage, &product, &small))?;
        self.launch(stage, &fills, " (128x128)", |k| tiled(k, stage, &product, &large))
    }
}

fn tiled(k: &Builder, stage: &Stage, product: &Product, tiling: &Tiling) -> Grid {
    let grid = tiles(product, tiling);
    let at = locate(k.block_number(), &grid);
    let [matrix, row, column] = [at[0], at[1] * tiling.rows, at[2] * tiling.columns];
    let (left, right) = (Operand::left(product, matrix), Operand::right(product, matrix));
    let [left, right] = [(&left, tiling.rows, row), (&right, tiling.columns, column)]
        .map(|(operand, lines, first)| Feed::new(tiling, operand, Room::new(k, tiling, operand, lines), first));
    let (steps, zeros) = (k.int(0)..k.dim(&product.steps()), tiling.zeros(k, product.sum_dtype()));
    let sums = stream(tiling, &[&left, &right], steps, &zeros, |_, side, sums| {
        tiling.accumulate(left.strip(side), right.strip(side), sums)
    });
    tiling.finish(stage, product, [matrix, row, column], &sums);
    Grid { blocks: Dim::product(&grid), threads: tiling.threads }
}

/// A team shares the depth of one result, or of a vector of them.
fn thin(k: &Builder, stage: &Stage, product: &Product) -> Grid {
    let (access, steps) = (Operand::right(product, k.int(0)).access, product.steps());
    let (job_lanes, step_lanes) = if access.along_depth { (1, access.lanes) } else { (access.lanes, 1) };
    let in_rows = access.along_depth || product.columns == Dim::ONE;
    let formation =
        if in_rows { Formation::along(&div_ceil(&steps, step_lanes)) } else { Formation::across(job_lanes) };
    let jobs = [Dim::product(&product.batch), product.row_count(), div_ceil(&product.columns, job_lanes)];
    formation.share(k, &Dim::product(&jobs), |team| {
        let (at, always) = (locate(team.job, &jobs), k.bits(DType::Bool, 1));
        let at = [at[0], at[1], at[2] * job_lanes];
        let (left, right) = (Operand::left(product, at[0]), Operand::right(product, at[0]));
        let (row, column) = (left.line(at[1]), right.line(at[2]));
        let own = team.fold(&steps, step_lanes, &[k.zero(product.sum_dtype()).splat(access.lanes)], |step, sums| {
            let a = left.read(&row, step, Access { along_depth: true, lanes: step_lanes }, always);
            let [a, b] = [a, right.read(&column, step, access, always)].map(|value| widen(value, left.dtype()));
            vec![a.dot_add(product.words, b, sums[0])]
        })[0];
        let total = team.total(if access.along_depth { fold_lanes(own, |a, b| a + b) } else { own }, |a, b| a + b);
        team.lead(|| {
            let point = result_point(product, &stage.formula.shape, at, job_lanes);
            point.store(&stage.target, point.finish(&stage.formula, total));
        });
    })
}

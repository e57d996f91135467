//! The register-tiled matrix product. For an f32 `[384, 1024]` times a weight `[1024, 768]`, with AVX2:
//!
//! ```text
//! for each task: a block of 192 rows, and a group of 64 columns      2 · 12 tasks
//!   for each strip of 512 steps of the sum                           it stays in the second-level cache
//!     for each tile of 6 rows                                        they stay in the first
//!       for each panel of 16 columns                                 accumulate: 12 vectors of sums in registers
//!       after the last strip, take the tile through the epilogue     finish
//! ```
//!
//! Finished sums go through the epilogue from the cache, as no registers are free for that while they are summed. So
//! `accumulate` knows no epilogue, and is a [routine](Builder::routine) that most products of a model share.

use std::ops::Range;

use rulec_ir::{DType, Dim, refuse};

use super::ahead::CACHE_LINE;
use super::blocks::{Block, Depth, Rows, Span, Step};
use super::panel::Strip;
use super::scheduler::Scheduler;
use super::squares::{suits_squares, turn};
use super::tile::{Factors, Tile};
use super::weights::{Layout, Packed, narrow_view};
use crate::CodegenError;
use crate::fuse::{Affine, Formula, Fusion, Product, Remap, Right, Stage, View, merged};
use crate::kernel::{Array, Builder, Cache, Lanes, Point, Val, coordinates, for_positions};

/// The most rows of a task, and steps of a strip.
const BLOCK_ROWS: usize = 256;
const STRIP_STEPS: usize = 512;
/// Weights of up to this many elements stay cached from block to block, so blocks can be low.
const CACHED_WEIGHTS: i64 = 1 << 16;
const LOW_BLOCK_ROWS: usize = 48;
/// A product of this few steps waits for its stores. If they run along the rows, tall blocks keep those runs long.
const SHALLOW_STEPS: usize = 64;
const TALL_BLOCK_ROWS: usize = 2048;
const GROUP_COLUMNS: usize = 64;
/// If they run along the columns, a group is wider instead: as wide as lets a strip have this many elements, up to a limit.
const SHALLOW_STRIP: usize = 1 << 12;
const WIDE_GROUP_COLUMNS: usize = 512;
/// Groups are narrower if threads would otherwise have fewer tasks to share.
const ENOUGH_TASKS: i64 = 12;
/// Bounds the scratch memory, as a strip holds all the taps of a channel.
const MAX_TAPS: usize = 1 << 22;
/// How many bytes ahead a single row fetches its weights.
const STREAM_AHEAD: usize = 1024;

struct Nest<'k, 'a> {
    k: &'k Builder,
    stage: &'a Stage,
    product: &'a Product,
    /// Over `[batch.., rows.., runs.., steps]`.
    left: View,
    layout: Layout,
    rows: Rows,
    packed: Option<Packed>,
    /// A row of the group for each row of the tile, or of the whole block if there are several strips.
    sums: Array<'k>,
    /// Where each row of the tile starts in `left`.
    starts: Array<'k>,
    /// Whether the target's memory runs along the rows. The whole block is then finished at once, in squares.
    is_turned: bool,
}

/// One tile's passage over a strip.
struct Pass<'k, 'a> {
    strip: &'a Strip<'k, 'a>,
    /// The strip as the setup packed it, which is `strip` unless that is widened.
    stored: Option<&'a Strip<'k, 'a>>,
    rows: Range<Val<'k>>,
    /// How many tiles of the block come before it, and the elements that each step is to prefetch.
    number: Val<'k>,
    pace: Val<'k>,
    /// Where the tile lies in [`Nest::sums`].
    slot: Val<'k>,
}

impl Scheduler<'_> {
    pub(super) fn multiply(&mut self, k: &Builder, stage: &Stage, product: &Product) -> Result<Dim, CodegenError> {
        let (rank, dtype) = (product.batch.len(), product.left.dtype);
        let distinct = product.right_matrix().map(|matrix| matrix.without_repeats(rank));
        let weights = distinct.filter(|matrix| self.plan.is_constant(matrix));
        let axes = left_axes(product, weights.as_ref());
        let tile = Tile::choose(self.target, dtype, product.words, &self.fusion.as_typical(&product.columns));
        let cached =
            weights.is_some() && self.fusion.expected(&(&product.steps() * &product.columns)) <= CACHED_WEIGHTS;
        let is_turned = is_turned(stage, product, tile.lanes);
        let most_rows = match is_turned {
            true if product.steps().surely_le(&SHALLOW_STEPS.into()) => TALL_BLOCK_ROWS,
            false if cached => LOW_BLOCK_ROWS,
            _ => BLOCK_ROWS,
        };
        let rows = Rows::new(product.row_count(), tile.rows, most_rows);
        let width = match product.steps().as_usize() {
            Some(steps @ 1..=SHALLOW_STEPS) if !is_turned && !product.row_count().surely_le(&tile.rows.into()) => {
                (SHALLOW_STRIP / steps).min(WIDE_GROUP_COLUMNS)
            }
            _ => GROUP_COLUMNS,
        };
        let layout = layout(self.fusion, product, &axes.shape()[rank + product.rows.len()..], tile, &rows, width)?;
        let packed = weights.map(|weights| self.packed(&weights, rank, &layout)).transpose()?;

        let kept_rows = if layout.depth.is_one_strip() && !is_turned { tile.rows } else { rows.most_in_block() };
        let starts = k.scratch(DType::I64, tile.rows);
        let sums = k.scratch(dtype, kept_rows * layout.group_columns());
        let left = product.left.remap(&axes);
        Ok(Nest { k, stage, product, left, layout, rows, packed, sums, starts, is_turned }.tasks())
    }
}

fn is_turned(stage: &Stage, product: &Product, lanes: usize) -> bool {
    let (columns, strides) = (product.row_axes.end, &stage.target.at.strides);
    columns + 1 == strides.len()
        && strides[columns - 1] == Dim::ONE
        && suits_squares(stage, [columns, columns - 1], lanes)
}

/// The left operand's axes. Once packed, `weights` have no strides that would keep those of the sum apart.
fn left_axes(product: &Product, weights: Option<&Formula>) -> Remap {
    let (shape, first_sum) = (product.left_shape(), product.batch.len() + product.rows.len());
    let mut axes = Remap::pick(&shape, 0..shape.len());
    if weights.is_some_and(|weights| narrow_view(weights).is_none()) {
        axes.axes.splice(first_sum.., merged(&shape, first_sum..shape.len(), &[&product.left.at]));
    }
    axes
}

/// Groups have about `width` columns at most.
fn layout(
    fusion: &Fusion,
    product: &Product,
    depth: &[Dim],
    tile: Tile,
    rows: &Rows,
    width: usize,
) -> Result<Layout, CodegenError> {
    let unit = if let Right::Patches(patches) = &product.right { Dim::product(&patches.taps) } else { 16usize.into() };
    let Some(unit) = unit.as_usize().filter(|unit| (1..=MAX_TAPS).contains(unit)) else {
        refuse!(CodegenError::Limit, "a convolution's window of {unit} elements is too large");
    };
    let (depth, columns) = (Depth::new(depth, STRIP_STEPS, unit), product.columns.clone());
    let mut layout = Layout { tile, panels: width.div_ceil(tile.columns()), depth, columns };
    let tasks = |layout: &Layout| Dim::product(product.batch.iter().chain([&rows.blocks(), &layout.groups()]));
    let fewest_panels = GROUP_COLUMNS.div_ceil(tile.columns()).div_ceil(2);
    while layout.panels > fewest_panels && fusion.expected(&tasks(&layout)) < ENOUGH_TASKS {
        layout.panels = layout.panels.div_ceil(2);
    }
    if let Some(columns @ 1..) = product.columns.as_usize() {
        let panels = columns.div_ceil(tile.columns());
        layout.panels = panels.div_ceil(panels.div_ceil(layout.panels));
    }
    Ok(layout)
}

impl Layout {
    /// How many panels a single row takes side by side. It divides those of a group, whose sums have no spare room.
    fn panels_at_once(&self) -> usize {
        let most = GROUP_COLUMNS.div_ceil(self.tile.columns());
        (1..=most).rfind(|&count| self.panels.is_multiple_of(count)).unwrap_or(1)
    }
}

/// Where each of `height` rows starts in `left`, which is over `[batch.., rows..]` and more.
pub fn row_starts<'k>(product: &Product, batch: &[Val<'k>], first: Val<'k>, height: usize) -> Vec<Val<'k>> {
    let start = |row: usize| {
        Point::scalar(first.k, &[batch, &coordinates(first + row, &product.rows)].concat()).index(&product.left.at)
    };
    (0..height).map(start).collect()
}

/// Goes over some columns of one row of a product's results, as points of its epilogue, whose shape is `space`.
pub fn fold_results<'k>(
    (product, space): (&Product, &[Dim]),
    [matrix, row]: [Val<'k>; 2],
    columns: Range<Val<'k>>,
    lanes: usize,
    initial: &[Val<'k>],
    body: impl Fn(&Point<'k>, Val<'k>, &[Val<'k>]) -> Vec<Val<'k>>,
) -> Vec<Val<'k>> {
    let Range { start, end } = product.row_axes;
    let outer = [coordinates(matrix, &space[..start]), coordinates(row, &space[start..end])].concat();
    row.k.fold_vectors(columns, &product.columns, lanes, initial, |column, lanes, state| {
        body(&result_point(space, &outer, column, lanes), column, state)
    })
}

/// `outer` has the coordinates of the matrix and of the row.
fn result_point<'k>(space: &[Dim], outer: &[Val<'k>], column: Val<'k>, lanes: Lanes<'k>) -> Point<'k> {
    Point::new(column.k, &[outer, &coordinates(column, &space[outer.len()..])], space.len() - 1, lanes)
}

impl<'k> Nest<'k, '_> {
    fn tasks(&self) -> Dim {
        let (k, product, layout) = (self.k, self.product, &self.layout);
        let space = &self.stage.formula.shape;
        let grid = [Dim::product(&product.batch), self.rows.blocks(), layout.groups()];
        let in_place = self.packed.as_ref().is_some_and(|packed| packed.widening.is_none());
        let room = if in_place { 0 } else { layout.depth.strip_steps() * layout.group_columns() };
        let memory = k.scratch(layout.tile.dtype, room);
        k.for_tasks(|task| {
            let at = coordinates(task, &grid);
            let (matrix, group) = (at[0], at[2]);
            let batch = coordinates(matrix, &product.batch);
            let (block, outer) = (self.rows.block(at[1]), coordinates(matrix, &space[..product.row_axes.start]));
            layout.depth.for_strips(k, |span| {
                let own = self.empty_strip(memory, &batch, group, span);
                let stored = self.packed.as_ref().map(|packed| packed.strip(layout, &batch, group, span));
                let strip = stored.filter(|_| in_place).unwrap_or_else(|| self.fill(own, stored.as_ref()));
                self.pass_tiles(&outer, &block, &strip, stored.as_ref());
            });
            if self.is_turned {
                self.finish_turned(&outer, &block, group * layout.group_columns());
            }
        });
        Dim::product(&grid)
    }

    fn empty_strip<'a>(
        &self,
        memory: Array<'k>,
        batch: &'a [Val<'k>],
        group: Val<'k>,
        span: &'a Span<'k>,
    ) -> Strip<'k, 'a> {
        let first_column = group * self.layout.group_columns();
        let panels = self.layout.panels_in(group);
        Strip { batch, span, first_column, panels, tile: self.layout.tile, memory, start: self.k.int(0), nibbles: None }
    }

    /// Takes each tile of a block over a strip. `matrix` has coordinates in the epilogue's space.
    fn pass_tiles(&self, matrix: &[Val<'k>], block: &Block<'k>, strip: &Strip<'k, '_>, stored: Option<&Strip<'k, '_>>) {
        let (k, tiles) = (self.k, block.tiles.clone());
        let pace = k.int(stored.unwrap_or(strip).width()).div_ceil((tiles.end - tiles.start).max(1));
        k.for_each(tiles.clone(), |tile| {
            let rows = block.rows(tile);
            let is_kept = self.is_turned || !self.layout.depth.is_one_strip();
            let slot = if is_kept { (rows.start - block.first_row()) * self.layout.group_columns() } else { k.int(0) };
            let pass = Pass { strip, stored, rows, number: tile - tiles.start, pace, slot };
            for_positions(pass.rows.clone(), &self.product.rows, |row, at| {
                let start = Point::scalar(k, &[strip.batch, at].concat()).index(&self.product.left.at);
                self.starts.store(row - pass.rows.start, Lanes::ONE, start);
            });
            self.rows.in_routines(&pass.rows, |height, is_spare| self.accumulate(&pass, height, is_spare));
            if !self.is_turned {
                k.when(strip.span.is_last, || self.finish(&pass, matrix));
            }
        });
    }

    fn fill<'a>(&self, strip: Strip<'k, 'a>, stored: Option<&Strip<'k, '_>>) -> Strip<'k, 'a> {
        let k = self.k;
        match (self.packed.as_ref().zip(stored), &self.product.right) {
            // A single row widens the weights as it goes.
            (Some((packed, stored)), _) => k.when(k.dim(&self.product.row_count()).gt(1), || {
                k.for_each(k.int(0)..strip.panels, |panel| {
                    strip.span.for_rounds(1, |steps| strip.store(panel, steps[0], packed.row(stored, panel, steps[0])));
                });
            }),
            (None, Right::Matrix(matrix)) => strip.pack_matrix(matrix),
            (None, Right::Patches(patches)) => strip.pack_patches(patches),
            (None, Right::Blocks(_)) => unreachable!("blocks have a loop nest of their own"),
        }
        strip
    }

    /// Adds a strip's products to the sums of a tile. Only a product with one row has a tile of height 1. If some of
    /// the height may be spare, the last row is repeated.
    fn accumulate(&self, pass: &Pass<'k, '_>, height: usize, is_spare: bool) {
        let (k, tile, strip) = (self.k, self.layout.tile, pass.strip);
        let left = k.array(self.left.buffer, self.left.dtype, &self.left.at.offset);
        let place = |row: usize| if is_spare { (pass.rows.end - pass.rows.start - 1).min(row) } else { k.int(row) };
        let places = Vec::from_iter((0..height).map(place));
        let rows = Vec::from_iter(places.iter().map(|&row| self.starts.get(row)));
        let sum_axes = [&self.layout.depth.runs[..], std::slice::from_ref(&self.layout.depth.length)].concat();
        let strides = self.left.at.strides[strip.batch.len() + self.product.rows.len()..].to_vec();
        let in_row = Affine { offset: Dim::ZERO, strides };
        let along = |step| Point::scalar(k, &strip.span.coordinates(step, &sum_axes)).index(&in_row);

        // One row of one panel has too few sums to hide the latency of adding to them.
        let at_once = if height == 1 { self.layout.panels_at_once() } else { 1 };
        k.for_steps(k.int(0)..strip.panels, k.int(at_once), |first| {
            let panels: Vec<Val> = (0..at_once).map(|n| (first + n).min(strip.panels - 1)).collect();
            let right = &|step| panels.iter().flat_map(|&panel| self.panel_row(pass, height, panel, step)).collect();
            let prefetch = &|step| self.prefetch(pass, &panels, height, step);
            let vectors = at_once * tile.vectors;
            let sums = tile.sums(strip.span, &Factors { left, rows: &rows, along: &along, right, vectors, prefetch });
            let (start, width) = (pass.slot + first * tile.columns(), k.parameter(&self.layout.group_columns().into()));
            let lines = Vec::from_iter(places.iter().map(|&row| start + width * row));
            let place = |n: usize| lines[n / vectors] + n % vectors * tile.lanes;
            self.keep(strip, Vec::from_iter((0..sums.len()).map(place)), sums);
        });
    }

    fn panel_row(&self, pass: &Pass<'k, '_>, height: usize, panel: Val<'k>, step: Step<'k>) -> Vec<Val<'k>> {
        match self.packed.as_ref().zip(pass.stored) {
            Some((packed, stored)) if height == 1 => packed.row(stored, panel, step),
            _ => pass.strip.load(panel, step),
        }
    }

    fn prefetch(&self, pass: &Pass<'k, '_>, panels: &[Val<'k>], height: usize, step: Step<'k>) {
        let Some(stored) = pass.stored else { return };
        let (k, size) = (self.k, stored.memory.dtype().size());
        if height == 1 {
            return panels.iter().for_each(|&panel| {
                stored.memory.prefetch(stored.index(panel, step.number) + STREAM_AHEAD / size, Cache::Second)
            });
        }
        // Each tile fetches its share of the next strip, so memory is read evenly while the sums are computed.
        let most = CACHE_LINE / size / self.layout.tile.unroll(height);
        let done = (pass.number * stored.panels + panels[0]) * stored.span.count + step.number;
        stored.memory.prefetch(stored.index(stored.panels, k.int(0)) + done * pass.pace.min(most), Cache::Second);
    }

    fn keep(&self, strip: &Strip<'k, '_>, places: Vec<Val<'k>>, sums: Vec<Val<'k>>) {
        let lanes = Lanes::all(strip.tile.lanes);
        // Each strip is summed from 0, so that rounding grows with its depth and not with the whole sum's.
        let totals = || places.iter().zip(&sums).map(|(&place, &sum)| self.sums.load(place, lanes) + sum).collect();
        let totals = self.k.choose(strip.span.is_first(), || sums.clone(), totals);
        places.iter().zip(totals).for_each(|(&place, total)| self.sums.store(place, lanes, total));
    }

    /// Those of the group that starts at `first`.
    fn columns(&self, first: Val<'k>) -> Range<Val<'k>> {
        first..(first + self.layout.group_columns()).min(self.k.dim(&self.product.columns))
    }

    /// Takes a finished tile through the epilogue.
    fn finish(&self, pass: &Pass<'k, '_>, matrix: &[Val<'k>]) {
        let (k, lanes, Stage { formula, target, .. }) = (self.k, self.layout.tile.lanes, self.stage);
        let columns = self.columns(pass.strip.first_column);
        for_positions(pass.rows.clone(), &formula.shape[self.product.row_axes.clone()], |row, at| {
            let sums = pass.slot + (row - pass.rows.start) * self.layout.group_columns() - columns.start;
            k.for_vectors(columns, &self.product.columns, lanes, |column, live| {
                let point = result_point(&formula.shape, &[matrix, at].concat(), column, live);
                point.store(target, point.finish(formula, self.sums.load(sums + column, Lanes::all(lanes))));
                if self.product.steps().surely_le(&SHALLOW_STEPS.into()) {
                    let next_tile = k.dim(&target.at.strides[self.product.row_axes.end - 1]) * self.layout.tile.rows;
                    point.prefetch(target, next_tile);
                }
            });
        });
    }

    /// The same for a whole block. Its rows are cut where the innermost of their axes ends, and so are the squares.
    fn finish_turned(&self, matrix: &[Val<'k>], block: &Block<'k>, first_column: Val<'k>) {
        let (k, lanes, Stage { formula, target, .. }) = (self.k, self.layout.tile.lanes, self.stage);
        let (Range { start, end }, columns) = (self.product.row_axes.clone(), self.columns(first_column));
        let (rows, length) = (block.all_rows(), k.dim(&formula.shape[end - 1]));
        k.for_each(rows.start.div_rem(length).0..rows.end.div_ceil(length), |line| {
            let (outer, before) =
                ([matrix, &coordinates(line, &formula.shape[start..end - 1])].concat(), line * length);
            let places = (rows.start - before).max(0)..(rows.end - before).min(length);
            let square = |place: Val<'k>, column: Val<'k>| {
                let result = |row: Val<'k>| {
                    let sums = (before + row - rows.start) * self.layout.group_columns() + (column - first_column);
                    let live = Lanes::within(&self.product.columns, column, lanes);
                    Point::new(k, &[&outer, &[row, column]], end, live)
                        .finish(formula, self.sums.load(sums, Lanes::all(lanes)))
                };
                let live = Lanes::first(places.end - place, lanes);
                let point = |column| Point::new(k, &[&outer, &[place, column]], end - 1, live);
                let store = |column, results| {
                    point(column).store(target, results);
                    // The CPU does not foresee so many short runs.
                    point(column + lanes).prefetch(target, k.int(0));
                };
                turn(target.dtype, lanes, (place..places.end, result), (column..columns.end, store));
            };
            k.for_steps(columns.clone(), k.int(lanes), |column| {
                k.for_steps(places.clone(), k.int(lanes), |place| square(place, column));
            });
        });
    }
}

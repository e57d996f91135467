//! Takes a block's results from its warps' registers, through the stage's epilogue, to the target.
//!
//! They pass through shared memory, so that the epilogue's accesses follow the target's order. Warps that shared the
//! depth each leave a *layer* there, and blocks that shared it leave theirs on a [`Board`](super::site::Board).

use itertools::Itertools;
use rulec_ir::{DType, Dim};

use super::engine::{PATCH_COLUMNS, PATCH_ROWS, group_and_member};
use super::index::{lanes_for, locate, vector_for};
use super::site::Split;
use super::team::IN_FLIGHT;
use crate::fuse::{Product, Stage};
use crate::kernel::{Array, Builder, Lanes, Point, Ty, Val};

/// A block's results in shared memory, over `[layers, rows, columns]`.
#[derive(Clone, Copy)]
pub struct Layers<'k> {
    memory: Array<'k>,
    pub count: usize,
    pub rows: usize,
    pub columns: usize,
}

/// What a layer holds for a vector of results, and how two layers make one.
pub trait Partial<'k> {
    fn layers(&self) -> Layers<'k>;

    /// Those of what `load` gives.
    fn types(&self, lanes: usize) -> Vec<Ty>;

    fn load(&self, layer: usize, at: [Val<'k>; 2], lanes: usize) -> Vec<Val<'k>>;

    fn merge(&self, a: &[Val<'k>], b: &[Val<'k>]) -> Vec<Val<'k>>;

    /// What the epilogue is given, once all layers are merged.
    fn result(&self, merged: &[Val<'k>]) -> Val<'k>;
}

impl<'k> Layers<'k> {
    /// The padding spreads the rows of a patch over the banks.
    fn pitch(columns: usize) -> usize {
        columns + 8
    }

    pub fn bytes(dtype: DType, [count, rows, columns]: [usize; 3]) -> usize {
        count * rows * Layers::pitch(columns) * dtype.size()
    }

    /// At the start of shared memory, which must be free.
    pub fn new(k: &'k Builder, dtype: DType, [count, rows, columns]: [usize; 3]) -> Layers<'k> {
        Layers { memory: k.overlay(0, dtype, count * rows * Layers::pitch(columns)), count, rows, columns }
    }

    fn index(&self, layer: Val<'k>, [row, column]: [Val<'k>; 2]) -> Val<'k> {
        (layer * self.rows + row) * Layers::pitch(self.columns) + column
    }

    /// Stores a warp's results, which are `columns` wide.
    pub fn store(&self, layer: Val<'k>, [row, column]: [Val<'k>; 2], columns: usize, results: &[Val<'k>]) {
        let ((group, member), across) = (group_and_member(layer.k), columns / PATCH_COLUMNS);
        let first = self.index(layer, [row + group, column + member * 2]);
        for (number, pair) in results.chunks(2).enumerate() {
            let (patch, half) = (number / 2, number % 2);
            let (down, right) = (patch / across * PATCH_ROWS + half * 8, patch % across * PATCH_COLUMNS);
            self.memory.store(first + (down * Layers::pitch(self.columns) + right), Lanes::all(2), Val::join(pair));
        }
    }

    /// Each row has room for this many more values after its results.
    pub fn margin(&self, layer: Val<'k>, row: Val<'k>) -> (Array<'k>, Val<'k>) {
        (self.memory, self.index(layer, [row, row.k.int(self.columns)]))
    }
}

/// Plain sums.
impl<'k> Partial<'k> for Layers<'k> {
    fn layers(&self) -> Layers<'k> {
        *self
    }

    fn types(&self, lanes: usize) -> Vec<Ty> {
        vec![Ty { dtype: self.memory.dtype(), lanes }]
    }

    fn load(&self, layer: usize, at: [Val<'k>; 2], lanes: usize) -> Vec<Val<'k>> {
        vec![self.memory.load(self.index(at[0].k.int(layer), at), Lanes::all(lanes))]
    }

    fn merge(&self, a: &[Val<'k>], b: &[Val<'k>]) -> Vec<Val<'k>> {
        vec![a[0] + b[0]]
    }

    fn result(&self, merged: &[Val<'k>]) -> Val<'k> {
        merged[0]
    }
}

/// A vector of a block's results.
struct Place<'k> {
    number: Val<'k>,
    /// In the block's tile, and in the product. One that does not exist stands for the tile's first.
    in_tile: [Val<'k>; 2],
    in_product: [Val<'k>; 3],
    exists: Val<'k>,
}

/// `corner` is the matrix, row and column of the block's first result. The layers are stored, but need a barrier.
pub fn finish<'k>(
    Stage { formula, target, .. }: &Stage,
    product: &Product,
    corner: [Val<'k>; 3],
    (split, threads): (&Split<'k>, usize),
    partial: &impl Partial<'k>,
) {
    let (k, last, Layers { count, rows, columns, .. }) = (corner[0].k, formula.shape.len() - 1, partial.layers());
    let downwards = target.at.strides[last] != Dim::ONE && target.at.strides[product.row_axes.end - 1] == Dim::ONE;
    let lanes = lanes_for(Some(target), &formula.shape, last, vector_for(formula.views().chain([target])));
    let vectors = rows * columns / lanes;
    let place = |number: Val<'k>| {
        let (outer, inner) = (number * lanes).div_rem(if downwards { rows } else { columns });
        let (row, column) = if downwards { (inner, outer) } else { (outer, inner) };
        let exists = number.lt(vectors)
            & (corner[1] + row).lt(k.dim(&product.row_count()))
            & (corner[2] + column).lt(k.dim(&product.columns));
        let [number, row, column] = [number, row, column].map(|position| position.unless(!exists, 0));
        Place { number, in_tile: [row, column], in_product: [corner[0], corner[1] + row, corner[2] + column], exists }
    };
    let of_this_block = |place: &Place<'k>| {
        let layers = (0..count).map(|layer| partial.load(layer, place.in_tile, lanes));
        layers.reduce(|a, b| partial.merge(&a, &b)).expect("there is a layer")
    };
    // Several places at a time, so that their loads overlap.
    let store_all = |merged: &dyn Fn(&Place<'k>) -> Vec<Val<'k>>| {
        let batch = vectors.div_ceil(threads).min(IN_FLIGHT);
        k.for_steps(k.thread()..k.int(vectors), k.int(threads * batch), |first| {
            let places = (0..batch).map(|round| place(first + round * threads)).collect_vec();
            let points = places.iter().map(|at| result_point(product, &formula.shape, at.in_product, lanes));
            let points = points.map(|point| (point.preload(formula), point)).collect_vec();
            for (place, (loaded, point)) in places.iter().zip(&points) {
                let store =
                    || point.store(target, point.complete(formula, loaded, Some(partial.result(&merged(place)))));
                k.when(place.exists, store);
            }
        });
    };

    k.barrier();
    if !split.is_possible() {
        return store_all(&of_this_block);
    }
    let board = split.board(partial.types(lanes), vectors);
    let post = || {
        k.for_steps(k.thread()..k.int(vectors), k.int(threads), |number| {
            let place = place(number);
            k.when(place.exists, || board.post(number, &of_this_block(&place)));
        });
    };
    let of_all_blocks = |place: &Place<'k>| {
        let merge = |part, merged: &[Val<'k>]| partial.merge(merged, &board.read(part, place.number));
        k.fold_unrolled(k.int(1)..split.parts, k.int(1), IN_FLIGHT, &board.read(k.int(0), place.number), merge)
    };
    k.when(split.hand_in(post), || {
        store_all(&|place| k.choose(split.is_real(), || of_all_blocks(place), || of_this_block(place)));
    });
}

/// A matrix, row and column of a product as a point of its epilogue, whose shape is `space`.
pub fn result_point<'k>(product: &Product, space: &[Dim], at: [Val<'k>; 3], lanes: usize) -> Point<'k> {
    let rows = &product.row_axes;
    let parts = [0..rows.start, rows.clone(), rows.end..space.len()];
    let coordinates =
        parts.into_iter().zip(at).flat_map(|(axes, position)| locate(position, &space[axes])).collect_vec();
    Point::new(at[0].k, &[&coordinates], space.len() - 1, Lanes::all(lanes))
}

//! Dots and convolutions as batches of matrix products. Half floats give an f32 result.
//!
//! Take a dot of a dense `a: [B, H, S, D]` with a weight `[D, N]` that is broadcast to `b: [B, H, D, N]`. The whole
//! batch shares the weight, so it is one product of `B·H·S` rows, and no element moves:
//!
//! ```text
//!                     left: batch.., rows.., sum..    right: batch.., sum.., columns
//! DotAxes::of         [B, H, S, D]                    [D, N]
//! with_fewest_axes    [B·H·S, D]                      [D, N]
//! Words::pack         [B·H·S, D/4]                    [D/4, N]      only for bytes, four to a word
//! ```

use rulec_ir::{Binary, DType, Dim, Dot, Fold, Window};

use super::{Affine, Axis, Formula, Fusion, Kind, Op, Patches, Product, Remap, Right, View, Words, merged};

/// A sum of this many terms fills enough vectors to repay adding up their lanes.
const LONG_SUM: usize = 64;

/// The order of each operand's axes in the product.
struct DotAxes {
    /// How many axes stay a batch. Where the rest of the batch shares one right operand, it only adds rows.
    batch: usize,
    left: Vec<usize>,
    right: Vec<usize>,
}

impl DotAxes {
    /// `a` is how the left operand lies in memory.
    fn of(dot: &Dot, a: &Affine, b: &Formula) -> DotAxes {
        let batch = dot.batch_b.iter().rposition(|&axis| b.varies_along(axis)).map_or(0, |last| last + 1);
        // The sum follows the left operand's memory, and ends with the axis that words are cut from.
        let mut sum_a = a.order(dot.sum_a.iter().copied());
        sum_a.sort_by_key(|&axis| a.strides[axis] == Dim::ONE);
        let partner = |axis| Some(dot.sum_b[dot.sum_a.iter().position(|at| at == axis)?]);
        let sum_b = Vec::from_iter(sum_a.iter().filter_map(partner));
        let left = [&dot.batch_a[..], &free_axes(a.strides.len(), &dot.batch_a, &sum_a), &sum_a].concat();
        let right = [&dot.batch_b[..batch], &sum_b, &free_axes(b.shape.len(), &dot.batch_b, &dot.sum_b)].concat();
        DotAxes { batch, left, right }
    }
}

/// The axes in neither list.
fn free_axes(rank: usize, batch: &[usize], sum: &[usize]) -> Vec<usize> {
    (0..rank).filter(|axis| !batch.contains(axis) && !sum.contains(axis)).collect()
}

/// Merges the rows' axes wherever the left operand allows, and the sum's wherever both do.
fn with_fewest_axes(left: &Formula, right: &Formula, batch: usize) -> (Formula, Formula) {
    let columns = right.shape.len() - 1;
    let first_sum = left.shape.len() - (columns - batch);
    let rows = merged(&left.shape, batch..first_sum, &left.maps());
    let along_sum = |at: &Affine, first: usize| Affine { offset: Dim::ZERO, strides: at.strides[first..].to_vec() };
    let mut maps = Vec::from_iter(left.maps().into_iter().map(|at| along_sum(at, first_sum)));
    maps.extend(right.maps().into_iter().map(|at| along_sum(at, batch)));
    let sum = merged(&left.shape[first_sum..], 0..columns - batch, &Vec::from_iter(&maps));

    let sum_from = |first: usize| sum.iter().map(move |axis| Axis { source: axis.source + first, ..axis.clone() });
    let shared = Remap::pick(&left.shape, 0..batch).axes;
    let left_axes = shared.iter().cloned().chain(rows).chain(sum_from(first_sum)).collect();
    let right_axes = shared.into_iter().chain(sum_from(batch)).chain(Remap::pick(&right.shape, [columns]).axes);
    (left.remap(&left_axes), right.remap(&right_axes.collect()))
}

fn matrices(batch: &[Dim], rows: &Dim, columns: &Dim) -> Vec<Dim> {
    batch.iter().chain([rows, columns]).cloned().collect()
}

impl Fusion {
    /// The operands of a product, in the dtype that the device multiplies.
    pub(super) fn factors(&self, a: &Formula, b: &Formula) -> (Formula, Formula) {
        let (a, b) = (a.widened(), b.widened());
        let half = |x: &Formula| {
            x.before_cast().filter(|inner| x.dtype() == DType::F32 && self.abilities.halves.contains(&inner.dtype()))
        };
        half(&a).zip(half(&b)).filter(|(a, b)| a.dtype() == b.dtype()).unwrap_or((a, b))
    }

    pub(super) fn dot(&mut self, dot: &Dot, a: &Formula, b: &Formula, shape: &[Dim]) -> Formula {
        let product = self.contraction(dot, a, b, shape);
        self.row_sums(&product, shape).unwrap_or_else(|| self.product(product, shape))
    }

    /// The product that a dot comes to. It is not a stage yet.
    pub(super) fn contraction(&mut self, dot: &Dot, a: &Formula, b: &Formula, shape: &[Dim]) -> Product {
        let (a, b) = self.factors(a, b);
        self.contraction_in(Words::Whole, dot, &a, &b, shape)
    }

    /// Unless the words are whole, `a` is stored as their parts.
    pub(super) fn contraction_in(
        &mut self,
        words: Words,
        dot: &Dot,
        a: &Formula,
        b: &Formula,
        shape: &[Dim],
    ) -> Product {
        let stored = self.view(a);
        let axes = DotAxes::of(dot, &stored.at, b);
        let left = Formula::load(stored, &a.shape).pick(axes.left);
        let right = b.pick(axes.right);
        let (outer, columns) = right.shape.split_at(axes.batch + dot.sum_a.len());
        let columns = Dim::product(columns);
        let right = self.reshape(&right, &[outer, std::slice::from_ref(&columns)].concat());
        let (left, right) = with_fewest_axes(&left, &right, axes.batch);
        let (left, right) = words.pack(left, right);

        let first_sum = left.shape.len() - (right.shape.len() - axes.batch - 1);
        Product {
            batch: shape[..axes.batch].to_vec(),
            rows: left.shape[axes.batch..first_sum].to_vec(),
            depth: left.shape[first_sum..].to_vec(),
            columns,
            left: self.view(&left),
            right: Right::Matrix(right),
            words,
            row_axes: axes.batch..axes.batch + 1,
        }
    }

    /// A matrix times one vector, as a sum along each of its lines, if those lie in memory. A tile would have a single
    /// column, or spend its time packing what it reads once.
    fn row_sums(&mut self, product: &Product, shape: &[Dim]) -> Option<Formula> {
        let (Product { batch, rows, depth, columns, left, .. }, right) = (product, product.right_matrix()?);
        let ([], [rows], [depth], Words::Whole) = (&batch[..], &rows[..], &depth[..], product.words) else {
            return None;
        };
        let is_along_memory = match right.as_view() {
            _ if *columns == Dim::ONE => left.at.strides[1] == Dim::ONE,
            view => *rows == Dim::ONE && view?.at.strides[0] == Dim::ONE && !self.is_weights(right),
        };
        if !is_along_memory || self.abilities.splits_reductions || !Dim::from(LONG_SUM).surely_le(depth) {
            return None;
        }
        let (sum, right) = (|axis: usize| Axis::new(depth, axis, Dim::ONE), self.settle(right));
        let left = left.remap(&[Axis::new(rows, 0, Dim::ONE), Axis::repeat(columns), sum(1)].into_iter().collect());
        let right = right.remap(&[Axis::repeat(rows), Axis::new(columns, 1, Dim::ONE), sum(0)].into_iter().collect());
        let sums = self.reduce(&Formula::load(left, &right.shape).binary(Binary::Mul, &right), Fold::Sum, 1);
        Some(self.reshape(&sums, shape))
    }

    /// A product for each image and group: its filters are the rows, and its patches the columns.
    pub(super) fn conv(&mut self, x: &Formula, w: &Formula, groups: usize, window: Window, shape: &[Dim]) -> Formula {
        let (x, w) = self.factors(x, w);
        let (groups, pixels) = (Dim::from(groups), &shape[2..]);
        let batch = vec![shape[0].clone(), groups.clone()];
        let (rows, depth) = (w.shape[0].floor_div(&groups), Dim::product(&w.shape[1..]));
        let filters = self.reshape(&w, &[groups.clone(), rows.clone(), depth.clone()]);
        let left = self.view(&filters).remap(&Remap::broadcast(&filters.shape, &matrices(&batch, &rows, &depth)));
        let image = self.grouped_image(&x, &groups, &w.shape[1]);
        let (space, taps) = (x.shape[2..].to_vec(), w.shape[2..].to_vec());
        let right = Right::Patches(Patches { image, space, pixels: pixels.to_vec(), taps, window });
        let (rows, depth, columns) = (vec![rows], vec![depth], Dim::product(pixels));
        self.product(Product { batch, rows, depth, columns, left, right, words: Words::Whole, row_axes: 2..3 }, shape)
    }

    /// `x` over `[images, groups, channels, space..]`, stored so that its lines can be read in vectors.
    fn grouped_image(&mut self, x: &Formula, groups: &Dim, channels: &Dim) -> View {
        let mut grouped = Remap::pick(&x.shape, 0..x.shape.len());
        grouped.axes.splice(1..2, [Axis::new(groups, 1, channels.clone()), Axis::new(channels, 1, Dim::ONE)]);
        let in_lines = |view: &&View| matches!(view.at.strides[x.shape.len() - 1].as_int(), Some(0 | 1));
        x.as_view().filter(in_lines).cloned().unwrap_or_else(|| self.copy(x)).remap(&grouped)
    }

    /// `core.depthwise`: a sum over each window, in vectors along the pixels.
    pub(super) fn depthwise(&mut self, x: &Formula, w: &Formula, window: &Window, pixels: &[Dim]) -> Formula {
        let (x, w) = (&x.widened(), &w.widened());
        let windows = self.windows(x, &Vec::from_iter(0..x.shape.len()), Fold::Sum, &w.shape[2..], window, pixels);
        let mut spread = Remap::pick(&w.shape, (0..w.shape.len()).filter(|&axis| axis != 1));
        spread.axes.splice(1..1, pixels.iter().map(Axis::repeat));
        spread.axes.insert(0, Axis::repeat(&x.shape[0]));
        let terms = windows.binary(Binary::Mul, &self.settle(w).remap(&spread));
        self.reduce(&terms, Fold::Sum, pixels.len())
    }

    pub(super) fn product(&mut self, product: Product, shape: &[Dim]) -> Formula {
        let (dtype, space) = (product.sum_dtype(), matrices(&product.batch, &product.row_count(), &product.columns));
        let target = self.allocate(dtype, &space);
        let result = View { at: Affine::dense(shape), ..target };
        self.push(Kind::Product(Box::new(product)), Formula::leaf(Op::Given, dtype, &space), target);
        Formula::load(result, shape)
    }
}

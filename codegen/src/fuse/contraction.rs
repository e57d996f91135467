//! Dots and convolutions as batches of matrix products. Half floats give an f32 result.

use rulec_ir::{Binary, DType, Dim, Dot, Fold, Window};

use super::{Affine, Axis, Formula, Fusion, Kind, Op, Patches, Product, Remap, Right, View, Words, merged};

/// The axes of `x` in neither list.
fn free_axes(x: &Formula, batch: &[usize], sum: &[usize]) -> Vec<usize> {
    (0..x.shape.len()).filter(|axis| !batch.contains(axis) && !sum.contains(axis)).collect()
}

fn size_of_axes(x: &Formula, axes: &[usize]) -> Dim {
    Dim::product(axes.iter().map(|&axis| &x.shape[axis]))
}

fn matrices(batch: &[Dim], rows: &Dim, columns: &Dim) -> Vec<Dim> {
    batch.iter().chain([rows, columns]).cloned().collect()
}

impl Fusion {
    /// The operands of a product, in the dtype that the device multiplies.
    fn factors(&self, a: &Formula, b: &Formula) -> (Formula, Formula) {
        let (a, b) = (a.widened(), b.widened());
        let half = |x: &Formula| x.before_cast().filter(|inner| (inner.dtype(), x.dtype()) == (DType::F16, DType::F32));
        self.keeps_halves.then(|| half(&a).zip(half(&b))).flatten().unwrap_or((a, b))
    }

    pub(super) fn dot(&mut self, dot: &Dot, a: &Formula, b: &Formula, shape: &[Dim]) -> Formula {
        let (a, b) = self.factors(a, b);
        let (free_a, free_b) = (free_axes(&a, &dot.batch_a, &dot.sum_a), free_axes(&b, &dot.batch_b, &dot.sum_b));
        // Where the whole batch shares one right operand, it only adds rows.
        let rank = dot.batch_b.iter().rposition(|&axis| b.varies_along(axis)).map_or(0, |last| last + 1);
        let (words, a) = self.in_words(&a, &b, &dot.sum_a);
        let (left, columns) = (self.view(&a), size_of_axes(&b, &free_b));

        // The sum follows the left operand's memory, and ends with the axis that words are cut from.
        let mut sum_a = left.at.order(dot.sum_a.iter().copied());
        sum_a.sort_by_key(|&axis| left.at.strides[axis] == Dim::ONE);
        let sum_b = sum_a.iter().filter_map(|axis| Some(dot.sum_b[dot.sum_a.iter().position(|at| at == axis)?]));
        let right = b.pick(dot.batch_b[..rank].iter().copied().chain(sum_b).chain(free_b));
        let split = rank + sum_a.len();
        let right = self.reshape(&right, &[&right.shape[..split], std::slice::from_ref(&columns)].concat());
        let left = Formula::load(left, &a.shape).pick([&dot.batch_a[..], &free_a, &sum_a].concat());

        let first_sum = left.shape.len() - sum_a.len();
        let rows = merged(&left.shape, rank..first_sum, &left.maps());
        // Both operands' strides along the sum, side by side.
        let along = |at: &Affine, first: usize| Affine { offset: Dim::ZERO, strides: at.strides[first..].to_vec() };
        let lefts = left.maps().into_iter().map(|at| along(at, first_sum));
        let both: Vec<Affine> = lefts.chain(right.maps().into_iter().map(|at| along(at, rank))).collect();
        let depth = merged(&left.shape[first_sum..], 0..sum_a.len(), &Vec::from_iter(&both));
        let from = |first: usize| depth.iter().map(move |axis| Axis { source: axis.source + first, ..axis.clone() });
        let batch = Remap::pick(&left.shape, 0..rank).axes;
        let left = left.remap(&batch.iter().chain(&rows).cloned().chain(from(first_sum)).collect());
        let right =
            right.remap(&batch.into_iter().chain(from(rank)).chain([Axis::new(&columns, split, Dim::ONE)]).collect());

        let (left, right) = words.pack(left, right);
        let product = Product {
            batch: shape[..rank].to_vec(),
            rows: left.shape[rank..rank + rows.len()].to_vec(),
            depth: left.shape[rank + rows.len()..].to_vec(),
            columns,
            left: self.view(&left),
            right: Right::Matrix(right),
            words,
            row_axes: rank..rank + 1,
        };
        self.product(product, shape)
    }

    pub(super) fn conv(&mut self, x: &Formula, w: &Formula, groups: usize, window: Window, shape: &[Dim]) -> Formula {
        let ((x, w), groups) = (self.factors(x, w), Dim::from(groups));
        let (channels, taps, pixels) = (&w.shape[1], &w.shape[2..], &shape[2..]);
        if *channels == Dim::ONE && w.shape[0] == groups {
            return self.depthwise(&x.widened(), &w.widened(), &window, pixels);
        }
        let batch = vec![shape[0].clone(), groups.clone()];
        let (rows, depth) = (w.shape[0].floor_div(&groups), Dim::product(&w.shape[1..]));
        let filters = self.reshape(&w, &[groups.clone(), rows.clone(), depth.clone()]);
        let left = self.view(&filters).remap(&Remap::broadcast(&filters.shape, &matrices(&batch, &rows, &depth)));

        let mut grouped = Remap::pick(&x.shape, 0..x.shape.len());
        grouped.axes.splice(1..2, [Axis::new(&groups, 1, channels.clone()), Axis::new(channels, 1, Dim::ONE)]);
        let in_lines = |view: &&View| matches!(view.at.strides[x.shape.len() - 1].as_int(), Some(0 | 1));
        let image = x.as_view().filter(in_lines).cloned().unwrap_or_else(|| self.copy(&x));
        let (image, space) = (image.remap(&grouped), x.shape[2..].to_vec());
        let right = Right::Patches(Patches { image, space, pixels: pixels.to_vec(), taps: taps.to_vec(), window });
        let (rows, depth, columns) = (vec![rows], vec![depth], Dim::product(pixels));
        self.product(Product { batch, rows, depth, columns, left, right, words: Words::Whole, row_axes: 2..3 }, shape)
    }

    /// With one filter for each channel a product would have a single row, and spend its time packing.
    fn depthwise(&mut self, x: &Formula, w: &Formula, window: &Window, pixels: &[Dim]) -> Formula {
        let windows = self.windows(x, &Vec::from_iter(0..x.shape.len()), Fold::Sum, &w.shape[2..], window, pixels);
        let mut spread = Remap::pick(&w.shape, (0..w.shape.len()).filter(|&axis| axis != 1));
        spread.axes.splice(1..1, pixels.iter().map(Axis::repeat));
        spread.axes.insert(0, Axis::repeat(&x.shape[0]));
        let terms = windows.binary(Binary::Mul, &self.settle(w).remap(&spread));
        self.reduce(&terms, Fold::Sum, pixels.len())
    }

    fn product(&mut self, product: Product, shape: &[Dim]) -> Formula {
        let (dtype, space) = (product.sum_dtype(), matrices(&product.batch, &product.row_count(), &product.columns));
        let target = self.allocate(dtype, &space);
        let result = View { at: Affine::dense(shape), ..target };
        self.push(Kind::Product(Box::new(product)), Formula::leaf(Op::Given, dtype, &space), target);
        Formula::load(result, shape)
    }
}

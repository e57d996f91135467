//! Contractions and convolutions, both as matrix products.

use super::number::{Number, carrier, with_number};
use super::window::Sliding;
use super::{filled, other_axes, transpose};
use crate::{Binary, Dot, OpError, Tensor, Window, interrupt};

/// About how many elements of image patches a convolution lays out at a time.
const PATCH_ELEMENTS: usize = 1 << 18;

/// How many rows of a product are worked out before the run may be stopped.
const ROWS_AT_A_TIME: usize = 128;

/// A row-major `[rows, depth]` times a row-major `[depth, columns]`. No size is 0.
#[derive(Clone, Copy)]
struct Product {
    rows: usize,
    depth: usize,
    columns: usize,
    /// The distance between rows of the result.
    pitch: usize,
}

trait Matrices: Number {
    /// Adds the product to `c`.
    fn multiply(product: Product, a: &[Self], b: &[Self], c: &mut [Self]) {
        let Product { rows, depth, columns, pitch } = product;
        for (a_row, c_row) in a.chunks(depth).zip(c.chunks_mut(pitch)).take(rows) {
            for (&a, b_row) in a_row.iter().zip(b.chunks(columns)) {
                for (sum, &b) in c_row.iter_mut().zip(b_row) {
                    *sum = Self::binary(Binary::Add, *sum, Self::binary(Binary::Mul, a, b));
                }
            }
        }
    }
}

impl Matrices for i64 {}
impl Matrices for u64 {}

macro_rules! library_products {
    ($($rust:ty => $gemm:ident),*) => {$(
        impl Matrices for $rust {
            fn multiply(product: Product, a: &[Self], b: &[Self], c: &mut [Self]) {
                let Product { rows, depth, columns, pitch } = product;
                let (a, b) = (a[..rows * depth].as_ptr(), b[..depth * columns].as_ptr());
                let c = c[..(rows - 1) * pitch + columns].as_mut_ptr();
                assert!(columns <= pitch, "the rows of a product do not overlap");
                let [a_pitch, b_pitch, c_pitch] = [depth, columns, pitch].map(|pitch| pitch as isize);
                // SAFETY: the slices above cover all that these strides reach, and no two elements of `c` coincide.
                unsafe {
                    matrixmultiply::$gemm(rows, depth, columns, 1.0, a, a_pitch, 1, b, b_pitch, 1, 1.0, c, c_pitch, 1);
                }
            }
        }
    )*};
}

library_products!(f32 => sgemm, f64 => dgemm);

fn zeros_like(x: &Tensor, shape: Vec<usize>) -> Result<Tensor, OpError> {
    Ok(filled(&Tensor::scalar(0i64).cast(x.dtype())?, shape))
}

pub(super) fn dot(dot: &Dot, a: &Tensor, b: &Tensor, shape: Vec<usize>) -> Result<Tensor, OpError> {
    fn kernel<T: Matrices>(product: Product, a: &Tensor, b: &Tensor, shape: Vec<usize>) -> Result<Tensor, OpError> {
        let Product { rows, depth, columns, .. } = product;
        let (a, b, mut c) = (a.elements::<T>(), b.elements::<T>(), vec![T::default(); shape.iter().product()]);
        for ((a, b), c) in a.chunks(rows * depth).zip(b.chunks(depth * columns)).zip(c.chunks_mut(rows * columns)) {
            for (a, c) in a.chunks(ROWS_AT_A_TIME * depth).zip(c.chunks_mut(ROWS_AT_A_TIME * columns)) {
                interrupt::check()?;
                T::multiply(Product { rows: a.len() / depth, ..product }, a, b, c);
            }
        }
        Ok(Tensor::new(shape, c))
    }
    if a.is_empty() {
        return zeros_like(a, shape);
    }
    let free_a = other_axes(a.shape().len(), &[&dot.batch_a[..], &dot.sum_a].concat());
    let free_b = other_axes(b.shape().len(), &[&dot.batch_b[..], &dot.sum_b].concat());
    let size = |x: &Tensor, axes: &[usize]| axes.iter().map(|&axis| x.shape()[axis]).product();
    let columns = size(b, &free_b);
    let product = Product { rows: size(a, &free_a), depth: size(a, &dot.sum_a), columns, pitch: columns };
    let wide = carrier(a.dtype());
    let left = transpose(a, &[&dot.batch_a[..], &free_a, &dot.sum_a].concat()).cast(wide)?;
    let right = transpose(b, &[&dot.batch_b[..], &dot.sum_b, &free_b].concat()).cast(wide)?;
    with_number!(wide, kernel(product, &left, &right, shape))?.cast(a.dtype())
}

fn convolve<T: Matrices>(
    groups: usize,
    sliding: &Sliding,
    x: &Tensor,
    w: &Tensor,
    shape: &[usize],
) -> Result<Tensor, OpError> {
    let (rows, channels, positions) = (w.shape()[0] / groups, w.shape()[1], sliding.positions());
    let (taps, plane) = (sliding.sizes.iter().product::<usize>(), sliding.image.iter().product::<usize>());
    let (x, w, depth) = (x.elements::<T>(), w.elements::<T>(), channels * taps);
    let mut results = vec![T::default(); shape.iter().product()];
    let mut patches = vec![];
    let block = (PATCH_ELEMENTS / depth).max(1);
    for first in (0..positions).step_by(block) {
        let columns = block.min(positions - first);
        // For each tap and position, an offset in a plane. Padding gets one past its end.
        let mut sources = vec![plane; taps * columns];
        for column in 0..columns {
            for tap in sliding.taps(first + column) {
                sources[tap.in_window * columns + column] = tap.in_image;
            }
        }
        let per_group = x.chunks(channels * plane).zip(w.chunks(rows * depth).cycle());
        for ((images, filters), result) in per_group.zip(results.chunks_mut(rows * positions)) {
            interrupt::check()?;
            patches.clear();
            for image in images.chunks(plane) {
                patches.extend(sources.iter().map(|&at| image.get(at).copied().unwrap_or_default()));
            }
            T::multiply(Product { rows, depth, columns, pitch: positions }, filters, &patches, &mut result[first..]);
        }
    }
    Ok(Tensor::new(shape.to_vec(), results))
}

pub(super) fn conv(
    groups: usize,
    window: &Window,
    x: &Tensor,
    w: &Tensor,
    shape: Vec<usize>,
) -> Result<Tensor, OpError> {
    if w.is_empty() {
        return zeros_like(x, shape);
    }
    // Over an empty image the window sees only padding, whose zeros still make NaN of a weight that is not finite.
    let x = &if x.is_empty() { zeros_like(x, x.shape().iter().map(|&size| size.max(1)).collect())? } else { x.clone() };
    let sliding = Sliding { window, sizes: &w.shape()[2..], image: &x.shape()[2..], result: &shape[2..] };
    let wide = carrier(x.dtype());
    with_number!(wide, convolve(groups, &sliding, &x.cast(wide)?, &w.cast(wide)?, &shape))?.cast(x.dtype())
}

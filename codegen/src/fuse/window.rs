//! Sliding windows as strided views, which makes pooling a reduction.

use rulec_ir::{DType, Dim, Fold, Window};

use super::{Axis, Formula, Fusion, Op, Remap};

/// As many as a colour image has.
const FEW_CHANNELS: usize = 4;

/// The bits of what a reduction gives over nothing. `dtype` is not a half float.
pub fn identity_bits(fold: Fold, dtype: DType) -> u64 {
    let (least, greatest) = dtype.int_range().unwrap_or((0, 1));
    let (float, int) = match fold {
        Fold::Sum => (0.0, 0),
        Fold::Prod => (1.0, 1),
        Fold::Min => (f64::INFINITY, greatest),
        Fold::Max => (f64::NEG_INFINITY, least),
    };
    match dtype {
        DType::F64 => float.to_bits(),
        DType::F32 => (float as f32).to_bits().into(),
        _ => int as u64,
    }
}

impl Fusion {
    /// `x` over `[batch, channels, pixels.., taps..]`, padded with what `fold` ignores. The image is stored with
    /// its axes in `order`, unless it is in memory already with the same one innermost.
    pub(super) fn windows(
        &mut self,
        x: &Formula,
        order: &[usize],
        fold: Fold,
        taps: &[Dim],
        window: &Window,
        pixels: &[Dim],
    ) -> Formula {
        let added = |pads: &[Dim]| -> Vec<Dim> {
            [Dim::ZERO; 2].into_iter().chain(pads.iter().map(|pad| pad.maximum(&Dim::ZERO))).collect()
        };
        // With a stride, the last window may end before the padding does.
        let reached = |(axis, high): (usize, &Dim)| {
            let last = |count: &Dim, step: usize| &(count - &Dim::ONE) * &step.into();
            let end = &last(&pixels[axis], window.strides[axis]) + &last(&taps[axis], window.dilations[axis]);
            let past = &(&end + &Dim::ONE) - &(&x.shape[axis + 2] + &window.low[axis]);
            past.as_int().zip(high.as_int()).map_or(high.clone(), |(past, high)| past.min(high).into())
        };
        let (low, high) = (added(&window.low), added(&Vec::from_iter(window.high.iter().enumerate().map(reached))));
        let cropped = low[2..].iter().zip(&window.low).map(|(added, asked)| added - asked);
        let origin = [Dim::ZERO; 2].into_iter().chain(cropped).collect();

        let shape: Vec<Dim> =
            x.shape.iter().zip(&low).zip(&high).map(|((size, low), high)| &(size + low) + high).collect();
        let innermost = order.iter().rfind(|&&axis| shape[axis] != Dim::ONE);
        let in_order = x.as_view().is_some_and(|view| innermost.is_none_or(|&axis| view.at.strides[axis] == Dim::ONE));
        let padded = if shape == x.shape && in_order {
            x.clone()
        } else {
            let filler = Formula::leaf(Op::Literal(identity_bits(fold, x.dtype())), x.dtype(), &[]);
            let padded = Formula::load(self.allocate_in(x.dtype(), &shape, order), &shape);
            self.pad(x, &filler, low, &vec![0; shape.len()], &padded);
            padded
        };
        let mut axes = Remap::pick(&shape, 0..2).axes;
        for (sizes, steps) in [(pixels, &window.strides), (taps, &window.dilations)] {
            axes.extend(
                sizes.iter().zip(steps).enumerate().map(|(axis, (size, &step))| Axis::new(size, axis + 2, step)),
            );
        }
        padded.remap(&Remap { axes, origin })
    }

    /// `core.windows`, which puts the channels innermost if there are enough of them to fill vectors.
    pub(super) fn channel_windows(&mut self, x: &Formula, sizes: &[usize], window: &Window, shape: &[Dim]) -> Formula {
        let rank = x.shape.len();
        // Four bytes make one word of a product.
        let few = x.shape[1].surely_le(&FEW_CHANNELS.into()) && x.dtype().size() > 1;
        let order = if few { x.storage_order(rank) } else { [0].into_iter().chain(2..rank).chain([1]).collect() };
        self.windows(x, &order, Fold::Sum, &as_dims(sizes), window, &shape[2..rank])
    }

    pub(super) fn pool(&mut self, x: &Formula, fold: Fold, sizes: &[usize], window: &Window, shape: &[Dim]) -> Formula {
        let order = x.storage_order(x.shape.len());
        let windows = self.windows(&x.widened(), &order, fold, &as_dims(sizes), window, &shape[2..]);
        self.reduce(&windows, fold, sizes.len()).cast(x.dtype())
    }
}

fn as_dims(sizes: &[usize]) -> Vec<Dim> {
    sizes.iter().map(|&size| size.into()).collect()
}

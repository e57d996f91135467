//! Which elements a sliding window covers.

use super::movement::fixed;
use crate::Window;

/// An element under the window, which is not padding. Both offsets are row-major, over the spatial axes.
#[derive(Clone, Copy)]
pub(super) struct Tap {
    pub in_window: usize,
    pub in_image: usize,
}

/// A window on an image. All three shapes have the spatial axes only.
pub(super) struct Sliding<'a> {
    pub window: &'a Window,
    pub sizes: &'a [usize],
    pub image: &'a [usize],
    pub result: &'a [usize],
}

impl Sliding<'_> {
    pub fn positions(&self) -> usize {
        self.result.iter().product()
    }

    /// The taps for one position of the result.
    pub fn taps(&self, position: usize) -> Vec<Tap> {
        let mut taps = vec![Tap { in_window: 0, in_image: 0 }];
        let mut inner = self.positions();
        for (axis, low) in fixed(&self.window.low).into_iter().enumerate() {
            inner /= self.result[axis];
            let step = position / inner % self.result[axis];
            let origin = step as i128 * self.window.strides[axis] as i128 - i128::from(low);
            let (size, dilation) = (self.sizes[axis], self.window.dilations[axis] as i128);
            let first_from = |edge: i128| (edge - origin + dilation - 1).div_euclid(dilation).clamp(0, size as i128);
            let inside = first_from(0)..first_from(self.image[axis] as i128);
            let extended = taps.iter().flat_map(|tap| {
                inside.clone().map(move |k| Tap {
                    // Only a pool's window can be large enough to wrap, and a pool does not read this.
                    in_window: tap.in_window.wrapping_mul(size).wrapping_add(k as usize),
                    in_image: tap.in_image * self.image[axis] + (origin + k * dilation) as usize,
                })
            });
            taps = extended.collect();
        }
        taps
    }
}

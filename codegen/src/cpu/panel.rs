//! Packs a product's right operand into panels: strips one tile wide, whose rows follow each other in memory.
//!
//! Columns past the operand's end hold arbitrary numbers, whose sums are never stored.

use rulec_ir::{DType, Dim};

use super::blocks::{Span, Step};
use super::squares::transpose;
use super::tile::Tile;
use crate::fuse::{Formula, Patches, View};
use crate::kernel::{Array, Lanes, Point, SHORT_STRIDE, Val, coordinates};

/// One strip of some neighbouring panels, and the memory that holds them one after the other.
#[derive(Clone, Copy)]
pub struct Strip<'k, 'a> {
    pub batch: &'a [Val<'k>],
    pub span: &'a Span<'k>,
    pub first_column: Val<'k>,
    pub panels: Val<'k>,
    pub tile: Tile,
    pub memory: Array<'k>,
    pub start: Val<'k>,
    /// If there is one, a byte holds elements of two neighbouring vectors, each less this number.
    pub nibbles: Option<i32>,
}

/// Whether vectors along the columns would gather elements that are too narrow for any instruction to.
fn gathers_narrow_elements(matrix: &Formula) -> bool {
    let is_apart = |view: &View| !matches!(view.at.strides[matrix.shape.len() - 1].as_int(), Some(0..=SHORT_STRIDE));
    matrix.loads().any(|view| view.dtype.size() < 4 && is_apart(view))
}

impl<'k> Strip<'k, '_> {
    /// The stored elements in a row of a panel.
    pub fn width(&self) -> usize {
        self.tile.columns() / if self.nibbles.is_some() { 2 } else { 1 }
    }

    pub fn index(&self, panel: Val<'k>, number: Val<'k>) -> Val<'k> {
        self.start + (panel * self.span.count + number) * self.width()
    }

    /// The vectors of a row of a panel.
    pub fn load(&self, panel: Val<'k>, step: Step<'k>) -> Vec<Val<'k>> {
        let (index, lanes) = (self.index(panel, step.number), self.tile.lanes);
        let stored = (0..self.width()).step_by(lanes).map(|offset| self.memory.load(index + offset, Lanes::all(lanes)));
        let Some(least) = self.nibbles else { return stored.collect() };
        let halves = |pairs: Val<'k>| {
            let bits = pairs.convert(DType::I32);
            [bits & 15, bits >> 4 & 15].map(|half| (half + least).convert(pairs.ty.dtype))
        };
        stored.flat_map(halves).collect()
    }

    pub fn store(&self, panel: Val<'k>, step: Step<'k>, mut vectors: Vec<Val<'k>>) {
        let (index, lanes) = (self.index(panel, step.number), self.tile.lanes);
        if let Some(least) = self.nibbles {
            vectors = vectors.chunks(2).map(|pair| (pair[0] - least) & 15 | (pair[1] - least) << 4).collect();
        }
        for (number, vector) in vectors.into_iter().enumerate() {
            self.memory.store(index + number * lanes, Lanes::all(lanes), vector);
        }
    }

    /// Where the vectors of a row of a panel lie in a matrix of this shape.
    pub fn points(&self, shape: &[Dim], panel: Val<'k>, step: Step<'k>) -> Vec<Point<'k>> {
        let (k, last, Tile { vectors, lanes, .. }) = (panel.k, shape.len() - 1, self.tile);
        let outer = [self.batch, &self.span.coordinates(step, &shape[self.batch.len()..last])].concat();
        let point = |vector: usize| {
            let column = self.first_column + panel * self.tile.columns() + vector * lanes;
            let inside = match shape[last].exact_div(&self.tile.columns().into()) {
                Some(_) => Lanes::all(lanes),
                None => Lanes::first(k.dim(&shape[last]) - column, lanes),
            };
            Point::in_row(&outer, column, inside)
        };
        (0..vectors).map(point).collect()
    }

    pub fn pack_matrix(&self, matrix: &Formula) {
        let (k, rank, lanes) = (self.start.k, self.batch.len(), self.tile.lanes);
        let is_transposed = matrix.shape.len() == rank + 2
            && self.nibbles.is_none()
            && matrix.shape[rank].as_usize().is_none_or(|depth| depth >= lanes)
            && matrix.main_view(rank..rank + 2).is_some_and(|view| {
                view.at.strides[rank] == Dim::ONE && !matches!(view.at.strides[rank + 1].as_int(), Some(0 | 1))
            });
        if self.nibbles.is_none() && gathers_narrow_elements(matrix) && !is_transposed {
            return self.pack_one_by_one(matrix);
        }
        k.for_each(k.int(0)..self.panels, |panel| {
            self.span.for_rounds(if is_transposed { lanes } else { 1 }, |steps| {
                if is_transposed && steps.len() == lanes {
                    return self.pack_squares(matrix, panel, steps[0]);
                }
                for &step in steps {
                    let points = self.points(&matrix.shape, panel, step);
                    self.store(panel, step, points.iter().map(|point| point.evaluate(matrix)).collect());
                }
            });
        });
    }

    /// The CPU would load them one by one anyway, and a loop is far less to compile.
    fn pack_one_by_one(&self, matrix: &Formula) {
        let (k, last, width) = (self.start.k, matrix.shape.len() - 1, self.tile.columns());
        k.for_each(k.int(0)..self.panels, |panel| {
            self.span.for_rounds(1, |steps| {
                let sum = self.span.coordinates(steps[0], &matrix.shape[self.batch.len()..last]);
                let (first, row) = (self.first_column + panel * width, self.index(panel, steps[0].number));
                k.for_each(k.int(0)..k.int(width), |offset| {
                    let column = (first + offset).min(k.dim(&matrix.shape[last]) - 1);
                    let value = Point::scalar(k, &[self.batch, &sum, &[column]].concat()).evaluate(matrix);
                    self.memory.store(row + offset, Lanes::ONE, value);
                });
            });
        });
    }

    /// Packs as many rows as a vector has lanes by shuffles, which are several times faster than gathers.
    fn pack_squares(&self, matrix: &Formula, panel: Val<'k>, first: Step<'k>) {
        let (k, rank, lanes) = (self.start.k, self.batch.len(), self.tile.lanes);
        let last_column = k.dim(&matrix.shape[rank + 1]) - 1;
        k.for_steps(k.int(0)..k.int(self.tile.columns()), k.int(lanes), |offset| {
            let read = |lane: usize| {
                let column = (self.first_column + panel * self.tile.columns() + offset + lane).min(last_column);
                Point::new(k, &[self.batch, &[first.step, column]], rank, Lanes::all(lanes)).evaluate(matrix)
            };
            for (row, value) in transpose((0..lanes).map(read).collect()).into_iter().enumerate() {
                self.memory.store(self.index(panel, first.number + row) + offset, Lanes::all(lanes), value);
            }
        });
    }

    /// The strip's rows are all the taps of some channels.
    pub fn pack_patches(&self, patches: &Patches) {
        let Patches { image, space, pixels, taps, window } = patches;
        let (k, rank, count, steps) = (self.start.k, self.batch.len(), self.tile.lanes, &self.span.steps);
        let (channel_stride, strides) = (k.dim(&image.at.strides[rank]), &image.at.strides[rank + 1..]);
        let (array, base) =
            (k.array(image.buffer, image.dtype, &image.at.offset), Point::scalar(k, self.batch).index(&image.at));
        let tap_count = k.dim(&Dim::product(taps));
        let channels = steps.start.div_rem(tap_count).0..steps.end.div_rem(tap_count).0;
        // Then neighbouring pixels read neighbouring elements, even across the end of a line.
        let contiguous = (0..pixels.len()).all(|axis| {
            pixels[axis] == Dim::ONE
                || &strides[axis] * &window.strides[axis].into() == Dim::product(&pixels[axis + 1..])
        });
        k.for_steps(k.int(0)..self.panels * self.tile.columns(), k.int(count), |offset| {
            let (column, (panel, offset)) = (self.first_column + offset, offset.div_rem(self.tile.columns()));
            let pixel = coordinates(column + k.lane_numbers(count), pixels);
            let exists = Lanes::first(k.dim(&Dim::product(pixels)) - column, count).mask;
            k.for_each(k.int(0)..tap_count, |tap| {
                let (mut mask, mut index) = (exists, if contiguous { base + column } else { base.splat(count) });
                for (axis, place) in coordinates(tap, taps).into_iter().enumerate() {
                    let shift = place * window.dilations[axis] - k.dim(&window.low[axis]);
                    let position = pixel[axis] * window.strides[axis] + shift;
                    if !(window.low[axis].surely_le(&Dim::ZERO) && window.high[axis].surely_le(&Dim::ZERO)) {
                        mask = mask.map(|mask| mask & position.gt(-1) & position.lt(k.dim(&space[axis])));
                    }
                    index = index + if contiguous { shift } else { position } * k.dim(&strides[axis]);
                }
                k.for_each(channels.clone(), |channel| {
                    let values = array.load(index + channel * channel_stride, Lanes { count, mask });
                    let place = self.index(panel, channel * tap_count + tap - steps.start) + offset;
                    self.memory.store(place, Lanes::all(count), values);
                });
            });
        });
    }
}

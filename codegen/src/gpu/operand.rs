//! One matrix of a product's operand. Its lines are the left one's rows or the right one's columns.

use rulec_ir::{DType, Dim};

use super::{lanes_for, locate};
use crate::fuse::{Formula, Patches, Product, Right};
use crate::kernel::{Lanes, Point, Val};

pub struct Operand<'k> {
    source: Source,
    batch: Vec<Val<'k>>,
    lines: Vec<Dim>,
    depth: Vec<Dim>,
    pub access: Access,
}

enum Source {
    /// Over `[batch.., lines.., depth..]`.
    Matrix(Formula),
    Patches(Patches),
}

/// Which way the elements lie side by side, and how many of them can be read at once.
#[derive(Clone, Copy)]
pub struct Access {
    pub along_depth: bool,
    pub lanes: usize,
}

impl Access {
    /// For a formula whose lines end with the axis `line`, and whose depth ends with the axis `step`.
    pub fn of(formula: &Formula, rank: usize, line: usize, step: usize) -> Access {
        let main = formula.main_view(rank..formula.shape.len());
        let along_depth =
            main.is_some_and(|view| view.at.strides[line] != Dim::ONE && view.at.strides[step] == Dim::ONE);
        Access { along_depth, lanes: lanes_for(main, &formula.shape, if along_depth { step } else { line }) }
    }
}

impl<'k> Operand<'k> {
    /// `matrix` counts through the batch.
    pub fn left(product: &Product, matrix: Val<'k>) -> Operand<'k> {
        Operand::matrix(Formula::load(product.left.clone(), &product.left_shape()), product, matrix)
    }

    pub fn right(product: &Product, matrix: Val<'k>) -> Operand<'k> {
        match &product.right {
            Right::Matrix(formula) => {
                let (rank, last) = (product.batch.len(), formula.shape.len() - 1);
                Operand::matrix(formula.pick((0..rank).chain([last]).chain(rank..last)), product, matrix)
            }
            Right::Patches(patches) => {
                let channels = product.steps().floor_div(&Dim::product(&patches.taps));
                Operand {
                    source: Source::Patches(patches.clone()),
                    batch: locate(matrix, &product.batch),
                    lines: patches.pixels.clone(),
                    depth: [&[channels], &patches.taps[..]].concat(),
                    access: Access { along_depth: false, lanes: 1 },
                }
            }
        }
    }

    fn matrix(formula: Formula, product: &Product, matrix: Val<'k>) -> Operand<'k> {
        let (rank, split) = (product.batch.len(), formula.shape.len() - product.depth.len());
        Operand {
            batch: locate(matrix, &product.batch),
            lines: formula.shape[rank..split].to_vec(),
            depth: formula.shape[split..].to_vec(),
            access: Access::of(&formula, rank, split - 1, formula.shape.len() - 1),
            source: Source::Matrix(formula),
        }
    }

    pub fn dtype(&self) -> DType {
        match &self.source {
            Source::Matrix(formula) => formula.dtype(),
            Source::Patches(patches) => patches.image.dtype,
        }
    }

    pub fn line_count(&self) -> Dim {
        Dim::product(&self.lines)
    }

    /// The coordinates of a line, which are worth finding before a loop over its depth.
    pub fn line(&self, line: Val<'k>) -> Vec<Val<'k>> {
        [&self.batch[..], &locate(line, &self.lines)].concat()
    }

    /// Elements from `step` of a line on, or zeros unless they `exist`.
    pub fn read(
        &self,
        line: &[Val<'k>],
        step: Val<'k>,
        Access { along_depth, lanes }: Access,
        exist: Val<'k>,
    ) -> Val<'k> {
        let k = step.k;
        let or_zeros = |exist: Val<'k>, load: &dyn Fn() -> Val<'k>| {
            k.choose(exist, || vec![load().splat(lanes)], || vec![k.zero(self.dtype()).splat(lanes)])[0]
        };
        let Patches { image, space, window, .. } = match &self.source {
            Source::Patches(patches) => patches,
            Source::Matrix(formula) => {
                let axis = if along_depth { formula.shape.len() } else { line.len() } - 1;
                let load =
                    || Point::new(k, &[line, &locate(step, &self.depth)], axis, Lanes::all(lanes)).evaluate(formula);
                return or_zeros(exist, &load);
            }
        };
        // The window's sizes are fixed and not 0, so this divides safely even where nothing exists.
        let (tap, pixel) = (locate(step, &self.depth), &line[self.batch.len()..]);
        let (mut at, mut exist) = ([&self.batch[..], &tap[..1]].concat(), exist);
        for (axis, size) in space.iter().enumerate() {
            let position =
                pixel[axis] * window.strides[axis] + tap[axis + 1] * window.dilations[axis] - k.dim(&window.low[axis]);
            if !(window.low[axis].surely_le(&Dim::ZERO) && window.high[axis].surely_le(&Dim::ZERO)) {
                exist = exist & position.convert(DType::U64).lt(k.dim(size).convert(DType::U64));
            }
            at.push(position);
        }
        or_zeros(exist, &|| Point::scalar(k, &at).load(image))
    }
}

//! One matrix of a product's operand. Its lines are the left one's rows or the right one's columns.

use rulec_ir::{DType, Dim};

use super::index::{lanes_for, locate};
use super::target::VECTOR_BYTES;
use crate::fuse::{Formula, Fusion, Patches, Product, Right};
use crate::kernel::{Array, Lanes, Loaded, Point, Val};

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
    /// For a formula with `rank` axes of batch, whose depth starts with the axis `depth`.
    fn of(formula: &Formula, rank: usize, depth: usize, fusion: &Fusion) -> Access {
        let (line, step, main) = (depth - 1, formula.shape.len() - 1, formula.main_view(rank..formula.shape.len()));
        let most = (VECTOR_BYTES / formula.dtype().size()).min(8);
        let [across, along] = [line, step].map(|axis| lanes_for(main, &formula.shape, axis, most));
        let along_depth = main.is_some_and(|view| {
            // The windows of an image with few channels lie closer to each other than the rows of one window do.
            let overlaps = along == 1 && depth < step && fusion.expected(&view.at.strides[line]) <= 4;
            view.at.strides[line] != Dim::ONE && view.at.strides[step] == Dim::ONE && !overlaps
        });
        Access { along_depth, lanes: if along_depth { along } else { across } }
    }
}

impl<'k> Operand<'k> {
    /// `matrix` counts through the batch.
    pub fn left(product: &Product, matrix: Val<'k>, fusion: &Fusion) -> Operand<'k> {
        Operand::matrix(Formula::load(product.left.clone(), &product.left_shape()), product, matrix, fusion)
    }

    pub fn right(product: &Product, matrix: Val<'k>, fusion: &Fusion) -> Operand<'k> {
        match &product.right {
            Right::Matrix(formula) => {
                let (rank, last) = (product.batch.len(), formula.shape.len() - 1);
                Operand::matrix(formula.pick((0..rank).chain([last]).chain(rank..last)), product, matrix, fusion)
            }
            Right::Blocks(_) => unreachable!("the stage that encodes their left operand is refused"),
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

    fn matrix(formula: Formula, product: &Product, matrix: Val<'k>, fusion: &Fusion) -> Operand<'k> {
        let (rank, split) = (product.batch.len(), formula.shape.len() - product.depth.len());
        Operand {
            batch: locate(matrix, &product.batch),
            lines: formula.shape[rank..split].to_vec(),
            depth: formula.shape[split..].to_vec(),
            access: Access::of(&formula, rank, split, fusion),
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

    pub fn steps(&self) -> Dim {
        Dim::product(&self.depth)
    }

    /// Whether its elements lie in memory as they are, in pieces that can be copied without passing through registers.
    pub fn is_copyable(&self) -> bool {
        let is_stored = match &self.source {
            Source::Matrix(formula) => formula.as_view().is_some_and(|view| view.dtype == formula.dtype()),
            Source::Patches(_) => true,
        };
        is_stored && self.access.lanes * self.dtype().size() >= 4
    }

    /// The coordinates of a line, which are worth finding before a loop over its depth.
    pub fn line(&self, line: Val<'k>) -> Vec<Val<'k>> {
        [&self.batch[..], &locate(line, &self.lines)].concat()
    }

    /// The elements from `step` of a line on. For patches it is a point of the image, which may lie in the padding:
    /// the second result says whether it does not.
    fn point(&self, line: &[Val<'k>], step: Val<'k>, Access { along_depth, lanes }: Access) -> (Point<'k>, Val<'k>) {
        let (k, steps) = (step.k, locate(step, &self.depth));
        let mut inside = k.bits(DType::Bool, 1);
        let Source::Patches(Patches { space, window, .. }) = &self.source else {
            let axis = line.len() - 1 + if along_depth { steps.len() } else { 0 };
            return (Point::new(k, &[line, &steps], axis, Lanes::all(lanes)), inside);
        };
        let (pixel, mut at) = (&line[self.batch.len()..], [&self.batch[..], &steps[..1]].concat());
        for (axis, size) in space.iter().enumerate() {
            let position = pixel[axis] * window.strides[axis] + steps[axis + 1] * window.dilations[axis]
                - k.dim(&window.low[axis]);
            if !(window.low[axis].surely_le(&Dim::ZERO) && window.high[axis].surely_le(&Dim::ZERO)) {
                inside = inside & position.convert(DType::U64).lt(k.dim(size).convert(DType::U64));
            }
            at.push(position);
        }
        (Point::scalar(k, &at), inside)
    }

    /// Where the elements of a copyable operand lie, and whether they do rather than being zeros.
    pub fn place(&self, line: &[Val<'k>], step: Val<'k>) -> ((Array<'k>, Val<'k>), Val<'k>) {
        let view = match &self.source {
            Source::Matrix(formula) => formula.as_view().expect("it is copyable"),
            Source::Patches(patches) => &patches.image,
        };
        let (point, inside) = self.point(line, step, self.access);
        ((point.array(view), point.index(&view.at)), inside)
    }

    /// Starts to read elements that exist. [`Operand::receive`] gives them.
    pub fn request(&self, line: &[Val<'k>], step: Val<'k>, access: Access) -> Loaded<'k> {
        let (k, (point, inside)) = (step.k, self.point(line, step, access));
        match &self.source {
            Source::Matrix(formula) => point.preload(formula),
            Source::Patches(Patches { image, .. }) => {
                k.choose(inside, || vec![point.load(image)], || vec![k.zero(image.dtype)])
            }
        }
    }

    pub fn receive(&self, line: &[Val<'k>], step: Val<'k>, access: Access, loaded: &[Val<'k>]) -> Val<'k> {
        match &self.source {
            Source::Matrix(formula) => self.point(line, step, access).0.complete(formula, loaded, None),
            Source::Patches(_) => loaded[0],
        }
        .splat(access.lanes)
    }

    pub fn read(&self, line: &[Val<'k>], step: Val<'k>, access: Access) -> Val<'k> {
        self.receive(line, step, access, &self.request(line, step, access))
    }
}

//! A softmax or layer norm of a few long rows, as reductions and maps.
//!
//! Its own kernel gives each row to one block of a GPU. Eight rows over a vocabulary would so keep eight blocks busy,
//! where a reduction is split among hundreds.

use rulec_ir::{Binary, DType, Dim, Fold, Unary};

use super::{Axis, Formula, Fusion, Op, Remap};

/// A longer row no longer stays in a block's registers, so that its own kernel reads it again too.
const LONG: usize = 8192;
const MANY_ROWS: usize = 128;

/// Repeats a value for each row along that row of `shape`.
pub(super) fn along_rows(shape: &[Dim]) -> Remap {
    let (mut remap, length) = (Remap::pick(shape, 0..shape.len() - 1), &shape[shape.len() - 1]);
    remap.axes.push(Axis::repeat(length));
    remap
}

fn unary(op: Unary, x: &Formula) -> Formula {
    Formula::apply(Op::Unary(op), x.dtype(), &[x])
}

impl Fusion {
    pub(super) fn splits_rows(&self, x: &Formula) -> bool {
        let Some((length, rows)) = x.shape.split_last() else { return false };
        self.abilities.splits_reductions
            && Dim::from(LONG + 1).surely_le(&self.as_typical(length))
            && !Dim::from(MANY_ROWS).surely_le(&self.as_typical(&Dim::product(rows)))
    }

    pub(super) fn split_softmax(&mut self, x: &Formula) -> Formula {
        let (x, rows) = (self.settle(x).widened(), along_rows(&x.shape));
        let weights = unary(Unary::Exp, &x.binary(Binary::Sub, &self.reduce(&x, Fold::Max, 1).remap(&rows)));
        weights.binary(Binary::Div, &self.reduce(&weights, Fold::Sum, 1).remap(&rows))
    }

    /// `affine` is the scale and the shift, over one row.
    pub(super) fn split_layer_norm(&mut self, x: &Formula, epsilon: f64, affine: [&Formula; 2]) -> Formula {
        let (x, rows) = (self.settle(x).widened(), along_rows(&x.shape));
        let rough = x.binary(Binary::Sub, &self.mean(&x).remap(&rows));
        // A row of equal numbers has no deviation to hide an error in its mean.
        let centred = rough.binary(Binary::Sub, &self.mean(&rough).remap(&rows));
        let variance = self.mean(&centred.binary(Binary::Mul, &centred));
        let epsilon = Formula::leaf(Op::Literal(epsilon.to_bits()), DType::F64, &variance.shape).cast(x.dtype());
        let deviation = self.settle(&unary(Unary::Sqrt, &variance.binary(Binary::Add, &epsilon)));
        let [scale, shift] = affine.map(|row| row.remap(&Remap::broadcast(&row.shape, &x.shape)));
        centred.binary(Binary::Div, &deviation.remap(&rows)).binary(Binary::Mul, &scale).binary(Binary::Add, &shift)
    }

    /// Of each row.
    fn mean(&mut self, x: &Formula) -> Formula {
        let sums = self.reduce(x, Fold::Sum, 1);
        let length = Formula::uniform(&x.shape[sums.shape.len()], &sums.shape).cast(sums.dtype());
        self.settle(&sums.binary(Binary::Div, &length))
    }
}

//! Weights of four bits, which a graph holds one to a byte. The setup packs them two to a byte.

use rulec_ir::{Binary, DType, Dim};

use super::launch::Scheduler;
use crate::CodegenError;
use crate::fuse::{Affine, Formula, Op, View};

impl Scheduler<'_> {
    /// A product's right operand, reading each of its constants packed if four bits hold every element of that.
    pub(super) fn in_nibbles(&mut self, mut matrix: Formula) -> Result<Formula, CodegenError> {
        for view in Vec::from_iter(matrix.loads().cloned()) {
            let count = self.fusion.constant_behind(&view).map_or(1, |tensor| tensor.len());
            let dtype = match (view.dtype, self.fusion.view_bounds(&view)) {
                _ if count % 2 == 1 || view.at.reach(&matrix.shape) != matrix.count() => continue,
                (DType::U8, Some((0.., ..=15))) => DType::U4,
                (DType::I8, Some((-8.., ..=7))) => DType::I4,
                _ => continue,
            };
            let buffer = self.store_once(packed(&view, count))?.buffer;
            matrix = matrix.replace(&view, &Op::Load(View { buffer, dtype, at: view.at.clone() }));
        }
        Ok(matrix)
    }
}

/// The bytes that hold all `count` elements behind a view, the earlier of each pair in the low bits.
fn packed(view: &View, count: usize) -> Formula {
    let shape = [Dim::from(count / 2)];
    let literal = |bits| Formula::leaf(Op::Literal(bits), DType::U8, &shape);
    let [low, high] = [0usize, 1].map(|first| {
        let at = Affine { offset: first.into(), strides: vec![2usize.into()] };
        Formula::load(View { buffer: view.buffer, dtype: DType::U8, at }, &shape)
    });
    low.binary(Binary::And, &literal(15)).binary(Binary::Or, &high.binary(Binary::Shl, &literal(4)))
}

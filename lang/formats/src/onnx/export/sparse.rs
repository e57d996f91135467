//! Constants that are mostly zeros, in the form that lists only the others.

use rulec_ir::{DType, Tensor};

use crate::onnx::SparseTensor;

/// The first opset whose `Constant` has a `sparse_value`.
pub const FIRST_OPSET: u32 = 11;

/// A node and its attribute take about this many bytes more than an initializer.
const OVERHEAD: usize = 128;

/// `None` unless that takes at most half the room.
pub fn if_smaller(tensor: &Tensor) -> Option<SparseTensor> {
    let (dtype, bytes) = (tensor.dtype(), tensor.bytes());
    if dtype == DType::String || dtype.bits() < 8 {
        return None;
    }
    let most = (bytes.len() / 2).checked_sub(OVERHEAD)? / (dtype.size() + size_of::<i64>());
    let others =
        bytes.chunks_exact(dtype.size()).zip(0i64..).filter(|(element, _)| element.iter().any(|&byte| byte != 0));
    let (elements, positions): (Vec<&[u8]>, Vec<i64>) = others.take(most + 1).unzip();
    let values = Tensor::from_bytes(dtype, vec![positions.len()], elements.concat().into()).ok()?;
    (positions.len() <= most).then(|| SparseTensor {
        shape: tensor.shape().to_vec(),
        values,
        indices: Tensor::vector(positions),
    })
}

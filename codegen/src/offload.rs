//! The plan of a device that brings its own kernels, which it knows by the names of ops.

use rulec_ir::{Facts, Name, NodeName, Tensor, TensorType};

/// What a kernel is asked to do.
pub struct Request {
    pub op: Name,
    /// The operands, with `None` for one that is left out, and then the results.
    pub types: Vec<Option<TensorType>>,
    pub operands: usize,
    /// The name of each, its numbers, and its text.
    pub attributes: Vec<(Name, Vec<f64>, Option<String>)>,
    /// It only gives its first operand another shape, so a copy will do.
    pub is_copy: bool,
}

pub enum Home {
    Weight(Tensor),
    /// Values that are never live together share one.
    Buffer(usize),
}

pub struct Order {
    pub node: NodeName,
    pub request: Request,
    /// Positions in [`Offload::values`], one for each of the request's types.
    pub arguments: Vec<Option<usize>>,
}

#[derive(Default)]
pub struct Offload {
    pub values: Vec<(TensorType, Home)>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub orders: Vec<Order>,
    pub buffers: usize,
    pub facts: Facts,
}

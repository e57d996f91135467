//! The graph, its types, and the core ops with their reference evaluator.

mod attr;
mod block;
mod cast;
mod core;
mod dim;
mod dtype;
mod eval;
mod facts;
mod graph;
mod infer;
mod info;
mod minifloat;
mod native;
mod place;
mod proof;
mod tensor;
mod types;

pub use crate::core::{Binary, Compare, Core, Dot, Fold, Fused, Unary, Window};
pub use attr::{Attr, Attrs, Region};
pub use block::{Block, with_blocks};
pub use dim::{Atom, Bindings, Dim, MAX_DIM, Symbol};
pub use dtype::DType;
pub use eval::{Host, evaluate_core};
pub use facts::{Fact, Facts};
pub use graph::{Graph, Input, Node, NodeId, Origin, Output, Value};
pub use infer::Demands;
pub use info::{Info, Known};
pub use native::{Native, native};
pub use place::{DeviceName, Place};
pub use tensor::{Datum, Element, Tensor};
pub use types::{TensorType, Type};

/// An interned identifier: an op, attribute, rule or symbol name. It orders as its text does.
pub type Name = ustr::Ustr;

/// Why an op cannot be typed or evaluated. The caller knows which node it was, and adds that.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct OpError(pub String);

/// Returns an [`OpError`] with a formatted message.
#[macro_export]
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::OpError(format!($($message)*)).into()) };
}

//! The graph, its types, and the core ops with their reference evaluator.

mod attr;
mod block;
mod cast;
mod core;
mod dim;
mod dtype;
mod error;
mod eval;
mod facts;
mod graph;
mod infer;
mod info;
pub mod interrupt;
mod minifloat;
mod native;
pub mod parallel;
mod place;
mod proof;
mod rates;
mod resident;
mod tensor;
mod types;

pub use crate::core::{Binary, Compare, Core, Dot, Fold, Fused, Unary, Window};
pub use attr::{Attr, Attrs, Region};
pub use block::{Block, with_blocks};
pub use dim::{Atom, Bindings, Dim, MAX_DIM, Symbol};
pub use dtype::DType;
pub use error::{ErrorKind, Need, NodeName, OpError};
pub use eval::{Host, evaluate_core, random_key};
pub use facts::{Fact, Facts};
pub use graph::{Graph, Input, Node, NodeId, Origin, Output, Value};
pub use infer::Demands;
pub use info::{Info, Known};
pub use native::{Native, native};
pub use place::{DeviceKind, DeviceName, Place};
pub use rates::Rates;
pub use resident::{DeviceCopy, Resident};
pub use tensor::{Datum, Element, Tensor};
pub use types::{TensorType, Type};

/// An interned identifier: an op, attribute, rule or symbol name. It orders as its text does.
pub type Name = ustr::Ustr;

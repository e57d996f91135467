//! ONNX models to typed graphs, and back.
//!
//! No op is listed here: versions, attributes and old forms all follow from the library's `op` items.
//!
//! ```
//! use rulec_formats::onnx::{self, Graph, Model, Node, Opset};
//!
//! let relu = Node { op_type: "Relu".into(), inputs: vec!["x".into()], outputs: vec!["y".into()], ..Node::default() };
//! let graph = Graph { nodes: vec![relu], ..Graph::default() };
//! let opsets = vec![Opset { domain: String::new(), version: 17 }];
//! let model = Model { ir_version: 8, opsets, graph, ..Model::default() };
//! assert_eq!(onnx::from_bytes(onnx::to_bytes(&model)?)?, model);
//! # Ok::<(), rulec_formats::Error>(())
//! ```

mod attribute;
mod domain;
mod envelope;
mod export;
mod import;
mod messages;
mod types;

pub use envelope::Envelope;
pub use export::{export, expressible};
pub use import::import;
pub use messages::*;

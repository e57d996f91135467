//! ONNX models and test data.
//!
//! ```
//! use rulec_formats::onnx::{self, Graph, Model, Node, Opset};
//!
//! let relu = Node { op_type: "Relu".into(), inputs: vec!["x".into()], outputs: vec!["y".into()], ..Node::default() };
//! let graph = Graph { nodes: vec![relu], ..Graph::default() };
//! let opsets = vec![Opset { domain: String::new(), version: 17 }];
//! let model = Model { ir_version: 8, opsets, graph, ..Model::default() };
//! assert_eq!(onnx::from_bytes(onnx::to_bytes(&model)?)?, model);
//! # Ok::<(), rulec_formats::FormatError>(())
//! ```

mod attribute;
mod datum;
mod decode;
mod encode;
mod external;
mod model;
mod schema;
mod sparse;
mod tensor;
#[cfg(test)]
mod tests;
mod types;
pub(crate) mod wire;

use std::path::Path;

use bytes::Bytes;
use prost::Message;

pub use attribute::{Attribute, AttributeValue};
pub use datum::{read_datum, read_datum_name, write_datum};
pub use model::{Function, Graph, Initializer, Model, Node, Opset};
pub use schema::AttributeKind;
pub use sparse::SparseTensor;
pub(crate) use tensor::checked_shape;
pub use tensor::{dtype_code, dtype_from_code, with_clean_bools};
pub use types::{Dimension, ValueInfo, ValueType};

use crate::{Cause, FormatError, file, write_whole};
use schema::ModelProto;

/// Protobuf's limit is 2 GiB; some of its parsers stop a few bytes short of that.
const MAX_FILE_SIZE: usize = (1 << 31) - 1024;

/// Reads a model. Its weights stay in memory maps of the file and of its external data.
pub fn read(path: impl AsRef<Path>) -> Result<Model, FormatError> {
    let path = path.as_ref();
    let load = || {
        let mut proto = parse(file::map(path)?)?;
        let mut folder = external::Folder::of(path);
        external::each_tensor(&mut proto, &mut |tensor| folder.load(tensor))?;
        decode::model(proto)
    };
    load().map_err(|cause| cause.at(path))
}

/// Reads a model that has no external data. Its weights share `bytes`.
pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Model, FormatError> {
    Ok(decode::model(parse(bytes.into())?)?)
}

/// Writes a model whole or not at all. If it would pass 2 GB, its large tensors go to `<path>.data`.
///
/// `path` may be the file that the model was read from.
pub fn write(model: &Model, path: impl AsRef<Path>) -> Result<(), FormatError> {
    write_within(model, path.as_ref(), MAX_FILE_SIZE)
}

/// Encodes a model of at most 2 GB.
pub fn to_bytes(model: &Model) -> Result<Vec<u8>, FormatError> {
    let proto = encode::model(model)?;
    if proto.encoded_len() > MAX_FILE_SIZE {
        return Err(Cause::Invalid("a model over 2 GB needs external data, so write it to a file".into()).into());
    }
    Ok(proto.encode_to_vec())
}

fn parse(bytes: Bytes) -> Result<ModelProto, Cause> {
    let parsed = wire::parse::<ModelProto>(&bytes, "an ONNX model")?;
    if parsed.graph.is_some() { Ok(parsed) } else { Err(Cause::NoGraph.or_failed_download(&bytes)) }
}

fn write_within(model: &Model, path: &Path, limit: usize) -> Result<(), FormatError> {
    let proto = encode::model(model).map_err(|cause| cause.at(path))?;
    if proto.encoded_len() <= limit {
        write_whole(path, |out| wire::stream(&proto, out))
    } else {
        external::write_split(proto, path, limit).map_err(|cause| cause.at(path))
    }
}

//! A model as its file has it, and ONNX's test data.

mod datum;
mod decode;
mod description;
mod encode;
mod external;
mod map;
mod model;
mod schema;
mod sparse;
mod tensor;
#[cfg(test)]
mod tests;
mod types;

use std::path::Path;

use bytes::Bytes;
use prost::Message;
use rulec_ir::refuse;

use crate::file::Folder;
use crate::protobuf::footprint::fields;
use crate::{Error, Files, Result, protobuf, write_whole};
use schema::ModelProto;

pub use datum::{read_datum, read_datum_name, write_datum};
pub use description::Description;
pub use model::{Attribute, AttributeValue, Function, Graph, Initializer, Model, Node, Opset};
pub use schema::AttributeKind;
pub use sparse::SparseTensor;
pub use tensor::{dtype_code, dtype_from_code};
pub use types::{Dimension, ValueInfo, ValueType};

/// How many nodes the main graph may have, and how many its functions and subgraphs may add. A few small functions can
/// expand to billions.
pub const MAX_NODES: usize = 2_000_000;

/// Protobuf's limit is 2 GiB; some of its parsers stop a few bytes short of that.
const MAX_FILE_SIZE: usize = (1 << 31) - 1024;

/// Reads a model. Its weights stay in mapped snapshots of the file and of its external data.
pub fn read(path: impl AsRef<Path>) -> Result<Model> {
    read_through(&Files::default(), path.as_ref())
}

pub(crate) fn read_through(files: &Files, path: &Path) -> Result<Model> {
    files.parse(path, |bytes| {
        let (mut proto, mut folder) = (parse(bytes)?, Folder::of(files, path));
        external::each_tensor(&mut proto, &mut |tensor| external::load(tensor, &mut folder))?;
        decode::model(proto)
    })
}

/// Reads a model that has no external data. Its weights share `bytes`.
pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Model> {
    decode::model(parse(bytes.into())?)
}

/// Writes a model whole or not at all. If it would pass 2 GB, its large tensors go to `<path>.data`.
///
/// `path` may be the file that the model was read from.
pub fn write(model: &Model, path: impl AsRef<Path>) -> Result<()> {
    write_within(model, path.as_ref(), MAX_FILE_SIZE)
}

/// Encodes a model of at most 2 GB.
pub fn to_bytes(model: &Model) -> Result<Vec<u8>> {
    let proto = encode::model(model)?;
    if proto.encoded_len() > MAX_FILE_SIZE {
        refuse!(Error::Limit, "a model over 2 GB needs external data, so write it to a file");
    }
    Ok(proto.encode_to_vec())
}

fn parse(bytes: Bytes) -> Result<ModelProto> {
    let (graph, node) = (7, 1);
    let graphs = fields(&bytes).filter(|(tag, _)| *tag == graph);
    let nodes = graphs.flat_map(|(_, graph)| fields(graph)).filter(|(tag, _)| *tag == node).count();
    if nodes > MAX_NODES {
        refuse!(Error::Limit, "the model has {nodes} nodes, and the limit is {MAX_NODES}");
    }
    let parsed = protobuf::parse::<ModelProto>(&bytes, "an ONNX model")?;
    if parsed.graph.is_some() { Ok(parsed) } else { Err(Error::NoGraph.or_failed_download(&bytes)) }
}

fn write_within(model: &Model, path: &Path, limit: usize) -> Result<()> {
    let proto = encode::model(model).map_err(|cause| cause.in_file(path))?;
    if proto.encoded_len() <= limit {
        write_whole(path, |out| protobuf::stream(&proto, out))
    } else {
        external::write_split(proto, path, limit).map_err(|cause| cause.in_file(path))
    }
}

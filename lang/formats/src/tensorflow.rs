//! TensorFlow's files: a GraphDef, a SavedModel and its checkpoint.

mod checkpoint;
mod schema;
mod table;
mod tensor;
mod text;

use std::path::Path;

use prost::Message;

pub use checkpoint::Checkpoint;
pub use schema::{AttrValue, FunctionDef, GraphDef, ListValue, MetaGraphDef, NodeDef, Shape, TensorInfo, Value};
pub use tensor::{dtype, dtype_name};

use crate::onnx::wire::parse;
use crate::{Cause, FormatError};

/// Reads a GraphDef: text if the name ends in `.pbtxt`, and otherwise binary. Tensors stay mapped.
pub fn read_graph(path: &Path) -> Result<GraphDef, FormatError> {
    let graph: GraphDef = read(path, "GraphDef", "a TensorFlow GraphDef")?;
    if graph.node.is_empty() || graph.node.iter().any(|node| node.op.is_empty()) {
        let detail = if graph.node.is_empty() { "it has no nodes" } else { "a node has no op" };
        return Err(Cause::Corrupt { expected: "a TensorFlow GraphDef", detail: detail.into() }.at(path));
    }
    Ok(graph)
}

/// Reads the graph of a SavedModel's folder that is tagged `serve`, or else its first.
pub fn read_saved_model(folder: &Path) -> Result<MetaGraphDef, FormatError> {
    let mut files = ["saved_model.pb", "saved_model.pbtxt"].into_iter().map(|name| folder.join(name));
    let Some(path) = files.find(|path| path.exists()) else {
        return Err(Cause::Invalid("this folder is not a SavedModel: it has no `saved_model.pb`".into()).at(folder));
    };
    let expected = "a TensorFlow SavedModel";
    let mut graphs = read::<schema::SavedModel>(&path, "SavedModel", expected)?.meta_graphs;
    graphs.retain(|graph| graph.graph_def.is_some());
    if graphs.is_empty() {
        return Err(Cause::Corrupt { expected, detail: "it has no graph".into() }.at(&path));
    }
    let serves = |graph: &MetaGraphDef| graph.meta_info_def.as_ref().is_some_and(|info| info.tags == ["serve"]);
    Ok(graphs.swap_remove(graphs.iter().position(serves).unwrap_or(0)))
}

fn read<M: Message + Default>(path: &Path, message: &'static str, expected: &'static str) -> Result<M, FormatError> {
    let read = || {
        let mut bytes = crate::file::map(path)?;
        if bytes.is_empty() {
            return Err(Cause::Empty);
        }
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pbtxt")) {
            bytes = text::to_binary(&bytes, message).map_err(|cause| cause.or_failed_download(&bytes))?.into();
        }
        parse(&bytes, expected)
    };
    read().map_err(|cause| cause.at(path))
}

//! TensorFlow's files: a GraphDef, a SavedModel and its checkpoint.

mod checkpoint;
mod schema;
mod table;
mod tensor;
mod text;

use std::path::Path;

use prost::Message;

use crate::protobuf::footprint::Footprint;
use crate::protobuf::parse;
use crate::{Error, Files, Result};

pub use checkpoint::Checkpoint;
pub use schema::{FunctionDef, GraphDef, ListValue, MetaGraphDef, NodeDef, Shape, Value};
pub use tensor::dtype;

/// Reads a GraphDef: text if the name ends in `.pbtxt`, and otherwise binary. Tensors stay mapped.
pub fn read_graph(files: &Files, path: &Path) -> Result<GraphDef> {
    let mut graph: GraphDef = read(files, path, "GraphDef", "a TensorFlow GraphDef")?;
    if graph.node.is_empty() || graph.node.iter().any(|node| node.op.is_empty()) {
        let detail = if graph.node.is_empty() { "it has no nodes" } else { "a node has no op" };
        return Err(Error::Corrupt { expected: "a TensorFlow GraphDef", detail: detail.into() }.in_file(path));
    }
    window_tensors(files, &mut graph);
    Ok(graph)
}

/// Reads the graph of a SavedModel's folder that is tagged `serve`, or else its first.
pub fn read_saved_model(files: &Files, folder: &Path) -> Result<MetaGraphDef> {
    let mut paths = ["saved_model.pb", "saved_model.pbtxt"].into_iter().map(|name| folder.join(name));
    let Some(path) = paths.find(|path| path.exists()) else {
        return Err(
            Error::Invalid("this folder is not a SavedModel: it has no `saved_model.pb`".into()).in_file(folder)
        );
    };
    let expected = "a TensorFlow SavedModel";
    let mut graphs = read::<schema::SavedModel>(files, &path, "SavedModel", expected)?.meta_graphs;
    graphs.retain(|graph| graph.graph_def.is_some());
    if graphs.is_empty() {
        return Err(Error::Corrupt { expected, detail: "it has no graph".into() }.in_file(&path));
    }
    let serves = |graph: &MetaGraphDef| graph.meta_info_def.as_ref().is_some_and(|info| info.tags == ["serve"]);
    let mut model = graphs.swap_remove(graphs.iter().position(serves).unwrap_or(0));
    model.graph_def.iter_mut().for_each(|graph| window_tensors(files, graph));
    Ok(model)
}

fn window_tensors(files: &Files, graph: &mut GraphDef) {
    let functions = graph.library.iter_mut().flat_map(|library| &mut library.function);
    let nodes = graph.node.iter_mut().chain(functions.flat_map(|function| &mut function.node_def));
    for attr in nodes.flat_map(|node| node.attr.values_mut()) {
        if let Some(Value::Tensor(tensor)) = &mut attr.value {
            tensor.tensor_content = files.windowed(std::mem::take(&mut tensor.tensor_content));
        }
    }
}

/// Up to this version, a placeholder of unknown rank was written with an empty shape, as a scalar was.
const LAST_WITHOUT_UNKNOWN_RANK: i32 = 21;

/// Gives such placeholders the unknown rank that TensorFlow does. A graph that states no version has version 0.
pub fn open_old_placeholders(graph: &mut GraphDef) {
    if graph.versions.as_ref().map_or(0, |versions| versions.producer) > LAST_WITHOUT_UNKNOWN_RANK {
        return;
    }
    for node in graph.node.iter_mut().filter(|node| node.op == "Placeholder") {
        if let Some(Value::Shape(shape)) = node.attr.get_mut("shape").and_then(|attr| attr.value.as_mut()) {
            shape.unknown_rank |= shape.dim.is_empty();
        }
    }
}

fn read<M: Message + Default + Footprint>(
    files: &Files,
    path: &Path,
    message: &'static str,
    expected: &'static str,
) -> Result<M> {
    files.parse(path, |mut bytes| {
        if bytes.is_empty() {
            return Err(Error::Empty);
        }
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pbtxt")) {
            bytes = text::to_binary(&bytes, message).map_err(|cause| cause.or_failed_download(&bytes))?.into();
        }
        parse(&bytes, expected)
    })
}

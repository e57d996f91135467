//! Tensor data in files beside the model.

use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use rulec_ir::refuse;

use super::schema::{AttributeProto, EXTERNAL, Entry, GraphProto, ModelProto, SparseTensorProto, TensorProto};
use super::tensor;
use crate::file::Folder;
use crate::{Error, Fill, Result, protobuf, write_together};

/// ONNX asks for offsets that can be mapped. Smaller tensors stay in the model, where shape inference reads them.
const PAGE: usize = 4096;

type Visit<'a> = dyn FnMut(&mut TensorProto) -> Result<()> + 'a;

/// Visits every tensor of a model, in a fixed order.
pub fn each_tensor(model: &mut ModelProto, visit: &mut Visit) -> Result<()> {
    let training = model.training_info.iter_mut().flat_map(|t| t.initialization.iter_mut().chain(&mut t.algorithm));
    model.graph.iter_mut().chain(training).try_for_each(|graph| in_graph(graph, visit))?;
    model.functions.iter_mut().try_for_each(|function| {
        let of_nodes = function.node.iter_mut().flat_map(|node| &mut node.attribute);
        of_nodes.chain(&mut function.attribute_proto).try_for_each(|attribute| in_attribute(attribute, visit))
    })
}

fn in_graph(graph: &mut GraphProto, visit: &mut Visit) -> Result<()> {
    let sparse = graph.sparse_initializer.iter_mut().flat_map(parts);
    graph.initializer.iter_mut().chain(sparse).try_for_each(&mut *visit)?;
    graph.node.iter_mut().flat_map(|node| &mut node.attribute).try_for_each(|attribute| in_attribute(attribute, visit))
}

fn in_attribute(attribute: &mut AttributeProto, visit: &mut Visit) -> Result<()> {
    let sparse = attribute.sparse_tensors.iter_mut().chain(attribute.sparse_tensor.as_deref_mut()).flat_map(parts);
    attribute.tensors.iter_mut().chain(attribute.t.as_deref_mut()).chain(sparse).try_for_each(&mut *visit)?;
    attribute.graphs.iter_mut().chain(attribute.g.as_deref_mut()).try_for_each(|graph| in_graph(graph, visit))
}

fn parts(sparse: &mut SparseTensorProto) -> impl Iterator<Item = &mut TensorProto> {
    sparse.values.iter_mut().chain(&mut sparse.indices)
}

/// Turns a reference to external data into `raw_data` inside that file's map, and any `raw_data` into a window.
pub fn load(tensor: &mut TensorProto, folder: &mut Folder) -> Result<()> {
    if tensor.data_location() == EXTERNAL {
        let location = entry(tensor, "location").unwrap_or_default();
        let data = match location.is_empty() {
            true => Err(Error::Invalid("the location is missing".into())),
            false => folder.map(&location).and_then(|file| range(tensor, &file)),
        };
        let within = |cause: Error| cause.within("external data file", &location).within("tensor", tensor.name());
        tensor.raw_data = Some(data.map_err(within)?);
        tensor.data_location = None;
        tensor.external_data.clear();
    }
    tensor.raw_data = tensor.raw_data.take().map(|data| folder.files.windowed(data));
    Ok(())
}

fn entry(tensor: &TensorProto, key: &str) -> Option<String> {
    let entry = tensor.external_data.iter().rfind(|entry| entry.key() == key.as_bytes())?;
    Some(String::from_utf8_lossy(entry.value()).into())
}

fn range(tensor: &TensorProto, file: &Bytes) -> Result<Bytes> {
    let number = |key: &str| {
        let parse = |text: String| {
            text.trim()
                .parse::<u64>()
                .map_err(|_| Error::Invalid(format!("the {key} `{text}` is not a number of bytes")))
        };
        entry(tensor, key).map(|text| parse(text).map(u128::from)).transpose()
    };
    let offset = number("offset")?.unwrap_or(0);
    // Like ONNX Runtime, take a length of 0 for an absent one.
    let length = number("length")?.filter(|&length| length > 0).or(tensor::raw_size(tensor)).unwrap_or(0);
    if offset + length > file.len() as u128 {
        let size = file.len();
        let cause = format!("it is truncated: it has {size} bytes, but {length} are needed at offset {offset}");
        return Err(Error::Invalid(cause).or_failed_download(file));
    }
    Ok(file.slice(offset as usize..(offset + length) as usize))
}

/// Writes a model of at most `limit` bytes, and its large tensors to `<path>.data`.
pub fn write_split(mut model: ModelProto, path: &Path, limit: usize) -> Result<()> {
    if path.exists() && !path.is_file() {
        refuse!(Error::Argument, "a model with external data can be written only to an ordinary file");
    }
    let Some(location) = path.file_name().and_then(|name| name.to_str()).map(|name| format!("{name}.data")) else {
        refuse!(Error::Argument, "a model with external data needs a file name in UTF-8");
    };
    let (mut blocks, mut offset) = (Vec::new(), 0);
    each_tensor(&mut model, &mut |tensor| {
        if let Some(data) = tensor.raw_data.take_if(|data| data.len() >= PAGE) {
            let (start, length) = (offset.to_string(), data.len().to_string());
            let entries = [("location", location.clone()), ("offset", start), ("length", length)];
            tensor.external_data = entries.map(|(k, v)| Entry { key: Some(k.into()), value: Some(v.into()) }).into();
            tensor.data_location = Some(EXTERNAL);
            offset += data.len().next_multiple_of(PAGE);
            blocks.push(data);
        }
        Ok(())
    })?;
    if model.encoded_len() > limit {
        refuse!(Error::Limit, "the model is over 2 GB even without its large tensors, which ONNX cannot hold");
    }
    let data = path.with_file_name(&location);
    let files: [(&Path, Fill); 2] =
        [(&data, &|out| write_blocks(&blocks, out)), (path, &|out| protobuf::stream(&model, out))];
    // The caller names the model, whichever of the two files failed.
    write_together(&files).map_err(|error| if let Error::At(_, cause) = error { *cause } else { error })
}

fn write_blocks(blocks: &[Bytes], out: &mut dyn Write) -> io::Result<()> {
    let mut padding = 0;
    for block in blocks {
        out.write_all(&[0; PAGE][..padding])?;
        out.write_all(block)?;
        padding = block.len().next_multiple_of(PAGE) - block.len();
    }
    Ok(())
}

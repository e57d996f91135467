//! TensorFlow's models: a GraphDef, or a SavedModel with its checkpoint.

mod import;
mod messages;

use std::path::Path;

use rulec_dsl::Library;
use rulec_ir::Graph;

use crate::{Error, Files, ReadOptions, Result, Use};
use messages::{open_old_placeholders, read_graph, read_saved_model};

pub use import::Unverified;
pub(crate) use import::supply_variables;
pub use messages::Checkpoint;

pub fn is_model(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    extension == "pb" || extension == "pbtxt" || path.is_dir()
}

pub fn read(library: &Library, files: &Files, path: &Path, options: &ReadOptions) -> Result<(Graph, Unverified)> {
    let in_file = |error: Error| error.in_file(path);
    let is_inside = path.file_stem().is_some_and(|stem| stem == "saved_model");
    if let Some(folder) = if path.is_dir() { Some(path) } else { path.parent().filter(|_| is_inside) } {
        let model = read_saved_model(files, folder)?;
        return import::import_saved_model(library, files, &model, folder, options).map_err(in_file);
    }
    let mut source = read_graph(files, path)?;
    // An old GraphDef writes a scalar placeholder as it does one of unknown rank. Where no session will learn the rank
    // from a run, it is a scalar if the graph can be typed so.
    if options.purpose != Use::Running
        && let Ok(graph) = import::import_graph(library, &source, options)
    {
        return Ok((graph, Unverified::default()));
    }
    open_old_placeholders(&mut source);
    Ok((import::import_graph(library, &source, options).map_err(in_file)?, Unverified::default()))
}

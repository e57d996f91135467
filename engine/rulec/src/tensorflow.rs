//! TensorFlow's files, and the files of variables that any model may be given.

use std::path::Path;
use std::sync::Arc;

use rulec_dsl::Library;
use rulec_formats::safetensors;
use rulec_formats::tensorflow::{self, Checkpoint};
use rulec_ir::{Graph, OpError};
use rulec_tensorflow::ImportOptions;

use crate::{Error, Options};

/// The tensors of a checkpoint that loading a model did not read, so that a session can do it in the background.
#[derive(Clone, Default)]
pub struct Unverified(Option<Arc<(Checkpoint, Vec<String>)>>);

impl Unverified {
    pub fn verify(&self, name: &str) -> Result<(), OpError> {
        self.0.iter().try_for_each(|held| held.0.verify(name)).map_err(|error| OpError(error.to_string()))
    }

    pub fn verify_all(&self, except: &[&str]) -> Result<(), OpError> {
        let names = self.0.iter().flat_map(|held| &held.1);
        names.filter(|name| !except.contains(&name.as_str())).try_for_each(|name| self.verify(name))
    }
}

/// Whether `path` is a GraphDef or a SavedModel.
pub fn is_model(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    extension == "pb" || extension == "pbtxt" || path.is_dir()
}

pub fn read(library: &Library, path: &Path, options: &Options, assuming: bool) -> Result<(Graph, Unverified), Error> {
    let Options { signature, feeds, fetches, initializer, .. } = options.clone();
    let settings = ImportOptions { signature, feeds, fetches, initializer, assuming };
    let at_path = |error| Error::at(path, error);
    let is_inside = path.file_stem().is_some_and(|stem| stem == "saved_model");
    let Some(folder) = (if path.is_dir() { Some(path) } else { path.parent().filter(|_| is_inside) }) else {
        let graph = rulec_tensorflow::import_graph(library, &tensorflow::read_graph(path)?, &settings);
        return Ok((graph.map_err(at_path)?, Unverified::default()));
    };
    let model = tensorflow::read_saved_model(folder)?;
    let imported = rulec_tensorflow::import_saved_model(library, &model, folder, &settings).map_err(at_path)?;
    Ok((imported.graph, Unverified(imported.unverified.map(Arc::new))))
}

/// Applies [`Options::restore`], and refuses the options that a model of another kind has no use for.
pub fn finish(library: &Library, graph: &mut Graph, path: &Path, options: &Options) -> Result<(), Error> {
    let Options { signature, feeds, fetches, initializer, restore, .. } = options;
    if !is_model(path) && signature.iter().chain(feeds).chain(fetches).chain(initializer).next().is_some() {
        return Err(Error::at(
            path,
            "`--signature`, `--feed`, `--fetch` and `--initializer` are for TensorFlow models",
        ));
    }
    let Some(file) = restore else { return Ok(()) };
    rulec_tensorflow::supply_variables(library, graph, safetensors::read(file)?).map_err(|error| Error::at(file, error))
}

//! Which format a file has, and the way into and out of each.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use itertools::Itertools;
use rulec_dsl::{File, Library};
use rulec_ir::{Graph, MAX_DIM, Node, refuse};

use crate::dims::fix_dims;
use crate::{
    Envelope, Error, Files, ReadOptions, Result, Rewriter, Rules, Unverified, onnx, safetensors, stablehlo, tensorflow,
    text, write_whole,
};

/// A kind of model file that can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Onnx,
    Graph,
    StableHlo,
}

impl Format {
    /// The format that the extension of `path` stands for.
    pub fn of(path: impl AsRef<Path>) -> Result<Format> {
        let path = path.as_ref();
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("onnx") => Ok(Format::Onnx),
            Some("graph") => Ok(Format::Graph),
            Some("mlir") => Ok(Format::StableHlo),
            _ => Err(Error::Argument("the name of a model file must end in `.onnx`, `.mlir` or `.graph`".into())
                .in_file(path)),
        }
    }

    /// Whether `node`, which reads values of `graph`, can be written as one node, and if not, why.
    pub fn expressible(self, library: &Library, graph: &Graph, node: &Node, envelope: &Envelope) -> Result<(), String> {
        match self {
            Format::Onnx => onnx::expressible(library, graph, node, envelope),
            Format::Graph | Format::StableHlo => Ok(()),
        }
    }

    /// Whether it can hold variables that are not frozen.
    pub fn holds_variables(self) -> bool {
        self == Format::Graph
    }
}

/// Where a model is read from. Any path converts to one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Source {
    /// An `.onnx`, `.mlir`, `.graph`, `.pb` or `.pbtxt` file, or a SavedModel's folder.
    Path(PathBuf),
    /// The bytes of an ONNX model that has no external data.
    Onnx(Bytes),
}

impl<P: AsRef<Path>> From<P> for Source {
    fn from(path: P) -> Source {
        Source::Path(path.as_ref().into())
    }
}

/// A typed graph, the rules that it was read with, and what its format keeps aside.
pub struct Loaded {
    pub library: Library,
    /// Those of [`ReadOptions::rules`], without what they import.
    pub user_files: Vec<File>,
    pub graph: Graph,
    pub envelope: Envelope,
    pub unverified: Unverified,
    /// Whether the graph means nothing where its facts fail.
    pub requires_facts: bool,
}

/// Reads a model and the user's rule files, all through `files`.
pub fn read(source: Source, options: &ReadOptions, rewriter: Rewriter, files: &Files) -> Result<Loaded> {
    let (path, bytes) = match &source {
        Source::Path(path) => (path.as_path(), None),
        Source::Onnx(bytes) => (Path::new("<model>"), Some(bytes.clone())),
    };
    if let Some((name, size)) = options.dims.iter().find(|(_, size)| *size > MAX_DIM as usize) {
        refuse!(Error::Argument, "the dimension `{name}` cannot be {size}: the limit is {MAX_DIM}");
    }
    // Downloads often lose their extension, and the ONNX reader can say what is wrong with any other file.
    let format = Format::of(path).unwrap_or(Format::Onnx);
    let mut rules = Rules::standard()?;
    rules.files = files.clone();
    let user_files: Vec<File> = options.rules.iter().filter_map(|path| rules.add(path)).unique().collect();
    let graph_text = (format == Format::Graph).then(|| rules.add(path)).flatten();
    Error::unless_empty(rules.mistakes())?;

    let library = rules.library;
    let (mut envelope, mut unverified) = (Envelope::fresh(), Unverified::default());
    let (mut requires_facts, mut unfixed) = (false, &options.dims[..]);
    let graph;
    if let Some(file) = graph_text {
        (graph, requires_facts) = text::graph::read(&library, files, file, path, options.assuming())?;
    } else if bytes.is_none() && tensorflow::is_model(path) {
        (graph, unverified) = tensorflow::read(&library, files, path, options)?;
    } else if format == Format::StableHlo {
        (graph, requires_facts) = (stablehlo::read(&library, &user_files, rewriter, files, path)?, true);
    } else {
        let import = || {
            let model = bytes.map_or_else(|| onnx::read_through(files, path), onnx::from_bytes)?;
            onnx::import(&library, &model, options).map_err(|error| error.in_file(path))
        };
        // A session may find its code in the cache, and then needs no rule.
        let upcoming = |library: &Library| library.rules_of_step("portable".into());
        (graph, envelope) = if options.assuming() { import() } else { library.while_compiling(upcoming, import) }?;
        // Its importer fixes them itself, in the declared interface too.
        unfixed = &[];
    }
    let mut graph = fix_dims(&library, graph, unfixed, requires_facts).map_err(|error| error.in_file(path))?;

    let ReadOptions { signature, feeds, fetches, initializer, restore, .. } = options;
    if !tensorflow::is_model(path) && signature.iter().chain(feeds).chain(fetches).chain(initializer).next().is_some() {
        let misplaced = "`--signature`, `--feed`, `--fetch` and `--initializer` are for TensorFlow models";
        return Err(Error::Argument(misplaced.into()).in_file(path));
    }
    if let Some(file) = restore {
        files.parse(file, |bytes| tensorflow::supply_variables(&library, &mut graph, safetensors::parse(bytes)?))?;
    }
    Ok(Loaded { library, user_files, graph, envelope, unverified, requires_facts })
}

/// Writes a model whole or not at all, in the format of the path's extension.
pub fn write(library: &Library, graph: &Graph, envelope: &Envelope, path: &Path) -> Result<()> {
    match Format::of(path)? {
        Format::Onnx => onnx::write(&onnx::export(library, graph, envelope)?, path),
        Format::Graph => text::graph::write(library, graph, path),
        Format::StableHlo => {
            let text = stablehlo::export(library, graph)?;
            write_whole(path, |file| file.write_all(text.as_bytes()))
        }
    }
}

/// The bytes of an ONNX file, which hold at most 2 GB.
pub fn to_onnx(library: &Library, graph: &Graph, envelope: &Envelope) -> Result<Vec<u8>> {
    onnx::to_bytes(&onnx::export(library, graph, envelope)?)
}

//! A model, and the rules that it was read with.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use itertools::Itertools;
use rulec_dsl::{File, Library};
use rulec_formats::onnx;
use rulec_ir::{Bindings, Fact, Graph, MAX_DIM, Node, OpError, Symbol, refuse};
use rulec_onnx::{Envelope, ImportOptions};
use rulec_optimize::cluster::Clustering;
use rulec_optimize::{PassReport, Target};
use rulec_runtime::with_deep_stack;

use crate::cache::Held;
use crate::dump::Dump;
use crate::report::count_ops;
use crate::rules::Rules;
use crate::tensorflow::{self, Unverified};
use crate::{Error, Numerics, Options, Report, Session, SessionOptions, graph_file, stablehlo_file};

/// A kind of model file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// `.onnx`, with external data or without.
    Onnx,
    /// `.graph`: graph text, with large tensors in a file beside it.
    Graph,
    /// `.mlir`: StableHLO as text.
    StableHlo,
}

impl Format {
    /// The format that the extension of `path` stands for.
    pub fn of(path: impl AsRef<Path>) -> Result<Format, Error> {
        let path = path.as_ref();
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("onnx") => Ok(Format::Onnx),
            Some("graph") => Ok(Format::Graph),
            Some("mlir") => Ok(Format::StableHlo),
            _ => Err(Error::at(path, "the name of a model file must end in `.onnx`, `.mlir` or `.graph`")),
        }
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

/// A typed graph with its weights, which stay mapped in their files.
pub struct Model {
    pub(crate) library: Library,
    pub(crate) graph: Graph,
    pub(crate) envelope: Envelope,
    pub(crate) passes: Passes,
    /// Whether the graph may have been rewritten under its facts, and so means nothing where they fail.
    pub(crate) requires_facts: bool,
    pub(crate) unverified: Unverified,
    /// Where its sessions keep their code, besides the compile cache.
    pub(crate) held: Option<Held>,
}

impl Model {
    /// Reads a model, and the rule files of `options`.
    ///
    /// An op that no file declares stays in the model, which can then be optimised but not run.
    pub fn load(source: impl Into<Source>, options: &Options) -> Result<Model, Error> {
        with_deep_stack(|| Model::read(source.into(), options, true))
    }

    /// `assuming` says whether typing may take for granted what an op's `assume` lines say.
    fn read(source: Source, options: &Options, assuming: bool) -> Result<Model, Error> {
        let (path, bytes) = match &source {
            Source::Path(path) => (path.as_path(), None),
            Source::Onnx(bytes) => (Path::new("<model>"), Some(bytes.clone())),
        };
        if let Some((name, size)) = options.dims.iter().find(|(_, size)| *size > MAX_DIM as usize) {
            refuse!("the dimension `{name}` cannot be {size}: the limit is {MAX_DIM}");
        }
        // Downloads often lose their extension, and the ONNX reader can say what is wrong with any other file.
        let format = Format::of(path).unwrap_or(Format::Onnx);
        let mut rules = Rules::standard()?;
        let user_files: Vec<File> = options.rules.iter().filter_map(|path| rules.add(path)).unique().collect();
        let text = (format == Format::Graph).then(|| rules.add(path)).flatten();
        Error::unless_empty(rules.mistakes())?;
        let library = rules.library;
        let mut unverified = Unverified::default();
        let (mut graph, envelope, requires_facts) = match text {
            Some(file) => {
                let (graph, requires_facts) = graph_file::read(&library, file, path)?;
                let graph = fix_dims(&library, graph, &options.dims, requires_facts);
                (graph.map_err(|error| Error::at(path, error))?, Envelope::fresh(), requires_facts)
            }
            None if bytes.is_none() && tensorflow::is_model(path) => {
                let graph;
                (graph, unverified) = tensorflow::read(&library, path, options, assuming)?;
                let graph = fix_dims(&library, graph, &options.dims, false);
                (graph.map_err(|error| Error::at(path, error))?, Envelope::fresh(), false)
            }
            None if format == Format::StableHlo => {
                let graph = fix_dims(&library, stablehlo_file::read(&library, path)?, &options.dims, true);
                (graph.map_err(|error| Error::at(path, error))?, Envelope::fresh(), true)
            }
            None => {
                let settings = ImportOptions { dims: options.dims.clone(), assuming };
                let read = bytes.map_or_else(|| onnx::read(path), onnx::from_bytes)?;
                let imported = rulec_onnx::import(&library, &read, &settings);
                let (graph, envelope) = imported.map_err(|error| Error::at(path, error))?;
                (graph, envelope, false)
            }
        };
        tensorflow::finish(&library, &mut graph, path, options)?;
        let passes = Passes { options: options.clone(), user_files };
        Ok(Model { library, graph, envelope, passes, requires_facts, unverified, held: None })
    }

    /// A model with the same rules and options.
    pub(crate) fn with_graph(&self, graph: Graph) -> Model {
        let (library, envelope, passes) = (self.library.clone(), self.envelope.clone(), self.passes.clone());
        Model {
            library,
            graph,
            envelope,
            passes,
            requires_facts: self.requires_facts,
            unverified: Unverified::default(),
            held: self.held.clone(),
        }
    }

    /// Reads a model that is to be optimised and saved. Unlike a session, a file cannot check an assumption about
    /// sizes and do without it, so none is made under [`Numerics::Exact`].
    pub fn load_for_saving(source: impl Into<Source>, options: &Options) -> Result<Model, Error> {
        with_deep_stack(|| Model::read(source.into(), options, options.numerics != Numerics::Exact))
    }

    /// Sets the ONNX opset that the model is optimised for and saved in.
    pub fn set_opset(&mut self, opset: u32) -> Result<(), Error> {
        Ok(self.envelope.set_opset(opset)?)
    }

    /// Runs the pipeline, leaving out any rewrite whose result `format` cannot express.
    pub fn optimize(mut self, format: Format) -> Result<(Model, Report), Error> {
        let expressible = |graph: &Graph, node: &Node| match format {
            Format::Onnx => rulec_onnx::expressible(&self.library, graph, node, &self.envelope),
            Format::Graph | Format::StableHlo => Ok(()),
        };
        let (graph, report) = self.passes.run(&self.library, self.graph, Target::File(&expressible))?;
        (self.graph, self.requires_facts) = (graph, true);
        Ok((self, report))
    }

    /// Optimises a copy, with the options that `adjust` leaves. With no format, it does so as a session would.
    pub(crate) fn rehearse(
        &self,
        format: Option<Format>,
        adjust: impl FnOnce(&mut rulec_optimize::Options),
    ) -> Result<(Graph, rulec_optimize::Report), OpError> {
        let expressible = |graph: &Graph, node: &Node| match format {
            Some(Format::Onnx) => rulec_onnx::expressible(&self.library, graph, node, &self.envelope),
            _ => Ok(()),
        };
        let target = if format.is_some() { Target::File(&expressible) } else { Target::Device };
        let mut options = self.passes.choices();
        adjust(&mut options);
        rulec_optimize::optimize(&self.library, crate::nodes::named(&self.graph), &options, target, &mut |_, _| {})
    }

    /// Writes the model whole or not at all, in the format of the path's extension.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let (path, format) = (path.as_ref(), Format::of(&path)?);
        self.unverified.verify_all(&[])?;
        self.check_variables(format).map_err(|error| Error::at(path, error))?;
        with_deep_stack(|| match format {
            Format::Onnx => Ok(onnx::write(&rulec_onnx::export(&self.library, &self.graph, &self.envelope)?, path)?),
            Format::Graph => graph_file::write(&self.library, &self.graph, path),
            Format::StableHlo => stablehlo_file::write(&self.library, &self.graph, path),
        })
    }

    /// The bytes of an ONNX file, which hold at most 2 GB.
    pub fn to_onnx(&self) -> Result<Vec<u8>, Error> {
        self.unverified.verify_all(&[])?;
        self.check_variables(Format::Onnx)?;
        with_deep_stack(|| Ok(onnx::to_bytes(&rulec_onnx::export(&self.library, &self.graph, &self.envelope)?)?))
    }

    fn check_variables(&self, format: Format) -> Result<(), OpError> {
        if format != Format::Graph && rulec_runtime::has_variables(&self.library, &self.graph) {
            refuse!("the model has variables that are not frozen, which only a `.graph` file can hold");
        }
        Ok(())
    }

    /// Optimises and compiles the model for a device. Parts that depend on data are compiled as runs reach them.
    pub fn session(&self, options: &SessionOptions) -> Result<Session, Error> {
        let session = with_deep_stack(|| match rulec_runtime::has_variables(&self.library, &self.graph) {
            true => crate::variables::start(self, options),
            false => Session::new(self, options, None),
        })?;
        Ok(Session { ports: crate::port::ports(session.inner.graph(), &self.envelope), ..session })
    }

    /// A session that keeps its [code](Session::code). It starts from `code` if that is for this model and machine.
    #[doc(hidden)]
    pub fn portable_session(self, options: &SessionOptions, code: HashMap<u128, Bytes>) -> Result<Session, Error> {
        let held = Held::new(code);
        let session = Model { held: Some(held.clone()), ..self }.session(options)?;
        Ok(Session { held, ..session })
    }

    /// The devices and clusters that a session would use, and the reason for each boundary. The text is for people.
    pub fn describe_clusters(&self, options: &SessionOptions) -> Result<String, Error> {
        Ok(with_deep_stack(|| self.clustered(options))?.1.to_string())
    }

    /// The graph that a session would run, with its labels.
    #[cfg(feature = "llvm")]
    pub(crate) fn clustered(&self, options: &SessionOptions) -> Result<(Graph, Clustering, Report), Error> {
        let (library, placement) = (&self.library, crate::placement::Placement::new(self, options, None)?);
        let graph = match rulec_runtime::has_variables(library, &self.graph) {
            true => crate::variables::settle(self, options)?.0.graph,
            false => self.graph.clone(),
        };
        let (optimized, mut report) = self.passes.run(library, graph, placement.target())?;
        report.warnings.extend(placement.warnings(library, &optimized));
        let (labelled, clustering) = placement.cluster(library, &crate::nodes::named(&optimized))?;
        Ok((labelled, clustering, report))
    }

    #[cfg(not(feature = "llvm"))]
    pub(crate) fn clustered(&self, _: &SessionOptions) -> Result<(Graph, Clustering, Report), Error> {
        refuse!("clusters need the `llvm` feature, which this build leaves out")
    }
}

/// The choice of rules and passes.
#[derive(Clone)]
pub(crate) struct Passes {
    pub options: Options,
    pub user_files: Vec<File>,
}

impl Passes {
    fn choices(&self) -> rulec_optimize::Options {
        rulec_optimize::Options {
            pipeline: self.options.pipeline.clone(),
            numerics: self.options.numerics,
            disabled: self.options.disabled.clone(),
            user_files: self.user_files.clone(),
            typical: self.options.typical.clone(),
            ..Default::default()
        }
    }

    pub fn run(&self, library: &Library, graph: Graph, target: Target) -> Result<(Graph, Report), Error> {
        let options = self.choices();
        let ops_before = count_ops(&graph);
        let mut dump = self.options.dump.as_ref().map(|folder| Dump::start(folder, library, &graph)).transpose()?;
        let mut observe = |pass: &PassReport, graph: &Graph| {
            dump.iter_mut().for_each(|dump| dump.add(&pass.name, &pass.to_string(), library, graph));
        };
        let optimized = with_deep_stack(|| rulec_optimize::optimize(library, graph, &options, target, &mut observe));
        // The dump is most wanted when a pass has failed.
        let dumped = dump.map_or(Ok(()), Dump::finish);
        let (graph, report) = optimized?;
        dumped?;
        let fired = report.fired().into_iter().map(|(rule, count)| (rule.to_string(), count)).collect();
        let ops_after = count_ops(&graph);
        Ok((graph, Report { ops_before, ops_after, fired, warnings: report.warnings }))
    }
}

/// The symbols in the types of a graph's inputs.
pub(crate) fn input_symbols(graph: &Graph) -> BTreeSet<Symbol> {
    let mut symbols = BTreeSet::new();
    for dim in graph.inputs.iter().flat_map(|input| input.declared.dims()) {
        dim.visit_symbols(&mut |symbol| _ = symbols.insert(symbol));
    }
    symbols
}

fn fix_dims(library: &Library, graph: Graph, dims: &[(String, usize)], keep_facts: bool) -> Result<Graph, OpError> {
    if dims.is_empty() {
        return Ok(graph);
    }
    let (symbols, mut bindings) = (input_symbols(&graph), Bindings::new());
    for (name, size) in dims {
        let symbol = Symbol::Named(name.as_str().into());
        if !symbols.contains(&symbol) {
            let known = if symbols.is_empty() { "none".into() } else { symbols.iter().join(", ") };
            refuse!("the model has no dimension `{name}`; it has {known}");
        }
        bindings.insert(symbol, *size as i64);
    }
    let mut fixed = rulec_runtime::specialize(library, &graph, &bindings)?;
    let kept = |fact: &&Fact| keep_facts && !fact.dims().iter().any(|dim| dim.has_fresh_symbol());
    for fact in graph.facts.iter().filter(kept) {
        if fixed.facts.assume(&fact.map_dims(&|dim| dim.bind(&bindings))).is_err() {
            refuse!("the model requires `{fact}`, which these dimensions break");
        }
    }
    Ok(fixed)
}

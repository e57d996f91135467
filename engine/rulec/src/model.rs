//! A model, and the rules that it was read with.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use rulec_dsl::Library;
use rulec_formats::{Envelope, Files, Loaded, ReadOptions, Source, Unverified, Use};
use rulec_ir::{Attr, Graph, Node, OpError, Symbol, Tensor, refuse};
use rulec_optimize::{Purpose, has_variables};
use rulec_session::with_deep_stack;

use crate::cache::Held;
use crate::passes::{Passes, read_with_rules};
use crate::{Error, Options, Report, Target};

const OPSET_WITH_LAYER_NORM: u32 = 17;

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
    ///
    /// ```
    /// # use rulec::*;
    /// assert_eq!(Format::of("model.mlir")?, Format::StableHlo);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn of(path: impl AsRef<Path>) -> Result<Format, Error> {
        let found = rulec_formats::Format::of(path)?;
        let known = [Format::Onnx, Format::Graph, Format::StableHlo].into_iter().find(|format| format.inner() == found);
        Ok(known.expect("every format is listed"))
    }

    pub(crate) fn inner(self) -> rulec_formats::Format {
        match self {
            Format::Onnx => rulec_formats::Format::Onnx,
            Format::Graph => rulec_formats::Format::Graph,
            Format::StableHlo => rulec_formats::Format::StableHlo,
        }
    }
}

/// A typed graph with its weights. Once it is loaded, nothing done to its files affects it.
///
/// ```
/// # use rulec::*;
/// # let folder = tempfile::tempdir()?;
/// let mut model = Model::load_for_saving("examples/block.graph", &Options::default())?;
/// model.set_opset(20)?;
/// let (model, _) = model.optimize(Format::Onnx)?;
/// model.save(folder.path().join("block.onnx"))?;
/// let again = Model::load(Source::Onnx(model.to_onnx()?.into()), &Options::default())?;
/// assert!(again.warnings().is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Model {
    pub(crate) library: Library,
    pub(crate) graph: Graph,
    pub(crate) envelope: Envelope,
    pub(crate) passes: Passes,
    /// Whether the graph may have been rewritten under its facts, and so means nothing where they fail.
    pub(crate) requires_facts: bool,
    pub(crate) unverified: Unverified,
    /// Knows the maps that its weights lie in.
    pub(crate) files: Files,
    /// Where its sessions keep their code, besides the compile cache.
    pub(crate) held: Option<Held>,
    warnings: Vec<String>,
}

impl Model {
    /// Reads a model, and the rule files of `options`. A rule that is found to change results is an error.
    ///
    /// An op that no file declares stays in the model, which can then be optimised but not run.
    pub fn load(source: impl Into<Source>, options: &Options) -> Result<Model, Error> {
        Model::read(source.into(), options, Use::Running, Files::default())
    }

    /// Gives also the absolute path and the contents of each file that it read.
    #[doc(hidden)]
    pub fn load_with_files(source: Source, options: &Options) -> Result<(Model, Vec<(PathBuf, Bytes)>), Error> {
        let files = Files::keeping();
        Ok((Model::read(source, options, Use::Running, files.clone())?, files.take_contents()))
    }

    pub(crate) fn read(source: Source, options: &Options, purpose: Use, files: Files) -> Result<Model, Error> {
        let warnings = if options.no_verify || options.are_rules_tested { vec![] } else { options.test_rules()? };
        let Options { rules, dims, signature, feeds, fetches, initializer, restore, .. } = options.clone();
        let reading = ReadOptions { purpose, rules, dims, signature, feeds, fetches, initializer, restore };
        let (loaded, reading) = with_deep_stack(|| read_with_rules(source, &reading, options, &files))?;
        let Loaded { library, user_files, graph, envelope, unverified, requires_facts } = loaded;
        let typical = rulec_formats::with_namesakes(&graph, &options.typical);
        let passes = Passes { options: Options { typical, ..options.clone() }, user_files, reading };
        Ok(Model { library, graph, envelope, passes, requires_facts, unverified, files, held: None, warnings })
    }

    /// A line for each of the user's rules that could not be tested.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// What an ONNX model says about itself.
    #[doc(hidden)]
    pub fn description(&self) -> rulec_formats::onnx::Description {
        self.envelope.description()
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
            files: self.files.clone(),
            held: self.held.clone(),
            warnings: self.warnings.clone(),
        }
    }

    /// Reads a model that is to be optimised and saved. Unlike a session, a file cannot check an assumption about
    /// sizes and do without it, so none is made. A node with an option that rulec lacks is kept as it is.
    pub fn load_for_saving(source: impl Into<Source>, options: &Options) -> Result<Model, Error> {
        let Some(Target::OnnxRuntime) = options.target else {
            return Model::read(source.into(), options, Use::Saving, Files::default());
        };
        let pipeline = options.pipeline.clone().or(Some("onnxruntime".into()));
        let mut model =
            Model::read(source.into(), &Options { pipeline, ..options.clone() }, Use::Fusing, Files::default())?;
        if model.envelope.opset() < OPSET_WITH_LAYER_NORM {
            model.set_opset(OPSET_WITH_LAYER_NORM)?;
        }
        Ok(model)
    }

    /// Sets the ONNX opset that the model is optimised for and saved in.
    pub fn set_opset(&mut self, opset: u32) -> Result<(), Error> {
        Ok(self.envelope.set_opset(opset)?)
    }

    /// Runs the pipeline, leaving out any rewrite whose result `format` cannot express.
    pub fn optimize(mut self, format: Format) -> Result<(Model, Report), Error> {
        // StableHLO cannot leave it to a run whether an axis is broadcast. It asserts that they are equal instead.
        if let Some(joined) =
            (format == Format::StableHlo).then(|| rulec_formats::join_namesakes(&self.graph)).flatten()
        {
            let is_given = |symbol: Symbol| symbol.given() == symbol;
            self.passes.options.typical.retain(|(name, _)| is_given(Symbol::Named(name.as_str().into())));
            self.graph = joined;
        }
        let expressible =
            |graph: &Graph, node: &Node| format.inner().expressible(&self.library, graph, node, &self.envelope);
        let graph = with_windowed_weights(self.graph, &self.files)?;
        let (graph, mut report) = self.passes.run(&self.library, graph, Purpose::File(&expressible))?;
        report.warnings.extend(self.envelope.passed_through().iter().map(|why| format!("left as it is: {why}")));
        (self.graph, self.requires_facts) = (graph, true);
        Ok((self, report))
    }

    /// Writes the model whole or not at all, in the format of the path's extension.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let (path, format) = (path.as_ref(), Format::of(&path)?);
        self.unverified.verify_all(&[])?;
        self.check_variables(format).map_err(|error| Error::at(path, error))?;
        Ok(with_deep_stack(|| rulec_formats::write(&self.library, &self.graph, &self.envelope, path))?)
    }

    /// The bytes of an ONNX file, which hold at most 2 GB.
    pub fn to_onnx(&self) -> Result<Vec<u8>, Error> {
        self.unverified.verify_all(&[])?;
        self.check_variables(Format::Onnx)?;
        Ok(with_deep_stack(|| rulec_formats::to_onnx(&self.library, &self.graph, &self.envelope))?)
    }

    fn check_variables(&self, format: Format) -> Result<(), OpError> {
        if !format.inner().holds_variables() && has_variables(&self.library, &self.graph) {
            refuse!(
                OpError::Unsupported,
                "the model has variables that are not frozen, which only a `.graph` file can hold"
            );
        }
        Ok(())
    }
}

/// The graph, whose weights give up their pages once they are folded, though the model keeps them mapped.
pub(crate) fn with_windowed_weights(mut graph: Graph, files: &Files) -> Result<Graph, OpError> {
    for node in &mut graph.nodes {
        if let Some(tensor) = node.as_constant().filter(|tensor| !tensor.bytes().is_empty()) {
            let tensor =
                Tensor::from_bytes(tensor.dtype(), tensor.shape().to_vec(), files.windowed(tensor.bytes().clone()))?;
            node.attrs.set("value", Attr::Tensor(tensor));
        }
    }
    Ok(graph)
}

//! The forms of two models that go into one e-graph, the cheapest first, until their outputs join.
//!
//! One model is often what `opt` made of the other. So each is also optimised as it would have been for the other's
//! file, by whatever passes the pipeline has. The pipeline `comparable` then suits the work of other tools.

use rulec_formats::tensorflow;
use rulec_ir::Graph;
use rulec_optimize::{Equivalence, Purpose, has_variables, optimize};

use super::interface::Interface;
use super::lockstep::{self, Gap, Typed};
use crate::tools::nodes::named;
use crate::{Error, ErrorKind, Format, Model, Numerics, Options, Source, Target};

/// One of the two models, with what it takes to read it again.
pub struct Candidate {
    source: Source,
    options: Options,
    pub model: Model,
    /// With a name for every op, and with the variables frozen that can be.
    pub graph: Graph,
}

impl Candidate {
    /// `options` may hold what only the other model has a use for.
    pub fn load(source: Source, options: &Options) -> Result<Candidate, Error> {
        let numerics = options.numerics.min(Numerics::Rounding);
        let mut options = Options { numerics, dims: vec![], target: None, ..options.clone() };
        if !is_tensorflow(&source) {
            (options.signature, options.initializer, options.restore) = (None, None, None);
            (options.feeds, options.fetches) = (vec![], vec![]);
        }
        let model = Model::load_for_saving(source.clone(), &options)?;
        model.unverified.verify_all(&[])?;
        let mut graph = named(&model.graph);
        if has_variables(&model.library, &graph) {
            graph = standard(&model, graph, "settle_variables")?;
        }
        Ok(Candidate { source, options, model, graph })
    }

    /// What `opt` would make of it, if it were to write a file like `other`'s, with these symbols fixed.
    fn optimised_like(&self, other: &Candidate, dims: Vec<(String, usize)>) -> Result<Graph, Error> {
        let is_fused = |node: &&rulec_ir::Node| node.op.starts_with("com.microsoft.");
        let [ours, theirs] = [self, other].map(|candidate| candidate.graph.ops().filter(is_fused).count());
        let target = (theirs > ours).then_some(Target::OnnxRuntime);
        let mut model = match (target, &dims[..]) {
            (None, []) => self.model.with_graph(self.model.graph.clone()),
            _ => Model::load_for_saving(self.source.clone(), &Options { target, dims, ..self.options.clone() })?,
        };
        model.graph = named(&model.graph);
        let format = if let Source::Path(path) = &other.source { Format::of(path).ok() } else { None };
        // No model is converted to the oldest opsets.
        let _ = model.set_opset(other.model.envelope.opset());
        Ok(model.optimize(format.unwrap_or(Format::Onnx))?.0.graph)
    }
}

pub fn is_tensorflow(source: &Source) -> bool {
    matches!(source, Source::Path(path) if tensorflow::is_model(path))
}

/// Runs a standard pipeline, for no format in particular.
fn standard(model: &Model, graph: Graph, pipeline: &str) -> Result<Graph, Error> {
    let options = rulec_optimize::Options {
        pipeline: Some(pipeline.into()),
        user_files: vec![],
        typical: vec![],
        ..model.passes.choices()
    };
    Ok(optimize(&model.library, graph, &options, Purpose::File(&|_, _| Ok(())), &mut |_, _| {})?.0)
}

/// A form of each model, and the places where those differ in an op or a number.
pub struct Alignment {
    /// `None` for the models as they were read.
    pub forms: Option<[Graph; 2]>,
    pub gaps: Vec<Gap>,
}

pub enum Outcome {
    /// With what it took.
    Joined(&'static str),
    Apart(Option<Box<Alignment>>),
}

/// Makes forms of one model or of both.
#[derive(Clone, Copy)]
enum Stage {
    Replay(usize),
    Comparable,
    Portable,
}

pub struct Proof<'a> {
    pub candidates: &'a [Candidate; 2],
    pub interface: &'a Interface,
    /// The models as they were read, restated.
    pub graphs: &'a [Graph; 2],
}

impl Proof<'_> {
    pub fn attempt(&self) -> Result<Outcome, Error> {
        let mut alignment = self.gaps(self.graphs.each_ref()).map(|gaps| Alignment { forms: None, gaps }.into());
        // Folding and patterns may round a small change away, and then the e-graph would not see it.
        if alignment.as_deref().is_some_and(|found: &Alignment| lockstep::is_one_change(&found.gaps)) {
            return Ok(Outcome::Apart(alignment));
        }
        let allows_rounding = self.candidates[0].options.numerics > Numerics::Exact && alignment.is_none();
        let mut egraph = Equivalence::new(allows_rounding);
        [0, 1]
            .into_iter()
            .for_each(|side| egraph.add(side, &self.candidates[side].model.library, &self.graphs[side], None));
        if egraph.outputs_join() {
            return Ok(Outcome::Joined("their outputs join as they are written"));
        }
        let larger = usize::from(self.graphs[1].ops().count() > self.graphs[0].ops().count());
        for stage in [Stage::Replay(larger), Stage::Comparable, Stage::Replay(1 - larger), Stage::Portable] {
            let forms = [self.form(stage, 0)?, self.form(stage, 1)?];
            for (side, form) in forms.iter().enumerate() {
                let source = matches!(stage, Stage::Comparable).then_some(&self.graphs[side]);
                form.iter().for_each(|form| egraph.add(side, &self.candidates[side].model.library, form, source));
            }
            if egraph.outputs_join() {
                return Ok(Outcome::Joined("their outputs join once rules have rewritten them"));
            }
            let forms = [0, 1].map(|side| forms[side].as_ref().unwrap_or(&self.graphs[side]));
            if alignment.is_none() {
                alignment =
                    self.gaps(forms).map(|gaps| Alignment { forms: Some(forms.map(Graph::clone)), gaps }.into());
            }
        }
        Ok(Outcome::Apart(alignment))
    }

    fn gaps(&self, forms: [&Graph; 2]) -> Option<Vec<Gap>> {
        let sides = [0, 1].map(|side| Typed { library: &self.candidates[side].model.library, graph: forms[side] });
        lockstep::gaps(sides).filter(|gaps| !gaps.is_empty())
    }

    /// `None` if the stage has none of this model, or a standard pass fails on it.
    fn form(&self, stage: Stage, side: usize) -> Result<Option<Graph>, Error> {
        let (candidate @ Candidate { model, options, .. }, graph) = (&self.candidates[side], &self.graphs[side]);
        let form = match stage {
            Stage::Replay(replayed) if replayed != side => return Ok(None),
            Stage::Replay(_) => candidate
                .optimised_like(&self.candidates[1 - side], self.interface.fixed(side))
                .and_then(|form| Ok(self.interface.restate(side, &model.library, &form)?)),
            Stage::Comparable => standard(model, graph.clone(), "comparable"),
            Stage::Portable => model.with_graph(graph.clone()).optimize(Format::Graph).map(|(model, _)| model.graph),
        };
        let is_chosen = !options.rules.is_empty() || !options.disabled.is_empty() || options.pipeline.is_some();
        match form {
            Err(error) if is_chosen && matches!(error.kind(), ErrorKind::Argument | ErrorKind::Rules) => Err(error),
            form => Ok(form.ok()),
        }
    }
}

//! The choice of rules and passes.

use std::cell::RefCell;
use std::sync::Arc;

use rulec_dsl::{File, Library};
use rulec_formats::{Files, Loaded, ReadOptions, Replacement, Source};
use rulec_ir::{Graph, OpError};
use rulec_optimize::{PassReport, ProgramPasses, Purpose, Reading};
use rulec_session::with_deep_stack;
use rulec_verify::InPlace;

use crate::dump::Dump;
use crate::report::count_ops;
use crate::{Error, Options, Report};

#[derive(Clone)]
pub struct Passes {
    pub options: Options,
    pub user_files: Vec<File>,
    pub reading: Reading,
}

/// Reads a model, and applies the pass `while_reading` on the way.
pub fn read_with_rules(
    source: Source,
    how: &ReadOptions,
    options: &Options,
    files: &Files,
) -> Result<(Loaded, Reading), rulec_formats::Error> {
    let reading = RefCell::new(Reading::default());
    let rewriter = |library: &Library, user_files: &[File], graph: &Graph, node| {
        let choices = Passes::new(options.clone(), user_files.to_vec()).choices();
        match reading.borrow_mut().rewrite(library, &choices, graph, node) {
            Ok(patch) => {
                Ok(patch.map(|patch| Replacement { rule: patch.rule, graph: patch.graph, inputs: patch.inputs }))
            }
            Err(error) => Err(OpError::Invalid(error.to_string())),
        }
    };
    Ok((rulec_formats::read(source, how, &rewriter, files)?, reading.into_inner()))
}

impl Passes {
    pub fn new(options: Options, user_files: Vec<File>) -> Passes {
        Passes { options, user_files, reading: Reading::default() }
    }

    pub fn choices(&self) -> rulec_optimize::Options {
        self.refereed_by(Arc::default())
    }

    /// Those that the compiler runs on the programs of `model`.
    pub fn for_programs(&self, library: &Library, model: &Graph) -> Result<ProgramPasses, Error> {
        Ok(ProgramPasses::new(library, model, self.choices())?)
    }

    fn refereed_by(&self, referee: Arc<InPlace>) -> rulec_optimize::Options {
        rulec_optimize::Options {
            referee: if self.options.no_verify || self.options.rules.is_empty() { None } else { Some(referee) },
            pipeline: self.options.pipeline.clone(),
            numerics: self.options.numerics,
            disabled: self.options.disabled.clone(),
            user_files: self.user_files.clone(),
            typical: self.options.typical.clone(),
            reading: self.reading.clone(),
            ..Default::default()
        }
    }

    pub fn run(&self, library: &Library, graph: Graph, purpose: Purpose) -> Result<(Graph, Report), Error> {
        let referee = Arc::new(InPlace::default());
        let options = self.refereed_by(referee.clone());
        let ops_before = count_ops(&graph);
        let mut dump = self.options.dump.as_ref().map(|folder| Dump::start(folder, library, &graph)).transpose()?;
        let mut observe = |pass: &PassReport, graph: &Graph| {
            dump.iter_mut().for_each(|dump| dump.add(&pass.name, &pass.to_string(), library, graph));
        };
        let optimize = || rulec_optimize::optimize(library, graph, &options, purpose, &mut observe);
        let optimized = with_deep_stack(optimize);
        // The dump is most wanted when a pass has failed.
        let dumped = dump.map_or(Ok(()), Dump::finish);
        let (graph, report) = optimized?;
        dumped?;
        let fired = report.fired().into_iter().map(|(rule, count)| (rule.to_string(), count)).collect();
        let ops_after = count_ops(&graph);
        let stopped = report.passes.iter().filter_map(|pass| Some((pass.name.to_string(), pass.stopped?))).collect();
        let warnings = [report.warnings, referee.take_warnings()].concat();
        Ok((graph, Report { ops_before, ops_after, fired, warnings, stopped }))
    }
}

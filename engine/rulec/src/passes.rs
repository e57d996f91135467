//! The choice of rules and passes.

use std::sync::Arc;

use rulec_dsl::{File, Library};
use rulec_formats::while_parsing_rules;
use rulec_ir::Graph;
use rulec_optimize::{PassReport, ProgramPasses, Purpose};
use rulec_session::with_deep_stack;
use rulec_verify::InPlace;

use crate::dump::Dump;
use crate::report::count_ops;
use crate::{Error, Options, Report};

#[derive(Clone)]
pub struct Passes {
    pub options: Options,
    pub user_files: Vec<File>,
}

impl Passes {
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
        let optimized = while_parsing_rules(library, || with_deep_stack(optimize));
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

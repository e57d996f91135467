//! The passes after `lower`, as the compiler runs them: on each program, just before it is fused.
//!
//! A model's own pipeline leaves its ops whole, since placement and plug-ins go by those, and some bodies are known only
//! in a run. Every program comes here afterwards, whether it is the whole model, a cluster, a section or a loop's body.

use std::sync::{Mutex, PoisonError};

use indexmap::IndexMap;
use rulec_dsl::Library;
use rulec_ir::{Graph, Name, Symbol};

use crate::error::Result;
use crate::log::Log;
use crate::lower::HasKernel;
use crate::passes::{Pass, Resolver};
use crate::pipeline::run_passes;
use crate::search::sizes::Sizes;
use crate::setting::{Options, Purpose, Setting};

pub struct ProgramPasses {
    options: Options,
    /// The places of the options' files among the user's, as a session may go on to a blank library.
    user_files: Vec<usize>,
    sizes: Sizes,
    fired: Mutex<IndexMap<Name, usize>>,
}

impl ProgramPasses {
    /// For the programs of `model`.
    pub fn new(library: &Library, model: &Graph, options: Options) -> Result<ProgramPasses> {
        let place = |file| library.user_files().iter().position(|known| known == file);
        let user_files = options.user_files.iter().filter_map(place).collect();
        Ok(ProgramPasses { user_files, sizes: Sizes::new(model, &options.typical)?, options, fired: Mutex::default() })
    }

    /// The options, with their files as `library` knows them.
    pub fn options(&self, library: &Library) -> Options {
        let user_files = self.user_files.iter().map(|&at| library.user_files()[at]).collect();
        Options { user_files, ..self.options.clone() }
    }

    /// Each rule that has fired so far, and how often.
    pub fn fired(&self) -> Vec<(Name, usize)> {
        self.fired.lock().unwrap_or_else(PoisonError::into_inner).clone().into_iter().collect()
    }

    /// Every op of `program` has a kernel, and so has every op of the result.
    pub fn run(&self, library: &Library, program: &Graph, purpose: Purpose, has_kernel: HasKernel) -> Result<Graph> {
        let options = self.options(library);
        let passes = Resolver { library, options: &options }.after_lower(purpose)?;
        let setting = Setting { has_kernel, ..Setting::new(library, purpose, &self.sizes, options.referee.as_deref()) };
        let run = |graph, passes: &[Pass]| run_passes(setting, graph, passes, &mut Log::default(), &mut |_, _| {});
        let (mut graph, report) = run(program.clone(), &passes)?;
        if !report.fired().is_empty() {
            // A replacement may be written in any ops.
            graph = run(graph, &[Pass::lower()])?.0;
            let without_kernel = |graph: &Graph| graph.ops().filter(|node| !has_kernel(graph, node)).count();
            if without_kernel(&graph) > without_kernel(program) {
                graph = program.clone();
            } else {
                let mut fired = self.fired.lock().unwrap_or_else(PoisonError::into_inner);
                report.fired().into_iter().for_each(|(rule, count)| *fired.entry(rule).or_default() += count);
            }
        }
        let given = options.typical.iter().map(|(name, _)| Symbol::Named(name.as_str().into()));
        graph.typical = given.map(|symbol| (symbol, self.sizes.bindings()[&symbol])).collect();
        Ok(graph)
    }
}

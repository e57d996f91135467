//! A model on a device, ready for any number of runs from any thread.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use rulec_dsl::{Evaluator, Library, bind_inputs};
use rulec_ir::{Bindings, Datum, Graph, OpError, refuse};

#[cfg(feature = "llvm")]
use crate::lazy::Lazy;
#[cfg(feature = "llvm")]
use crate::plan::Plans;
use crate::resources::Resources;
use crate::{Memory, Statistics, Timing, Unsupported, Variables, specialize, unsupported, with_deep_stack};

/// Rewrites and places a graph, at sizes that what was prepared does not cover.
pub type Optimizer = Box<dyn Fn(&Library, Graph) -> Result<Graph, OpError> + Send + Sync>;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub threads: usize,
    /// How many copies of the model share those threads.
    pub replicas: usize,
    /// What random ops draw from.
    pub seed: u64,
    /// Whether the graph means nothing where its facts fail, as with one that has been rewritten under them.
    pub requires_facts: bool,
}

pub struct Session {
    graph: Graph,
    requires_facts: bool,
    resources: Resources,
    #[cfg_attr(not(feature = "llvm"), expect(dead_code, reason = "there is only one"))]
    mode: Mode,
    variables: Option<Variables>,
    early_runs: AtomicUsize,
}

enum Mode {
    Reference,
    #[cfg(feature = "llvm")]
    Compiled(Box<Plans>),
    #[cfg(feature = "llvm")]
    Lazy(Lazy),
}

impl Session {
    /// Runs `graph` as it is, in the evaluator.
    pub fn reference(library: Library, graph: Graph, settings: Settings) -> Result<Session, OpError> {
        check_supported(&library, &graph)?;
        Ok(Session::new(library, graph, settings))
    }

    /// `plans` were made from `graph`.
    #[cfg(feature = "llvm")]
    pub fn compiled(library: Library, graph: Graph, plans: Plans, settings: Settings) -> Session {
        Session { mode: Mode::Compiled(plans.into()), ..Session::new(library, graph, settings) }
    }

    /// Answers with the evaluator until `compile`, which runs on another thread, has made plans from `graph`. If only
    /// a rule can make the graph run, it waits for them.
    #[cfg(feature = "llvm")]
    pub fn lazy(
        library: Library,
        graph: Graph,
        compile: impl FnOnce() -> Result<Plans, OpError> + Send + 'static,
        settings: Settings,
    ) -> Result<Session, OpError> {
        if check_supported(&library, &graph).is_err() {
            return Ok(Session::compiled(library, graph, compile()?, settings));
        }
        // Rehearsals have their own random numbers.
        let lazy = Lazy::start(Resources::new(library.clone(), !settings.seed).into(), graph.clone(), compile)?;
        Ok(Session { mode: Mode::Lazy(lazy), ..Session::new(library, graph, settings) })
    }

    fn new(library: Library, graph: Graph, settings: Settings) -> Session {
        let (resources, requires_facts) = (Resources::new(library, settings.seed), settings.requires_facts);
        Session { graph, requires_facts, resources, mode: Mode::Reference, variables: None, early_runs: 0.into() }
    }

    /// The session must have been made from the graph that came with `variables`.
    pub fn set_variables(&mut self, variables: Variables) {
        self.variables = Some(variables);
    }

    pub fn variables(&self) -> Option<&Variables> {
        self.variables.as_ref()
    }

    /// The graph as it was given, less the inputs and outputs that stand for variables.
    pub fn graph(&self) -> &Graph {
        self.variables.as_ref().map_or(&self.graph, Variables::interface)
    }

    /// Takes one value for each input of the graph, and adds to `profile` the time of each thing that it does.
    pub fn run(&self, mut data: Vec<Datum>, profile: Option<&mut Vec<Timing>>) -> Result<Vec<Datum>, OpError> {
        match &self.variables {
            Some(variables) => variables.around(&mut data, |data| self.exchange(data, profile))?,
            None => self.exchange(&mut data, profile)?,
        }
        Ok(data)
    }

    /// Puts the outputs in the place of the inputs, which an error leaves as they were.
    fn exchange(&self, data: &mut Vec<Datum>, profile: Option<&mut Vec<Timing>>) -> Result<(), OpError> {
        #[cfg(feature = "llvm")]
        if let Some(outcome) = self.plans()?.filter(|_| profile.is_none()).and_then(|plans| plans.offer(data)) {
            return outcome;
        }
        with_deep_stack(|| self.work_out(data, profile))
    }

    /// For a run that is more than one call of a program that is ready.
    fn work_out(&self, data: &mut Vec<Datum>, mut profile: Option<&mut Vec<Timing>>) -> Result<(), OpError> {
        let bindings = bind_inputs(&self.graph, data)?;
        if self.requires_facts {
            self.check_facts(&bindings)?;
        }
        #[cfg(feature = "llvm")]
        {
            let (inputs, profile, waits) =
                (|| data.clone(), profile.as_deref_mut(), !matches!(self.mode, Mode::Lazy(_)));
            let run =
                |plans: &Plans| plans.run(&self.resources, &self.graph, inputs(), bindings.clone(), profile, waits);
            if let Some(outputs) = self.plans()?.map(run).transpose()?.flatten() {
                *data = outputs;
                return Ok(());
            }
            if let Mode::Lazy(lazy) = &self.mode {
                lazy.request(data, &bindings);
                self.early_runs.fetch_add(1, Relaxed);
            }
        }
        let (library, start) = (self.resources.library(), Instant::now());
        *data = Evaluator::new(&library, self.resources.seed()).run(&self.graph, data.clone(), bindings)?;
        if let Some(profile) = &mut profile {
            profile.push(Timing { label: "evaluator".into(), flops: 0, bytes: 0, time: start.elapsed() });
        }
        Ok(())
    }

    #[cfg(feature = "llvm")]
    fn plans(&self) -> Result<Option<&Plans>, OpError> {
        match &self.mode {
            Mode::Reference => Ok(None),
            Mode::Compiled(plans) => Ok(Some(plans)),
            Mode::Lazy(lazy) => lazy.plans(),
        }
    }

    /// Until nothing is being compiled in the background.
    pub fn wait(&self) -> Result<(), OpError> {
        #[cfg(feature = "llvm")]
        if let Mode::Lazy(lazy) = &self.mode {
            lazy.wait()?;
        }
        Ok(())
    }

    fn check_facts(&self, bindings: &Bindings) -> Result<(), OpError> {
        let Some(fact) = self.graph.facts.broken_by(bindings) else { return Ok(()) };
        // A node that refuses these sizes explains more than the fact does.
        specialize(&self.resources.library(), &self.graph, bindings)?;
        let sizes: Vec<String> = bindings.iter().map(|(symbol, size)| format!("{symbol} = {size}")).collect();
        refuse!("the model requires `{fact}`, but the inputs have {}", sizes.join(", "))
    }

    pub fn statistics(&self) -> Statistics {
        let early_runs = self.early_runs.load(Relaxed);
        #[cfg(feature = "llvm")]
        if let Ok(Some(plans)) = self.plans() {
            return Statistics { early_runs, ..plans.machine.statistics() };
        }
        let evaluated = self.graph.ops().filter(|node| !node.results.iter().all(|info| info.dims().is_some()));
        Statistics { fallback_ops: evaluated.count(), early_runs, ..Statistics::default() }
    }

    /// One entry for each device that is open.
    pub fn memory(&self) -> Vec<Memory> {
        #[cfg(feature = "llvm")]
        if let Ok(Some(plans)) = self.plans() {
            return plans.machine.devices.memory();
        }
        vec![]
    }

    /// A line for each compilation since the last call, with its cause.
    pub fn take_compile_log(&self) -> Vec<String> {
        #[cfg(feature = "llvm")]
        if let Ok(Some(plans)) = self.plans() {
            return plans.machine.take_log();
        }
        vec![]
    }
}

pub(crate) fn check_supported(library: &Library, graph: &Graph) -> Result<(), OpError> {
    refuse_unsupported(&unsupported(library, graph))
}

pub(crate) fn refuse_unsupported(ops: &[Unsupported]) -> Result<(), OpError> {
    let ops: Vec<String> = ops.iter().map(ToString::to_string).collect();
    let advice = "an `op` item with a body, in a file given with `--rules`, makes an op run";
    match &ops[..] {
        [] => Ok(()),
        [op] => refuse!("unsupported op: {op}\n{advice}"),
        _ => refuse!("{} unsupported ops:\n  {}\n{advice}", ops.len(), ops.join("\n  ")),
    }
}

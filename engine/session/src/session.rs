//! A model on a device, ready for any number of runs from any thread.

use std::convert::identity;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use rulec_compile::check_supported;
use rulec_dsl::{Evaluator, Library, bind_inputs, specialize};
use rulec_ir::{Bindings, Datum, Graph, refuse};
use rulec_runtime::{Memory, Pool, Profile, Sharer, Timing};

use crate::error::SessionError;
use crate::lazy::Lazy;
use crate::programs::Programs;
use crate::resources::Resources;
use crate::sections::Statistics;
use crate::stack::with_deep_stack;
use crate::variables::Variables;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// What random ops draw from.
    pub seed: u64,
    /// Whether the graph means nothing where its facts fail, as with one that has been rewritten under them.
    pub requires_facts: bool,
}

pub struct Session {
    graph: Graph,
    requires_facts: bool,
    resources: Resources,
    mode: Mode,
    variables: Option<Variables>,
    early_runs: AtomicUsize,
}

enum Mode {
    Reference,
    Compiled(Box<Programs>),
    Lazy(Lazy),
}

impl Session {
    /// Runs `graph` as it is, in the evaluator.
    pub fn reference(library: Library, graph: Graph, settings: Settings) -> Result<Session, SessionError> {
        check_supported(&library, &graph)?;
        Ok(Session::new(library, graph, settings))
    }

    /// `programs` were made from `graph`.
    pub fn compiled(library: Library, graph: Graph, programs: Programs, settings: Settings) -> Session {
        Session {
            mode: Mode::Compiled(programs.seeded(settings.seed).into()),
            ..Session::new(library, graph, settings)
        }
    }

    /// Answers with the evaluator until `compile`, which runs on another thread, has made programs from `graph`. If only
    /// a rule can make the graph run, it waits for them.
    pub fn lazy(
        library: Library,
        graph: Graph,
        compile: impl FnOnce() -> Result<Programs, SessionError> + Send + 'static,
        settings: Settings,
    ) -> Result<Session, SessionError> {
        if check_supported(&library, &graph).is_err() {
            return Ok(Session::compiled(library, graph, compile()?, settings));
        }
        let compile = move || Ok(compile()?.seeded(settings.seed));
        // Rehearsals have their own random numbers.
        let lazy = Lazy::start(Resources::new(library.clone(), &graph, !settings.seed).into(), graph.clone(), compile)?;
        Ok(Session { mode: Mode::Lazy(lazy), ..Session::new(library, graph, settings) })
    }

    fn new(library: Library, graph: Graph, settings: Settings) -> Session {
        let (resources, requires_facts) = (Resources::new(library, &graph, settings.seed), settings.requires_facts);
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
    pub fn run(&self, data: Vec<Datum>, profile: Profile) -> Result<Vec<Datum>, SessionError> {
        self.run_keeping(data, &[], profile)
    }

    /// As [`Session::run`], but leaves where it was computed each output for which `staying` has true.
    pub fn run_keeping(
        &self,
        mut data: Vec<Datum>,
        staying: &[bool],
        profile: Profile,
    ) -> Result<Vec<Datum>, SessionError> {
        match &self.variables {
            Some(variables) if self.may_keep() => {
                // The variables are the last outputs.
                let mut staying = staying.to_vec();
                staying.resize(variables.interface().outputs.len(), false);
                staying.resize(self.graph.outputs.len(), true);
                variables.around(&mut data, Datum::into_resident, |data| self.exchange(data, &staying, profile))?
            }
            Some(variables) => variables.around(&mut data, identity, |data| self.exchange(data, &[], profile))?,
            None => self.exchange(&mut data, staying, profile)?,
        }
        Ok(data)
    }

    /// Whether what lasts from one run to the next had better be [resident](Datum::into_resident).
    pub fn may_keep(&self) -> bool {
        self.programs().ok().flatten().is_some_and(Programs::may_keep)
    }

    /// The program of a model whose runs are one call of it, if that can continue inputs where they lie.
    pub fn sharer(&self) -> Result<Option<(&dyn Sharer, &Pool)>, SessionError> {
        let programs = self.programs()?.filter(|_| self.variables.is_none());
        Ok(programs.and_then(|programs| Some((programs.sharer()?, &programs.machine.pool))))
    }

    /// Puts the outputs in the place of the inputs, which an error leaves as they were.
    fn exchange(&self, data: &mut Vec<Datum>, staying: &[bool], profile: Profile) -> Result<(), SessionError> {
        if let Some(outcome) = self.programs()?.filter(|_| profile.is_none()).and_then(|programs| programs.offer(data))
        {
            return Ok(outcome?);
        }
        let mut outputs = with_deep_stack(|| self.work_out(data, staying, profile))?;
        for (_, output) in outputs.iter_mut().enumerate().filter(|(at, _)| staying.get(*at) != Some(&true)) {
            output.fetch()?;
        }
        // A variable may be given an input as it is.
        outputs.iter_mut().skip(self.graph().outputs.len()).try_for_each(Datum::make_lasting)?;
        *data = outputs;
        Ok(())
    }

    /// For a run that is more than one call of a program that is ready.
    fn work_out(&self, data: &[Datum], staying: &[bool], mut profile: Profile) -> Result<Vec<Datum>, SessionError> {
        let bindings = bind_inputs(&self.graph, data)?;
        if self.requires_facts {
            self.check_facts(&bindings)?;
        }
        let lazy = if let Mode::Lazy(lazy) = &self.mode { Some(lazy) } else { None };
        let waits = !lazy.is_some_and(Lazy::has_worker);
        let run = |programs: &Programs| {
            let inputs = (data.to_vec(), bindings.clone());
            programs.run(&self.resources, &self.graph, inputs, staying, profile.as_deref_mut(), waits)
        };
        if let Some(outputs) = self.programs()?.map(run).transpose()?.flatten() {
            return Ok(outputs);
        }
        let data = data.iter().map(Datum::fetched).collect::<Result<Vec<_>, _>>()?;
        if let Some(lazy) = lazy {
            let abandoned = lazy.request(&data, &bindings);
            self.early_runs.fetch_add(1, Relaxed);
            return self.evaluate(data, bindings, profile).inspect_err(|_| abandoned.store(true, Relaxed));
        }
        self.evaluate(data, bindings, profile)
    }

    fn evaluate(&self, data: Vec<Datum>, bindings: Bindings, profile: Profile) -> Result<Vec<Datum>, SessionError> {
        let (library, start) = (self.resources.library(), Instant::now());
        let outputs = Evaluator::new(&library, self.resources.seed()).run(&self.graph, data, bindings)?;
        if let Some(profile) = profile {
            profile.push(Timing::new("evaluator".into(), [0, 0], start.elapsed()));
        }
        Ok(outputs)
    }

    fn programs(&self) -> Result<Option<&Programs>, SessionError> {
        match &self.mode {
            Mode::Reference => Ok(None),
            Mode::Compiled(programs) => Ok(Some(programs)),
            Mode::Lazy(lazy) => lazy.programs(),
        }
    }

    /// Until nothing is being compiled in the background.
    pub fn wait(&self) -> Result<(), SessionError> {
        if let Mode::Lazy(lazy) = &self.mode {
            lazy.wait()?;
        }
        Ok(())
    }

    fn check_facts(&self, bindings: &Bindings) -> Result<(), SessionError> {
        let Some(fact) = self.graph.facts.broken_by(bindings) else { return Ok(()) };
        // A node that refuses these sizes explains more than the fact does.
        specialize(&self.resources.library(), &self.graph, bindings)?;
        let sizes: Vec<String> = bindings.iter().map(|(symbol, size)| format!("{symbol} = {size}")).collect();
        refuse!(SessionError::Argument, "the model requires `{fact}`, but the inputs have {}", sizes.join(", "))
    }

    pub fn statistics(&self) -> Statistics {
        let early_runs = self.early_runs.load(Relaxed);
        if let Ok(Some(programs)) = self.programs() {
            return Statistics { early_runs, ..programs.machine.statistics() };
        }
        let evaluated = self.graph.ops().filter(|node| !node.results.iter().all(|info| info.dims().is_some()));
        Statistics { fallback_ops: evaluated.count(), early_runs, ..Statistics::default() }
    }

    /// One entry for each device that is open.
    pub fn memory(&self) -> Vec<Memory> {
        self.programs().ok().flatten().map_or(vec![], |programs| programs.machine.devices.memory())
    }

    /// A line for each compilation since the last call, with its cause.
    pub fn take_compile_log(&self) -> Vec<String> {
        self.programs().ok().flatten().map_or(vec![], |programs| programs.machine.take_log())
    }
}

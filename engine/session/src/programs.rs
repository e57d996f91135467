//! All that a session has compiled, and the choice among it for each run.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use itertools::Itertools;
use rulec_codegen::Image;
use rulec_compile::section::Outline;
use rulec_compile::{CompileError, check_supported, compile_whole, unsupported};
use rulec_dsl::{Library, specialize};
use rulec_ir::{Bindings, Datum, Facts, Graph, Node, Place};
use rulec_optimize::place::relabel;
use rulec_optimize::{Options, optimize};
use rulec_runtime::{Executable, Profile, RunError, Sharer};
use serde::{Deserialize, Serialize};

use crate::error::SessionError;
use crate::placement::Placement;
use crate::resources::Resources;
use crate::sections::{Context, Machine, Routine, Variants};

/// Each holds its own packed weights.
const MAX_SPECIALIZED: usize = 4;

/// As much of a session's work as needs no inputs, as plain data.
#[derive(Serialize, Deserialize)]
pub enum Prepared {
    /// For every size that satisfies the plan's facts.
    Whole(Box<Image>),
    /// An optimised graph, whose sections are compiled as runs reach them, and why it is not one program. It has no
    /// labels yet, since a plug-in may take other ops the next time.
    InSections(Graph, Option<String>),
}

impl Prepared {
    /// `optimized` is what the passes made of `original`.
    pub fn new(
        library: &Library,
        original: &Graph,
        mut optimized: Graph,
        placement: &Placement,
    ) -> Result<Prepared, SessionError> {
        if !placement.is_plain(library, &optimized)? {
            return Ok(Prepared::InSections(optimized, None));
        }
        relabel(&mut optimized, &|_| None);
        let target = placement.devices.target()?;
        match compile_whole(library, original, &optimized, &placement.devices.passes, &target)
            .and_then(|whole| Ok(target.emit(whole)?))
        {
            Ok(image) => Ok(Prepared::Whole(image.into())),
            Err(error @ CompileError::Unsupported(_)) => Err(error.into()),
            // Whatever else stands in the way, a run either gets round it or says more about it.
            Err(obstacle) => Ok(Prepared::InSections(optimized, Some(obstacle.to_string()))),
        }
    }
}

pub struct Programs {
    pub(crate) machine: Machine,
    /// For every size that satisfies its facts.
    general: General,
    /// Whether the whole model's plan has met data that it is not for.
    has_given_up: AtomicBool,
    /// For sizes that do not, with what it takes to make more. The one with no sizes is for such data.
    specialized: Variants<(Bindings, Routine)>,
    placement: Placement,
}

enum General {
    Whole(Box<dyn Executable>),
    InSections(Box<Routine>),
}

impl Programs {
    /// `prepared` was made with this `placement`, here or, if it `is_cached`, in an earlier session.
    pub fn new(
        library: &Library,
        (prepared, is_cached): (Prepared, bool),
        mut placement: Placement,
        threads: usize,
    ) -> Result<Programs, SessionError> {
        let machine = Machine::new(threads, placement.replicas.len(), placement.devices.clone());
        let general = match prepared {
            Prepared::Whole(image) => {
                let program = machine.devices.load(*image, &machine.pool)?;
                let origin = if is_cached { ", and found it in the cache" } else { "" };
                machine.count_compilation(program.launches());
                machine.log(format!("the whole model, {} kernels: the session opened{origin}", program.launches()));
                General::Whole(program)
            }
            Prepared::InSections(optimized, obstacle) => {
                let labelled = placement.label(library, optimized)?;
                let device = |node: &Node| Place::of(node).ok()?.device;
                let has_kernel = |node: &Node| device(node).is_some_and(|device| !machine.devices.compiles(device));
                let ops = unsupported(library, &labelled, &has_kernel);
                if !ops.is_empty() {
                    return Err(CompileError::Unsupported(ops).into());
                }
                if let Some(obstacle) = obstacle {
                    machine.log(format!(
                        "nothing yet, as the model is not one program: {}",
                        obstacle.split_whitespace().join(" ")
                    ));
                }
                General::InSections(Routine::new(Outline::of_model(labelled, machine.new_id())).into())
            }
        };
        // Later graphs have their sizes fixed, and so no batch to split and no symbols to be typical of.
        (placement.policy.typical, placement.replicas) = Default::default();
        let (has_given_up, specialized) = (false.into(), Variants::new(MAX_SPECIALIZED));
        Ok(Programs { machine, general, has_given_up, specialized, placement })
    }

    pub(crate) fn seeded(self, seed: u64) -> Programs {
        if let General::Whole(program) = &self.general {
            program.seed(seed);
        }
        self
    }

    /// The short way through a model that is one program. See [`Executable::offer`].
    pub(crate) fn offer(&self, data: &mut Vec<Datum>) -> Option<Result<(), RunError>> {
        let General::Whole(program) = &self.general else { return None };
        if self.has_given_up.load(Relaxed) {
            return None;
        }
        program.offer(&self.machine.pool, data).filter(|outcome| !matches!(outcome, Err(RunError::Unforeseen(_))))
    }

    /// Whether any of the model may run on a device that has memory of its own.
    pub(crate) fn may_keep(&self) -> bool {
        matches!(self.general, General::InSections(_)) || self.machine.devices.default.is_accelerator()
    }

    /// The model as one program, if that has joins.
    pub(crate) fn sharer(&self) -> Option<&dyn Sharer> {
        if let General::Whole(program) = &self.general { program.sharer() } else { None }
    }

    /// Unless it `waits`, it gives `None` where it would have to compile. Any output may be resident, and those that
    /// are `staying` had better be.
    pub(crate) fn run(
        &self,
        resources: &Resources,
        original: &Graph,
        (mut data, bindings): (Vec<Datum>, Bindings),
        staying: &[bool],
        profile: Profile,
        waits: bool,
    ) -> Result<Option<Vec<Datum>>, SessionError> {
        let mut context = Context::new(resources, &self.machine, profile);
        context.waits = waits;
        let hold = |facts: &Facts| facts.broken_by(&bindings).is_none();
        let outputs = match &self.general {
            General::Whole(program) if program.admits(&bindings) => {
                let profile = context.profile.as_deref_mut();
                match program.run_keeping(&self.machine.pool, &mut data, &bindings, staying, profile) {
                    Err(RunError::Unforeseen(cause)) => {
                        self.has_given_up.store(true, Relaxed);
                        self.run_in_sections(original, data, bindings, &cause, &mut context)
                    }
                    outcome => outcome.map(|()| data).map_err(SessionError::from),
                }
            }
            General::InSections(routine) if hold(&original.facts) && hold(&routine.outline.facts) => {
                routine.run(data, bindings, &mut context)
            }
            _ => self.run_specialized(original, data, bindings, &mut context),
        };
        match outputs {
            Err(error) if matches!(error.cause(), SessionError::NotCompiled) => Ok(None),
            outputs => outputs.map(Some),
        }
    }

    /// Compiles what a run on these inputs needs.
    pub(crate) fn rehearse(&self, resources: &Resources, original: &Graph, inputs: Vec<Datum>, bindings: Bindings) {
        let is_ready = matches!(&self.general, General::Whole(program) if program.admits(&bindings));
        if !is_ready || self.has_given_up.load(Relaxed) {
            // If the inputs are at fault, the evaluator has told their caller. If not, it goes on answering.
            if let Err(error) = self.run(resources, original, (inputs, bindings), &[], None, true) {
                self.machine.log(format!("nothing, after a run in the background failed: {error}"));
            }
        }
    }

    /// For data that the whole model's plan is not for. Sections either take it, or name the node that refuses it.
    fn run_in_sections(
        &self,
        original: &Graph,
        inputs: Vec<Datum>,
        sizes: Bindings,
        cause: &str,
        context: &mut Context,
    ) -> Result<Vec<Datum>, SessionError> {
        let admits = |(known, _): &(Bindings, Routine)| known.is_empty();
        let found = match self.specialized.find(&admits) {
            Some(found) => found,
            None => self.specialized.add(context, &admits, |_| {
                let routine = self.start_afresh(context.library(), original, &Bindings::new(), cause)?;
                Ok(((Bindings::new(), routine), false))
            })?,
        };
        if found.1.outline.facts.broken_by(&sizes).is_some() {
            return self.run_specialized(original, inputs, sizes, context);
        }
        found.1.run(inputs, sizes, context)
    }

    fn run_specialized(
        &self,
        original: &Graph,
        inputs: Vec<Datum>,
        sizes: Bindings,
        context: &mut Context,
    ) -> Result<Vec<Datum>, SessionError> {
        let admits = |(known, _): &(Bindings, Routine)| *known == sizes;
        let found = match self.specialized.find(&admits) {
            Some(found) => found,
            None if self.specialized.is_megamorphic() && check_supported(context.library(), original).is_ok() => {
                return Ok(context.evaluator().run(original, inputs, sizes)?);
            }
            None => self.specialized.add(context, &admits, |_| {
                let listed = sizes.iter().map(|(symbol, size)| format!("{symbol} = {size}")).join(", ");
                let broken = original.facts.broken_by(&sizes).map_or("a fact".into(), |fact| format!("`{fact}`"));
                let cause = format!("{listed} breaks {broken}");
                Ok(((sizes.clone(), self.start_afresh(context.library(), original, &sizes, &cause)?), true))
            })?,
        };
        found.1.run(inputs, sizes, context)
    }

    /// The rewrites may have relied on facts that do not hold, so this starts again from the graph before them.
    fn start_afresh(
        &self,
        library: &Library,
        original: &Graph,
        sizes: &Bindings,
        cause: &str,
    ) -> Result<Routine, SessionError> {
        let (start, fixed) = (Instant::now(), specialize(library, original, sizes)?);
        let passes = Options { typical: vec![], ..self.machine.devices.passes.options(library) };
        let (optimized, _) = optimize(library, fixed, &passes, self.placement.purpose(), &mut |_, _| {})?;
        let labelled = self.placement.label(library, optimized)?;
        self.machine.log(format!("the model afresh, in {} ms: {cause}", start.elapsed().as_millis()));
        Ok(Routine::new(Outline::of_model(labelled, self.machine.new_id())))
    }
}

//! From an optimised graph to compiled programs, and what runs between them.
//!
//! A [`routine`] runs one graph as a series of [`stage`]s. A stage is a run of nodes that can all be typed from what
//! is known when it starts; most models are a single one. [`scope`] decides how far a stage reaches and what it
//! relies on, [`lower`] turns its nodes into primitives, and [`cut`] groups those into [`step`]s.
//! A graph that was clustered has a label on each op, and a program never holds two labels.
//! A model that comes to one program is compiled [`whole`] before any run, and then needs none of those.

mod context;
mod cut;
mod fold;
mod lower;
mod order;
mod routine;
mod scope;
mod stage;
mod step;
mod variants;
mod wave;
mod whole;
mod widen;

use std::sync::Arc;
use std::time::Instant;

use rulec_dsl::{Evaluator, Library};
use rulec_ir::{Bindings, Datum, Facts, Graph, Node, OpError, Place};

use crate::resources::Resources;
use crate::session::refuse_unsupported;
use crate::unsupported::unsupported_but;
use crate::{Backend, Devices, Executable, Optimizer, Settings, Timing, specialize};
use context::{Context, Machine};
use routine::Routine;
use variants::Variants;
pub use whole::{Prepared, compile_whole};

/// Each holds its own packed weights.
const MAX_SPECIALIZED: usize = 4;

/// All that a session has compiled.
pub struct Plans {
    pub(crate) machine: Machine,
    optimize: Optimizer,
    /// For every size that satisfies its facts.
    general: General,
    /// For sizes that do not.
    specialized: Variants<(Bindings, Routine)>,
}

enum General {
    Whole(Box<dyn Executable>),
    Staged(Box<Routine>),
}

impl Plans {
    /// A whole program was made for the target of `backend`. A staged graph has labels on all its ops, or on none.
    pub fn new(
        library: &Library,
        prepared: Prepared,
        backend: &dyn Backend,
        optimize: Optimizer,
        devices: Arc<Devices>,
        settings: Settings,
    ) -> Result<Plans, OpError> {
        let machine = Machine::new(settings, devices);
        let general = match prepared {
            Prepared::Whole(image) => {
                let program = backend.load(*image, &machine.pool)?;
                machine.count_plan(program.launches());
                machine.log(format!("the whole model, {} kernels: the session opened", program.launches()));
                General::Whole(program)
            }
            Prepared::Staged(optimized) => {
                let device = |node: &Node| Place::of(node).ok()?.device;
                let has_kernel = |node: &Node| device(node).is_some_and(|device| !machine.devices.compiles(device));
                refuse_unsupported(&unsupported_but(library, &optimized, &has_kernel))?;
                General::Staged(Routine::of_model(optimized, machine.new_routine()).into())
            }
        };
        Ok(Plans { machine, optimize, general, specialized: Variants::new(MAX_SPECIALIZED) })
    }

    /// The short way through a model that is one program. See [`Executable::offer`].
    pub(crate) fn offer(&self, data: &mut Vec<Datum>) -> Option<Result<(), OpError>> {
        let General::Whole(program) = &self.general else { return None };
        program.offer(&self.machine.pool, data)
    }

    /// Unless it `waits`, it gives `None` where it would have to compile.
    pub(crate) fn run(
        &self,
        resources: &Resources,
        original: &Graph,
        inputs: Vec<Datum>,
        bindings: Bindings,
        profile: Option<&mut Vec<Timing>>,
        waits: bool,
    ) -> Result<Option<Vec<Datum>>, OpError> {
        let mut context = Context::new(resources, &self.machine, profile);
        context.waits = waits;
        let hold = |facts: &Facts| facts.broken_by(&bindings).is_none();
        let outputs = match &self.general {
            General::Whole(program) if program.admits(&bindings) => {
                step::launch(&**program, inputs, &bindings, &mut context)
            }
            General::Staged(routine) if hold(&original.facts) && hold(&routine.facts) => {
                routine.run(inputs, bindings, &mut context)
            }
            _ => self.run_specialized(original, inputs, bindings, &mut context),
        };
        if context.gave_up.get() { Ok(None) } else { outputs.map(Some) }
    }

    /// Compiles what a run on these inputs needs.
    pub(crate) fn rehearse(&self, resources: &Resources, original: &Graph, inputs: Vec<Datum>, bindings: Bindings) {
        if !matches!(&self.general, General::Whole(program) if program.admits(&bindings)) {
            // If the inputs are at fault, the evaluator has told their caller. If not, it goes on answering.
            if let Err(error) = self.run(resources, original, inputs, bindings, None, true) {
                self.machine.log(format!("nothing, after a run in the background failed: {error}"));
            }
        }
    }

    /// The rewrites relied on facts that these sizes break, so this starts again from the graph before them.
    fn run_specialized(
        &self,
        original: &Graph,
        inputs: Vec<Datum>,
        sizes: Bindings,
        context: &mut Context,
    ) -> Result<Vec<Datum>, OpError> {
        let admits = |(known, _): &(Bindings, Routine)| *known == sizes;
        let found = match self.specialized.find(&admits) {
            Some(found) => found,
            None if self.specialized.is_megamorphic() && crate::unsupported(context.library(), original).is_empty() => {
                return Evaluator::new(context.library(), context.resources.seed()).run(original, inputs, sizes);
            }
            None => self.specialized.add(context, &admits, |_| {
                let (library, start) = (context.library(), Instant::now());
                let optimized = (self.optimize)(library, specialize(library, original, &sizes)?)?;
                let listed = Vec::from_iter(sizes.iter().map(|(symbol, size)| format!("{symbol} = {size}"))).join(", ");
                let broken = original.facts.broken_by(&sizes).map_or("a fact".into(), |fact| format!("`{fact}`"));
                let time = start.elapsed().as_millis();
                self.machine.log(format!("the model afresh, in {time} ms: {listed} breaks {broken}"));
                Ok(((sizes.clone(), Routine::of_model(optimized, self.machine.new_routine())), true))
            })?,
        };
        found.1.run(inputs, sizes, context)
    }
}

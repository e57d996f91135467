//! The things that a section does: run a program, evaluate a node, or hand a node's regions to their routines.
//!
//! It is one recursion with `routine`.

use std::time::Instant;

use rulec_compile::section::Outline;
use rulec_dsl::Form;
use rulec_ir::{Bindings, Core, Datum, DeviceName, Graph, Host, Node, OpError, Region, Tensor, Value};
use rulec_runtime::{Executable, Timing};

use super::context::{Context, Machine};
use super::routine::Routine;
use crate::error::SessionError;

pub enum Step {
    Program {
        program: Box<dyn Executable>,
        device: DeviceName,
        /// For each result, whether it is left on the device.
        staying: Vec<bool>,
    },
    Evaluate(Node),
    /// A branch or a loop.
    Control {
        node: Node,
        core: Core,
        regions: Vec<(Region, Routine)>,
    },
    /// An op with a branch or a loop in its body.
    Body {
        node: Node,
        body: Routine,
    },
}

impl Step {
    /// For a node of `graph` that cannot be compiled. `control` is its meaning, if that has regions.
    pub fn of_node(graph: &Graph, node: &Node, control: Option<&Form>, machine: &Machine) -> Step {
        let constant = |value: Value| graph[value.node].as_constant().cloned();
        let nested = |graph: &Graph, constants: Vec<Option<Tensor>>| {
            Routine::new(Outline::nested(graph.clone(), constants.into_iter(), node.device, machine.new_id()))
        };
        match control {
            Some(Form::Body(body)) => {
                let body = nested(body, node.reads().map(constant).collect());
                Step::Body { node: node.clone(), body }
            }
            Some(Form::Primitive(core)) => {
                let (mut captures, mut regions) = (node.captures.iter().copied().map(constant), vec![]);
                for (_, region) in core.encode().1.regions() {
                    let mut constants = vec![None; region.parameters()];
                    constants.extend(captures.by_ref().take(region.captures));
                    regions.push((region.clone(), nested(&region.graph, constants)));
                }
                Step::Control { node: node.clone(), core: core.clone(), regions }
            }
            _ => Step::Evaluate(node.clone()),
        }
    }

    pub fn device(&self) -> DeviceName {
        if let Step::Program { device, .. } = self { *device } else { DeviceName::HOST }
    }

    /// Whether it may have a use for an operand that lies on `device`. A region may well run there.
    pub fn may_read_on(&self, device: DeviceName) -> bool {
        self.device() == device || matches!(self, Step::Control { .. } | Step::Body { .. })
    }

    /// Whether it keeps its place among all the others. One with regions may have effects, or have to compile.
    pub fn runs_alone(&self) -> bool {
        match self {
            Step::Program { .. } => false,
            Step::Evaluate(node) => node.effect,
            Step::Control { .. } | Step::Body { .. } => true,
        }
    }

    pub fn run(&self, mut data: Vec<Datum>, bindings: &Bindings, context: &mut Context) -> Outcome {
        let (node, results) = match self {
            Step::Program { program, staying, .. } => {
                let profile = context.profile.as_deref_mut();
                program.run_keeping(&context.machine.pool, &mut data, bindings, staying, profile)?;
                return Ok(data);
            }
            Step::Evaluate(node) => {
                let start = Instant::now();
                let results = evaluate(node, data, bindings, context);
                if let Some(profile) = &mut context.profile {
                    profile.push(Timing::new(format!("{} (evaluated)", node.op), [0, 0], start.elapsed()));
                }
                (node, results)
            }
            Step::Control { node, core, regions } => {
                (node, Caller { regions, bindings, context, failure: None }.primitive(node, core, data))
            }
            Step::Body { node, body } => (node, body.run(data, bindings.clone(), context)),
        };
        results.map_err(|error| SessionError::At(node.describe_source(), error.into()))
    }
}

type Outcome = Result<Vec<Datum>, SessionError>;

fn evaluate(node: &Node, mut reads: Vec<Datum>, bindings: &Bindings, context: &mut Context) -> Outcome {
    reads.iter_mut().try_for_each(Datum::fetch)?;
    // A random op draws from the session's counter, so that even one with a seed differs from run to run.
    if node.effect
        && let Ok(Some(core @ Core::Random { .. })) =
            Core::decode(node.op, &node.attrs.map_dims(&|dim| dim.bind(bindings)))
    {
        return Caller { regions: &[], bindings, context, failure: None }.primitive(node, &core, reads);
    }
    Ok(context.evaluator().node(node, reads, bindings)?)
}

/// Runs the regions of one node.
struct Caller<'a, 's> {
    regions: &'a [(Region, Routine)],
    bindings: &'a Bindings,
    context: &'a mut Context<'s>,
    /// Why a region failed, which the evaluator of the primitive has no type for. It is only told to stop.
    failure: Option<SessionError>,
}

impl Caller<'_, '_> {
    fn primitive(mut self, node: &Node, core: &Core, reads: Vec<Datum>) -> Outcome {
        let mut reads = reads.into_iter();
        let operands = Vec::from_iter(node.operands.iter().map(|operand| operand.and_then(|_| reads.next())));
        core.eval(&operands, reads.as_slice(), &mut self).map_err(|error| self.failure.unwrap_or(error.into()))
    }
}

impl Host for Caller<'_, '_> {
    fn run_region(&mut self, region: &Region, arguments: Vec<Datum>) -> Result<Vec<Datum>, OpError> {
        let mut routines = self.regions.iter().filter(|(known, _)| known == region);
        let (Some((_, routine)), None) = (routines.next(), routines.next()) else {
            // Both branches are one graph, perhaps with other constants captured, so the region cannot tell which.
            return self.context.evaluator().run(&region.graph, arguments, self.bindings.clone());
        };
        routine.run(arguments, self.bindings.clone(), self.context).map_err(|failure| {
            self.failure = Some(failure);
            OpError::Interrupted
        })
    }

    fn seed(&mut self) -> u64 {
        self.context.resources.seed()
    }

    fn draws(&mut self) -> u64 {
        self.context.machine.draws()
    }
}

//! The things that a stage does: run a program, evaluate a node, or hand a node's regions to their routines.

use std::time::Instant;

use rulec_dsl::{Evaluator, Form};
use rulec_ir::{Bindings, Core, Datum, DeviceName, Graph, Host, Node, OpError, Region, Value};

use super::context::{Context, Machine};
use super::routine::Routine;
use crate::{Executable, Timing};

pub enum Step {
    Program(Box<dyn Executable>, DeviceName),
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
        match control {
            Some(Form::Body(body)) => {
                let body = Routine::nested(body.clone(), node.reads().map(constant), node.device, machine);
                Step::Body { node: node.clone(), body }
            }
            Some(Form::Primitive(core)) => {
                let (mut captures, mut regions) = (node.captures.iter().copied().map(constant), vec![]);
                for (_, region) in core.encode().1.regions() {
                    let mut constants = vec![None; region.parameters()];
                    constants.extend(captures.by_ref().take(region.captures));
                    let routine =
                        Routine::nested(Graph::clone(&region.graph), constants.into_iter(), node.device, machine);
                    regions.push((region.clone(), routine));
                }
                Step::Control { node: node.clone(), core: core.clone(), regions }
            }
            _ => Step::Evaluate(node.clone()),
        }
    }

    pub fn device(&self) -> DeviceName {
        if let Step::Program(_, device) = self { *device } else { DeviceName::host() }
    }

    /// Whether it keeps its place among all the others. One with regions may have effects, or have to compile.
    pub fn runs_alone(&self) -> bool {
        match self {
            Step::Program(..) => false,
            Step::Evaluate(node) => node.effect,
            Step::Control { .. } | Step::Body { .. } => true,
        }
    }

    pub fn run(&self, reads: Vec<Datum>, bindings: &Bindings, context: &mut Context) -> Result<Vec<Datum>, OpError> {
        let (node, results) = match self {
            Step::Program(program, _) => return launch(&**program, reads, bindings, context),
            Step::Evaluate(node) => {
                let start = Instant::now();
                let results = evaluate(node, reads, bindings, context);
                if let Some(profile) = &mut context.profile {
                    let label = format!("{} (evaluated)", node.op);
                    profile.push(Timing { label, flops: 0, bytes: 0, time: start.elapsed() });
                }
                (node, results)
            }
            Step::Control { node, core, regions } => {
                (node, primitive(node, core, reads, &mut Caller { regions, bindings, context }))
            }
            Step::Body { node, body } => (node, body.run(reads, bindings.clone(), context)),
        };
        results.map_err(|error| OpError(format!("{}: {error}", node.describe())))
    }
}

pub fn launch(
    program: &dyn Executable,
    mut data: Vec<Datum>,
    bindings: &Bindings,
    context: &mut Context,
) -> Result<Vec<Datum>, OpError> {
    program.run(&context.machine.pool, &mut data, bindings, context.profile.as_deref_mut())?;
    Ok(data)
}

fn evaluate(node: &Node, reads: Vec<Datum>, bindings: &Bindings, context: &mut Context) -> Result<Vec<Datum>, OpError> {
    // A random op draws from the session's counter, so that even one with a seed differs from run to run.
    if node.effect
        && let Ok(Some(core @ Core::Random { .. })) =
            Core::decode(node.op, &node.attrs.map_dims(&|dim| dim.bind(bindings)))
    {
        return primitive(node, &core, reads, &mut Caller { regions: &[], bindings, context });
    }
    Evaluator::new(context.library(), context.resources.seed()).node(node, reads, bindings)
}

fn primitive(node: &Node, core: &Core, reads: Vec<Datum>, host: &mut dyn Host) -> Result<Vec<Datum>, OpError> {
    let mut reads = reads.into_iter();
    let operands: Vec<Option<Datum>> = node.operands.iter().map(|operand| operand.and_then(|_| reads.next())).collect();
    core.eval(&operands, reads.as_slice(), host)
}

/// Runs the regions of one node.
struct Caller<'a, 's> {
    regions: &'a [(Region, Routine)],
    bindings: &'a Bindings,
    context: &'a mut Context<'s>,
}

impl Host for Caller<'_, '_> {
    fn run_region(&mut self, region: &Region, arguments: Vec<Datum>) -> Result<Vec<Datum>, OpError> {
        let mut routines = self.regions.iter().filter(|(known, _)| known == region);
        match (routines.next(), routines.next()) {
            (Some((_, routine)), None) => routine.run(arguments, self.bindings.clone(), self.context),
            // Both branches are one graph, perhaps with other constants captured, so the region cannot tell which.
            _ => {
                let mut evaluator = Evaluator::new(self.context.library(), self.context.resources.seed());
                evaluator.run(&region.graph, arguments, self.bindings.clone())
            }
        }
    }

    fn seed(&mut self) -> u64 {
        self.context.resources.seed()
    }

    fn draws(&mut self) -> u64 {
        self.context.machine.draws()
    }
}

//! Walks the nodes that a result needs, through calls.

use std::rc::Rc;

use indexmap::IndexMap;
use rulec_dsl::Library;
use rulec_ir::{Graph, NodeName, refuse};
use rustc_hash::{FxHashMap, FxHashSet};

use super::body::{Body, Port};
use super::dataflow::Dataflow;
use super::frame::{Frames, Local, Variable, VariableId};
use crate::tensorflow::messages::{Checkpoint, FunctionDef, GraphDef};
use crate::{Error, Result};

/// How deep calls and control flow may lie within each other.
const MAX_DEPTH: usize = 64;
/// How many nodes a model may expand to. A few small functions can expand to billions.
const MAX_STEPS: usize = 4_000_000;

/// What an edge of a TensorFlow graph carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Item {
    Tensor(Local),
    /// A tensor list. If nothing has written it, the shape of its elements may still be open.
    List {
        rows: Local,
        is_blank: bool,
        /// The shape that it was made with, if that is known. `rows` cannot tell an open size from 0.
        element_shape: Option<Local>,
    },
    /// A resource, or a reference.
    Handle(VariableId),
    /// An `Identity` of a reference, which in TensorFlow shares the variable's memory.
    Snapshot(Local, VariableId),
}

impl Item {
    pub fn element_shape(self) -> Option<Local> {
        if let Item::List { element_shape, .. } = self { element_shape } else { None }
    }

    /// A plain tensor, unless something is known of it as a list.
    pub fn of(rows: Local, is_blank: bool, element_shape: Option<Local>) -> Item {
        if is_blank || element_shape.is_some() {
            Item::List { rows, is_blank, element_shape }
        } else {
            Item::Tensor(rows)
        }
    }
}

pub struct Program<'g> {
    pub body: Body<'g>,
    pub flow: Dataflow,
}

impl<'g> Program<'g> {
    pub fn new(body: Body<'g>) -> Result<Rc<Program<'g>>> {
        Ok(Rc::new(Program { flow: Dataflow::of(&body)?, body }))
    }
}

/// One run of a graph or a function.
pub struct Scope<'g> {
    pub program: Rc<Program<'g>>,
    /// What the names of its nodes start with.
    pub prefix: String,
    /// For the nodes that have none of their own.
    pub device: &'g str,
    /// Ports that the caller gives, whether or not their nodes run.
    pub fed: FxHashMap<Port, Item>,
    /// The results of the nodes that have run, in that order.
    done: IndexMap<usize, Vec<Option<Item>>>,
}

impl<'g> Scope<'g> {
    pub fn new(program: Rc<Program<'g>>) -> Scope<'g> {
        Scope { program, prefix: String::new(), device: "", fed: FxHashMap::default(), done: IndexMap::new() }
    }

    pub fn define(&mut self, node: usize, results: impl IntoIterator<Item = Item>) {
        self.done.insert(node, results.into_iter().map(Some).collect());
    }

    pub fn get(&self, port: Port) -> Result<Item> {
        let computed = || *self.done.get(&port.node)?.get(port.index)?;
        let missing =
            || self.program.body.steps[port.node].blame(Error::Invalid(format!("it has no result {}", port.index)));
        self.fed.get(&port).copied().or_else(computed).ok_or_else(missing)
    }

    /// Forgets afterwards what `work` ran, because that belongs to one side of a branch or one trip of a loop.
    pub fn briefly<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let mark = self.done.len();
        let result = work(self);
        self.done.truncate(mark);
        result
    }

    fn is_due(&self, node: usize) -> bool {
        let is_fed = self.program.body.steps[node].kind() == "Placeholder" && self.fed.contains_key(&Port::first(node));
        !is_fed && !self.done.contains_key(&node)
    }

    fn due(&self, ports: &[Port], nodes: &[usize]) -> Vec<usize> {
        let unfed = ports.iter().filter(|port| !self.fed.contains_key(port)).map(|port| port.node);
        unfed.chain(nodes.iter().copied()).filter(|&node| self.is_due(node)).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The code that runs once, when a session opens.
    Startup,
    Serving,
}

pub struct Importer<'g> {
    pub library: &'g Library,
    pub frames: Frames<'g>,
    pub phase: Phase,
    pub variables: IndexMap<String, Variable>,
    pub checkpoint: Option<&'g Checkpoint>,
    /// The names of the tensors that were taken from it.
    pub restored: Vec<String>,
    /// The variables that a run may change.
    pub mutable: FxHashSet<VariableId>,
    functions: FxHashMap<&'g str, &'g FunctionDef>,
    programs: FxHashMap<&'g str, Rc<Program<'g>>>,
    depth: usize,
    steps: usize,
}

impl<'g> Importer<'g> {
    pub fn new(library: &'g Library, source: &'g GraphDef, graph: Graph, assuming: bool) -> Importer<'g> {
        let functions = source.library.iter().flat_map(|library| &library.function);
        Importer {
            library,
            frames: Frames::new(library, graph, assuming),
            phase: Phase::Startup,
            variables: IndexMap::new(),
            checkpoint: None,
            restored: vec![],
            mutable: FxHashSet::default(),
            functions: functions.map(|function| (&*function.signature.name, function)).collect(),
            programs: FxHashMap::default(),
            depth: 0,
            steps: 0,
        }
    }

    /// Adds what `ports` and `effects` need and the scope has not run yet. Gives the items at `ports`.
    pub fn run(&mut self, scope: &mut Scope<'g>, ports: &[Port], effects: &[usize]) -> Result<Vec<Item>> {
        if self.depth == MAX_DEPTH {
            refuse!(
                Error::Limit,
                "calls and control flow are nested more than {MAX_DEPTH} deep, or a function calls itself"
            );
        }
        let program = scope.program.clone();
        let order = program.body.ordered(scope.due(ports, effects), |node| match program.flow.needs(node) {
            Some(needs) => scope.due(&[], needs),
            None => scope.due(&program.body.steps[node].inputs, &program.body.steps[node].controls),
        })?;
        self.steps += order.len();
        if self.steps > MAX_STEPS {
            refuse!(Error::Limit, "the model's functions and loops expand to more than {MAX_STEPS} nodes");
        }
        self.depth += 1;
        for node in order {
            // The first node that ends a branch or a loop gives the others their results too.
            if scope.is_due(node) {
                let results = self.add_step(scope, node)?;
                scope.done.entry(node).or_insert(results);
            }
        }
        self.depth -= 1;
        ports.iter().map(|&port| scope.get(port)).collect()
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.functions.contains_key(name)
    }

    pub fn function(&mut self, name: &str) -> Result<Rc<Program<'g>>> {
        let Some((&name, &function)) = self.functions.get_key_value(name) else {
            refuse!("the model has no function `{name}`");
        };
        if let Some(program) = self.programs.get(name) {
            return Ok(program.clone());
        }
        let program = Body::of_function(self.library, function).and_then(Program::new);
        let program = program.map_err(|error| error.about(format!("in the function `{name}`")))?;
        self.programs.insert(name, program.clone());
        Ok(program)
    }

    /// Inlines a function.
    pub fn call(&mut self, site: &Site<'g>, program: &Rc<Program<'g>>, items: &[Item]) -> Result<Vec<Item>> {
        let body = &program.body;
        if items.len() != body.arguments {
            return Err(site.fault(format!("its function takes {} arguments, not {}", body.arguments, items.len())));
        }
        let mut scope = Scope { prefix: format!("{}/", site.name), device: site.device, ..Scope::new(program.clone()) };
        items.iter().enumerate().for_each(|(node, &item)| scope.define(node, [item]));
        self.run(&mut scope, &body.results, &body.effects)
    }
}

/// One node of the model, in one call.
pub struct Site<'g> {
    pub name: String,
    pub op: &'g str,
    pub device: &'g str,
}

impl Site<'_> {
    pub fn describe(&self) -> NodeName {
        NodeName { name: Some(self.name.as_str().into()), op: self.op.into() }
    }

    pub fn blame(&self, error: Error) -> Error {
        error.at(self.describe())
    }

    pub fn fault(&self, message: impl Into<String>) -> Error {
        self.blame(Error::Invalid(message.into()))
    }
}

//! The nodes of a graph or a function, with their edges resolved.

use std::sync::LazyLock;

use itertools::Itertools;
use rulec_dsl::ast::{ExprKind, OpItem};
use rulec_dsl::{Library, Trait, nearest};
use rulec_ir::{Name, NodeName, refuse};
use rustc_hash::FxHashMap;

use crate::order::needs_first;
use crate::tensorflow::messages::{FunctionDef, NodeDef};
use crate::{Error, Result};

/// No op has more results, and a file must not be able to ask for a table of any size.
pub const MAX_RESULTS: usize = 1 << 20;

/// What stands for each argument of a function.
static ARGUMENT: LazyLock<NodeDef> = LazyLock::new(|| NodeDef { op: "_Arg".into(), ..NodeDef::default() });

/// One result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Port {
    pub node: usize,
    pub index: usize,
}

impl Port {
    pub fn first(node: usize) -> Port {
        Port { node, index: 0 }
    }
}

pub struct Step<'g> {
    pub def: &'g NodeDef,
    pub inputs: Vec<Port>,
    /// The nodes that must run first.
    pub controls: Vec<usize>,
    /// The results that something reads, in any order.
    pub used: Vec<usize>,
}

impl Step<'_> {
    /// Dataflow ops have a twin for references, which means the same here.
    pub fn kind(&self) -> &str {
        match self.def.op.strip_prefix("Ref") {
            Some(plain @ ("Switch" | "Merge" | "Enter" | "Exit" | "NextIteration")) => plain,
            _ => &self.def.op,
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().map(|port| port.node).chain(self.controls.iter().copied())
    }

    pub fn blame(&self, error: Error) -> Error {
        error.at(NodeName { name: Some(self.def.name.as_str().into()), op: self.def.op.as_str().into() })
    }
}

pub struct Body<'g> {
    /// A function's arguments come first.
    pub steps: Vec<Step<'g>>,
    pub arguments: usize,
    pub results: Vec<Port>,
    /// The nodes that a call must run, whether or not a result needs them.
    pub effects: Vec<usize>,
    by_name: FxHashMap<&'g str, usize>,
}

/// Ends a message about a name that is none of the `known` ones.
pub fn hint<'k>(name: &str, known: impl Iterator<Item = &'k str>) -> String {
    nearest(name, known).map(|near| format!("; did you mean `{near}`?")).unwrap_or_default()
}

pub fn library_name(op: &str) -> Name {
    Name::from(&format!("tf.{op}"))
}

impl<'g> Body<'g> {
    pub fn of_graph(library: &Library, nodes: &'g [NodeDef]) -> Result<Body<'g>> {
        Body::new(library, &[], nodes)
    }

    pub fn of_function(library: &Library, function: &'g FunctionDef) -> Result<Body<'g>> {
        let arguments: Vec<&str> = function.signature.input_arg.iter().map(|argument| &*argument.name).collect();
        let mut body = Body::new(library, &arguments, &function.node_def)?;
        for name in function.signature.output_arg.iter().map(|result| &result.name) {
            let Some(text) = function.ret.get(name) else { refuse!("nothing gives its result `{name}`") };
            let port = body.use_port(library, text)?;
            body.results.push(port);
        }
        body.effects = function.control_ret.values().map(|name| body.find(name)).collect::<Result<_, _>>()?;
        Ok(body)
    }

    fn new(library: &Library, arguments: &[&'g str], nodes: &'g [NodeDef]) -> Result<Body<'g>> {
        let (steps, by_name) = (vec![], FxHashMap::default());
        let mut body = Body { steps, arguments: arguments.len(), results: vec![], effects: vec![], by_name };
        let named = arguments.iter().map(|name| (*name, &*ARGUMENT)).chain(nodes.iter().map(|def| (&*def.name, def)));
        for (name, def) in named {
            if body.by_name.insert(name, body.steps.len()).is_some() {
                refuse!("two nodes are both called `{name}`");
            }
            body.steps.push(Step { def, inputs: vec![], controls: vec![], used: vec![] });
        }
        for at in 0..body.steps.len() {
            for input in &body.steps[at].def.input {
                let added = match input.strip_prefix('^') {
                    Some(name) => body.find(name).map(|node| body.steps[at].controls.push(node)),
                    None => body.use_port(library, input).map(|port| body.steps[at].inputs.push(port)),
                };
                added.map_err(|error| body.steps[at].blame(error))?;
            }
        }
        Ok(body)
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        match self.by_name.get(name) {
            Some(&node) => Ok(node),
            None => refuse!(
                Error::Invalid,
                "there is no node `{name}`{}",
                hint(name, self.steps.iter().map(|step| &*step.def.name))
            ),
        }
    }

    /// Resolves `node`, `node:index` or, in a function, `node:result:index`, and notes that it is read.
    pub fn use_port(&mut self, library: &Library, text: &str) -> Result<Port> {
        let mut parts = text.splitn(3, ':');
        let node = self.find(parts.next().unwrap_or_default())?;
        let (first, index) = match (parts.next(), parts.next()) {
            (Some(result), Some(index)) => (result_position(library, &self.steps[node], result)?, index),
            (index, _) => (0, index.unwrap_or("0")),
        };
        let Some(index) = index.parse::<usize>().ok().filter(|&index| index < MAX_RESULTS) else {
            refuse!("`{text}` is not the name of a tensor");
        };
        self.steps[node].used.push(first + index);
        Ok(Port { node, index: first + index })
    }

    /// Where `port` comes from, by way of any `Identity` nodes.
    pub fn behind_identities(&self, mut port: Port) -> Port {
        // A malformed graph may have a cycle of them.
        for _ in 0..self.steps.len() {
            match (self.steps[port.node].kind(), &self.steps[port.node].inputs[..]) {
                ("Identity", [input]) => port = *input,
                _ => break,
            }
        }
        port
    }

    /// The nodes of `roots` and those that they need, each after what it needs and otherwise in the file's order.
    pub fn ordered(
        &self,
        roots: impl IntoIterator<Item = usize>,
        needs: impl Fn(usize) -> Vec<usize>,
    ) -> Result<Vec<usize>> {
        let (mut pending, mut all): (Vec<usize>, _) = (roots.into_iter().collect(), FxHashMap::default());
        while let Some(node) = pending.pop() {
            all.entry(node).or_insert_with(|| needs(node).into_iter().inspect(|&need| pending.push(need)).collect());
        }
        let all: FxHashMap<usize, Vec<usize>> = all;
        needs_first(all.keys().copied().sorted().collect(), |node| all[&node].clone())
            .map_err(|node| self.steps[node].blame(Error::Invalid("it depends on itself".into())))
    }
}

/// A function names a result, where a graph numbers it. An op with several lists their names as its `results`.
fn result_position(library: &Library, step: &Step, name: &str) -> Result<usize> {
    let names = match (step.kind(), library.op(library_name(&step.def.op))) {
        ("Switch", _) => vec!["output_false", "output_true"],
        ("Merge", _) => vec!["output", "value_index"],
        (_, Some((_, op))) if op.results.len() > 1 && !op.has_trait(Trait::Updating) => result_names(op),
        _ => return Ok(0),
    };
    names.iter().position(|known| *known == name).ok_or_else(|| {
        Error::Invalid(format!("`{name}` is not among the names in the `results` attribute of `tf.{}`", step.def.op))
    })
}

fn result_names(op: &OpItem) -> Vec<&str> {
    let Some(ExprKind::List(items)) = op.attr("results".into()).and_then(|param| Some(&param.default.as_ref()?.kind))
    else {
        return vec![];
    };
    items.iter().filter_map(|item| if let ExprKind::Str(name) = &item.kind { Some(&**name) } else { None }).collect()
}

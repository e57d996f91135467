//! A graph's inputs, initializers and outputs.

use indexmap::IndexMap;
use itertools::Itertools;
use rulec_ir::{Dim, Graph, MAX_DIM, Node, Type, refuse};
use rustc_hash::FxHashMap;

use super::scope::Scope;
use crate::dims::namesake;
use crate::onnx::envelope::IR_WITH_DEFAULTS;
use crate::onnx::{self, Dimension, Envelope, ValueInfo, ValueType, types};
use crate::{Error, ReadOptions, Result, Use};

/// The dimensions of the model's inputs that its file leaves open.
pub struct Sizes<'m> {
    /// By input and axis.
    names: FxHashMap<(&'m str, usize), String>,
    /// The size that the user chose for each name, if any.
    chosen: IndexMap<String, Option<usize>>,
}

impl<'m> Sizes<'m> {
    pub fn new(graph: &'m onnx::Graph, options: &ReadOptions) -> Result<Sizes<'m>> {
        let open = graph.inputs.iter().flat_map(|input| {
            let axes = shape_of(&input.ty).iter().enumerate().filter(|(_, size)| types::fixed(size).is_none());
            axes.map(|(axis, size)| (&*input.name, axis, given_name(size)))
        });
        let is_chosen = |name: &str| options.dims.iter().any(|(chosen, _)| chosen == name);
        let is_meant = |name: &&str| is_chosen(name) || !is_placeholder(name);
        let open = open.map(|(input, axis, name)| (input, axis, name.filter(is_meant)));
        let mut chosen: IndexMap<String, Option<usize>> =
            open.clone().filter_map(|(.., name)| Some((name?.into(), None))).collect();
        let (mut names, mut counts) = (FxHashMap::default(), FxHashMap::<&str, usize>::default());
        for (input, axis, name) in open {
            // Runtimes never compare axes of one name. A session can check that they are equal, but not a file.
            let apart = name.filter(|name| options.purpose == Use::Saving && !is_chosen(name)).and_then(|name| {
                let count = counts.entry(name).or_default();
                loop {
                    *count += 1;
                    match namesake(name, *count) {
                        _ if *count == 1 => return None,
                        symbol if !chosen.contains_key(&symbol) => return Some(symbol),
                        _ => {}
                    }
                }
            });
            let name = apart.or(name.map(String::from)).unwrap_or_else(|| {
                let mut name = format!("{input}_dim{axis}");
                while chosen.insert(name.clone(), None).is_some() {
                    name.push('_');
                }
                name
            });
            names.insert((input, axis), name);
        }
        for (name, size) in &options.dims {
            match chosen.get_mut(name) {
                Some(_) if *size > MAX_DIM as usize => {
                    refuse!(Error::Argument, "`{name}` cannot be {size}, only up to {MAX_DIM}")
                }
                Some(slot) => *slot = Some(*size),
                None if names.is_empty() => {
                    refuse!(Error::Argument, "the model has no dimension `{name}`; all its sizes are fixed")
                }
                None => refuse!(
                    Error::Argument,
                    "the model has no dimension `{name}`; it has `{}`",
                    chosen.keys().join("`, `")
                ),
            }
        }
        Ok(Sizes { names, chosen })
    }

    pub fn type_of(&self, input: &ValueInfo) -> Type {
        types::read(&input.ty, |axis, size| match self.names.get(&(&*input.name, axis)) {
            Some(name) if let Some(&Some(size)) = self.chosen.get(name) => Dim::from(size as i64),
            Some(name) => Dim::named(name),
            None => types::fixed(size).expect("a size with no name is fixed"),
        })
    }

    /// Writes the chosen sizes into the model's interface.
    pub fn apply(&self, envelope: &mut Envelope, graph: &Graph) {
        if self.chosen.values().all(Option::is_none) {
            return;
        }
        for input in &mut envelope.inputs {
            let ty = self.type_of(input);
            fix_sizes(&mut input.ty, &ty);
        }
        // The name of an output's dimension proves nothing, so its size is the one that was inferred.
        for (output, value) in envelope.outputs.iter_mut().zip(graph.output_values()) {
            fix_sizes(&mut output.ty, &graph[value].ty);
        }
    }
}

fn shape_of(ty: &ValueType) -> &[Dimension] {
    if let ValueType::Tensor { shape: Some(shape), .. } = ty { shape } else { &[] }
}

/// Some exporters write `?` or `-1` as the name of every size that they do not know.
fn given_name(size: &Dimension) -> Option<&str> {
    match size {
        Dimension::Named(name) if !matches!(&**name, "" | "?") && !name.parse().is_ok_and(i64::is_negative) => {
            Some(name)
        }
        _ => None,
    }
}

/// What converters make of a missing name.
fn is_placeholder(name: &str) -> bool {
    ["none", "null", "unk", "unknown", "dynamic", "*", "_"].contains(&&*name.to_lowercase())
}

fn fix_sizes(declared: &mut ValueType, known: &Type) {
    if let (ValueType::Tensor { shape: Some(shape), .. }, Type::Tensor(known)) = (declared, known)
        && shape.len() == known.rank()
    {
        for (size, known) in shape.iter_mut().zip(known.shape.iter()) {
            if let (Dimension::Named(_) | Dimension::Unnamed, Some(known)) = (&size, known.as_usize()) {
                *size = Dimension::Fixed(known);
            }
        }
    }
}

/// Adds the inputs and the initializers.
pub fn add_leaves<'a>(
    graph: &mut Graph,
    scope: &mut Scope<'a>,
    source: &'a onnx::Graph,
    ir_version: i64,
    mut type_of: impl FnMut(&mut Graph, &ValueInfo) -> Type,
) -> Result<()> {
    let mut stored = FxHashMap::default();
    for initializer in &source.initializers {
        if stored.insert(&*initializer.name, initializer).is_some() {
            refuse!("`{}` is defined twice", initializer.name);
        }
    }
    for input in &source.inputs {
        if ir_version < IR_WITH_DEFAULTS && stored.contains_key(&*input.name) {
            continue;
        }
        let ty = type_of(graph, input);
        let value = graph.add_input(scope.full_name(&input.name), ty.into());
        scope.define(&input.name, Some(value))?;
        if let (Some(default), Some(added)) = (stored.remove(&*input.name), graph.inputs.last_mut()) {
            added.default = Some(default.tensor.clone());
            graph.nodes[value.node.index()].origin.notes = default.metadata.clone();
        }
    }
    for initializer in source.initializers.iter().filter(|initializer| stored.contains_key(&*initializer.name)) {
        let mut node = Node::constant(initializer.tensor.clone());
        node.origin.results = vec![scope.full_name(&initializer.name)];
        node.origin.notes = initializer.metadata.clone();
        scope.define(&initializer.name, Some(graph.push(node).result(0)))?;
    }
    Ok(())
}

pub fn add_outputs(graph: &mut Graph, scope: &Scope, source: &onnx::Graph) -> Result<()> {
    for output in &source.outputs {
        let Ok(Some(value)) = scope.get(&output.name) else { refuse!("the output `{}` is not defined", output.name) };
        graph.add_output(scope.full_name(&output.name), value);
    }
    Ok(())
}

//! A model's inputs, outputs and start-up code: those of a signature, or those that a GraphDef's shape suggests.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use itertools::Itertools;
use rulec_dsl::{Library, Trait};
use rulec_ir::{Facts, Graph, Tensor, Type, refuse};
use rustc_hash::FxHashSet;

use super::attribute;
use super::body::{Body, Port, Step, hint, library_name};
use super::importer::{Importer, Item, Phase, Program, Scope, Site};
use crate::dims::in_rounds;
use crate::tensorflow::messages::{self, Checkpoint, GraphDef, MetaGraphDef, Shape};
use crate::{Error, Files, ReadOptions, Result};

const DEFAULT_SIGNATURE: &str = "serving_default";
/// Where a SavedModel names the op that runs after its checkpoint is restored: a signature, or else a collection.
const INIT_SIGNATURE: &str = "__saved_model_init_op";
const INIT_COLLECTIONS: [&str; 2] = ["saved_model_main_op", "legacy_init_op"];
/// What `global_variables_initializer` calls its node.
const DEFAULT_INITIALIZER: &str = "init";
/// The prefix of a SavedModel's checkpoint, from its folder.
const CHECKPOINT: &str = "variables/variables";

/// Ops that a graph has for their effects, so that it has no output where nothing reads them.
const COMMANDS: [&str; 6] = ["NoOp", "Assert", "Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints"];

/// A checkpoint, and those of its tensors that loading did not read, so that a session can do it in the background.
/// They are the first values of the variables that runs change.
#[derive(Clone, Default)]
pub struct Unverified(Option<Arc<(Checkpoint, Vec<String>)>>);

impl Unverified {
    pub fn verify(&self, name: &str) -> Result<()> {
        self.0.iter().try_for_each(|held| held.0.verify(name))
    }

    pub fn verify_all(&self, except: &[&str]) -> Result<()> {
        let names = self.0.iter().flat_map(|held| &held.1);
        names.filter(|name| !except.contains(&name.as_str())).try_for_each(|name| self.verify(name))
    }
}

/// What any [`Interface`] is built over.
struct Model<'g> {
    library: &'g Library,
    source: &'g GraphDef,
    program: Rc<Program<'g>>,
    assuming: bool,
}

#[derive(Default)]
struct Interface {
    inputs: Vec<(String, Port, Type)>,
    outputs: Vec<(String, Port)>,
    effects: Vec<usize>,
    /// Nodes to run once, in turn.
    startup: Vec<usize>,
    /// The tensor that tells the start-up code where the checkpoint is.
    filename: Option<Port>,
}

pub fn import_saved_model(
    library: &Library,
    files: &Files,
    model: &MetaGraphDef,
    folder: &Path,
    options: &ReadOptions,
) -> Result<(Graph, Unverified)> {
    if !options.feeds.is_empty() || !options.fetches.is_empty() || options.initializer.is_some() {
        refuse!(
            Error::Argument,
            "`--feed`, `--fetch` and `--initializer` are for a GraphDef; a SavedModel has `--signature`"
        );
    }
    let Some(source) = &model.graph_def else { refuse!("the model has no graph") };
    let mut body = Body::of_graph(library, &source.node)?;
    let name = choose_signature(model, options.signature.as_deref())?;
    let mut interface =
        signature(library, &mut body, model, name).map_err(|error| error.about(format!("the signature `{name}`")))?;

    let mut checkpoint = None;
    if let Some(saver) = model.saver_def.as_ref().filter(|saver| !saver.restore_op_name.is_empty()) {
        let has_variables = body.steps.iter().any(|step| library.op_is(library_name(&step.def.op), Trait::Declaring));
        if has_variables {
            checkpoint = Some(Checkpoint::open(files, &folder.join(CHECKPOINT))?);
            interface.filename = Some(body.use_port(library, &saver.filename_tensor_name)?);
            interface.startup.push(body.use_port(library, &saver.restore_op_name)?.node);
        }
    }
    let signed = model.signature_def.get(INIT_SIGNATURE).into_iter().flat_map(|signature| signature.outputs.values());
    let collected = INIT_COLLECTIONS.iter().filter_map(|name| model.collection_def.get(*name)?.node_list.as_ref());
    if let Some(name) = signed.map(|tensor| &tensor.name).chain(collected.flat_map(|list| &list.value)).next() {
        let port = body.use_port(library, name).map_err(|error| error.about("the start-up code".into()))?;
        interface.startup.push(port.node);
    }
    let model = Model { library, source, program: Program::new(body)?, assuming: options.assuming() };
    let (graph, deferred) = build(&model, &interface, checkpoint.as_ref())?;
    Ok((graph, Unverified(checkpoint.map(|checkpoint| Arc::new((checkpoint, deferred))))))
}

fn choose_signature<'m>(model: &'m MetaGraphDef, wanted: Option<&'m str>) -> Result<&'m str> {
    let names = model.signature_def.keys().map(String::as_str).filter(|name| *name != INIT_SIGNATURE).collect_vec();
    let listed = names.iter().map(|name| format!("`{name}`")).join(", ");
    match (wanted, &names[..]) {
        (_, []) => refuse!("the model has no signatures; save it with some, as `keras.Model.export` does"),
        (None, [only]) => Ok(only),
        _ if names.contains(&wanted.unwrap_or(DEFAULT_SIGNATURE)) => Ok(wanted.unwrap_or(DEFAULT_SIGNATURE)),
        (None, _) => {
            refuse!(Error::Argument, "the model has no default signature; choose one of {listed} with `--signature`")
        }
        (Some(name), _) => refuse!(
            Error::Argument,
            "the model has no signature `{name}`; it has {listed}{}",
            hint(name, names.into_iter())
        ),
    }
}

fn signature(library: &Library, body: &mut Body, model: &MetaGraphDef, name: &str) -> Result<Interface> {
    let (signature, mut interface) = (&model.signature_def[name], Interface::default());
    if let Some((key, _)) = signature.inputs.iter().chain(&signature.outputs).find(|(_, info)| info.name.is_empty()) {
        refuse!(Error::Unsupported, "`{key}` is a sparse or ragged tensor, which is not supported");
    }
    for (key, info) in &signature.inputs {
        let sizes = info.tensor_shape.as_ref().and_then(Shape::sizes);
        let ty = attribute::input_type(key, messages::dtype(info.dtype)?, sizes);
        interface.inputs.push((key.clone(), body.use_port(library, &info.name)?, ty));
    }
    for (key, info) in &signature.outputs {
        let port = body.use_port(library, &info.name)?;
        // An op with no result has no dtype.
        if info.dtype == 0 { interface.effects.push(port.node) } else { interface.outputs.push((key.clone(), port)) }
    }
    Ok(interface)
}

pub fn import_graph(library: &Library, source: &GraphDef, options: &ReadOptions) -> Result<Graph> {
    if options.signature.is_some() {
        refuse!(
            Error::Argument,
            "a GraphDef has no signatures; choose its inputs and outputs with `--feed` and `--fetch`"
        );
    }
    let mut body = Body::of_graph(library, &source.node)?;
    let read: FxHashSet<usize> = body.steps.iter().flat_map(Step::sources).collect();
    let mut ports = |names: &[String]| -> Result<Vec<(String, Port)>> {
        let named = |name: &String| Ok((name.strip_suffix(":0").unwrap_or(name).into(), body.use_port(library, name)?));
        Ok(names.iter().map(named).collect::<Result<Vec<_>>>().map_err(as_argument)?.into_iter().unique().collect())
    };
    let (feeds, mut fetches) = (ports(&options.feeds)?, ports(&options.fetches)?);
    let initializer = options.initializer.as_deref().or(body.has(DEFAULT_INITIALIZER).then_some(DEFAULT_INITIALIZER));
    let mut interface = Interface {
        startup: initializer.iter().map(|name| body.find(name).map_err(as_argument)).try_collect()?,
        ..Interface::default()
    };
    let program = Program::new(body)?;
    let steps = &program.body.steps;
    let declares = |step: &Step| library.op_is(library_name(&step.def.op), Trait::Declaring);
    if options.initializer.is_none() && !steps.iter().any(declares) {
        interface.startup.clear();
    }

    let changes = |step: &Step| {
        [Trait::Assigning, Trait::Updating].into_iter().any(|change| library.op_is(library_name(&step.def.op), change))
    };
    if fetches.is_empty() {
        for (node, step) in steps.iter().enumerate().filter(|(node, _)| !read.contains(node)) {
            let is_idle =
                matches!(step.kind(), "Placeholder" | "VarIsInitializedOp") || declares(step) || changes(step);
            if !is_idle
                && !COMMANDS.contains(&step.kind())
                && !program.flow.is_enclosed(&program.body, Port::first(node))
            {
                fetches.push((step.def.name.clone(), Port::first(node)));
            }
        }
        if fetches.is_empty() {
            refuse!(Error::Argument, "no node of the graph looks like an output; name some with `--fetch`");
        }
    }
    for (name, port) in fetches.into_iter().sorted() {
        let step = &steps[port.node];
        // An update gives a reference back, but not a resource.
        let is_resource = |port: &Port| steps[program.body.behind_identities(*port).node].kind() == "VarHandleOp";
        if COMMANDS.contains(&step.kind()) || (changes(step) && step.inputs.first().is_some_and(is_resource)) {
            interface.effects.push(port.node);
        } else {
            interface.outputs.push((name, port));
        }
    }

    let fed: FxHashSet<Port> = feeds.iter().map(|(_, port)| *port).collect();
    let needed = needed_nodes(&program.body, &interface, &fed);
    let is_input = |(node, step): &(usize, &Step)| {
        step.kind() == "Placeholder"
            && !fed.contains(&Port::first(*node))
            && (needed.contains(node) || !read.contains(node) && options.fetches.is_empty())
    };
    for (node, step) in steps.iter().enumerate().filter(is_input) {
        interface.inputs.push((step.def.name.clone(), Port::first(node), placeholder_type(&step.def.name, step)?));
    }
    let model = Model { library, source, program, assuming: options.assuming() };
    for (name, port) in feeds {
        let ty = fed_type(&model, &name, port)?;
        interface.inputs.push((name, port, ty));
    }
    Ok(build(&model, &interface, None)?.0)
}

fn needed_nodes(body: &Body, interface: &Interface, fed: &FxHashSet<Port>) -> FxHashSet<usize> {
    let unfed = |port: &Port| (!fed.contains(port)).then_some(port.node);
    let mut pending = interface.outputs.iter().filter_map(|(_, port)| unfed(port)).collect_vec();
    pending.extend(&interface.effects);
    let mut needed = FxHashSet::default();
    while let Some(node) = pending.pop() {
        if needed.insert(node) {
            pending.extend(body.steps[node].inputs.iter().filter_map(unfed).chain(body.steps[node].controls.clone()));
        }
    }
    needed
}

fn placeholder_type(name: &str, step: &Step) -> Result<Type> {
    let dtype = attribute::dtype(step.def, "dtype").map_err(|error| step.blame(error))?;
    Ok(attribute::input_type(name, dtype, attribute::shape(step.def, "shape").and_then(Shape::sizes)))
}

/// The type that the graph computes at `port`. Where an unsupported op hides that, the type that its node states.
fn fed_type(model: &Model, name: &str, port: Port) -> Result<Type> {
    let steps = &model.program.body.steps;
    if steps[port.node].kind().starts_with("Placeholder") {
        return placeholder_type(name, &steps[port.node]);
    }
    let mut probe = Interface { outputs: vec![(name.into(), port)], ..Interface::default() };
    for (node, step) in steps.iter().enumerate().filter(|(_, step)| step.kind() == "Placeholder") {
        let ty = placeholder_type(&step.def.name, step);
        probe.inputs.extend(ty.ok().map(|ty| (step.def.name.clone(), Port::first(node), ty)));
    }
    let computed = build(model, &probe, None);
    let computed = computed.map_or(Type::Unknown, |(graph, _)| graph[graph.outputs[0].value].ty.clone());
    let def = steps[port.node].def;
    let listed = ["output_types", "component_types", "Tout"].iter().find_map(|list| attribute::list(def, list));
    let listed = listed.and_then(|list| messages::dtype(*list.types.get(port.index)?).ok());
    let stated = || ["dtype", "out_type", "DstT", "T"].iter().find_map(|attr| attribute::dtype(def, attr).ok());
    let Some(dtype) = computed.dtype().or(listed).or_else(stated) else {
        refuse!(Error::Argument, "cannot feed `{name}`: its dtype is not known");
    };
    let shapes = ["_output_shapes", "output_shapes"].iter().find_map(|list| attribute::list(def, list));
    let sizes = computed.as_tensor().map(|ty| ty.shape.iter().map(|dim| dim.as_usize()).collect());
    Ok(attribute::input_type(name, dtype, sizes.or_else(|| shapes?.shapes.get(port.index)?.sizes())))
}

/// The graph, and the tensors of the checkpoint that are left for a session to verify.
fn build<'g>(
    model: &Model<'g>,
    interface: &Interface,
    checkpoint: Option<&'g Checkpoint>,
) -> Result<(Graph, Vec<String>)> {
    let Model { library, source, program, assuming } = model;
    if let Some((name, _)) = interface.outputs.iter().find(|(_, port)| program.flow.is_enclosed(&program.body, *port)) {
        refuse!(
            Error::Argument,
            "the output `{name}` lies inside a loop or on one side of a `Switch`, so a run may give it no value"
        );
    }
    let (graph, importer) = in_rounds(Facts::default(), |facts| {
        let mut importer = Importer::new(library, source, Graph { facts, ..Graph::default() }, *assuming);
        importer.checkpoint = checkpoint;
        importer.add_model(program, interface)?;
        Ok((importer.frames.pop().builder.graph, importer))
    })?;
    let stored = |&variable: &usize| importer.variables[variable].stored.clone();
    let deferred: FxHashSet<String> = importer.mutable.iter().filter_map(stored).collect();
    for name in importer.restored.iter().filter(|name| !deferred.contains(*name)) {
        checkpoint.map_or(Ok(()), |file| file.verify(name))?;
    }
    Ok((graph, deferred.into_iter().sorted().collect()))
}

/// A name that the graph lacks is a fault of the caller's, if the caller gave it.
fn as_argument(error: Error) -> Error {
    if let Error::Invalid(message) = error { Error::Argument(message) } else { error }
}

impl<'g> Importer<'g> {
    fn add_model(&mut self, program: &Rc<Program<'g>>, interface: &Interface) -> Result<()> {
        let mut serving = Scope::new(program.clone());
        for (name, port, ty) in &interface.inputs {
            let value = self.frames.graph().add_input(name.as_str(), ty.clone().into());
            serving.fed.insert(*port, Item::Tensor(self.frames.local(value)));
        }
        for &node in &interface.startup {
            let mut scope = Scope::new(program.clone());
            if let Some(port) = interface.filename {
                let prefix = self.frames.constant(Tensor::from_strings(vec![], vec![CHECKPOINT.into()]));
                scope.fed.insert(port, Item::Tensor(prefix));
            }
            self.run(&mut scope, &[], &[node])?;
        }
        self.phase = Phase::Serving;
        self.frames.top().variables.clear();

        let ports = interface.outputs.iter().map(|(_, port)| *port).collect_vec();
        for ((name, _), item) in interface.outputs.iter().zip(self.run(&mut serving, &ports, &interface.effects)?) {
            let local = self.tensor(&Site { name: name.clone(), op: "output", device: "" }, item)?;
            self.frames.graph().add_output(name.as_str(), local.value);
        }
        Ok(())
    }
}

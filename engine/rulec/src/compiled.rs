//! The start of a session on any device with compiled code: from the compile cache, or by optimising and compiling.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use rulec_dsl::Library;
use rulec_formats::windowed;
use rulec_ir::{Attr, Block, Graph, Node, OpError, Tensor};
use rulec_optimize::cluster::{Policy, relabel};
use rulec_runtime::cpu::{Compiler, ObjectStore, Source, llvm_version, make_room_for};
use rulec_runtime::gpu::{self, Cuda, Driver, Simulator};
use rulec_runtime::{Backend, Plans, Prepared, Settings};

use crate::cache::{Cache, Key, Store, detach, digest};
use crate::placement::{Placement, allows_tf32};
use crate::{Error, Jit, Model, Options, Report, Session, SessionOptions};

pub fn passes(is_gpu: bool) -> rulec_optimize::Target<'static> {
    if is_gpu { rulec_optimize::Target::Gpu } else { rulec_optimize::Target::Device }
}

/// The object files of a model that is compiled stage by stage.
struct Objects(Store);

impl ObjectStore for Objects {
    fn get(&self, source: &Source) -> Option<Block> {
        self.0.get(Key::new("object", (llvm_version(), source)), &[])
    }

    fn put(&self, source: &Source, object: &Block) {
        // The session has warned already, if its own entry could not be kept.
        let _ = self.0.put(Key::new("object", (llvm_version(), source)), object, &[]);
    }
}

/// What compiles a model that is one program.
struct Machine {
    /// Tells its code from that of another GPU.
    gpu: Option<gpu::Gpu>,
    compiler: Arc<dyn Backend>,
    loader: Arc<dyn Backend>,
}

impl Machine {
    fn open(model: &Model, placement: &Placement) -> Result<Machine, OpError> {
        let (default, tf32) = (placement.policy.default, allows_tf32(model));
        match default.kind.as_str() {
            "cuda" => Ok(Machine::on_gpu(Cuda::open(default.ordinal)?, tf32, placement)),
            "cuda-sim" => Ok(Machine::on_gpu(Simulator::from_environment()?, tf32, placement)),
            _ => {
                make_room_for(model.graph.nodes.iter().filter_map(Node::as_constant).map(|at| at.bytes().len()).sum());
                // A whole model's object is kept in the session's own entry.
                let compiler = Arc::new(Compiler::new(placement.host.target.clone()));
                Ok(Machine { gpu: None, compiler, loader: placement.host.clone() })
            }
        }
    }

    fn on_gpu(driver: impl Driver, tf32: bool, placement: &Placement) -> Machine {
        let compiler = Arc::new(gpu::Compiler::new(driver, tf32));
        placement.devices.adopt(placement.policy.default, compiler.clone());
        Machine { gpu: Some(compiler.gpu), compiler: compiler.clone(), loader: compiler }
    }
}

/// A model's place in the cache.
struct Slot {
    store: Store,
    key: Key,
    /// The model's weights, which its entry refers to.
    weights: Vec<Bytes>,
}

/// All that it takes to make a session's plans, on any thread.
struct Start {
    model: Model,
    placement: Placement,
    machine: Machine,
    slot: Option<Slot>,
    settings: Settings,
    /// What happened to the model before, and where the whole report goes.
    earlier: Option<Report>,
    report: Arc<OnceLock<Report>>,
}

pub fn start(
    model: &Model,
    options: &SessionOptions,
    settings: Settings,
    earlier: Option<Report>,
) -> Result<Session, Error> {
    let store = Store { cache: options.cache.as_deref().map(Cache::at).transpose()?, held: model.held.clone() };
    let store = Some(store).filter(|store| store.cache.is_some() || store.held.is_some());
    let placement = Placement::new(model, options, store.clone().map(|store| Box::new(Objects(store)) as _))?;
    let (machine, report) = (Machine::open(model, &placement)?, Arc::new(OnceLock::new()));
    let (library, graph) = (model.library.clone(), model.graph.clone());
    let model = model.with_graph(graph.clone());
    let mut start = Start { model, placement, machine, slot: None, settings, earlier, report: report.clone() };
    start.slot = store.map(|store| start.slot_in(store)).transpose()?;
    // A dump needs the passes to run.
    let readable = start.slot.as_ref().filter(|_| start.model.passes.options.dump.is_none());
    let found = readable.and_then(|slot| slot.store.get(slot.key, &slot.weights));
    let cached = found.is_some();
    // Loading a whole model from the cache is quicker than evaluating it.
    let inner = match options.jit {
        Jit::Lazy if !matches!(found, Some((Prepared::Whole(_), _))) => {
            let compile = move || start.finish(found).map_err(|error| OpError(error.to_string()));
            rulec_runtime::Session::lazy(library, graph, compile, settings)?
        }
        _ => rulec_runtime::Session::compiled(library, graph, start.finish(found)?, settings),
    };
    Ok(Session { report, cached, ..Session::around(inner) })
}

impl Start {
    /// The key goes by the graph that was read, so it covers external data, and files of any format.
    fn slot_in(&self, store: Store) -> Result<Slot, Error> {
        let Start { model, placement, machine, .. } = self;
        let (graph, weights) = detach(&model.graph).map_err(|error| OpError(error.to_string()))?;
        let contents = (digest::of_bytes(&graph), digest::of_blocks(&weights), model.requires_facts);
        // The contents of these files are covered, wherever they lie.
        let options = Options { rules: vec![], restore: None, dump: None, ..model.passes.options.clone() };
        let options = format!("{:?}", (options, &placement.policy, &placement.replicas, placement.devices.plugins()));
        let target = (machine.gpu, &placement.host.target, llvm_version());
        let key = Key::new("session", (contents, digest::rule_files(&model.library), options, target));
        Ok(Slot { store, key, weights })
    }

    fn finish(mut self, found: Option<(Prepared, Report)>) -> Result<Plans, Error> {
        let slot = self.slot.take();
        let (prepared, report) = found.map_or_else(|| self.prepare(slot), Ok)?;
        let Start { model, placement, machine, settings, earlier, .. } = self;
        let _ = self.report.set(match earlier {
            Some(earlier) => earlier.followed_by(report),
            None => report,
        });
        // The cache holds no labels, since a plug-in may take other ops than it did.
        let prepared = match prepared {
            Prepared::Staged(graph) => Prepared::Staged(placement.label(&model.library, graph)?),
            whole => whole,
        };
        // Later graphs have their sizes fixed, and so no batch to split and no symbols to be typical of.
        let (mut later, devices) = (model.passes.clone(), placement.devices.clone());
        (later.options.dump, later.options.typical) = (None, vec![]);
        let policy = Policy { typical: vec![], ..placement.policy };
        let placement = Placement { replicas: vec![], policy, ..placement };
        let optimize = move |library: &Library, graph: Graph| {
            let optimized = later.run(library, graph, placement.target());
            placement.label(library, optimized.map_err(|error| OpError(error.to_string()))?.0)
        };
        Ok(Plans::new(&model.library, prepared, &*machine.loader, Box::new(optimize), devices, settings)?)
    }

    fn prepare(&self, slot: Option<Slot>) -> Result<(Prepared, Report), Error> {
        let Start { model: Model { library, graph, passes, .. }, placement, .. } = self;
        let (mut optimized, mut report) = passes.run(library, with_windowed_weights(graph)?, placement.target())?;
        report.warnings.extend(placement.warnings(library, &optimized));
        let prepared = if placement.is_plain(library, &optimized)? {
            relabel(&mut optimized, &|_| None);
            Prepared::new(library, graph, optimized, &*self.machine.compiler)?
        } else {
            Prepared::Staged(optimized)
        };
        if let Some(Err(error)) = slot.map(|slot| slot.store.put(slot.key, &(&prepared, &report), &slot.weights)) {
            report.warnings.push(format!("the compiled model was not cached: {error}"));
        }
        Ok((prepared, report))
    }
}

/// A copy whose weights give up their pages once they are folded, though the model keeps them mapped.
fn with_windowed_weights(graph: &Graph) -> Result<Graph, OpError> {
    let mut copy = graph.clone();
    for node in &mut copy.nodes {
        if let Some(tensor) = node.as_constant().filter(|tensor| !tensor.bytes().is_empty()) {
            let tensor = Tensor::from_bytes(tensor.dtype(), tensor.shape().to_vec(), windowed(tensor.bytes().clone()))?;
            node.attrs.set("value", Attr::Tensor(tensor));
        }
    }
    Ok(copy)
}

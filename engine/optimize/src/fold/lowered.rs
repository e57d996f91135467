//! What lowering folds: every constant node, except those that would inflate or that would only copy weights.

use rulec_dsl::Library;
use rulec_ir::{Dim, Graph, Node, NodeId, Tensor, Value};
use rustc_hash::FxHashMap;

use super::{elements, evaluate};

/// A table of this many elements costs less to store than to compute, whatever it is made from.
const SMALL: usize = 1 << 12;

/// The same for a table of angles' sines and the like, such as the rotations of a Fourier transform.
const SMALL_IF_COSTLY: usize = 1 << 16;

/// Folding may always use this many elements on the way, or for a result that no kernel could compute.
const AFFORDABLE: usize = 1 << 22;

/// Beyond that, how many times the size of the model's own constants a chain of folds may reach.
const MOST_GROWTH: usize = 64;

/// A value that is the same in every run.
#[derive(Clone, Copy)]
struct Origin {
    /// How many stored elements it is made from.
    stored: usize,
    /// The same, less what earlier folds have added.
    seed: usize,
    /// The most elements of any value that is not stored, on the way from those.
    peak: usize,
    /// Whether it is large weights, rearranged, widened or scaled. A kernel does that as it reads or packs them.
    deferred: bool,
}

pub struct Folding<'l> {
    library: &'l Library,
    pub has_kernel: fn(&Graph, &Node) -> bool,
    /// Constant nodes that are left to the run, such as broadcasts. A user that shrinks them again can still fold.
    lazy: FxHashMap<NodeId, Origin>,
    /// For each folded tensor, by its address, how many elements the constants had that the folds started from.
    seeds: FxHashMap<usize, usize>,
}

/// Whether a node on weights starts a deferred value, or `continues` one.
fn is_done_in_passing(graph: &Graph, node: &Node, continues: bool) -> bool {
    let Some(from) = node.reads().next().and_then(|value| graph[value].ty.as_tensor()) else { return false };
    let Some(to) = node.results[0].ty.as_tensor() else { return false };
    // The number of elements before each axis.
    let counts = |shape: &[Dim]| Vec::from_iter((1..=shape.len()).map(|axis| Dim::product(&shape[..axis])));
    match node.op.as_str() {
        "core.transpose" | "core.slice" => true,
        "core.cast" => continues || to.dtype.size() > from.dtype.size(),
        "core.add" | "core.sub" | "core.mul" | "core.broadcast" => continues,
        // Splitting axes keeps any view strided.
        "core.reshape" => {
            continues && counts(&from.shape).iter().all(|count| *count == Dim::ONE || counts(&to.shape).contains(count))
        }
        _ => false,
    }
}

impl<'l> Folding<'l> {
    pub fn new(library: &'l Library, has_kernel: fn(&Graph, &Node) -> bool) -> Folding<'l> {
        Folding { library, has_kernel, lazy: FxHashMap::default(), seeds: FxHashMap::default() }
    }

    /// The results of a node that has no regions. A failure belongs to the run, which may never reach the node.
    pub fn fold(&mut self, graph: &Graph, id: NodeId) -> Option<Vec<Tensor>> {
        let node = &graph[id];
        if node.effect || node.attrs.any_dim(&|dim| dim.as_int().is_none()) {
            return None;
        }
        let (mut stored, mut seed, mut peak, mut deferred) = (0usize, 0usize, 0, false);
        for value in node.reads() {
            let constant = graph[value.node].as_constant().map(|tensor| self.origin_of(tensor));
            let origin = constant.or_else(|| self.lazy.get(&value.node).copied())?;
            let joins = node.op == "core.concat";
            stored = if joins { stored.saturating_add(origin.stored) } else { stored.max(origin.stored) };
            seed = seed.max(origin.seed);
            (peak, deferred) = (peak.max(origin.peak), deferred | origin.deferred);
        }
        let size = node.results.iter().try_fold(0usize, |sum, info| sum.checked_add(elements(info)?))?;
        let has_kernel = (self.has_kernel)(graph, node);
        let limit = match node.op.as_str() {
            _ if !has_kernel => stored.saturating_mul(2).max(AFFORDABLE),
            "core.broadcast" | "core.iota" => stored,
            "core.sin" | "core.cos" => stored.saturating_mul(2).max(SMALL_IF_COSTLY),
            _ => stored.saturating_mul(2).max(SMALL),
        };
        let limit = limit.min(seed.saturating_mul(MOST_GROWTH * node.operands.len().max(1)).max(AFFORDABLE));
        let deferred = stored > SMALL && has_kernel && is_done_in_passing(graph, node, deferred);
        if deferred || size > limit || peak > limit.max(AFFORDABLE) {
            self.lazy.insert(id, Origin { stored, seed, peak: peak.max(size), deferred });
            return None;
        }
        let results = evaluate(self.library, graph, &graph.results(id))?;
        let large = results.iter().filter(|tensor| tensor.len() > SMALL);
        self.seeds.extend(large.map(|tensor| (tensor.bytes().as_ptr().addr(), seed)));
        Some(results)
    }

    fn origin_of(&self, tensor: &Tensor) -> Origin {
        let seed = self.seeds.get(&tensor.bytes().as_ptr().addr()).copied().unwrap_or(tensor.len());
        Origin { stored: tensor.len(), seed, peak: 0, deferred: false }
    }

    /// The elements of deferred weights, for a user that is not compiled with them.
    pub fn force(&self, graph: &Graph, value: Value) -> Option<Tensor> {
        self.lazy.get(&value.node).filter(|origin| origin.deferred && origin.peak / 2 <= origin.stored)?;
        evaluate(self.library, graph, &[value])?.pop()
    }
}

//! Computes constant nodes at compile time, except those that would inflate or that would only copy weights.

use std::collections::BTreeSet;

use rulec_codegen::supports;
use rulec_dsl::{Evaluator, Library};
use rulec_ir::{Bindings, Datum, Dim, Graph, Info, Node, NodeId, Tensor, Value};
use rustc_hash::FxHashMap;

/// A table of this many elements costs less to store than to compute, whatever it is made from.
const SMALL: usize = 1 << 12;

/// Folding may always use this many elements on the way, or for a result that no kernel could compute.
const AFFORDABLE: usize = 1 << 22;

/// A value that is the same in every run.
#[derive(Clone, Copy)]
struct Origin {
    /// How many stored elements it is made from.
    stored: usize,
    /// The most elements of any value that is not stored, on the way from those.
    peak: usize,
    /// Whether it is large weights, rearranged, widened or scaled. A kernel does that as it reads or packs them.
    deferred: bool,
}

#[derive(Default)]
pub struct Folding {
    /// Constant nodes that are left to the run, such as broadcasts. A user that shrinks them again can still fold.
    lazy: FxHashMap<NodeId, Origin>,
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

impl Folding {
    /// The results of a node that has no regions. A failure belongs to the run, which may never reach the node.
    pub fn fold(&mut self, library: &Library, graph: &Graph, id: NodeId) -> Option<Vec<Tensor>> {
        let node = &graph[id];
        if node.effect || node.attrs.any_dim(&|dim| dim.as_int().is_none()) {
            return None;
        }
        let (mut stored, mut peak, mut deferred) = (0usize, 0, false);
        for value in node.reads() {
            let constant =
                graph[value.node].as_constant().map(|tensor| Origin { stored: tensor.len(), peak: 0, deferred: false });
            let origin = constant.or_else(|| self.lazy.get(&value.node).copied())?;
            let joins = node.op == "core.concat";
            stored = if joins { stored.saturating_add(origin.stored) } else { stored.max(origin.stored) };
            (peak, deferred) = (peak.max(origin.peak), deferred | origin.deferred);
        }
        let elements = |info: &Info| Tensor::count(&info.ty.as_tensor()?.fixed_shape()?);
        let size = node.results.iter().try_fold(0usize, |sum, info| sum.checked_add(elements(info)?))?;
        let limit = match node.op.as_str() {
            _ if !supports(graph, node) => stored.saturating_mul(2).max(AFFORDABLE),
            "core.broadcast" | "core.iota" => stored,
            _ => stored.saturating_mul(2).max(SMALL),
        };
        let deferred = stored > SMALL && supports(graph, node) && is_done_in_passing(graph, node, deferred);
        if deferred || size > limit || peak > limit.max(AFFORDABLE) {
            self.lazy.insert(id, Origin { stored, peak: peak.max(size), deferred });
            return None;
        }
        self.evaluate(library, graph, id)
    }

    /// The elements of deferred weights, for a user that is not compiled with them.
    pub fn force(&self, library: &Library, graph: &Graph, value: Value) -> Option<Tensor> {
        self.lazy.get(&value.node).filter(|origin| origin.deferred && origin.peak / 2 <= origin.stored)?;
        self.evaluate(library, graph, value.node)?.pop()
    }

    fn evaluate(&self, library: &Library, graph: &Graph, root: NodeId) -> Option<Vec<Tensor>> {
        let (mut needed, mut pending) = (BTreeSet::from([root]), vec![root]);
        while let Some(id) = pending.pop() {
            let reads = graph[id].reads().map(|value| value.node);
            pending.extend(reads.filter(|read| self.lazy.contains_key(read) && needed.insert(*read)));
        }
        let (mut evaluator, mut results) = (Evaluator::new(library, 0), FxHashMap::<NodeId, Vec<Datum>>::default());
        for id in needed {
            let node = &graph[id];
            let read = |value: Value| match graph[value.node].as_constant() {
                Some(tensor) => tensor.clone().into(),
                None => results[&value.node][value.index as usize].clone(),
            };
            let data = evaluator.node(node, node.reads().map(read).collect(), &Bindings::new()).ok()?;
            results.insert(id, data);
        }
        results[&root].iter().map(|datum| datum.as_tensor().cloned()).collect()
    }
}

//! Outputs that continue an input along an axis, as a decoder's cache does, and so may share its memory.
//!
//! One plan serves with and without sharing. For `present = concat(past, new)`, with `past: [H, P, D]`, `new: [H, L, D]`
//! and the join's symbol `room`:
//!
//! ```text
//!                    a head of past    a head of present    rows copied
//! room = 0           P · D             (P + L) · D          P + L
//! room ≥ P + L       room · D          room · D             L, as the two buffers are one
//! ```

use indexmap::IndexSet;
use rulec_ir::{Core, Dim, Fused, Graph, Known, Node, NodeId, Symbol, Value};

use super::blocks::panel_nodes;
use super::nodes::type_of;
use super::{Axis, Formula, Fusion, Kind, Remap, Store, View};
use crate::plan::{Buffer, Join};

/// The axis of `core.store`.
const TOKENS: usize = 2;

fn is_store(node: &Node) -> bool {
    matches!(Fused::decode(node.op, &node.attrs), Some(Fused::Store))
}

fn is_zero(graph: &Graph, value: Value) -> bool {
    matches!(&graph[value].known, Known::Splat(x) | Known::Tensor(x) if x.bytes().iter().all(|&byte| byte == 0))
}

/// The axis along which a node continues its first operand.
fn continued_axis(graph: &Graph, id: NodeId, readers: &[NodeId]) -> Option<usize> {
    let node = &graph[id];
    if is_store(node) {
        // It changes old rows, so whatever else reads them must have finished.
        return readers.iter().all(|&reader| reader <= id && is_store(&graph[reader])).then_some(TOKENS);
    }
    let Ok(Some(Core::Concat { axis })) = Core::decode(node.op, &node.attrs) else { return None };
    graph[node.reads().next()?].ty.dims()[axis].as_int().is_none().then_some(axis)
}

pub fn find(graph: &Graph) -> Vec<Join> {
    let (mut readers, mut handed_out) = (vec![vec![]; graph.nodes.len()], vec![0; graph.nodes.len()]);
    graph.iter().for_each(|(id, node)| node.reads().for_each(|value| readers[value.node.index()].push(id)));
    graph.output_values().for_each(|value| handed_out[value.node.index()] += 1);
    let mut inputs = vec![None; graph.nodes.len()];
    graph.inputs.iter().enumerate().for_each(|(position, input)| inputs[input.value.node.index()] = Some(position));

    let panels = panel_nodes(graph);

    // Joins of equal lengths share a symbol, so that equal layers have equal sizes.
    let mut lengths = IndexSet::new();
    let join = |(output, id): (usize, NodeId)| {
        let (node, past) = (&graph[id], graph[id].reads().next()?.node);
        let is_plain = handed_out[id.index()] == 1
            && handed_out[past.index()] == 0
            && !panels[id.index()]
            && node.reads().skip(1).all(|other| other.node != past)
            && type_of(node).shape.iter().all(|size| *size != Dim::ZERO && !size.has_fresh_symbol());
        let axis = continued_axis(graph, id, &readers[past.index()]).filter(|_| is_plain)?;
        let input = inputs[past.index()].take()?;
        let (number, _) = lengths.insert_full([&graph[past], node].map(|node| &type_of(node).shape[axis]));
        let slides = is_store(node) && !node.reads().last().is_some_and(|dropped| is_zero(graph, dropped));
        Some(Join { input, output, axis, slides, room: Symbol::Named(format!("room#{number}").as_str().into()) })
    };
    graph.output_values().map(|value| value.node).enumerate().filter_map(join).collect()
}

impl Join {
    fn with_room(&self, shape: &[Dim]) -> Vec<Dim> {
        let mut roomy = shape.to_vec();
        roomy[self.axis] = shape[self.axis].maximum(&self.room.into());
        roomy
    }

    /// 1 if the output has a buffer of its own, and otherwise 0.
    fn is_apart(&self) -> Dim {
        &Dim::ONE - &Dim::ONE.minimum(&self.room.into())
    }
}

impl Fusion {
    /// The buffer of the join's input, or with no `home` that of its output.
    pub(super) fn side_of(&mut self, join: &Join, home: Option<Buffer>, node: &Node) -> View {
        let (ty, roomy) = (type_of(node), join.with_room(&type_of(node).shape));
        let result = || Buffer::Result { size: &ty.size() * &ty.dtype.size().into() };
        self.allocate_at(home.unwrap_or_else(result), ty.dtype, &roomy).remap(&Remap::pick(&ty.shape, 0..roomy.len()))
    }

    /// The node of a join's output.
    pub(super) fn continued(&mut self, join: &Join, node: &Node, operands: &[&Formula]) -> Formula {
        let (result, shape) = (self.side_of(join, None, node), &type_of(node).shape);
        if is_store(node) {
            return self.store_in(result, operands, join.is_apart(), shape);
        }
        let (past, mut moved) = (operands[0], Remap::pick(&operands[0].shape, 0..shape.len()));
        moved.axes[join.axis] = Axis::new(&(&past.shape[join.axis] * &join.is_apart()), join.axis, Dim::ONE);
        self.push(Kind::Map, past.remap(&moved), result.remap(&moved));
        self.lay_along(&operands[1..], join.axis, past.shape[join.axis].clone(), &result);
        Formula::load(result, shape)
    }

    pub(super) fn store(&mut self, operands: &[&Formula], shape: &[Dim]) -> Formula {
        let result = self.allocate(operands[0].dtype(), shape);
        self.store_in(result, operands, Dim::ONE, shape)
    }

    fn store_in(&mut self, result: View, operands: &[&Formula], is_apart: Dim, shape: &[Dim]) -> Formula {
        let [past, new, kept, dropped] = [0, 1, 2, 3].map(|at| operands[at].clone());
        let store = Store { past, kept, dropped, length: shape[TOKENS].clone(), is_apart };
        self.push(Kind::Store(Box::new(store)), new, result.clone());
        Formula::load(result, shape)
    }
}

//! The axes that an op treats position by position, so that any selection or copy along them may come before it.
//!
//! For `y = MatMul(a: [8, 128, 64], b: [64, 10])` and axis 1 of `y`:
//!
//! ```text
//! trace     y's axis 1 leads back through `core.dot` to a's axis 1, and to no axis of b
//! retype    MatMul(a: [8, n, 64], b: [64, 10]), with a new symbol n
//! check     that body asks nothing of n, and each primitive only carries the axis of size n along
//! ```
//!
//! The trace is only a guess. The check is what makes the answer true, of every size that the axis may be given: it
//! refuses a body that sums over the axis, counts along it, computes with its size, or can fail at one position.
//! Whether a batch may be split among devices is the same question, and asks [`keeps_apart`] too.

use rulec_ir::{Core, Dim, Dot, Graph, Info, Known, Node, Symbol, TensorType, Value, Window};
use rustc_hash::FxHashSet;

use super::Primitives;
use crate::instance::Call;
use crate::library::Library;

/// For each operand that is present, and each of the result's `axes`, the operand's axis that goes with it. That is
/// `None` where the operand is the same for all positions. The whole is `None` if the op mixes positions.
pub fn sources(library: &Library, call: &Call, axes: &[usize]) -> Option<Vec<Vec<Option<usize>>>> {
    let given = Primitives::of(library, call.clone())?;
    let traced: Vec<_> = axes.iter().map(|&axis| trace(&given, axis)).collect::<Option<_>>()?;
    // No model's symbol has a control character.
    let symbol = |axis: &usize| Symbol::Named(format!("\u{1}{axis}").as_str().into());
    let with_sizes = |size: &dyn Fn(&usize) -> Dim| {
        let mut changed = call.clone();
        for (axis, operand_axes) in axes.iter().zip(&traced) {
            for (info, own) in changed.operands.iter_mut().flatten().zip(operand_axes) {
                if let Some(own) = own {
                    *info = resized(info, *own, size(axis))?;
                }
            }
        }
        Some(changed)
    };
    let general = Primitives::of(library, with_sizes(&|axis| symbol(axis).into())?)?;
    // A body may ask whether a size is proven to be 1, which no symbol is, and then drop that axis.
    let rank = general.graph[general.graph.outputs[0].value].ty.dims().len();
    let single = library.instantiate(with_sizes(&|_| Dim::ONE)?).ok();
    if single.is_some_and(|single| {
        single.results.iter().take(1).filter_map(|info| info.ty.as_tensor()).any(|ty| ty.rank() != rank)
    }) {
        return None;
    }
    let of_operand = |operand: usize| traced.iter().map(|operand_axes| operand_axes[operand]).collect();
    let holds = axes.iter().all(|axis| only_carries(&general, symbol(axis), *axis));
    holds.then(|| (0..given.graph.inputs.len()).map(of_operand).collect())
}

fn resized(info: &Info, axis: usize, size: Dim) -> Option<Info> {
    let ty = info.ty.as_tensor()?;
    let mut shape = ty.shape.to_vec();
    shape[axis] = size;
    Some(Info { ty: TensorType::new(ty.dtype, shape).into(), constant: info.constant, known: Known::Nothing })
}

/// The axis of each input that `axis` of the output leads back to.
fn trace(Primitives { graph, cores }: &Primitives, axis: usize) -> Option<Vec<Option<usize>>> {
    let mut found = vec![None; graph.inputs.len()];
    let (mut pending, mut seen) = (vec![(graph.outputs[0].value, axis)], FxHashSet::default());
    while let Some((value, axis)) = pending.pop() {
        if !seen.insert((value, axis)) {
            continue;
        }
        graph[value].ty.dims().get(axis)?;
        let node = &graph[value.node];
        let Some(core) = &cores[value.node.index()] else {
            found[graph.inputs.iter().position(|input| input.value == value)?] = Some(axis);
            continue;
        };
        let back = |(position, operand)| Some((operand, source(graph, node, core, position, axis)?));
        pending.extend(node.reads().enumerate().filter_map(back));
    }
    Some(found)
}

/// Whether `size` is that of the output's `axis`, and nothing is done with it or along it.
fn only_carries(Primitives { graph, cores }: &Primitives, size: Symbol, axis: usize) -> bool {
    let has_axis = |value: Value| place_of(size, &graph[value]) != Some(None);
    // These can fail the run, which they would then do at a position that was never read.
    let may_fail = |node: &Node, core: &Core| match core {
        Core::Index { .. } | Core::Divisor => node.reads().any(has_axis),
        Core::Gather { .. } => node.reads().skip(1).any(has_axis),
        _ => false,
    };
    let is_harmless = |node, core| keeps_apart(graph, node, core, size) && !may_fail(node, core);
    graph[graph.outputs[0].value].ty.dims().get(axis) == Some(&size.into())
        && !graph.facts.iter().any(|fact| fact.dims().iter().any(|dim| dim.any_symbol(|symbol| symbol == size)))
        && graph.nodes.iter().zip(cores).all(|(node, core)| core.as_ref().is_none_or(|core| is_harmless(node, core)))
}

/// The axis of which `size` is a factor. The inner `None` is for a value without it, and the outer for one that has it
/// twice, or in another way.
pub fn place_of(size: Symbol, info: &Info) -> Option<Option<usize>> {
    let (dims, mentions) = (&info.ty.as_tensor()?.shape, |dim: &Dim| dim.any_symbol(|symbol| symbol == size));
    let Some(axis) = dims.iter().position(mentions) else { return Some(None) };
    let is_factor = dims[axis].exact_div(&size.into()).is_some_and(|rest| !mentions(&rest));
    (is_factor && !dims[axis + 1..].iter().any(mentions)).then_some(Some(axis))
}

/// Whether a primitive treats the positions that `size` counts one by one, and in the same way however many there are.
/// In each value that has it, `size` must be the outermost factor of its axis, and it then is so in the result.
pub fn keeps_apart(graph: &Graph, node: &Node, core: &Core, size: Symbol) -> bool {
    let mentions = |dim: &Dim| dim.any_symbol(|symbol| symbol == size);
    let [info] = &node.results[..] else { return false };
    let Some(result) = place_of(size, info) else { return false };
    let mut is_carried = false;
    for (position, operand) in node.reads().enumerate() {
        let Some(place) = place_of(size, &graph[operand]) else { return false };
        let Some(own) = place else { continue };
        let goes_to = |axis: usize| match core {
            Core::Reshape { .. } => {
                Dim::product(&graph[operand].ty.dims()[..own]) == Dim::product(&info.ty.dims()[..axis])
            }
            _ => source(graph, node, core, position, axis) == Some(own),
        };
        if !result.is_some_and(goes_to) {
            return false;
        }
        is_carried = true;
    }
    match core {
        Core::If { .. } | Core::Loop { .. } | Core::Random { .. } => false,
        Core::Broadcast { .. } => true,
        Core::Iota { axis, .. } => result != Some(*axis),
        Core::Reshape { .. } => is_carried == result.is_some(),
        Core::Slice { starts, .. } => is_carried == result.is_some() && !starts.iter().any(mentions),
        _ => is_carried == result.is_some() && !node.attrs.any_dim(&mentions),
    }
}

/// The axis of a primitive's operand whose position `i` is all that position `i` of the result's `axis` reads of it.
fn source(graph: &Graph, node: &Node, core: &Core, operand: usize, axis: usize) -> Option<usize> {
    let shape = |position: usize| Some(graph[node.reads().nth(position)?].ty.dims());
    let (own, result) = (shape(operand)?, node.results.first()?.ty.dims());
    let same = |holds: bool| holds.then_some(axis);
    let found = match core {
        Core::Unary(_) | Core::Binary(_) | Core::Compare(_) | Core::Select | Core::Divisor => Some(axis),
        Core::Cast { .. } | Core::Bitcast { .. } | Core::Index { .. } => Some(axis),
        Core::Broadcast { .. } => (axis + own.len()).checked_sub(result.len()),
        Core::Reshape { .. } => {
            let before = Dim::product(&result[..axis]);
            (0..own.len()).find(|&at| own[at] == result[axis] && Dim::product(&own[..at]) == before)
        }
        Core::Transpose { perm } => Some(perm[axis]),
        Core::Slice { starts, steps, .. } => same(starts[axis] == Dim::ZERO && steps[axis] == 1),
        Core::Concat { axis: along } | Core::Scan { axis: along, .. } | Core::Argsort { axis: along, .. } => {
            same(axis != *along)
        }
        Core::Pad { low, high, interior } => {
            same(low[axis] == Dim::ZERO && high[axis] == Dim::ZERO && interior[axis] == 0)
        }
        Core::Gather { axis: along } => {
            let positions = *along..along + shape(1)?.len();
            match (operand, positions.contains(&axis)) {
                (0, false) if axis < *along => Some(axis),
                (0, false) => Some(axis + 1 - positions.len()),
                (1, true) => Some(axis - along),
                _ => None,
            }
        }
        Core::Scatter { .. } => same(operand != 1 && axis > 0),
        Core::Reduce { axes, .. } => (0..own.len()).filter(|at| !axes.contains(at)).nth(axis),
        Core::Pool { sizes, window, .. } => same(axis < 2 || (sizes[axis - 2] == 1 && stays(window, axis - 2))),
        Core::Conv { groups, window } => match (operand, axis) {
            (0, 0) => Some(0),
            (0, 2..) => same(shape(1)?[axis] == Dim::ONE && stays(window, axis - 2)),
            (1, 1) if *groups == 1 => Some(0),
            _ => None,
        },
        Core::Dot(dot) => source_in_dot(dot, [shape(0)?.len(), shape(1)?.len()], operand, axis),
        _ => None,
    };
    found.filter(|&at| own.get(at) == Some(&result[axis]))
}

/// Whether a window of one element visits each position of a spatial axis.
fn stays(window: &Window, axis: usize) -> bool {
    window.strides[axis] == 1 && window.low[axis] == Dim::ZERO && window.high[axis] == Dim::ZERO
}

fn source_in_dot(dot: &Dot, ranks: [usize; 2], operand: usize, axis: usize) -> Option<usize> {
    let (batch, summed) = if operand == 0 { (&dot.batch_a, &dot.sum_a) } else { (&dot.batch_b, &dot.sum_b) };
    if let Some(own) = batch.get(axis) {
        return Some(*own);
    }
    let first_free = if operand == 0 { batch.len() } else { ranks[0] - dot.sum_a.len() };
    (0..ranks[operand]).filter(|at| !batch.contains(at) && !summed.contains(at)).nth(axis.checked_sub(first_free)?)
}

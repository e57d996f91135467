//! How an op's result depends on some of its operands, with the others held still.

use rulec_ir::{Binary, Core, DType, Fold, Unary, Value};

use super::Primitives;
use crate::instance::Call;
use crate::library::Library;

/// In `x`, over the reals: `w` is `Fixed`, `x·w` is `Linear`, `x·w + b` is `Affine`, and `x·x` is `Other`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Degree {
    Fixed,
    Linear,
    Affine,
    Other,
}

/// That of the first result, in the `varying` ones of the operands that are present, taken together.
pub fn degree(library: &Library, call: &Call, varying: &[usize]) -> Degree {
    let Some(primitives) = Primitives::of(library, call.clone()) else { return Degree::Other };
    let Primitives { graph, cores } = &*primitives;
    let mut degrees = vec![Degree::Fixed; graph.nodes.len()];
    for input in varying.iter().filter_map(|&position| graph.inputs.get(position)) {
        degrees[input.value.node.index()] = Degree::Linear;
    }
    for ((id, node), core) in graph.iter().zip(cores) {
        let operands: Vec<Degree> = node.reads().map(|value| degrees[value.node.index()]).collect();
        if let Some(core) = core.as_ref().filter(|_| operands.iter().any(|own| *own != Degree::Fixed)) {
            // Integers truncate and wrap.
            let mut values = node.reads().filter(|value| degrees[value.node.index()] != Degree::Fixed);
            let is_real = |value: Value| graph[value].ty.dtype().is_some_and(DType::is_float);
            let is_real = values.all(is_real) && is_real(id.result(0));
            degrees[id.index()] = if is_real { of_primitive(core, &operands) } else { Degree::Other };
        }
    }
    degrees[graph.outputs[0].value.node.index()]
}

/// At least one operand varies.
fn of_primitive(core: &Core, operands: &[Degree]) -> Degree {
    use Degree::*;
    match (core, operands) {
        (Core::Binary(Binary::Add | Binary::Sub), [Fixed, own] | [own, Fixed]) => Affine.max(*own),
        (Core::Binary(Binary::Add | Binary::Sub), [a, b]) => *a.max(b),
        (Core::Binary(Binary::Mul) | Core::Dot(_) | Core::Conv { .. }, [Fixed, own] | [own, Fixed]) => *own,
        (Core::Binary(Binary::Div) | Core::Gather { .. }, [own, Fixed]) => *own,
        (Core::Unary(Unary::Neg) | Core::Cast { .. }, [own]) => *own,
        (Core::Broadcast { .. } | Core::Reshape { .. } | Core::Transpose { .. } | Core::Slice { .. }, [own]) => *own,
        (Core::Reduce { fold, .. } | Core::Scan { fold, .. } | Core::Pool { fold, .. }, [own])
            if *fold == Fold::Sum =>
        {
            *own
        }
        (Core::Concat { .. }, parts) if !parts.contains(&Fixed) => parts.iter().copied().fold(Linear, Degree::max),
        _ => Other,
    }
}

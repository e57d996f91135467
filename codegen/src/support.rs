//! Which nodes can be compiled.

use rulec_ir::{Core, DType, Dim, Fused, Graph, Info, Node, TensorType};

/// Those that ONNX Runtime takes.
const BLOCK_SIZES: [usize; 5] = [16, 32, 64, 128, 256];

/// Whether a primitive or a fused form, with the types that it has in `graph`, can be part of a compiled graph.
pub fn supports(graph: &Graph, node: &Node) -> bool {
    let operands = node.operands.iter().flatten().map(|&value| Some(&graph[value]));
    let machine_type = |info: Option<&Info>| info?.ty.as_tensor().cloned().filter(|ty| is_machine_type(ty.dtype));
    let Some(operands) = operands.map(machine_type).collect::<Option<Vec<_>>>() else { return false };
    let (Some(result), 1) = (machine_type(node.results.first()), node.results.len()) else { return false };
    if node.is_leaf() {
        return true;
    }
    if let Some(fused) = Fused::decode(node.op, &node.attrs) {
        return suits(&fused, &operands);
    }
    if operands.len() != node.operands.len() {
        return false;
    }
    let has_bool = operands.iter().chain([&result]).any(|ty| ty.dtype == DType::Bool);
    match Core::decode(node.op, &node.attrs) {
        Ok(None | Some(Core::Random { .. } | Core::If { .. } | Core::Loop { .. })) | Err(_) => false,
        Ok(Some(Core::Bitcast { .. } | Core::Dot(_))) => !has_bool,
        Ok(Some(Core::Conv { .. })) => suits_convolution(operands.get(1)),
        Ok(Some(_)) => true,
    }
}

/// The window's size decides how much scratch memory the kernel has.
fn suits_convolution(filters: Option<&TensorType>) -> bool {
    filters.is_some_and(|w| w.dtype != DType::Bool && w.shape.iter().skip(2).all(|size| size.as_int() > Some(0)))
}

fn suits(fused: &Fused, operands: &[TensorType]) -> bool {
    let has_elements = |ty: &TensorType| !ty.shape.contains(&Dim::ZERO);
    match fused {
        Fused::Windows { sizes, window } => {
            let lengths = [window.strides.len(), window.dilations.len(), window.low.len(), window.high.len()];
            lengths == [sizes.len(); 4] && matches!(operands, [x] if x.shape.len() == sizes.len() + 2)
        }
        Fused::Attention { .. } => operands.iter().all(|ty| has_elements(ty) && ty.dtype != DType::F64),
        Fused::BlockDot { .. } => {
            let [a, _, scales, ..] = operands else { return false };
            let size = a.shape.last().and_then(|depth| depth.floor_div(&scales.shape[1]).as_usize());
            operands.iter().all(has_elements) && size.is_some_and(|size| BLOCK_SIZES.contains(&size))
        }
        Fused::Depthwise(_) => suits_convolution(operands.get(1)),
        Fused::NarrowDot { .. } | Fused::Bf16Dot(_) => operands.len() == 2,
        Fused::Store | Fused::Places | Fused::Suppress => true,
        Fused::Softmax | Fused::LogSoftmax | Fused::LayerNorm { .. } => normalises_rows(fused, operands),
    }
}

fn normalises_rows(fused: &Fused, operands: &[TensorType]) -> bool {
    let Some((length, vectors)) = operands.first().and_then(|x| x.shape.last()).zip(operands.get(1..)) else {
        return false;
    };
    let spans_row =
        |vector: &TensorType| matches!(&vector.shape[..], [size] if *size == Dim::ONE || !size.surely_ne(length));
    let wanted = if matches!(fused, Fused::LayerNorm { .. }) { 2 } else { 0 };
    operands.iter().all(|ty| ty.dtype.is_float()) && vectors.len() == wanted && vectors.iter().all(spans_row)
}

fn is_machine_type(dtype: DType) -> bool {
    matches!(dtype, DType::Bool | DType::F16 | DType::BF16 | DType::F32 | DType::F64)
        || (dtype.is_int() && dtype.bits() >= 8)
}

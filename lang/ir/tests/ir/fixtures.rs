//! Short ways to write tensors, types and one-op graphs.

use rulec_ir::{Bindings, Core, DType, Datum, Dim, Graph, Info, OpError, Tensor, TensorType, evaluate_core};

pub fn typed(dtype: DType, shape: &[usize], values: &[i64]) -> Tensor {
    Tensor::new(shape.to_vec(), values.to_vec()).cast(dtype).unwrap()
}

pub fn ints(shape: &[usize], values: &[i64]) -> Tensor {
    typed(DType::I64, shape, values)
}

/// 0, 1, 2 and so on.
pub fn counting(dtype: DType, shape: &[usize]) -> Tensor {
    typed(dtype, shape, &(0..shape.iter().product::<usize>() as i64).collect::<Vec<_>>())
}

pub fn strings(texts: &[&'static str]) -> Tensor {
    Tensor::from_strings(vec![texts.len()], texts.iter().map(|&text| text.into()).collect())
}

pub fn dims(values: &[i64]) -> Vec<Dim> {
    values.iter().map(|&value| value.into()).collect()
}

pub fn unknown(dtype: DType, shape: &[Dim]) -> Info {
    TensorType::new(dtype, shape.iter().cloned()).into()
}

pub fn run_graph(graph: &Graph, inputs: &[Tensor], bindings: &Bindings) -> Result<Vec<Tensor>, OpError> {
    let inputs: Vec<Datum> = inputs.iter().cloned().map(Datum::from).collect();
    Ok(evaluate_core(graph, &inputs, bindings)?.iter().map(|datum| datum.as_tensor().unwrap().clone()).collect())
}

/// Runs one op, and checks that its result has the inferred type.
pub fn run(op: Core, operands: &[Tensor]) -> Result<Tensor, OpError> {
    let mut graph = Graph::default();
    let inputs: Vec<_> = operands.iter().map(|x| graph.add_input("x", x.ty().into())).collect();
    let value = graph.add_core(op, &inputs)?;
    graph.add_output("y", value);
    let result = run_graph(&graph, operands, &Bindings::new())?.remove(0);
    assert_eq!(graph[value].ty, result.ty().into());
    Ok(result)
}

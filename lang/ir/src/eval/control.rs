//! Branches and loops.

use super::{Host, check_size, empty, movement};
use crate::infer::{check_branches, check_captures, loop_rows};
use crate::{Bindings, DType, Datum, OpError, Region, Symbol, Tensor, Type, interrupt, refuse};

/// The sizes of the axes that `ty` gives as a bare symbol.
pub(super) fn bind_shape(ty: &Type, datum: &Datum) -> impl Iterator<Item = (Symbol, i64)> {
    ty.dims().iter().zip(datum.shape()).filter_map(|(dim, &size)| Some((dim.as_symbol()?, size as i64)))
}

fn single(datum: &Datum, dtype: DType, what: &str) -> Result<i64, OpError> {
    match datum.fetched()? {
        Datum::Tensor(tensor) if tensor.dtype() == dtype && tensor.len() == 1 => Ok(tensor.to_i64s()?[0]),
        _ => refuse!("{what} must be one {dtype}, not {}", datum.ty()),
    }
}

fn run(region: &Region, arguments: Vec<Datum>, host: &mut dyn Host) -> Result<Vec<Datum>, OpError> {
    let results = host.run_region(region, arguments)?;
    if results.len() != region.graph.outputs.len() {
        refuse!(OpError::Internal, "a region with {} outputs gave {}", region.graph.outputs.len(), results.len());
    }
    Ok(results)
}

pub(super) fn branch(
    then_branch: &Region,
    else_branch: &Region,
    operands: &[Option<Datum>],
    captures: &[Datum],
    host: &mut dyn Host,
) -> Result<Vec<Datum>, OpError> {
    let [Some(condition)] = operands else { refuse!("a branch takes one operand, its condition") };
    check_branches(then_branch, else_branch, captures.len())?;
    // Captures follow the order of the attributes' names.
    let (else_captures, then_captures) = captures.split_at(else_branch.captures);
    match single(condition, DType::Bool, "the condition")? {
        0 => run(else_branch, else_captures.to_vec(), host),
        _ => run(then_branch, then_captures.to_vec(), host),
    }
}

/// A scalar in the rank that the body declares for its parameter, which may be that of a one-element vector.
fn parameter(body: &Region, position: usize, scalar: Tensor) -> Datum {
    scalar.reshaped(vec![1; body.graph.inputs[position].declared.dims().len()]).into()
}

fn stack(rows: &[Datum]) -> Result<Tensor, OpError> {
    let mut tensors: Vec<&Tensor> = vec![];
    for row in rows {
        let Some(row) = row.as_tensor() else { refuse!("a loop stacks only tensors, not {}", row.ty()) };
        if let Some(first) =
            tensors.first().filter(|first| (first.dtype(), first.shape()) != (row.dtype(), row.shape()))
        {
            refuse!("a loop cannot stack {} on {}", row.ty(), first.ty());
        }
        tensors.push(row);
    }
    let (dtype, shape) = (tensors[0].dtype(), [&[rows.len()], tensors[0].shape()].concat());
    check_size(dtype, &shape)?;
    Ok(if shape.contains(&0) { empty(dtype, shape) } else { movement::concat(&tensors, 0, shape) })
}

/// What no rows of this type stack to. A size that the body's `arguments` do not give is 0.
fn stack_nothing(row: &Type, body: &Region, arguments: &[Datum]) -> Result<Tensor, OpError> {
    let Some(dtype) = row.dtype() else {
        refuse!(OpError::Unsupported, "a loop that never runs cannot stack values of type {row}")
    };
    let mut bindings = Bindings::new();
    for (input, argument) in body.graph.inputs[2..].iter().zip(arguments) {
        bindings.extend(bind_shape(&input.declared, argument));
    }
    let sizes = row.dims().iter().map(|dim| dim.bind(&bindings).as_usize().unwrap_or(0));
    Ok(empty(dtype, [0].into_iter().chain(sizes).collect()))
}

pub(super) fn repeat(
    body: &Region,
    operands: &[Option<Datum>],
    captures: &[Datum],
    host: &mut dyn Host,
) -> Result<Vec<Datum>, OpError> {
    check_captures(&[body], captures.len())?;
    let mut rows = vec![vec![]; loop_rows(body, operands)?];
    let control = |position: usize, dtype, what| {
        operands.get(position).and_then(Option::as_ref).map(|datum| single(datum, dtype, what)).transpose()
    };
    let trips = control(0, DType::I64, "the trip count")?.unwrap_or(i64::MAX);
    let mut go = control(1, DType::Bool, "the condition")?;
    let mut state: Vec<Datum> = operands.iter().skip(2).flatten().cloned().collect();
    let (states, truth) = (state.len(), Tensor::from_raw(DType::Bool, vec![], vec![1u8]));
    for trip in 0..trips {
        if go == Some(0) {
            break;
        }
        interrupt::check()?;
        let controls = [parameter(body, 0, Tensor::scalar(trip)), parameter(body, 1, truth.clone())];
        let mut results = run(body, controls.into_iter().chain(state).chain(captures.iter().cloned()).collect(), host)?;
        for (rows, row) in rows.iter_mut().zip(results.split_off(1 + states)) {
            rows.push(row.fetched()?);
        }
        state = results.split_off(1);
        if go.is_some() {
            go = Some(single(&results[0], DType::Bool, "the body's condition")?);
        }
    }
    let stacked = rows.iter().zip(body.graph.output_values().skip(1 + states)).map(|(rows, output)| match &rows[..] {
        [] => stack_nothing(&body.graph[output].ty, body, &[&state, captures].concat()).map(Datum::from),
        _ => stack(rows).map(Datum::from),
    });
    let stacked = stacked.collect::<Result<Vec<_>, _>>()?;
    state.extend(stacked);
    Ok(state)
}

//! The types of branches and loops.

use std::collections::BTreeSet;

use super::Demands;
use crate::{DType, Dim, Fact, Info, OpError, Region, Symbol, TensorType, Type, refuse};

pub(crate) fn check_captures(regions: &[&Region], given: usize) -> Result<(), OpError> {
    if regions.iter().any(|region| region.captures > region.graph.inputs.len()) {
        refuse!("a region has more captures than inputs");
    }
    let expected: usize = regions.iter().map(|region| region.captures).sum();
    if expected == given { Ok(()) } else { refuse!("expected {expected} captured values, found {given}") }
}

/// Checks that the regions fit a branch.
pub(crate) fn check_branches(then_branch: &Region, else_branch: &Region, captures: usize) -> Result<(), OpError> {
    check_captures(&[then_branch, else_branch], captures)?;
    if then_branch.parameters() + else_branch.parameters() != 0 {
        refuse!("the regions of a branch take no parameters");
    }
    let [a, b] = [then_branch, else_branch].map(|region| region.graph.outputs.len());
    if a == b { Ok(()) } else { refuse!("the two branches have {a} and {b} outputs") }
}

/// Checks that the body fits the operands, and gives how many of its outputs are stacked.
pub(crate) fn loop_rows<T>(body: &Region, operands: &[Option<T>]) -> Result<usize, OpError> {
    let (controls, state) = operands.split_at(operands.len().min(2));
    if controls.iter().all(Option::is_none) {
        refuse!("a loop with no trip count and no condition never ends");
    }
    if state.iter().any(Option::is_none) {
        refuse!("each state of a loop needs an initial value");
    }
    let (states, parameters, outputs) = (state.len(), body.parameters(), body.graph.outputs.len());
    if parameters != 2 + states || outputs < 1 + states {
        refuse!("a body with {parameters} parameters and {outputs} outputs does not fit a loop with {states} states");
    }
    Ok(outputs - 1 - states)
}

fn check_single(ty: &Type, dtype: DType, what: &str, demands: &mut Demands) -> Result<(), OpError> {
    let mut is_one = |dim: &Dim| demands.admit(Fact::Equal(dim.clone(), Dim::ONE));
    match ty {
        Type::Tensor(tensor) if tensor.dtype == dtype && tensor.shape.iter().all(&mut is_one) => Ok(()),
        _ => refuse!("{what} must be one {dtype}, not {ty}"),
    }
}

/// The fresh symbols that mean the same inside a region and outside it.
#[derive(Default)]
struct Shared(BTreeSet<Symbol>);

impl Shared {
    fn add<'a>(&mut self, dims: impl IntoIterator<Item = &'a Dim>) {
        dims.into_iter().for_each(|dim| dim.visit_symbols(&mut |symbol| _ = self.0.insert(symbol)));
    }

    fn covers(&self, dim: &Dim) -> bool {
        !dim.any_symbol(|symbol| matches!(symbol, Symbol::Fresh(_)) && !self.0.contains(&symbol))
    }

    /// The least type that holds a value of any of these. `vary` gives the size for an axis that they do not fix.
    fn join(&self, types: &[&Type], vary: &mut dyn FnMut() -> Option<Dim>) -> Result<Type, OpError> {
        let first = types[0];
        if types.iter().any(|ty| **ty == Type::Unknown) {
            return Ok(Type::Unknown);
        }
        if let Some(dtype) = first.dtype().filter(|_| types.iter().all(|ty| ty.dtype().is_some())) {
            if let Some(other) = types.iter().find(|ty| ty.dtype() != Some(dtype)) {
                refuse!("one value cannot be both {first} and {other}");
            }
            let rank = first.dims().len();
            if !types.iter().all(|ty| ty.as_tensor().is_some_and(|tensor| tensor.rank() == rank)) {
                return Ok(Type::Unranked(dtype));
            }
            let sizes = first.dims().iter().enumerate().map(|(axis, dim)| {
                let stays = self.covers(dim) && types.iter().all(|ty| ty.dims()[axis] == *dim);
                if stays { Some(dim.clone()) } else { vary() }
            });
            let shape: Option<Vec<Dim>> = sizes.collect();
            return Ok(shape.map_or(Type::Unranked(dtype), |shape| TensorType::new(dtype, shape).into()));
        }
        let inner = types.iter().map(|ty| match (first, ty) {
            (Type::Sequence(_), Type::Sequence(inner))
            | (Type::Optional(_), Type::Optional(inner))
            | (Type::Resource(_), Type::Resource(inner)) => Some(&**inner),
            _ => None,
        });
        let Some(inner) = inner.collect::<Option<Vec<_>>>() else { return Ok(Type::Unknown) };
        // A container may hold no tensor, or many, so nothing would give a fresh symbol its value. Its dtype may
        // be only a default, as that of an empty sequence is.
        let inner = self.join(&inner, &mut || None).unwrap_or(Type::Unknown).into();
        Ok(match first {
            Type::Sequence(_) => Type::Sequence(inner),
            Type::Optional(_) => Type::Optional(inner),
            _ => Type::Resource(inner),
        })
    }
}

fn output_types(region: &Region) -> impl Iterator<Item = &Type> {
    region.graph.output_values().map(|value| &region.graph[value].ty)
}

pub(super) fn branch(
    then_branch: &Region,
    else_branch: &Region,
    operands: &[Option<Info>],
    captures: &[Info],
    demands: &mut Demands,
) -> Result<Vec<Info>, OpError> {
    let [Some(condition)] = operands else { refuse!("a branch takes one operand, its condition") };
    check_branches(then_branch, else_branch, captures.len())?;
    check_single(&condition.ty, DType::Bool, "the condition", demands)?;
    // A size stays only if both regions give it, so each of them must have captured its symbols.
    let (mut in_else, mut in_then) = (Shared::default(), Shared::default());
    in_else.add(captures[..else_branch.captures].iter().flat_map(Info::all_dims));
    in_then.add(captures[else_branch.captures..].iter().flat_map(Info::all_dims));
    let shared = Shared(&in_else.0 & &in_then.0);
    let pairs = output_types(then_branch).zip(output_types(else_branch));
    pairs.map(|(a, b)| shared.join(&[a, b], &mut || Some(demands.fresh_dim())).map(Info::from)).collect()
}

fn is_true(condition: &Info) -> bool {
    condition.dims().is_some_and(|elements| elements == [Dim::ONE])
}

/// Whether a body's condition is a constant true, or the one that it was given.
fn never_stops(body: &Region) -> bool {
    let go = body.graph.outputs[0].value;
    go == body.graph.inputs[1].value || is_true(&body.graph[go])
}

pub(super) fn repeat(
    body: &Region,
    operands: &[Option<Info>],
    captures: &[Info],
    demands: &mut Demands,
) -> Result<Vec<Info>, OpError> {
    check_captures(&[body], captures.len())?;
    loop_rows(body, operands)?;
    let [trips, go] = [0, 1].map(|position| operands.get(position).and_then(Option::as_ref));
    trips.map_or(Ok(()), |trips| check_single(&trips.ty, DType::I64, "the trip count", demands))?;
    go.map_or(Ok(()), |go| check_single(&go.ty, DType::Bool, "the condition", demands))?;

    let outputs: Vec<&Type> = output_types(body).collect();
    if go.is_some() && outputs[0].dtype().is_some_and(|dtype| dtype != DType::Bool) {
        refuse!("the body's condition must be one bool, not {}", outputs[0]);
    }
    let states = operands.iter().skip(2).flatten().zip(&body.graph.inputs[2..]).zip(&outputs[1..]);
    let states: Vec<[&Type; 3]> =
        states.map(|((initial, input), output)| [&initial.ty, &body.graph[input.value].ty, output]).collect();
    let mut shared = Shared::default();
    shared.add(captures.iter().flat_map(Info::all_dims));
    for [initial, parameter, output] in &states {
        let axes = itertools::izip!(initial.dims(), parameter.dims(), output.dims());
        shared.add(axes.filter(|(a, b, c)| a == b && a == c).map(|(dim, ..)| dim));
    }

    let mut results = vec![];
    for types in &states {
        results.push(shared.join(types, &mut || Some(demands.fresh_dim()))?);
    }
    let runs_out = go.is_none_or(|go| is_true(go) && never_stops(body));
    let mut count = trips.filter(|_| runs_out).and_then(|trips| Some(trips.dims()?.first()?.maximum(&Dim::ZERO)));
    for row in &outputs[1 + states.len()..] {
        results.push(match shared.join(&[row], &mut || Some(demands.fresh_dim()))? {
            Type::Tensor(row) => {
                let count = count.get_or_insert_with(|| demands.fresh_dim()).clone();
                TensorType::new(row.dtype, [count].into_iter().chain(row.shape.iter().cloned())).into()
            }
            loose @ (Type::Unranked(_) | Type::Unknown) => loose,
            _ => refuse!("a loop stacks only tensors, not {row}"),
        });
    }
    Ok(results.into_iter().map(Info::from).collect())
}

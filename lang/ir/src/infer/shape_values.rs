//! The elements of small integer tensors as symbolic dimensions, so that computed shapes stay symbolic.

use super::Demands;
use crate::eval::{other_axes, transpose};
use crate::{Binary, Compare, Core, DType, Dim, Fact, Fold, Info, Tensor, TensorType, Unary};

/// Dimensions saturate where tensors wrap. A coefficient below this has not saturated, and leaves room for its symbols.
const MAX_COEFFICIENT: u64 = 1 << 62;

/// Repeated products can grow a polynomial exponentially, and no real shape needs more atoms than this.
const MAX_ATOMS: usize = 256;

/// `ty` is small, fixed and not empty.
pub(super) fn propagate(op: &Core, operands: &[&Info], ty: &TensorType, demands: &mut Demands) -> Option<Info> {
    if let (Core::Compare(op), [a, b]) = (op, operands) {
        let truths = a.dims()?.into_iter().zip(b.dims()?).map(|(a, b)| compare(*op, a, b).map(u8::from));
        return Some(Info::of_constant(&Tensor::from_raw(DType::Bool, ty.fixed_shape()?, collect(truths)?)));
    }
    if !matches!(ty.dtype, DType::I64 | DType::I32) {
        return None;
    }
    // The elements rest on these demands, which are dropped if any element stays unknown.
    let mut needed = Demands::default();
    let dims = values(op, operands, ty, &mut needed)?;
    if dims.len() != ty.size().as_usize()? {
        return None;
    }
    demands.facts.extend(needed.facts);
    Some(Info::of_dims(ty.clone(), dims.into()))
}

fn collect<T>(items: impl Iterator<Item = Option<T>>) -> Option<Vec<T>> {
    items.collect()
}

fn shape_of(info: &Info) -> Option<Vec<usize>> {
    info.ty.as_tensor()?.fixed_shape()
}

fn values(op: &Core, operands: &[&Info], ty: &TensorType, demands: &mut Demands) -> Option<Vec<Dim>> {
    let mut apply = |op, a: &Dim, b: &Dim| arithmetic(op, a, b, ty.dtype, demands);
    match (op, operands) {
        (Core::Dims { values, .. }, _) => Some(values.clone()),
        (Core::Unary(Unary::Neg), [x]) => collect(x.dims()?.iter().map(|x| apply(Binary::Sub, &Dim::ZERO, x))),
        (Core::Unary(Unary::Abs), [x]) => {
            collect(x.dims()?.iter().map(|x| Some(x.maximum(&apply(Binary::Sub, &Dim::ZERO, x)?))))
        }
        (Core::Binary(op), [a, b]) => collect(a.dims()?.iter().zip(&b.dims()?).map(|(a, b)| apply(*op, a, b))),
        (Core::Select, [condition, a, b]) => {
            let sides = [b.dims(), a.dims()];
            let chosen = |(at, &truth): (usize, &u8)| sides[usize::from(truth != 0)].as_ref()?.get(at).cloned();
            collect(condition.tensor()?.bytes().iter().enumerate().map(chosen))
        }
        (Core::Cast { to }, [x]) => x.dims().filter(|dims| *to == DType::I64 || dims.iter().all(fits_i32)),
        (Core::Index { size }, [i]) => collect(i.dims()?.iter().map(|i| index(i, size, demands))),
        // The shape attribute may have symbols, but the order of the elements does not depend on it.
        (Core::Reshape { .. }, [x]) => x.dims(),
        (Core::Broadcast { .. } | Core::Transpose { .. } | Core::Slice { .. }, _)
        | (Core::Concat { .. } | Core::Pad { .. } | Core::Gather { .. } | Core::Scatter { combine: None }, _) => {
            moved(op, operands)
        }
        (Core::Scatter { combine: Some(fold) }, [x, i, updates]) => {
            let mut dims = x.dims()?;
            let run = dims.len() / shape_of(x)?[0];
            for (position, row) in i.tensor()?.to_i64s().ok()?.into_iter().zip(updates.dims()?.chunks(run)) {
                for (dim, update) in dims.chunks_mut(run).nth(position.try_into().ok()?)?.iter_mut().zip(row) {
                    *dim = apply(fold.binary(), dim, update)?;
                }
            }
            Some(dims)
        }
        (Core::Reduce { fold, axes }, [x]) => reduce(*fold, axes, x, ty, demands),
        (Core::Scan { fold, axis }, [x]) => {
            let (mut dims, shape) = (x.dims()?, shape_of(x)?);
            let run: usize = shape[axis + 1..].iter().product();
            for block in dims.chunks_mut(shape[*axis] * run) {
                for at in run..block.len() {
                    block[at] = apply(fold.binary(), &block[at - run], &block[at])?;
                }
            }
            Some(dims)
        }
        _ => None,
    }
}

/// Adds the elements of `x` to `pool`, and gives a tensor of where they are.
fn pooled(x: &Info, pool: &mut Vec<Dim>) -> Option<Tensor> {
    let (start, shape) = (pool.len(), shape_of(x)?);
    pool.extend(x.dims()?);
    let positions: Vec<i64> = (start as i64..pool.len() as i64).collect();
    (Tensor::count(&shape) == Some(positions.len())).then(|| Tensor::new(shape, positions))
}

fn look_up(positions: &Tensor, pool: &[Dim]) -> Vec<Dim> {
    positions.elements::<i64>().iter().map(|&at| pool[at as usize].clone()).collect()
}

/// An op that only moves elements moves their positions in the same way.
fn moved(op: &Core, operands: &[&Info]) -> Option<Vec<Dim>> {
    let mut pool = vec![];
    let tensors = collect(operands.iter().enumerate().map(|(position, info)| match (op, position) {
        (Core::Gather { .. } | Core::Scatter { .. }, 1) => info.tensor().cloned(),
        _ => pooled(info, &mut pool),
    }))?;
    Some(look_up(&op.compute(&tensors.iter().collect::<Vec<_>>()).ok()?, &pool))
}

fn reduce(fold: Fold, axes: &[usize], x: &Info, ty: &TensorType, demands: &mut Demands) -> Option<Vec<Dim>> {
    let mut pool = vec![];
    let positions = pooled(x, &mut pool).filter(|positions| !positions.is_empty())?;
    let lines = look_up(&transpose(&positions, &[&other_axes(positions.shape().len(), axes), axes].concat()), &pool);
    collect(lines.chunks(lines.len() / ty.size().as_usize()?).map(|line| {
        line[1..]
            .iter()
            .try_fold(line[0].clone(), |so_far, dim| arithmetic(fold.binary(), &so_far, dim, ty.dtype, demands))
    }))
}

fn compare(op: Compare, a: Dim, b: Dim) -> Option<bool> {
    match op {
        Compare::Eq => Fact::Equal(a, b).truth(),
        Compare::Le => Fact::AtMost(a, b).truth(),
        Compare::Lt => Fact::AtMost(b, a).truth().map(|truth| !truth),
    }
}

/// A folded `Index` can no longer fail, so its range check becomes a fact.
fn index(i: &Dim, size: &Dim, demands: &mut Demands) -> Option<Dim> {
    if Dim::ZERO.surely_le(i) {
        demands.admit(Fact::AtMost(i + &Dim::ONE, size.clone())).then(|| i.clone())
    } else {
        (i.surely_lt(&Dim::ZERO) && demands.admit(Fact::AtMost(-i, size.clone()))).then(|| i + size)
    }
}

fn fits_i32(dim: &Dim) -> bool {
    let (low, high) = dim.bounds();
    low >= i32::MIN.into() && high <= i32::MAX.into()
}

fn is_modest(dim: &Dim) -> bool {
    let mut atoms = 0;
    dim.visit_atoms(&mut |_| atoms += 1);
    atoms <= MAX_ATOMS && dim.terms().all(|(_, factor)| factor.unsigned_abs() < MAX_COEFFICIENT)
}

/// The sign, as 1 or -1, and the magnitude.
fn split_sign(dim: &Dim) -> Option<(Dim, Dim)> {
    match () {
        _ if Dim::ZERO.surely_le(dim) => Some((Dim::ONE, dim.clone())),
        _ if dim.surely_le(&Dim::ZERO) => Some((-&Dim::ONE, -dim)),
        _ => None,
    }
}

fn arithmetic(op: Binary, a: &Dim, b: &Dim, dtype: DType, demands: &mut Demands) -> Option<Dim> {
    if let (Some(a), Some(b)) = (a.as_int(), b.as_int()) {
        let (a, b) = (Tensor::scalar(a).cast(dtype).ok()?, Tensor::scalar(b).cast(dtype).ok()?);
        return Some(Core::Binary(op).compute(&[&a, &b]).ok()?.to_i64s().ok()?[0].into());
    }
    let result = match op {
        Binary::Min => return Some(a.minimum(b)),
        Binary::Max => return Some(a.maximum(b)),
        _ if !is_modest(a) || !is_modest(b) => return None,
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div | Binary::Rem => {
            let ((a_sign, a), (b_sign, b)) = (split_sign(a)?, split_sign(b)?);
            // Dividing by 0 gives 0, which neither a cancelled factor nor `modulo` respects.
            let unless_by_zero = &b.minimum(&Dim::ONE) * &a_sign;
            &unless_by_zero * &if op == Binary::Div { &a.floor_div(&b) * &b_sign } else { a.modulo(&b) }
        }
        _ => return None,
    };
    // Some formats compute all shapes in i32. Demanding that they do not wrap keeps them symbolic.
    let mut admit = |a: &Dim, b: &Dim| demands.admit(Fact::AtMost(a.clone(), b.clone()));
    let (least, greatest) = (Dim::from(i64::from(i32::MIN)), Dim::from(i64::from(i32::MAX)));
    let fits = dtype == DType::I64 || (admit(&least, &result) && admit(&result, &greatest));
    (fits && is_modest(&result)).then_some(result)
}

//! The dtype and shape of each primitive that maps tensors to one tensor.

use itertools::{Itertools, izip};

use super::Demands;
use crate::eval::other_axes;
use crate::{Binary, Compare, Core, DType, Dim, Dot, Fact, Fold, OpError, Tensor, TensorType, Unary, Window, refuse};

/// The dtypes that an op is defined on.
#[derive(Clone, Copy)]
enum Domain {
    Floats,
    Integers,
    Numbers,
    Bits,
    Ordered,
    NotComplex,
    Only(DType),
}

impl Domain {
    fn check(self, dtype: DType) -> Result<(), OpError> {
        let (float, int, bool) = (dtype.is_float(), dtype.is_int(), dtype == DType::Bool);
        let (fits, wanted) = match self {
            Domain::Floats => (float, "floats"),
            Domain::Integers => (int, "integers"),
            Domain::Numbers => (float || int, "floats or integers"),
            Domain::Bits => (int || bool, "integers or bools"),
            Domain::Ordered => (float || int || bool, "floats, integers or bools"),
            Domain::NotComplex => (!dtype.is_complex(), "real numbers, bools or strings"),
            Domain::Only(only) => (dtype == only, only.name()),
        };
        if fits { Ok(()) } else { refuse!("expected {wanted}, found {dtype}") }
    }

    fn of_unary(op: Unary) -> Domain {
        match op {
            Unary::Neg | Unary::Abs => Domain::Numbers,
            Unary::Not => Domain::Bits,
            _ => Domain::Floats,
        }
    }

    fn of_binary(op: Binary) -> Domain {
        match op {
            Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Rem | Binary::Pow => Domain::Numbers,
            Binary::Min | Binary::Max => Domain::Ordered,
            Binary::And | Binary::Or | Binary::Xor => Domain::Bits,
            Binary::Shl | Binary::Shr => Domain::Integers,
        }
    }

    fn of_fold(fold: Fold) -> Domain {
        Domain::of_binary(fold.binary())
    }
}

fn check_axis(axis: usize, rank: usize) -> Result<(), OpError> {
    if axis < rank { Ok(()) } else { refuse!("there is no axis {axis} at rank {rank}") }
}

fn check_axes(axes: &[usize], rank: usize) -> Result<(), OpError> {
    axes.iter().try_for_each(|&axis| check_axis(axis, rank))?;
    if axes.iter().all_unique() { Ok(()) } else { refuse!("the axes {axes:?} name one twice") }
}

fn check_lengths(expected: usize, lists: &[(&str, usize)]) -> Result<(), OpError> {
    match lists.iter().find(|(_, length)| *length != expected) {
        Some((name, length)) => refuse!("`{name}` must have {expected} entries, not {length}"),
        None => Ok(()),
    }
}

fn same_dtype(a: &TensorType, b: &TensorType) -> Result<DType, OpError> {
    if a.dtype == b.dtype { Ok(a.dtype) } else { refuse!("the dtypes {} and {} must be equal", a.dtype, b.dtype) }
}

fn same_shape(a: &[Dim], b: &[Dim], demands: &mut Demands) -> Result<Vec<Dim>, OpError> {
    if a.len() != b.len() {
        refuse!("the ranks must be equal, but are {} and {}", a.len(), b.len());
    }
    a.iter().zip(b).map(|(a, b)| demands.equal(a, b, "the sizes")).collect()
}

fn same_type(a: &TensorType, b: &TensorType, demands: &mut Demands) -> Result<TensorType, OpError> {
    Ok(TensorType::new(same_dtype(a, b)?, same_shape(&a.shape, &b.shape, demands)?))
}

fn with_dtype(x: &TensorType, dtype: DType) -> TensorType {
    TensorType { dtype, shape: x.shape.clone() }
}

fn with_shape(dtype: DType, shape: &[Dim], demands: &mut Demands) -> Result<TensorType, OpError> {
    demands.not_negative(shape, "a size")?;
    Ok(TensorType::new(dtype, shape.iter().cloned()))
}

fn sizes_at<'a>(x: &'a TensorType, axes: &'a [usize]) -> impl Iterator<Item = Dim> {
    axes.iter().map(|&axis| x.shape[axis].clone())
}

fn broadcast(x: &TensorType, shape: &[Dim], demands: &mut Demands) -> Result<TensorType, OpError> {
    let mut pairs = x.shape.iter().rev().zip(shape.iter().rev());
    if x.rank() > shape.len() || !pairs.all(|(from, to)| demands.admit(Fact::Broadcasts(from.clone(), to.clone()))) {
        refuse!("cannot broadcast to {shape:?}");
    }
    with_shape(x.dtype, shape, demands)
}

/// Demands that `count` positions from `start`, `step` apart, lie in `0..size`. False if they cannot.
fn admit_slice(size: &Dim, start: &Dim, count: &Dim, step: i64, demands: &mut Demands) -> bool {
    // In each pair the first is at most the second, if the lowest and the highest position are inside.
    let limits = |count: &Dim| {
        let last = start + &(&(count - &Dim::ONE) * &step.into());
        let (lowest, highest) = if step > 0 { (start, &last) } else { (&last, start) };
        [(Dim::ZERO, lowest.clone()), (highest + &Dim::ONE, size.clone())]
    };
    if let (Some(size), Some(start), Some(count)) = (size.as_int(), start.as_int(), count.as_int()) {
        let last = i128::from(start) + (i128::from(count) - 1) * i128::from(step);
        return [start.into(), last].iter().all(|position| (0..size.into()).contains(position));
    }
    limits(count).into_iter().zip(limits(&Dim::ZERO)).all(|((a, b), (empty_a, empty_b))| {
        // The plain bound is the more useful fact, but must not rule out a run in which the slice is empty.
        if a.surely_le(&b) || Dim::ONE.surely_le(count) || empty_a.surely_le(&empty_b) {
            demands.admit(Fact::AtMost(a, b))
        } else {
            demands.admit(Fact::AtMost(count.minimum(&(&a - &b)), Dim::ZERO))
        }
    })
}

fn slice(
    x: &TensorType,
    starts: &[Dim],
    sizes: &[Dim],
    steps: &[i64],
    demands: &mut Demands,
) -> Result<TensorType, OpError> {
    check_lengths(x.rank(), &[("starts", starts.len()), ("sizes", sizes.len()), ("steps", steps.len())])?;
    if steps.contains(&0) {
        refuse!("a step cannot be 0");
    }
    let result = with_shape(x.dtype, sizes, demands)?;
    if !sizes.contains(&Dim::ZERO) {
        for (axis, (size, start, count, &step)) in izip!(x.shape.iter(), starts, sizes, steps).enumerate() {
            if !admit_slice(size, start, count, step, demands) {
                refuse!("{count} elements from {start}, {step} apart, do not lie inside axis {axis}");
            }
        }
    }
    Ok(result)
}

fn concat(first: &TensorType, rest: &[&TensorType], axis: usize, demands: &mut Demands) -> Result<TensorType, OpError> {
    check_axis(axis, first.rank())?;
    let mut shape = first.shape.to_vec();
    for part in rest {
        same_dtype(first, part)?;
        if part.rank() != first.rank() {
            refuse!("the ranks must be equal, but are {} and {}", first.rank(), part.rank());
        }
        for (other, (size, own)) in shape.iter_mut().zip(part.shape.iter()).enumerate() {
            *size = if other == axis { &*size + own } else { demands.equal(size, own, "the sizes off the axis")? };
        }
    }
    Ok(TensorType::new(first.dtype, shape))
}

fn scatter(x: &TensorType, i: &TensorType, updates: &TensorType, demands: &mut Demands) -> Result<TensorType, OpError> {
    check_axis(0, x.rank())?;
    Domain::Only(DType::I64).check(i.dtype)?;
    if i.rank() != 1 {
        refuse!("the positions must be a vector");
    }
    same_dtype(x, updates)?;
    same_shape(&[&i.shape[..], &x.shape[1..]].concat(), &updates.shape, demands)?;
    Ok(x.clone())
}

/// The type of `x` with other channels, after a window of `sizes` has slid over it.
fn slide(
    x: &TensorType,
    channels: &Dim,
    sizes: &[Dim],
    window: &Window,
    demands: &mut Demands,
) -> Result<TensorType, OpError> {
    let Window { strides, dilations, low, high } = window;
    let lists = [("sizes", sizes.len()), ("strides", strides.len()), ("dilations", dilations.len())];
    check_lengths(x.rank() - 2, &[&lists[..], &[("low", low.len()), ("high", high.len())]].concat())?;
    if strides.iter().chain(dilations).any(|&step| step == 0 || i64::try_from(step).is_err()) {
        refuse!("strides and dilations must be from 1 to {}", i64::MAX);
    }
    let mut shape = vec![x.shape[0].clone(), channels.clone()];
    for (image, size, &stride, &dilation, low, high) in izip!(&x.shape[2..], sizes, strides, dilations, low, high) {
        if !demands.admit(Fact::AtMost(Dim::ONE, size.clone())) {
            refuse!("a window cannot be empty");
        }
        let span = &(&(size - &Dim::ONE) * &dilation.into()) + &Dim::ONE;
        let padded = &(image + low) + high;
        let result = &(&padded - &span).floor_div(&stride.into()) + &Dim::ONE;
        if !demands.admit(Fact::AtMost(Dim::ZERO, result.clone())) {
            refuse!("a window that spans {span} does not fit in a padded size of {padded}");
        }
        shape.push(result);
    }
    Ok(TensorType::new(x.dtype, shape))
}

fn conv(
    x: &TensorType,
    w: &TensorType,
    groups: usize,
    window: &Window,
    demands: &mut Demands,
) -> Result<TensorType, OpError> {
    Domain::Numbers.check(same_dtype(x, w)?)?;
    if x.rank() < 2 || x.rank() != w.rank() {
        refuse!("the image and the filters must have one rank, of at least 2");
    }
    let (filters, count) = (&w.shape[0], Dim::from(groups));
    if groups == 0 || !demands.admit(Fact::Equal(filters.modulo(&count), Dim::ZERO)) {
        refuse!("{filters} filters do not make {groups} equal groups");
    }
    demands.equal(&x.shape[1], &(&w.shape[1] * &count), "the channels of the image and of all groups")?;
    slide(x, filters, &w.shape[2..], window, demands)
}

fn dot(dot: &Dot, a: &TensorType, b: &TensorType, demands: &mut Demands) -> Result<TensorType, OpError> {
    Domain::Numbers.check(same_dtype(a, b)?)?;
    check_lengths(dot.batch_a.len(), &[("batch_b", dot.batch_b.len())])?;
    check_lengths(dot.sum_a.len(), &[("sum_b", dot.sum_b.len())])?;
    let (taken_a, taken_b) = ([&dot.batch_a[..], &dot.sum_a].concat(), [&dot.batch_b[..], &dot.sum_b].concat());
    check_axes(&taken_a, a.rank())?;
    check_axes(&taken_b, b.rank())?;
    let paired = sizes_at(a, &taken_a).zip(sizes_at(b, &taken_b));
    let mut shape: Vec<Dim> = paired.map(|(a, b)| demands.equal(&a, &b, "the sizes of paired axes")).try_collect()?;
    shape.truncate(dot.batch_a.len());
    shape.extend(sizes_at(a, &other_axes(a.rank(), &taken_a)));
    shape.extend(sizes_at(b, &other_axes(b.rank(), &taken_b)));
    Ok(TensorType::new(a.dtype, shape))
}

fn result_type(op: &Core, operands: &[&TensorType], demands: &mut Demands) -> Result<TensorType, OpError> {
    Ok(match (op, operands) {
        (Core::Constant(tensor), []) => tensor.ty(),
        (Core::Dims { values, shape }, []) => {
            if Tensor::count(shape) != Some(values.len()) {
                refuse!("{} values do not fill the shape {shape:?}", values.len());
            }
            TensorType::new(DType::I64, shape.iter().map(|&size| size.into()))
        }
        (Core::Iota { shape, axis }, []) => {
            check_axis(*axis, shape.len())?;
            with_shape(DType::I64, shape, demands)?
        }
        (Core::Random { shape, dtype, .. }, []) => {
            if !dtype.is_float() || dtype.bits() < 16 {
                refuse!("expected floats of at least 16 bits, found {dtype}");
            }
            with_shape(*dtype, shape, demands)?
        }
        (Core::Unary(op), &[x]) => {
            Domain::of_unary(*op).check(x.dtype)?;
            x.clone()
        }
        (Core::Binary(op), [a, b]) => {
            Domain::of_binary(*op).check(a.dtype)?;
            same_type(a, b, demands)?
        }
        (Core::Compare(op), [a, b]) => {
            if *op == Compare::Eq { Domain::NotComplex } else { Domain::Ordered }.check(a.dtype)?;
            with_dtype(&same_type(a, b, demands)?, DType::Bool)
        }
        (Core::Select, [condition, a, b]) => {
            Domain::Only(DType::Bool).check(condition.dtype)?;
            same_type(&same_type(a, b, demands)?, &with_dtype(condition, a.dtype), demands)?
        }
        (Core::Cast { to }, [x]) => {
            if x.dtype != *to && (x.dtype.is_complex() || to.is_complex()) {
                refuse!("cannot cast {} to {to}", x.dtype);
            }
            with_dtype(x, *to)
        }
        (Core::Bitcast { to }, [x]) => {
            // Most bytes are not a valid bool.
            if x.dtype.bits() != to.bits() || *to == DType::String || (*to == DType::Bool && x.dtype != *to) {
                refuse!("cannot read the bits of {} as {to}", x.dtype);
            }
            with_dtype(x, *to)
        }
        (Core::Index { size }, &[i]) => {
            Domain::Only(DType::I64).check(i.dtype)?;
            demands.not_negative([size], "a size")?;
            i.clone()
        }
        (Core::Divisor, &[x]) => {
            Domain::Integers.check(x.dtype)?;
            x.clone()
        }
        (Core::Broadcast { shape }, [x]) => broadcast(x, shape, demands)?,
        (Core::Reshape { shape }, [x]) => {
            let result = with_shape(x.dtype, shape, demands)?;
            if !demands.admit(Fact::Equal(x.size(), result.size())) {
                refuse!("{} elements do not fill the shape {shape:?}", x.size());
            }
            result
        }
        (Core::Transpose { perm }, [x]) => {
            check_lengths(x.rank(), &[("perm", perm.len())])?;
            check_axes(perm, x.rank())?;
            TensorType::new(x.dtype, sizes_at(x, perm))
        }
        (Core::Slice { starts, sizes, steps }, [x]) => slice(x, starts, sizes, steps, demands)?,
        (Core::Concat { axis }, [first, rest @ ..]) => concat(first, rest, *axis, demands)?,
        (Core::Pad { low, high, interior }, [x, fill]) => {
            check_lengths(x.rank(), &[("low", low.len()), ("high", high.len()), ("interior", interior.len())])?;
            if fill.rank() != 0 {
                refuse!("the value to pad with must be a scalar");
            }
            demands.not_negative(low.iter().chain(high), "padding")?;
            let sizes = izip!(x.shape.iter(), low, high, interior).map(|(size, low, high, &gap)| {
                &(&(size + low) + high) + &(&(size - &Dim::ONE).maximum(&Dim::ZERO) * &gap.into())
            });
            TensorType::new(same_dtype(x, fill)?, sizes)
        }
        (Core::Gather { axis }, [x, i]) => {
            check_axis(*axis, x.rank())?;
            Domain::Only(DType::I64).check(i.dtype)?;
            TensorType::new(x.dtype, [&x.shape[..*axis], &i.shape, &x.shape[axis + 1..]].concat())
        }
        (Core::Scatter { combine }, [x, i, updates]) => {
            combine.map_or(Ok(()), |fold| Domain::of_fold(fold).check(x.dtype))?;
            scatter(x, i, updates, demands)?
        }
        (Core::Reduce { fold, axes }, [x]) => {
            Domain::of_fold(*fold).check(x.dtype)?;
            check_axes(axes, x.rank())?;
            if !axes.is_sorted() {
                refuse!("the axes {axes:?} must ascend");
            }
            TensorType::new(x.dtype, sizes_at(x, &other_axes(x.rank(), axes)))
        }
        (Core::Scan { fold, axis }, &[x]) => {
            Domain::of_fold(*fold).check(x.dtype)?;
            check_axis(*axis, x.rank())?;
            x.clone()
        }
        (Core::Pool { fold, sizes, window }, [x]) => {
            Domain::of_fold(*fold).check(x.dtype)?;
            check_axis(1, x.rank())?;
            slide(x, &x.shape[1], &sizes.iter().map(|&size| size.into()).collect_vec(), window, demands)?
        }
        (Core::Dot(axes), [a, b]) => dot(axes, a, b, demands)?,
        (Core::Conv { groups, window }, [x, w]) => conv(x, w, *groups, window, demands)?,
        (Core::Argsort { axis, .. }, [x]) => {
            Domain::NotComplex.check(x.dtype)?;
            check_axis(*axis, x.rank())?;
            with_dtype(x, DType::I64)
        }
        _ => refuse!("it cannot take {} operands", operands.len()),
    })
}

impl Core {
    /// Not for `If` and `Loop`.
    pub(crate) fn result_type(&self, operands: &[&TensorType], demands: &mut Demands) -> Result<TensorType, OpError> {
        result_type(self, operands, demands)
            .map_err(|error| error.within(format!("{}({})", self.encode().0, operands.iter().format(", "))))
    }
}

//! The core ops that have no region of their own.

use itertools::{Itertools, izip};
use rulec_ir::{Binary, Compare, Core, DType, Dim, Dot, Fold, Node, TensorType, Unary, refuse};

use super::text::{Writer, Written, array, generic, list, scalar_type};
use crate::{Error, Result};

fn fixed<'d>(dims: impl IntoIterator<Item = &'d Dim>) -> Option<Vec<i64>> {
    dims.into_iter().map(Dim::as_int).collect()
}

impl Writer<'_> {
    pub(super) fn primitive(
        &mut self,
        core: &Core,
        node: &Node,
        reads: &[Written],
        results: Vec<TensorType>,
    ) -> Result<Vec<Written>> {
        match core {
            Core::If { then_branch, else_branch } => self.branch(then_branch, else_branch, reads, results),
            Core::Loop { body } => self.repeat(body, node, reads, results),
            _ => Ok(vec![self.computed(core, reads, results[0].clone())?]),
        }
    }

    fn computed(&mut self, core: &Core, reads: &[Written], ty: TensorType) -> Result<Written> {
        Ok(match (core, reads) {
            (Core::Dims { values, shape }, _) => self.sizes_shaped(values, shape)?,
            (Core::Iota { axis, .. }, _) => self.iota(*axis, ty)?,
            (Core::Unary(op), [x]) => match unary_name(*op).split_once('.') {
                Some(("stablehlo", "abs")) if ty.dtype.is_int() && !ty.dtype.is_signed_int() => x.clone(),
                Some(("stablehlo", name)) => self.op(name, &[x], "", ty),
                _ => self.generic(unary_name(*op), reads, "", &[], vec![ty]).remove(0),
            },
            (Core::Binary(op), [a, b]) => self.op(binary_name(*op, ty.dtype), &[a, b], "", ty),
            (Core::Compare(Compare::Eq), [a, b]) => self.compare("EQ", a, b),
            (Core::Compare(Compare::Lt), [a, b]) => self.compare("LT", a, b),
            (Core::Compare(Compare::Le), [a, b]) => self.compare("LE", a, b),
            (Core::Select, [condition, a, b]) => self.op("select", &[condition, a, b], "", ty),
            (Core::Cast { .. }, [x]) => self.op("convert", &[x], "", ty),
            (Core::Bitcast { to }, [x]) if to.is_complex() || x.ty.dtype.is_complex() => {
                refuse!(Error::Unsupported, "a complex input or output cannot be written")
            }
            (Core::Bitcast { .. }, [x]) => self.op("bitcast_convert", &[x], "", ty),
            (Core::Divisor, [x]) => (*x).clone(),
            (Core::Index { size }, [positions]) => {
                let (zero, size) = (self.size(&Dim::ZERO)?, self.size(size)?);
                let (zero, size) = (self.broadcast(&zero, &ty.shape)?, self.broadcast(&size, &ty.shape)?);
                let (is_negative, raised) =
                    (self.compare("LT", positions, &zero), self.like("add", &[positions, &size]));
                self.like("select", &[&is_negative, &raised, positions])
            }
            (Core::Broadcast { .. }, [x]) => self.broadcast(x, &ty.shape)?,
            (Core::Reshape { .. }, [x]) => self.reshape(x, &ty.shape)?,
            (Core::Transpose { perm }, [x]) => self.op("transpose", &[x], &format!(", dims = {}", list(perm)), ty),
            (Core::Slice { starts, sizes, steps }, [x]) => self.slice(x, starts, sizes, steps)?,
            (Core::Concat { axis }, _) => {
                self.op("concatenate", &reads.iter().collect_vec(), &format!(", dim = {axis}"), ty)
            }
            (Core::Pad { low, high, interior }, [x, fill]) => self.pad(x, fill, low, high, interior)?,
            (Core::Gather { axis }, [x, positions]) => self.gather(x, positions, *axis, ty)?,
            (Core::Scatter { combine }, [x, ..]) => {
                let numbers = "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1";
                let window = list(1..x.ty.rank());
                let numbers =
                    format!("scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = {window}, {numbers}>");
                let region = self.combiner(*combine, ty.dtype)?;
                self.generic("stablehlo.scatter", reads, &numbers, &[region], vec![ty]).remove(0)
            }
            (Core::Reduce { fold, axes }, [x]) => self.in_single_precision(x, ty, |this, x, ty| {
                let (operands, region) = ([x, this.identity(*fold, ty.dtype)?], this.combiner(Some(*fold), ty.dtype)?);
                let axes = format!("dimensions = {}", array(axes));
                Ok(this.generic("stablehlo.reduce", &operands, &axes, &[region], vec![ty]).remove(0))
            })?,
            (Core::Scan { fold, axis }, [x]) => self.scan(x, *fold, *axis)?,
            (Core::Pool { fold, sizes, window }, [x]) => self.pool(x, *fold, sizes, window, ty)?,
            (Core::Dot(Dot { batch_a, batch_b, sum_a, sum_b }), [a, b]) => {
                let batch = format!(", batching_dims = {} x {}", list(batch_a), list(batch_b));
                let batch = if batch_a.is_empty() { "" } else { &batch };
                self.op(
                    "dot_general",
                    &[a, b],
                    &format!("{batch}, contracting_dims = {} x {}", list(sum_a), list(sum_b)),
                    ty,
                )
            }
            (Core::Conv { groups, window }, [x, w]) => self.convolution(x, w, *groups, window, ty)?,
            (Core::Argsort { axis, descending }, [x]) => self.argsort(x, *axis, *descending, ty)?,
            (Core::Random { normal, .. }, _) => {
                let operands = [self.scalar(0.0, ty.dtype)?, self.scalar(1.0, ty.dtype)?, self.sizes(&ty.shape)?];
                let kind = if *normal { "NORMAL" } else { "UNIFORM" };
                let (kind, results) = (format!("rng_distribution = #stablehlo<rng_distribution {kind}>"), vec![ty]);
                self.effect(generic("stablehlo.rng", &operands, &kind, &[], &results), results).remove(0)
            }
            _ => refuse!("it has the wrong number of operands"),
        })
    }

    /// A core sum rounds once, however narrow its terms.
    fn in_single_precision(
        &mut self,
        x: &Written,
        ty: TensorType,
        write: impl FnOnce(&mut Self, Written, TensorType) -> Result<Written>,
    ) -> Result<Written> {
        if !ty.dtype.is_float() || ty.dtype.bits() >= 32 {
            return write(self, x.clone(), ty);
        }
        let wide = self.op("convert", &[x], "", TensorType { dtype: DType::F32, ..x.ty.clone() });
        let result = write(self, wide, TensorType { dtype: DType::F32, ..ty.clone() })?;
        Ok(self.op("convert", &[&result], "", ty))
    }

    fn iota(&mut self, axis: usize, ty: TensorType) -> Result<Written> {
        if ty.fixed_shape().is_some() {
            let axis = format!("iota_dimension = {axis} : i64");
            return Ok(self.generic("stablehlo.iota", &[], &axis, &[], vec![ty]).remove(0));
        }
        let shape = self.sizes(&ty.shape)?;
        Ok(self.op("dynamic_iota", &[&shape], &format!(", dim = {axis}"), ty))
    }

    pub(super) fn broadcast(&mut self, x: &Written, shape: &[Dim]) -> Result<Written> {
        let ty = TensorType::new(x.ty.dtype, shape.iter().cloned());
        let axes = format!(", dims = {}", list(ty.rank() - x.ty.rank()..ty.rank()));
        Ok(match () {
            _ if ty == x.ty => x.clone(),
            _ if fixed(shape.iter().chain(&*x.ty.shape)).is_some() => self.op("broadcast_in_dim", &[x], &axes, ty),
            _ => {
                let shape = self.sizes(shape)?;
                self.op("dynamic_broadcast_in_dim", &[x, &shape], &axes, ty)
            }
        })
    }

    pub(super) fn reshape(&mut self, x: &Written, shape: &[Dim]) -> Result<Written> {
        let ty = TensorType::new(x.ty.dtype, shape.iter().cloned());
        Ok(match () {
            _ if ty == x.ty => x.clone(),
            _ if ty.fixed_shape().is_some() => self.op("reshape", &[x], "", ty),
            _ => {
                let shape = self.sizes(shape)?;
                self.op("dynamic_reshape", &[x, &shape], "", ty)
            }
        })
    }

    /// StableHLO's strides are positive, so an axis that is read backwards is reversed first.
    fn slice(&mut self, x: &Written, starts: &[Dim], sizes: &[Dim], steps: &[i64]) -> Result<Written> {
        let backwards = steps.iter().positions(|&step| step < 0).collect_vec();
        let reversed = format!(", dims = {}", list(&backwards));
        let x = if backwards.is_empty() { x.clone() } else { self.op("reverse", &[x], &reversed, x.ty.clone()) };
        let (mut firsts, mut limits, mut strides) = (vec![], vec![], vec![]);
        for (start, size, step, whole) in izip!(starts, sizes, steps, &*x.ty.shape) {
            let stride = Dim::from(step.abs());
            let first = if *step < 0 { (&(whole - &Dim::ONE) - start).maximum(&Dim::ZERO) } else { start.clone() };
            let first = if *size == Dim::ZERO { Dim::ZERO } else { first };
            let span = if stride == Dim::ONE { size.clone() } else { &(&(size - &Dim::ONE) * &stride) + &Dim::ONE };
            limits.push(&first + &if stride == Dim::ONE { span } else { span.maximum(&Dim::ZERO) });
            firsts.push(first);
            strides.push(stride);
        }
        let ty = TensorType::new(x.ty.dtype, sizes.iter().cloned());
        if ty == x.ty {
            return Ok(x);
        }
        if fixed(firsts.iter().chain(&limits)).is_some() {
            let ranges =
                izip!(&firsts, &limits, &strides).map(|(first, limit, stride)| format!("{first}:{limit}:{stride}"));
            return Ok(self.op("slice", &[&x], &format!(" {}", list(ranges)), ty));
        }
        let (firsts, limits, strides) = (self.sizes(&firsts)?, self.sizes(&limits)?, self.sizes(&strides)?);
        Ok(self.op("real_dynamic_slice", &[&x, &firsts, &limits, &strides], "", ty))
    }

    pub(super) fn pad(
        &mut self,
        x: &Written,
        fill: &Written,
        low: &[Dim],
        high: &[Dim],
        interior: &[usize],
    ) -> Result<Written> {
        let gaps = interior.iter().copied().map(Dim::from).collect_vec();
        if low.iter().chain(high).chain(&gaps).all(|amount| *amount == Dim::ZERO) {
            return Ok(x.clone());
        }
        let grown = izip!(&*x.ty.shape, low, high, &gaps)
            .map(|(size, low, high, gap)| &(&(size + low) + high) + &(gap * &(size - &Dim::ONE).maximum(&Dim::ZERO)));
        let (ty, fill) = (TensorType::new(x.ty.dtype, grown), self.reshape(fill, &[])?);
        if fixed(low.iter().chain(high)).is_some() {
            let amounts = format!(", low = {}, high = {}, interior = {}", list(low), list(high), list(interior));
            return Ok(self.op("pad", &[x, &fill], &amounts, ty));
        }
        let (low, high, gaps) = (self.sizes(low)?, self.sizes(high)?, self.sizes(&gaps)?);
        Ok(self.op("dynamic_pad", &[x, &fill, &low, &high, &gaps], "", ty))
    }

    fn gather(&mut self, x: &Written, positions: &Written, axis: usize, ty: TensorType) -> Result<Written> {
        let rank = positions.ty.rank();
        let offsets = list((0..axis).chain(axis + rank..ty.rank()));
        let numbers = format!(
            "dimension_numbers = #stablehlo.gather<offset_dims = {offsets}, collapsed_slice_dims = [{axis}], \
             start_index_map = [{axis}], index_vector_dim = {rank}>"
        );
        let (mut sizes, mut operands) = (x.ty.shape.to_vec(), vec![x.clone(), positions.clone()]);
        sizes[axis] = Dim::ONE;
        let (op, attributes) = match fixed(&sizes) {
            Some(sizes) => ("stablehlo.gather", format!("{numbers}, slice_sizes = {}", array(sizes))),
            None => {
                operands.push(self.sizes(&sizes)?);
                ("stablehlo.dynamic_gather", numbers)
            }
        };
        Ok(self.generic(op, &operands, &attributes, &[], vec![ty]).remove(0))
    }

    /// Zeros of either sign are equal, and so are all NaNs, which are the greatest.
    fn argsort(&mut self, x: &Written, axis: usize, descending: bool, ty: TensorType) -> Result<Written> {
        let (dtype, positions) = (x.ty.dtype, self.iota(axis, ty.clone())?);
        let parameters = [dtype, dtype, DType::I64, DType::I64].map(scalar_type);
        let region = self.region(&parameters, |this, given| {
            let (mut keys, direction) = (given[..2].to_vec(), if descending { "GT" } else { "LT" });
            for key in keys.iter_mut().filter(|_| dtype.is_float()) {
                let (zero, nan) = (this.scalar(0.0, dtype)?, this.scalar(f64::NAN, dtype)?);
                let (is_zero, is_nan) = (this.compare("EQ", key, &zero), this.compare("NE", key, key));
                let unsigned = this.like("select", &[&is_zero, &zero, key]);
                *key = this.like("select", &[&is_nan, &nan, &unsigned]);
            }
            let order = if dtype.is_float() { ", TOTALORDER" } else { "" };
            Ok(vec![this.op(&format!("compare {direction},"), &[&keys[0], &keys[1]], order, scalar_type(DType::Bool))])
        })?;
        let attributes = format!("dimension = {axis} : i64, is_stable = true");
        Ok(self
            .generic("stablehlo.sort", &[x.clone(), positions], &attributes, &[region], vec![x.ty.clone(), ty])
            .remove(1))
    }

    pub(super) fn identity(&mut self, fold: Fold, dtype: DType) -> Result<Written> {
        let least = if dtype == DType::Bool { 0.0 } else { f64::NEG_INFINITY };
        let value = match fold {
            Fold::Sum => 0.0,
            Fold::Prod => 1.0,
            Fold::Min => f64::INFINITY,
            Fold::Max => least,
        };
        self.scalar(value, dtype)
    }

    /// The region that folds two scalars, or with no fold takes the second.
    pub(super) fn combiner(&mut self, fold: Option<Fold>, dtype: DType) -> Result<String> {
        self.region(&[scalar_type(dtype), scalar_type(dtype)], |this, given| {
            let [a, b] = [&given[0], &given[1]];
            Ok(vec![fold.map_or_else(|| b.clone(), |fold| this.like(fold_name(fold), &[a, b]))])
        })
    }
}

pub(super) fn fold_name(fold: Fold) -> &'static str {
    match fold {
        Fold::Sum => "add",
        Fold::Prod => "multiply",
        Fold::Min => "minimum",
        Fold::Max => "maximum",
    }
}

fn unary_name(op: Unary) -> &'static str {
    match op {
        Unary::Neg => "stablehlo.negate",
        Unary::Abs => "stablehlo.abs",
        Unary::Not => "stablehlo.not",
        Unary::Floor => "stablehlo.floor",
        Unary::Ceil => "stablehlo.ceil",
        Unary::Round => "stablehlo.round_nearest_even",
        Unary::Sqrt => "stablehlo.sqrt",
        Unary::Exp => "stablehlo.exponential",
        Unary::Log => "stablehlo.log",
        Unary::Log1p => "stablehlo.log_plus_one",
        Unary::Tanh => "stablehlo.tanh",
        Unary::Sin => "stablehlo.sine",
        Unary::Cos => "stablehlo.cosine",
        Unary::Tan => "stablehlo.tan",
        Unary::Erf => "chlo.erf",
        Unary::Asin => "chlo.asin",
        Unary::Acos => "chlo.acos",
        Unary::Atan => "chlo.atan",
        Unary::Sinh => "chlo.sinh",
        Unary::Cosh => "chlo.cosh",
        Unary::Asinh => "chlo.asinh",
        Unary::Acosh => "chlo.acosh",
        Unary::Atanh => "chlo.atanh",
    }
}

fn binary_name(op: Binary, dtype: DType) -> &'static str {
    match op {
        Binary::Add => "add",
        Binary::Sub => "subtract",
        Binary::Mul => "multiply",
        Binary::Div => "divide",
        Binary::Rem => "remainder",
        Binary::Pow => "power",
        Binary::Min => "minimum",
        Binary::Max => "maximum",
        Binary::And => "and",
        Binary::Or => "or",
        Binary::Xor => "xor",
        Binary::Shl => "shift_left",
        Binary::Shr if dtype.is_signed_int() => "shift_right_arithmetic",
        Binary::Shr => "shift_right_logical",
    }
}

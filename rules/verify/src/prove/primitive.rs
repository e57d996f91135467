//! What each primitive makes of terms.

use rulec_ir::{Binary, Compare, Core, DType, Datum, Dot, Fold, OpError, Tensor, Window, refuse};

use super::symbolic::{Array, Machine};
use super::term::{Id, Op};

fn count(shape: &[usize]) -> usize {
    shape.iter().product()
}

/// For each position along `axes`, in row-major order, its offset in a tensor of this shape.
fn offsets(shape: &[usize], axes: &[usize]) -> Vec<usize> {
    axes.iter().fold(vec![0], |outer, &axis| {
        let stride = count(&shape[axis + 1..]);
        outer.iter().flat_map(|start| (0..shape[axis]).map(move |step| start + step * stride)).collect()
    })
}

fn other_offsets(shape: &[usize], taken: &[usize]) -> Vec<usize> {
    offsets(shape, &(0..shape.len()).filter(|axis| !taken.contains(axis)).collect::<Vec<_>>())
}

/// For each position of the result, the offset in the image under each tap, or `None` for padding.
fn taps(
    window: &Window,
    sizes: &[usize],
    image: &[usize],
    result: &[usize],
) -> Result<Vec<Vec<Option<usize>>>, OpError> {
    if Tensor::count(&[sizes, result].concat()).is_none_or(|count| count > super::symbolic::MAX_TERMS) {
        refuse!(OpError::Limit, "the window is too large to prove");
    }
    let mut positions = vec![vec![Some(0)]];
    for axis in 0..sizes.len() {
        let Some(low) = window.low[axis].as_int() else { refuse!(OpError::Unsupported, "the padding is not fixed") };
        let extend = |outer: Option<usize>, step: usize, tap: usize| {
            let at = step as i128 * window.strides[axis] as i128 + tap as i128 * window.dilations[axis] as i128;
            let at = usize::try_from(at - i128::from(low)).ok().filter(|&at| at < image[axis])?;
            Some(outer? * image[axis] + at)
        };
        let extended = |outer: &[Option<usize>], step| {
            outer.iter().flat_map(|&outer| (0..sizes[axis]).map(move |tap| extend(outer, step, tap))).collect()
        };
        positions = positions.iter().flat_map(|outer| (0..result[axis]).map(|step| extended(outer, step))).collect();
    }
    Ok(positions)
}

impl Machine<'_> {
    /// The elements of the result, whose shape is `shape`.
    pub fn primitive(&mut self, core: &Core, operands: &[Array], shape: &[usize]) -> Result<Vec<Id>, OpError> {
        let each = 0..count(shape);
        let terms = &mut self.terms;
        match (core, operands) {
            (Core::Broadcast { .. } | Core::Reshape { .. } | Core::Transpose { .. } | Core::Slice { .. }, _)
            | (Core::Concat { .. } | Core::Pad { .. }, _) => self.moved(core, operands),
            (Core::Unary(op), [x]) => Ok(x.elements.iter().map(|&x| terms.unary(*op, x)).collect()),
            (Core::Binary(op), [a, b]) => {
                Ok(each.map(|at| terms.binary(*op, a.elements[at], b.elements[at])).collect())
            }
            (Core::Compare(op), [a, b]) => {
                Ok(each.map(|at| terms.compare(*op, a.elements[at], b.elements[at])).collect())
            }
            (Core::Select, [condition, a, b]) => {
                Ok(each.map(|at| terms.select(condition.elements[at], a.elements[at], b.elements[at])).collect())
            }
            (Core::Cast { to }, [x]) => x.elements.iter().map(|&x| terms.cast(x, *to)).collect(),
            // A float's bits would tell one NaN from another.
            (Core::Bitcast { to }, [x]) if x.dtype.is_int() && to.is_int() => {
                x.elements.iter().map(|&x| terms.cast(x, *to)).collect()
            }
            // The division that follows is undefined for 0 in any case.
            (Core::Divisor, [x]) => Ok(x.elements.clone()),
            (Core::Index { size }, [i]) => {
                let Some(size) = size.as_int() else {
                    refuse!(OpError::Unsupported, "the size of an axis is not fixed")
                };
                let [low, zero, high] = self.integers([-size, 0, size]);
                let wrapped = i.elements.iter().map(|&i| {
                    self.require_within(low, i, high);
                    self.positions.extend(self.terms.signed_variable(i).map(|variable| (variable, size)));
                    let (negative, sum) =
                        (self.terms.compare(Compare::Lt, i, zero), self.terms.binary(Binary::Add, i, high));
                    self.terms.select(negative, sum, i)
                });
                Ok(wrapped.collect())
            }
            (Core::Gather { axis }, [x, i]) => self.gather(x, i, *axis),
            (Core::Scatter { combine }, [x, i, updates]) => self.scatter(*combine, x, i, updates),
            (Core::Reduce { fold, axes }, [x]) => {
                let line = offsets(&x.shape, axes);
                let starts = other_offsets(&x.shape, axes).into_iter();
                starts.map(|start| self.fold(*fold, x.dtype, line.iter().map(|at| x.elements[start + at]))).collect()
            }
            (Core::Scan { fold, axis }, [x]) => self.scan(*fold, x, *axis),
            (Core::Pool { fold, sizes, window }, [x]) => {
                let (taps, plane) = (taps(window, sizes, &x.shape[2..], &shape[2..])?, count(&x.shape[2..]));
                let covered = |at: usize| {
                    let start = at / taps.len() * plane;
                    taps[at % taps.len()].iter().flatten().map(move |tap| x.elements[start + tap])
                };
                each.map(|at| self.fold(*fold, x.dtype, covered(at))).collect()
            }
            (Core::Dot(dot), [a, b]) => self.dot(dot, a, b),
            (Core::Conv { groups, window }, [x, w]) => self.conv(*groups, window, x, w, shape),
            (Core::Argsort { axis, descending }, [x]) => {
                let (line, mut results) = (offsets(&x.shape, &[*axis]), x.elements.clone());
                for start in other_offsets(&x.shape, &[*axis]) {
                    let values: Vec<Id> = line.iter().map(|at| x.elements[start + at]).collect();
                    for (place, at) in line.iter().enumerate() {
                        let op = Op::Sorted { place, descending: *descending };
                        results[start + at] = terms.add(DType::I64, op, values.clone());
                    }
                }
                Ok(results)
            }
            _ => refuse!(OpError::Unsupported, "the prover does not model `{}` here", core.encode().0),
        }
    }

    fn integers<const N: usize>(&mut self, values: [i64; N]) -> [Id; N] {
        values.map(|value| self.terms.add(DType::I64, Op::Constant(value as u64), vec![]))
    }

    /// Lets the evaluator move the terms' ids.
    fn moved(&mut self, core: &Core, operands: &[Array]) -> Result<Vec<Id>, OpError> {
        let ids = |x: &Array| Tensor::new(x.shape.clone(), x.elements.iter().map(|&id| id as u64).collect());
        let operands: Vec<Option<Datum>> = operands.iter().map(|x| Some(ids(x).into())).collect();
        let results = core.eval(&operands, &[], &mut self.evaluator)?;
        let Some(Datum::Tensor(moved)) = results.first() else {
            refuse!(OpError::Internal, "moving elements gave no tensor")
        };
        Ok(moved.elements::<u64>().iter().map(|&id| id as Id).collect())
    }

    /// For each position below `size`, whether `i` is that one.
    fn choices(&mut self, i: Id, size: usize) -> Result<Vec<Id>, OpError> {
        let [zero, high] = self.integers([0, size as i64]);
        match self.terms[i].op {
            Op::Constant(at) if at < size as u64 => {
                (0..size as u64).map(|other| self.terms.number(DType::Bool, f64::from(other == at))).collect()
            }
            _ if size == 0 => {
                self.undefined = true;
                refuse!("no index is in range for a size of 0")
            }
            _ => {
                self.require_within(zero, i, high);
                let is_at = |at: usize| {
                    let [at] = self.integers([at as i64]);
                    self.terms.compare(Compare::Eq, i, at)
                };
                Ok((0..size).map(is_at).collect())
            }
        }
    }

    fn gather(&mut self, x: &Array, i: &Array, axis: usize) -> Result<Vec<Id>, OpError> {
        let (size, run) = (x.shape[axis], count(&x.shape[axis + 1..]));
        let choices = i.elements.iter().map(|&i| self.choices(i, size)).collect::<Result<Vec<_>, _>>()?;
        let mut results = vec![];
        for block in 0..count(&x.shape[..axis]) {
            for (choice, inner) in choices.iter().flat_map(|choice| (0..run).map(move |inner| (choice, inner))) {
                let row = |at: usize| x.elements[(block * size + at) * run + inner];
                results.push((1..size).fold(row(0), |other, at| self.terms.select(choice[at], row(at), other)));
            }
        }
        Ok(results)
    }

    fn scatter(&mut self, combine: Option<Fold>, x: &Array, i: &Array, updates: &Array) -> Result<Vec<Id>, OpError> {
        let wide = if combine.is_some() && x.dtype.is_float() && x.dtype != DType::F64 { DType::F32 } else { x.dtype };
        let run = count(&x.shape[1..]);
        let mut results = x.elements.iter().map(|&x| self.terms.cast(x, wide)).collect::<Result<Vec<_>, _>>()?;
        for (row, &i) in i.elements.iter().enumerate() {
            let choice = self.choices(i, x.shape[0])?;
            for (at, old) in results.iter_mut().enumerate() {
                let update = self.terms.cast(updates.elements[row * run + at % run], wide)?;
                let new = combine.map_or(update, |fold| self.terms.binary(combiner(fold), *old, update));
                *old = self.terms.select(choice[at / run], new, *old);
            }
        }
        results.into_iter().map(|result| self.terms.cast(result, x.dtype)).collect()
    }

    fn fold(&mut self, fold: Fold, dtype: DType, items: impl Iterator<Item = Id>) -> Result<Id, OpError> {
        let items: Vec<Id> = items.collect();
        let identity = match fold {
            Fold::Min | Fold::Max if !items.is_empty() => return Ok(self.terms.extreme(combiner(fold), items)),
            Fold::Sum => 0.0,
            Fold::Prod => 1.0,
            Fold::Min => f64::INFINITY,
            Fold::Max if dtype == DType::Bool => 0.0,
            Fold::Max => f64::NEG_INFINITY,
        };
        let wide = accumulator(dtype);
        let mut so_far = self.terms.number(wide, identity)?;
        for item in items {
            let item = self.terms.cast(item, wide)?;
            so_far = self.terms.binary(combiner(fold), so_far, item);
        }
        self.terms.cast(so_far, dtype)
    }

    fn scan(&mut self, fold: Fold, x: &Array, axis: usize) -> Result<Vec<Id>, OpError> {
        let (line, mut results) = (offsets(&x.shape, &[axis]), x.elements.clone());
        for start in other_offsets(&x.shape, &[axis]) {
            let mut so_far = None;
            for at in &line {
                let item = self.terms.cast(x.elements[start + at], accumulator(x.dtype))?;
                let next = so_far.map_or(item, |so_far| self.terms.binary(combiner(fold), so_far, item));
                (so_far, results[start + at]) = (Some(next), self.terms.cast(next, x.dtype)?);
            }
        }
        Ok(results)
    }

    fn products(&mut self, dtype: DType, pairs: Vec<(Id, Id)>) -> Result<Id, OpError> {
        if dtype.is_float() && !pairs.is_empty() {
            let factors = pairs.into_iter().flat_map(|(a, b)| [a.min(b), a.max(b)]).collect();
            return Ok(self.terms.add(dtype, Op::Products, factors));
        }
        let mut products: Vec<Id> = pairs.into_iter().map(|(a, b)| self.terms.binary(Binary::Mul, a, b)).collect();
        products.sort_unstable();
        self.fold(Fold::Sum, dtype, products.into_iter())
    }

    fn dot(&mut self, dot: &Dot, a: &Array, b: &Array) -> Result<Vec<Id>, OpError> {
        let rows = other_offsets(&a.shape, &[&dot.batch_a[..], &dot.sum_a].concat());
        let columns = other_offsets(&b.shape, &[&dot.batch_b[..], &dot.sum_b].concat());
        let (sum_a, sum_b) = (offsets(&a.shape, &dot.sum_a), offsets(&b.shape, &dot.sum_b));
        let mut results = vec![];
        for (in_a, in_b) in offsets(&a.shape, &dot.batch_a).into_iter().zip(offsets(&b.shape, &dot.batch_b)) {
            for (row, column) in rows.iter().flat_map(|row| columns.iter().map(move |column| (row, column))) {
                let pair = |(i, j)| (a.elements[in_a + row + i], b.elements[in_b + column + j]);
                results.push(self.products(a.dtype, sum_a.iter().zip(&sum_b).map(pair).collect())?);
            }
        }
        Ok(results)
    }

    fn conv(
        &mut self,
        groups: usize,
        window: &Window,
        x: &Array,
        w: &Array,
        shape: &[usize],
    ) -> Result<Vec<Id>, OpError> {
        let taps = taps(window, &w.shape[2..], &x.shape[2..], &shape[2..])?;
        let (filters, channels, plane) = (w.shape[0], w.shape[1], count(&x.shape[2..]));
        // The evaluator multiplies the padding too, which shows when a weight is not finite.
        let zero = self.terms.number(x.dtype, 0.0)?;
        let mut results = vec![];
        for at in 0..count(shape) {
            let (taps, image, filter) = (&taps[at % taps.len()], at / taps.len() / filters, at / taps.len() % filters);
            let first = image * x.shape[1] + filter / (filters / groups) * channels;
            let pair = |k: usize| {
                let pixel = taps[k % taps.len()].map_or(zero, |tap| x.elements[(first + k / taps.len()) * plane + tap]);
                (pixel, w.elements[filter * channels * taps.len() + k])
            };
            results.push(self.products(x.dtype, (0..channels * taps.len()).map(pair).collect())?);
        }
        Ok(results)
    }
}

/// The evaluator folds floats in f64. Integers wrap, so their own width gives what a wider one would.
fn accumulator(dtype: DType) -> DType {
    if dtype.is_float() { DType::F64 } else { dtype }
}

fn combiner(fold: Fold) -> Binary {
    match fold {
        Fold::Sum => Binary::Add,
        Fold::Prod => Binary::Mul,
        Fold::Min => Binary::Min,
        Fold::Max => Binary::Max,
    }
}
